"""A run folder belongs to one configuration, and to one running job at a time."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from yacs.config import CfgNode

from cliptune.errors import CliptuneError
from cliptune.files import read_text, write_atomically
from cliptune.report.runs import PREDICTIONS_FILE, RESULTS_FILE

from . import ranks
from .config import own_settings, put
from .run_log import LOG_FILE

RUN_FORMAT = 1
RUN_FILE = "run.json"
CONFIG_FILE = "config.yaml"
SHOTS_FILE = "shots.json"
PROGRESS_FOLDER = "progress"
TENSORBOARD_FOLDER = "tensorboard"
MOST_DIFFERENCES_NAMED = 5

_WORK = (RESULTS_FILE, f"{PROGRESS_FOLDER}/*/*", "*/model.pth.tar-*", "*/model-best.pth.tar")
# What --overwrite removes, results first. Anything else in the folder is the user's.
_OURS = (*_WORK, PREDICTIONS_FILE, "*/checkpoint", SHOTS_FILE, LOG_FILE, TENSORBOARD_FOLDER)


class RunFolder:
    """`identity` is all that decides the results. `inputs` are files that the run reads."""

    def __init__(self, cfg: CfgNode, identity: dict[str, Any], inputs: Sequence[Path]) -> None:
        self.path = Path(cfg.OUTPUT_DIR).expanduser()
        self._cfg = cfg
        self._identity = json.loads(json.dumps(identity))
        self._holds_an_input = any(
            self.path.resolve() == file.resolve().parent.parent for file in inputs
        )
        self._lock = FileLock(self.path / ".lock")

    @contextmanager
    def claimed(self, overwrite: bool) -> Iterator[None]:
        try:
            ranks.on_first(lambda: self._claim(overwrite))
            yield
        finally:
            self._lock.release()

    def _claim(self, overwrite: bool) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise CliptuneError(
                f"{self.path} is in use by another run. Wait for it, or give another --output-dir."
            ) from error
        except OSError as error:
            raise CliptuneError(
                f"Cannot use {self.path} as a run folder: {error.strerror}. "
                "Give another --output-dir."
            ) from error

        if overwrite:
            self._clear()
        elif self._matching(_WORK):
            self._check_identity()
            return
        run = {"format": RUN_FORMAT, "identity": self._identity}
        write_atomically(self.path / RUN_FILE, json.dumps(run, indent=2) + "\n")
        write_atomically(self.path / CONFIG_FILE, put(CfgNode(), own_settings(self._cfg)).dump())

    def _matching(self, patterns: Sequence[str]) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _clear(self) -> None:
        if self._holds_an_input:
            raise CliptuneError(
                f"--overwrite would delete the checkpoint in {self.path} that this run reads. "
                "Give another --output-dir."
            )
        for path in self._matching(_OURS):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _check_identity(self) -> None:
        remedy = "Give another --output-dir" + (
            "." if self._holds_an_input else ", or start afresh with --overwrite."
        )
        try:
            run = json.loads(read_text(self.path / RUN_FILE))
            version, stored = run["format"], run["identity"]
        except (CliptuneError, ValueError, KeyError, TypeError) as error:
            raise CliptuneError(
                f"{self.path} holds another program's run, or its {RUN_FILE} is damaged. {remedy}"
            ) from error
        if version > RUN_FORMAT:
            raise CliptuneError(f"{self.path} was made by a newer cliptune. {remedy}")
        # A key that the folder lacks is an option added since, whose default changes nothing.
        differences = [
            f"{key} was {_short(stored[key])} and is now {_short(value)}"
            for key, value in self._identity.items()
            if stored.get(key, value) != value
        ]
        if differences:
            named = "; ".join(differences[:MOST_DIFFERENCES_NAMED])
            raise CliptuneError(f"{self.path} holds a different run: {named}. {remedy}")


def _short(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
