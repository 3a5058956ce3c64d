"""A plugin that was written for Dassl: what its train.py and its config files say."""

import ast
import inspect
import logging
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from yacs.config import CfgNode

from cliptune.config_files import read_config
from cliptune.dotted import flatten
from cliptune.errors import CliptuneError

from .defaults import DASSL_ONLY, DEFAULTS
from .plugin_imports import PluginImports
from .settings import Settings, default_settings, merge_settings, set_keys

logger = logging.getLogger(__name__)

_OPTION = re.compile(r"cfg\.(TRAINER\.\w+\.[A-Z][A-Z0-9_]*)\b")

repositories: dict[str, "Repository"] = {}  # By the package that each is imported as.


def repository_of(cls: type) -> "Repository":
    """A file that lies among our own trainers is one by itself."""
    package = cls.__module__.partition(".")[0]
    if package in repositories:
        return repositories[package]
    return _lone_file(cls.__module__.rpartition(".")[0], Path(inspect.getfile(cls)))


@cache
def _lone_file(package: str, file: Path) -> "Repository":
    return Repository(file, PluginImports(package, file.parent, is_repository=False))


class Repository:
    def __init__(self, path: Path, imports: PluginImports) -> None:
        self.path, self._imports = path, imports
        scripts = sorted(path.glob("*.py"), key=lambda file: (file.name != "train.py", file))
        self._script = next((one for one in scripts if b"def extend_cfg" in one.read_bytes()), None)
        self._tree = ast.parse(self._script.read_bytes() if self._script else "")
        self._names: dict[str, Any] = {"__builtins__": imports.builtins(), "__name__": "train"}
        self._announced: set[Path] = set()
        self._added: dict[type, Settings] = {}

    def import_as_its_script_does(self) -> None:
        """Its imports, constants and functions. Nothing that the script does with them is run."""
        for node in self._tree.body:
            is_constant = isinstance(node, ast.Assign) and not any(
                isinstance(part, ast.Call) for part in ast.walk(node)
            )
            if is_constant or isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef):
                with suppress(Exception):  # It may serve another trainer. If not, it fails again.
                    self._run([node], self._names)

    def _run(self, nodes: list[Any], names: dict[str, Any], file: Path | None = None) -> None:
        exec(compile(ast.Module(nodes, []), str(file or self._script), "exec"), names)

    @cached_property
    def _flags(self) -> dict[str, Any]:
        """The defaults of its command line, which its functions read from `args`."""
        parser = ArgumentParser(add_help=False, conflict_handler="resolve")
        for node in ast.walk(self._tree):
            match node:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "add_argument"))):
                    with suppress(NameError):
                        self._run([node], self._names | {owner: parser})
        return {action.dest: action.default for action in parser._actions}

    def extend_cfg(self, trainer: type) -> Callable[..., None] | None:
        own = getattr(sys.modules[trainer.__module__], "extend_cfg", None)
        return self._names.get("extend_cfg", own)

    def added_settings(self, trainer: type) -> Settings:
        """The keys that Dassl lacks. Without an `extend_cfg`, those that its code reads."""
        if trainer not in self._added:
            self._added[trainer] = self._find_added(trainer)
        return self._added[trainer]

    def _find_added(self, trainer: type) -> Settings:
        dassls = DEFAULTS | DASSL_ONLY
        if not (extend := self.extend_cfg(trainer)):
            texts = (file.read_text("utf-8", "replace") for file in self.sources(trainer))
            keys, ours = _OPTION.findall("".join(texts)), default_settings()
            return {key: ours.get(key, "fp32" if key.endswith(".PREC") else None) for key in keys}
        cfg = set_keys(CfgNode(), dassls)
        self._names["args"] = args = Namespace(**self._flags)
        extend(*[cfg, args][: len(inspect.signature(extend).parameters)])
        found = flatten(cfg)
        with suppress(
            CliptuneError
        ):  # It adds keys for its flags, unless it needs a dataset first.
            found = self.configure(dassls, {}, {}) | found
        return {key: value for key, value in found.items() if key not in dassls}

    def configure(self, settings: Settings, filed: Settings, typed: Settings) -> Settings:
        """What its `setup_cfg` makes of these, since some choose epochs or batches by the data."""
        if "setup_cfg" not in self._names:
            return {}

        words, our_files = [str(word) for pair in typed.items() for word in pair], "given.yaml"

        class Layers(CfgNode):
            """Takes the user's settings as they were read here, and any others as yacs does."""

            def merge_from_file(self, file: str) -> None:
                set_keys(self, filed) if file == our_files else super().merge_from_file(file)

            def merge_from_list(self, pairs: list[str]) -> None:
                set_keys(self, typed) if pairs == words else super().merge_from_list(pairs)

        given = {"seed": "SEED", "root": "DATASET.ROOT", "trainer": "TRAINER.NAME"}
        flags = {flag: settings[key] for flag, key in given.items()}
        files = dict.fromkeys(("config_file", "dataset_config_file"), our_files)
        args = Namespace(**self._flags | flags | files | {"opts": words})
        start = set_keys(Layers(), DEFAULTS | DASSL_ONLY)
        self._names |= {"args": args, "get_cfg_default": lambda: start}
        try:
            found = flatten(self._names["setup_cfg"](args))
        except Exception as error:
            raise CliptuneError(f"setup_cfg in {self._script} failed with {error!r}.") from error
        return found | {key: settings[key] for key in ("OUTPUT_DIR", "MODEL.BACKBONE.NAME")}

    def recipe(self, trainer: type, settings: Settings) -> Settings:
        """Its config file for the backbone. Of several the first, as variants have longer names."""
        files = sorted(self.path.glob(f"configs/trainers/{trainer.__name__}/*.yaml"))
        if not files:
            return {}
        backbone, key = settings["MODEL.BACKBONE.NAME"], "MODEL.BACKBONE.NAME"
        file = min(files, key=lambda one: read_config(one).get(key) != backbone)
        if file not in self._announced:
            logger.info("Taking the settings of %s. --config-file chooses another.", file)
            self._announced.add(file)
        given = read_config(file)
        merged = merge_settings(settings, given.items(), trainer)
        return {key: value for key, value in merged.items() if key in given}

    def sources(self, trainer: type) -> list[Path]:
        """Its file, and those of this plugin that it uses, however indirectly."""
        modules = [sys.modules[trainer.__module__]]
        for module in modules:
            for value in list(vars(module).values()):
                name = value.__name__ if inspect.ismodule(value) else type(value).__module__
                if inspect.isclass(value) or inspect.isfunction(value):
                    name = value.__module__
                used = sys.modules.get(name)
                if used and name.startswith(f"{self._imports.package}.") and used not in modules:
                    modules.append(used)
        files = (getattr(one, "__file__", None) for one in modules)
        return sorted(Path(file) for file in files if file and not file.endswith("__init__.py"))

    @cached_property
    def methods_of_fork(self) -> dict[str, Callable[..., Any]]:
        """Some papers put their update rule into a copy of Dassl that they keep by their code."""
        clone = [folder for folder in self.path.parents[:1] if (folder / ".git").exists()]
        patterns = ("dassl/engine/trainer.py", "*/dassl/engine/trainer.py")
        names: dict[str, Any] = {"torch": torch}
        for file in (one for at in (self.path, *clone) for p in patterns for one in at.glob(p)):
            for node in ast.parse(file.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and node.name != "TrainerXU":
                    methods = [one for one in node.body if isinstance(one, ast.FunctionDef)]
                    self._run(methods, names, file)
        return {name: one for name, one in names.items() if name.endswith("backward_and_update")}


def config_in_repositories(given: str, folder: str) -> Path | None:
    """A plugin's config file, by its name in `folder` or by its path in that repository."""
    places = (given, f"configs/{folder}/{given.removesuffix('.yaml')}.yaml")
    found = (one.path / place for one in repositories.values() for place in places)
    return next((file for file in found if file.is_file()), None)
