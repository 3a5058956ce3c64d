"""Decides what `import dassl` or `import clip` means inside a plugin's files, and nowhere else.

Those files get an `__import__` of their own. No module of such a name enters `sys.modules`, so
nothing is shadowed, and two repositories may each have their `clip/` and their `datasets/`.
"""

import builtins
import importlib
import logging
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

logger = logging.getLogger(__name__)

STAND_INS = "cliptune.engine.compat"  # Imported by name, as they are built on the whole engine.


def has_dassl() -> bool:
    return find_spec("dassl") is not None


def _stand_in(name: str) -> Any:
    return importlib.import_module(f"{STAND_INS}.{name}")


def _log(*values: Any, file: Any = None, sep: str = " ", **named: Any) -> None:
    """What they print belongs in the run's log, and not among a command's tables."""
    if file is None:
        logger.info("%s", sep.join(map(str, values)))
    else:
        print(*values, file=file, sep=sep, **named)


class PluginImports:
    """A finder of the modules in one package. `is_repository`: its folder's names come first."""

    def __init__(self, package: str, folder: Path, is_repository: bool) -> None:
        self.package, self._folder, self._is_repository = package, folder, is_repository

    def install(self) -> None:
        others = [one for one in sys.meta_path if getattr(one, "package", None) != self.package]
        sys.meta_path[:] = [self, *others]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self.package}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def builtins(self, is_dataset: bool = False) -> dict[str, Any]:
        def own_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if is_dataset and name == "pickle":
                return _stand_in("datasets").safe_pickle
            found = None if level else self._redirected(name, fromlist)
            return found or builtins.__import__(name, globals, locals, fromlist, level)

        own: dict[str, Any] = {"__import__": own_import}
        if self._is_repository:
            own["print"] = _log
        if is_dataset:
            own["open"] = _stand_in("datasets").open_without_caching
        return vars(builtins) | own

    def _redirected(self, name: str, fromlist: Sequence[str]) -> Any:
        top = name.partition(".")[0]
        if top == "dassl" and not has_dassl():
            return _stand_in("dassl")
        if top == "pkg_resources" and not find_spec(top):  # OpenAI's clip.py wants only this.
            importlib.import_module("packaging.version")
            return SimpleNamespace(packaging=sys.modules["packaging"])
        if top == self._folder.name == "trainers":
            target = self.package
        elif self._holds(top) and (self._is_repository or top == "clip"):
            target = f"{self.package}.{top}"
        elif top != "clip":
            return None
        elif installed := find_spec(top):  # Its own code, in a copy that gets our weights.
            target = f"{self.package}.{top}"
            if target not in sys.modules:
                spec = ModuleSpec(target, _Loader(target, str(installed.origin), self))
                spec.submodule_search_locations = installed.submodule_search_locations
                sys.modules[target] = module_from_spec(spec)
                spec.loader.exec_module(sys.modules[target])  # type: ignore[union-attr]
        else:
            return _stand_in("clip")
        module = builtins.__import__(target + name[len(top) :], fromlist=fromlist or ["__name__"])
        return module if fromlist else sys.modules[target]

    def _holds(self, name: str) -> bool:
        path = self._folder / name
        is_code = path.with_suffix(".py").is_file() or any(path.glob("*.py"))
        return is_code and name not in sys.stdlib_module_names


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, imports: PluginImports) -> None:
        super().__init__(name, path)
        self._imports = imports

    def exec_module(self, module: ModuleType) -> None:
        """Without a __pycache__, so that the folder stays as it is."""
        source, names = self.get_data(self.path), vars(module)
        is_dataset = b"DATASET_REGISTRY" in source and b"from dassl" in source
        names["__builtins__"] = self._imports.builtins(is_dataset)
        exec(self.source_to_code(source, self.path), names)
        if "build_model" in names and names.keys() & {"_download", "CLIP"}:
            _stand_in("backbones").serve(module)
