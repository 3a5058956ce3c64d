"""Imports the methods and datasets in a user's own file or folder, which need be no package."""

import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from traceback import extract_tb

from cliptune.errors import CliptuneError, some_of
from cliptune.files import digest

from .plugin_imports import PluginImports, has_dassl
from .registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY, discover
from .repository import Repository, repositories

REGISTERS = b"_REGISTRY.register"
IMPORTS_DASSL = re.compile(rb"^\s*(from|import) dassl\b", re.MULTILINE)
REGISTRIES = {
    "TRAINER": TRAINER_REGISTRY,
    "DATASET": DATASET_REGISTRY,
    "EVALUATOR": EVALUATOR_REGISTRY,
}
REGISTERED = re.compile(rf"^@({'|'.join(REGISTRIES)})_REGISTRY.*\s+class (\w+)", re.MULTILINE)

loaded_plugins: list[Path] = []


def load_plugin(path: str | Path) -> None:
    """Imports a Python file. Of a folder and its subfolders, it imports each file that registers
    a class, and so runs none of the scripts that lie beside them.
    """
    path = Path(path).expanduser().resolve()
    folder = path if path.is_dir() else path.parent
    discover()  # Ours come first, so that a name that is taken is the plugin's error.
    # Under a package of their own, the files can import one another and hide no other module.
    package = ModuleSpec(f"cliptune_plugin_{digest([str(folder)])[:8]}", None, is_package=True)
    package.submodule_search_locations = [str(folder)]
    files = _files_in(path)
    sys.modules.setdefault(package.name, module_from_spec(package))
    importlib.invalidate_caches()
    needs_dassl = not has_dassl() and any(IMPORTS_DASSL.search(one.read_bytes()) for one in files)
    imports = PluginImports(package.name, folder, is_repository=needs_dassl)
    if not has_dassl():
        imports.install()
    if needs_dassl:
        repositories[package.name] = repository = Repository(path, imports)
        repository.import_as_its_script_does()
    elif str(folder) not in sys.path:
        sys.path.append(str(folder))
    for file in files:
        try:
            importlib.import_module(
                ".".join([package.name, *file.relative_to(folder).with_suffix("").parts])
            )
        except (Exception, SystemExit) as error:
            failure = CliptuneError(
                f"The plugin {file} could not be imported. {_described(error, folder)}"
            )
            if not needs_dassl or len(files) == 1:
                raise failure from error
            # A repository holds many methods. This one fails when it is asked for.
            for kind, name in REGISTERED.findall(file.read_text("utf-8", "replace")):
                REGISTRIES[kind].overrides.setdefault(name, failure)
    if path not in loaded_plugins:
        loaded_plugins.append(path)


@contextmanager
def using_plugins(paths: Sequence[str]) -> Iterator[None]:
    """Afterwards, the names that a repository took are ours again."""
    discover()
    before = {registry: dict(registry.overrides) for registry in REGISTRIES.values()}
    known = set(repositories)
    try:
        for path in paths:
            load_plugin(path)
        yield
    finally:
        for registry, overrides in before.items():
            registry.overrides = overrides
        for package in repositories.keys() - known:
            if (folder := repositories.pop(package).path) in loaded_plugins:
                loaded_plugins.remove(folder)
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]


def _files_in(path: Path) -> list[Path]:
    if not path.exists():
        raise CliptuneError(f"The plugin {path} does not exist. Give a Python file, or a folder.")
    if not path.is_dir():
        if path.suffix != ".py" or "." in path.stem:
            raise CliptuneError(f"The plugin {path} needs a name such as my_method.py.")
        return [path]
    found = sorted([*path.glob("*.py"), *path.glob("[!.]*/*.py")])
    if files := [one for one in found if "." not in one.stem and REGISTERS in one.read_bytes()]:
        return files
    if inner := sorted(script.parent.name for script in path.glob("*/train.py")):
        raise CliptuneError(f"Give --plugin the folder in {path} that you mean: {some_of(inner)}.")
    raise CliptuneError(
        f"No Python file in {path} or its subfolders registers anything. Put "
        "@TRAINER_REGISTRY.register() above your method's class."
    )


def _described(error: BaseException, folder: Path) -> str:
    """With the last line of the user's own that was running."""
    own = [one for one in extract_tb(error.__traceback__) if folder in Path(one.filename).parents]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"
