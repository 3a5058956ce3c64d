"""What a protocol may call a dataset: a config file, a registered name, or a folder."""

from pathlib import Path
from typing import Any, NamedTuple

from cliptune.data.benchmarks.domains import domains_in
from cliptune.engine import DATASET_REGISTRY
from cliptune.engine.run.job import settings_in_file
from cliptune.errors import CliptuneError
from cliptune.files import configs_dir


class Data(NamedTuple):
    """As a job's flags."""

    name: str  # In the registry.
    config_file: str
    root: str  # A folder's own, which --root does not move.

    @classmethod
    def of(cls, given: str) -> "Data":
        is_file = Path(given).is_file() or (configs_dir() / f"datasets/{given}.yaml").is_file()
        if is_file:
            settings = {k.upper(): v for k, v in settings_in_file(given, "datasets").items()}
            name, root = settings.get("DATASET.NAME", ""), settings.get("DATASET.ROOT") or ""
            return cls(name, given, root if name == "Folder" else "")
        if given in DATASET_REGISTRY.registered_names():
            return cls(given, "", "")
        return cls("Folder", "folder", given)

    @property
    def overrides(self) -> tuple[Any, ...]:
        return () if self.config_file else ("DATASET.NAME", self.name)

    def domains(self, root: str) -> list[str]:
        folder = Path(self.root or root).expanduser()
        if self.name == "Folder" and (self.root or root) and folder.is_dir():
            found = domains_in(folder)
        else:
            found = list(getattr(DATASET_REGISTRY.get(self.name), "domains", ()))
        if len(found) < 2:
            raise CliptuneError(f"{self.root or self.name} has no domains to leave one out of.")
        return found
