"""A run folder belongs to one configuration, and to one running job at a time."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from yacs.config import CfgNode

from cliptune import ranks
from cliptune.dotted import flatten
from cliptune.engine.config.defaults import DASSL_ONLY
from cliptune.engine.config.settings import default_settings, own_settings, set_keys
from cliptune.errors import CliptuneError
from cliptune.files import read_text, write_atomically
from cliptune.prompts.checkpoints import PROMPT_FOLDER, checkpoint_files
from cliptune.report.runs import CONFIG_FILE, LOGITS_FILE, PREDICTIONS_FILE, RESULTS_FILE, RUN_FILE

from .identity import BACKBONE, REVISIONS, SOURCE, TEST_IMAGES, TRAINING_IMAGES, images_digest
from .setup import LOG_FILE, Setup

logger = logging.getLogger(__name__)

RUN_FORMAT = 2
SHOTS_FILE = "shots.json"
PROGRESS_FOLDER = "progress"
TENSORBOARD_FOLDER = "tensorboard"
MAX_DIFFERENCES_NAMED = 5

JOURNAL_FILES, OLD_JOURNAL_FILES = "*.logits-v[12]", "*.logits-v1"
ALL_JOURNALS = f"*/{JOURNAL_FILES}"  # In the progress folder.

_RECORDS = (RESULTS_FILE, PREDICTIONS_FILE, CONFIG_FILE, SHOTS_FILE)  # Results are removed first.
_ONLY_FOR_TESTING = {TEST_IMAGES, "TEST.MAX_SAMPLES", "TEST.SPLIT", "TEST.EVALUATOR"}


def remove_files(folder: Path, pattern: str) -> None:
    """And the folders that this leaves empty. Whatever else is there is the user's."""
    for file in list(folder.glob(pattern)):
        file.unlink(missing_ok=True)
    for emptied in (*folder.glob("*/"), folder):
        with suppress(OSError):
            emptied.rmdir()


def is_of_first_release(folder: str) -> bool:
    with suppress(CliptuneError, ValueError, KeyError, TypeError):  # Opening it will say why.
        return json.loads(read_text(Path(folder, RUN_FILE).expanduser()))["format"] == 1
    return False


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
        self._setup, self._progress = setup, self.path / PROGRESS_FOLDER
        self._identity = json.loads(json.dumps(setup.identity()))
        self._holds_an_input = self.path.resolve() in (f.resolve().parent.parent for f in inputs)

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
            self._refuse_if_it_holds_anothers_files()
        elif overwrite:
            self._clear()
        elif self._finished or self._checkpoints() or any(self._progress.glob(ALL_JOURNALS)):
            if not (differences := self._differences()):
                return
            if differences.keys() == {REVISIONS} and self._finished:
                logger.warning(
                    "The method has changed since this run: %s. --overwrite runs it again.",
                    differences[REVISIONS],
                )
                return
            self._refuse_unless_only_the_test_changed(differences)
        model = getattr(self._setup, "model_name", None)
        run = {"format": RUN_FORMAT, "identity": self._identity, "model": model}
        write_atomically(self.path / RUN_FILE, json.dumps(run, indent=2) + "\n")
        settings = set_keys(CfgNode(), own_settings(self._setup.cfg))
        write_atomically(self.path / CONFIG_FILE, settings.dump())

    @property
    def _finished(self) -> bool:
        return (self.path / RESULTS_FILE).exists()

    def _refuse_if_it_holds_anothers_files(self) -> None:
        patterns = (*_RECORDS, TENSORBOARD_FOLDER, f"{PROGRESS_FOLDER}/*/*", "*/model*.pth.tar*")
        if theirs := [path for pattern in patterns for path in self.path.glob(pattern)]:
            raise CliptuneError(
                f"{self.path} holds another program's run, or a file of yours that a run "
                f"would replace ({theirs[0].name}). Give another --output-dir."
            )

    def _checkpoints(self) -> list[Path]:
        """Those that a run wrote, and not a user's copies of them."""
        models = {getattr(self._setup, "model_name", None)}
        with suppress(CliptuneError):
            run = self._stored_run()
            models |= {run["model"]} if "model" in run else {PROMPT_FOLDER, "probe"}
        folders = [self.path / Path(model).name for model in models if isinstance(model, str)]
        return [file for folder in folders for file in checkpoint_files(folder)]

    def _clear(self) -> None:
        if self._holds_an_input:
            raise CliptuneError(
                f"--overwrite would delete the checkpoint in {self.path} that this run reads. "
                "Give another --output-dir."
            )
        checkpoints = self._checkpoints()
        pointers = [file.with_name("checkpoint") for file in checkpoints]
        records = [self.path / name for name in (*_RECORDS, LOG_FILE, LOGITS_FILE)]
        for file in (*records, *checkpoints, *pointers):
            file.unlink(missing_ok=True)
        remove_files(self._progress, ALL_JOURNALS)
        remove_files(self.path / TENSORBOARD_FOLDER, "events.out.tfevents.*")

    def _stored_run(self) -> dict[str, Any]:
        try:
            run = json.loads(read_text(self.path / RUN_FILE))
            is_newer, run["identity"] = run["format"] > RUN_FORMAT, dict(run["identity"])
        except (CliptuneError, ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"has a damaged {RUN_FILE}") from error
        if is_newer:
            raise self._refusal("was made by a newer cliptune")
        return run

    def _differences(self) -> dict[str, str]:
        run = self._stored_run()
        stored = self._migrated(run["identity"]) if run["format"] == 1 else run["identity"]
        if self._setup.image_model.has_fingerprint(str(stored.get(BACKBONE))):
            stored[BACKBONE] = self._identity.get(BACKBONE)
        # What one side does not record had its default.
        then = {REVISIONS: {}, **self._at_default(), **stored}
        now = {key: DASSL_ONLY[key] for key in stored.keys() & DASSL_ONLY} | self._identity
        return {
            key: f"{key} was {_short(then.get(key))} and is now {_short(value)}"
            for key, value in json.loads(json.dumps(now)).items()
            if then.get(key) != value
        }

    def _migrated(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Format 1 digested our own trainers' text, and knew a user's files by their sizes."""
        dataset, same = self._setup.dataset, [SOURCE]
        lists = {TEST_IMAGES: self._setup.test_items()}
        if self._identity.get(TRAINING_IMAGES):
            lists[TRAINING_IMAGES] = dataset.train_x
        for key, items in lists.items():
            same += [key] * (stored.get(key) == images_digest(dataset, items, by_size=True))
        return stored | {key: self._identity.get(key) for key in same}

    def _at_default(self) -> dict[str, Any]:
        """The identity's settings at their defaults. An automatic option stays as it is."""
        given, defaults = flatten(self._setup.cfg), default_settings(type(self._setup)) | DASSL_ONLY
        return {
            key: value if given.get(key) == defaults[key] else defaults[key]
            for key, value in self._identity.items()
            if key in defaults
        }

    def _refuse_unless_only_the_test_changed(self, differences: dict[str, str]) -> None:
        """What is finished is kept when, say, a damaged test image was replaced or removed."""
        advice = ""
        if differences.keys() <= _ONLY_FOR_TESTING:
            if not self._finished:
                # These know an image by its place in the list.
                remove_files(self._progress, f"*/{OLD_JOURNAL_FILES}")
                return
            if self._checkpoints():
                advice = (
                    f" With --eval-only --model-dir {self.path} there is no need to train again."
                )
        named = "; ".join(list(differences.values())[:MAX_DIFFERENCES_NAMED])
        raise self._refusal(f"holds a different run: {named}", advice)

    def _refusal(self, reason: str, advice: str = "") -> CliptuneError:
        afresh = "" if self._holds_an_input else ", or start afresh with --overwrite"
        return CliptuneError(f"{self.path} {reason}. Give another --output-dir{afresh}.{advice}")


def _short(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
