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
from cliptune.report.runs import CONFIG_FILE, PREDICTIONS_FILE, RESULTS_FILE

from . import ranks
from .config import own_settings, put
from .run_log import LOG_FILE

RUN_FORMAT = 1
RUN_FILE = "run.json"
SHOTS_FILE = "shots.json"
PROGRESS_FOLDER = "progress"
TENSORBOARD_FOLDER = "tensorboard"
MOST_DIFFERENCES_NAMED = 5

TEST_IMAGES = "the digest of the test images"

_CHECKPOINTS = ("*/model.pth.tar-*", "*/model-best.pth.tar")
_WORK = (RESULTS_FILE, f"{PROGRESS_FOLDER}/*/*", *_CHECKPOINTS)
# What a run writes, and --overwrite removes, results first. Anything else is the user's.
_OURS = (*_WORK, PREDICTIONS_FILE, CONFIG_FILE, SHOTS_FILE, TENSORBOARD_FOLDER)
_ONLY_FOR_TESTING = {TEST_IMAGES, "TEST.MAX_SAMPLES", "TEST.SPLIT", "TEST.EVALUATOR"}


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
            if not all(ranks.gather((self.path / RUN_FILE).exists())):
                raise CliptuneError(
                    f"Not every machine sees {self.path}. Give an --output-dir that they share."
                )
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

        if not (self.path / RUN_FILE).exists():
            if theirs := self._matching(_OURS):
                raise CliptuneError(
                    f"{self.path} holds another program's run, or a file of yours that a run "
                    f"would replace ({theirs[0].name}). Give another --output-dir."
                )
        elif overwrite:
            self._clear()
        elif self._matching(_WORK):
            if not (differences := self._differences()):
                return
            self._refuse_unless_only_the_test_changed(differences)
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
        pointers = {file.with_name("checkpoint") for file in self._matching(_CHECKPOINTS)}
        for path in (*self._matching(_OURS), *pointers, self.path / LOG_FILE):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _differences(self) -> dict[str, str]:
        try:
            run = json.loads(read_text(self.path / RUN_FILE))
            version, stored = run["format"], run["identity"]
        except (CliptuneError, ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"has a damaged {RUN_FILE}") from error
        if version > RUN_FORMAT:
            raise self._refusal("was made by a newer cliptune")
        # A key that the folder lacks is an option added since, whose default changes nothing.
        return {
            key: f"{key} was {_short(stored[key])} and is now {_short(value)}"
            for key, value in self._identity.items()
            if stored.get(key, value) != value
        }

    def _refuse_unless_only_the_test_changed(self, differences: dict[str, str]) -> None:
        """Training is kept when, say, a damaged test image was removed after it stopped the run."""
        advice = ""
        if differences.keys() <= _ONLY_FOR_TESTING and self._matching(_CHECKPOINTS):
            if not (self.path / RESULTS_FILE).exists():
                shutil.rmtree(self.path / PROGRESS_FOLDER, ignore_errors=True)
                return
            advice = f" With --eval-only --model-dir {self.path} there is no need to train again."
        named = "; ".join(list(differences.values())[:MOST_DIFFERENCES_NAMED])
        raise self._refusal(f"holds a different run: {named}", advice)

    def _refusal(self, reason: str, advice: str = "") -> CliptuneError:
        afresh = "" if self._holds_an_input else ", or start afresh with --overwrite"
        return CliptuneError(f"{self.path} {reason}. Give another --output-dir{afresh}.{advice}")


def _short(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
