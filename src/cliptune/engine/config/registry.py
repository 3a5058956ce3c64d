"""Finds trainers, datasets and evaluators by name."""

import importlib
import importlib.util
import logging
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from cliptune.errors import CliptuneError, unknown_name

from .plugin_imports import PluginImports

logger = logging.getLogger(__name__)

PLUGIN_PACKAGES = ("cliptune.trainers", "cliptune.datasets")
ENTRY_POINT_GROUP = "cliptune.plugins"
OWN_PLUGIN = "If it is your own, give its file as --plugin."

Class = TypeVar("Class", bound=type)


class Registry:
    """Classes by name. A name that is not ours is looked up in Dassl's registry of the kind."""

    def __init__(self, kind: str, dassl_module: str) -> None:
        self.kind = kind
        self._dassl_module = dassl_module
        self._classes: dict[str, type] = {}
        # A plugin that was written for Dassl wins over ours, even where it cannot run.
        self.overrides: dict[str, type | CliptuneError] = {}
        self._overriding_files: dict[str, str] = {}

    def register(self) -> Callable[[Class], Class]:
        """A class decorator."""

        def add(cls: Class) -> Class:
            holder = self._classes.get(cls.__name__, cls)
            # The same file may define it again: under another module name, or in a notebook.
            if _origin(holder) != _origin(cls):
                raise ValueError(f"{holder.__module__} already has the {self.kind} {cls.__name__}")
            self._classes[cls.__name__] = cls
            return cls

        return add

    def override(self, written: type, cls: type | CliptuneError, force: bool = False) -> None:
        name, file = written.__name__, _origin(written)
        if name in self.overrides and self._overriding_files.get(name, file) != file and not force:
            raise ValueError(f"{self._overriding_files[name]} already has the {self.kind} {name}")
        self.overrides[name], self._overriding_files[name] = cls, file

    def overriding_file(self, name: str) -> str | None:
        return self._overriding_files.get(name) if name in self.overrides else None

    def own_classes(self) -> list[type]:
        """Also those that are overridden."""
        discover()
        return [self._classes[name] for name in sorted(self._classes)]

    def registered_names(self) -> list[str]:
        discover()
        found = (self._classes | self.overrides).items()
        return sorted(name for name, cls in found if isinstance(cls, type))

    def get(self, name: str) -> Any:
        discover()
        if isinstance(theirs := self.overrides.get(name), CliptuneError):
            raise theirs
        if theirs:
            return theirs
        if name in self._classes:
            return self._classes[name]
        dassl = self.in_dassl()
        if dassl is not None and name in dassl.registered_names():
            return dassl.get(name)
        if (joined := re.sub("[-_]", "", name)) in self._classes:  # As in CLIP_Adapter.
            return self._classes[joined]
        broken = ", ".join(discover())
        advice = f"These plugins failed to load: {broken}." if broken else OWN_PLUGIN
        raise unknown_name(self.kind, name, self.registered_names(), advice)

    def in_dassl(self) -> Any:
        """Dassl's registry of the same kind, or None where Dassl is not installed."""
        if importlib.util.find_spec("dassl") is None:
            return None
        module = importlib.import_module(self._dassl_module)
        # Importing Dassl turns off every logger's warnings, and ours tell of pictures left out.
        if logging.root.manager.disable == logging.WARNING:
            logging.disable(logging.NOTSET)
        return getattr(module, f"{self.kind.upper()}_REGISTRY")


def _origin(cls: type) -> str:
    return getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__


TRAINER_REGISTRY = Registry("trainer", "dassl.engine")
DATASET_REGISTRY = Registry("dataset", "dassl.data.datasets")
EVALUATOR_REGISTRY = Registry("evaluator", "dassl.evaluation")


def _import_dropped_in(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in ("dassl", "clip"):
            raise
        package = name.rpartition(".")[0]
        folder = Path(sys.modules[package].__path__[0])
        PluginImports(package, folder, is_repository=False).install()
        importlib.import_module(name)


@cache
def discover() -> dict[str, str]:
    """Import every plugin, once. Returns what went wrong with each broken one."""
    loaders: dict[str, Callable[[], object]] = {}
    for package in map(importlib.import_module, PLUGIN_PACKAGES):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            loaders[module.name] = partial(_import_dropped_in, module.name)
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        loaders[entry_point.value] = entry_point.load

    broken = {}
    for name, load in loaders.items():
        try:
            load()
        except (Exception, SystemExit) as error:
            broken[name] = f"{type(error).__name__}: {error}"
            logger.warning("The plugin %s is broken and was left out: %s", name, broken[name])
    return broken
