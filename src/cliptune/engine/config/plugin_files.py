"""Imports the methods and datasets in a user's own file or folder, which need be no package."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from traceback import extract_tb

from cliptune.errors import CliptuneError
from cliptune.files import digest

from .registry import discover

REGISTERS = b"_REGISTRY.register"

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
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    for file in files:
        try:
            importlib.import_module(
                ".".join([package.name, *file.relative_to(folder).with_suffix("").parts])
            )
        except (Exception, SystemExit) as error:
            raise CliptuneError(
                f"The plugin {file} could not be imported. {_described(error, folder)}"
            ) from error
    if path not in loaded_plugins:
        loaded_plugins.append(path)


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
    raise CliptuneError(
        f"No Python file in {path} or its subfolders registers anything. Put "
        "@TRAINER_REGISTRY.register() above your method's class."
    )


def _described(error: BaseException, folder: Path) -> str:
    """With the last line of the user's own that was running."""
    own = [one for one in extract_tb(error.__traceback__) if folder in Path(one.filename).parents]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"
