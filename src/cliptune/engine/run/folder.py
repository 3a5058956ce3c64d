"""A run folder belongs to one configuration, and to one running job at a time."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from yacs.config import CfgNode

from cliptune.dotted import flatten
from cliptune.engine.config.defaults import DASSL_ONLY
from cliptune.engine.config.settings import default_settings, own_settings, set_keys
from cliptune.errors import CliptuneError
from cliptune.files import read_text, write_atomically
from cliptune.report.runs import CONFIG_FILE, PREDICTIONS_FILE, RESULTS_FILE

from . import ranks
from .identity import REVISIONS, SOURCE, TEST_IMAGES
from .log import LOG_FILE
from .setup import Setup

logger = logging.getLogger(__name__)

RUN_FORMAT = 2
RUN_FILE = "run.json"
SHOTS_FILE = "shots.json"
PROGRESS_FOLDER = "progress"
TENSORBOARD_FOLDER = "tensorboard"
MOST_DIFFERENCES_NAMED = 5

_CHECKPOINTS = ("*/model.pth.tar-*", "*/model-best.pth.tar")
_WORK = (RESULTS_FILE, f"{PROGRESS_FOLDER}/*/*", *_CHECKPOINTS)
# What a run writes, and --overwrite removes, results first. Anything else is the user's.
_OURS = (*_WORK, PREDICTIONS_FILE, CONFIG_FILE, SHOTS_FILE, TENSORBOARD_FOLDER)
_ONLY_FOR_TESTING = {TEST_IMAGES, "TEST.MAX_SAMPLES", "TEST.SPLIT", "TEST.EVALUATOR"}


@contextmanager
def open_run(setup: Setup, reads: Sequence[Path] = ()) -> Iterator[Path]:
    """Claims the folder. `reads` are checkpoints that --overwrite must not delete."""
    with setup.log.recording():
        folder = RunFolder(setup, [*reads, *(loaded.path for loaded in setup.started_from)])
    with ranks.process_group(setup.device):
        try:
            ranks.on_first(lambda: folder.claim(setup.overwrite))
            if not all(ranks.all_gather((folder.path / RUN_FILE).exists())):
                raise CliptuneError(
                    f"Not every machine sees {folder.path}. Give an --output-dir that they share."
                )
            setup.overwrite = False
            with setup.log.recording(folder.path if ranks.rank() == 0 else None):
                logger.info("The run folder is %s.", folder.path)
                yield folder.path
        finally:
            folder.lock.release()


class RunFolder:
    def __init__(self, setup: Setup, inputs: Sequence[Path]) -> None:
        self.path = Path(setup.cfg.OUTPUT_DIR).expanduser()
        self.lock = FileLock(self.path / ".lock")
        self._setup = setup
        self._identity = json.loads(json.dumps(setup.identity()))
        self._holds_an_input = any(
            self.path.resolve() == file.resolve().parent.parent for file in inputs
        )

    def claim(self, overwrite: bool) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.lock.acquire(timeout=0)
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
            if differences.keys() == {REVISIONS} and (self.path / RESULTS_FILE).exists():
                logger.warning("The method has changed since this run: %s.", differences[REVISIONS])
                return
            self._refuse_unless_only_the_test_changed(differences)
        run = {"format": RUN_FORMAT, "identity": self._identity}
        write_atomically(self.path / RUN_FILE, json.dumps(run, indent=2) + "\n")
        write_atomically(
            self.path / CONFIG_FILE, set_keys(CfgNode(), own_settings(self._setup.cfg)).dump()
        )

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
        if version == 1:  # It digested our own trainers' text too, which has changed since.
            stored[SOURCE] = self._identity[SOURCE]
        # What one side does not record had its default.
        then = {REVISIONS: {}, **self._at_default(), **stored}
        now = {key: DASSL_ONLY[key] for key in stored.keys() & DASSL_ONLY} | self._identity
        return {
            key: f"{key} was {_short(then.get(key))} and is now {_short(value)}"
            for key, value in json.loads(json.dumps(now)).items()
            if then.get(key) != value
        }

    def _at_default(self) -> dict[str, Any]:
        """The identity's settings at their defaults. An automatic option stays as it is."""
        given, defaults = flatten(self._setup.cfg), default_settings(type(self._setup)) | DASSL_ONLY
        return {
            key: value if given.get(key) == defaults[key] else defaults[key]
            for key, value in self._identity.items()
            if key in defaults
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
