"""A trainer at work in its run folder: evaluating, and storing and reporting the results."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.report.runs import RESULTS_FILE, read_results, write_predictions, write_results

from . import ranks
from .evaluation import score_remaining, summarize
from .journal import Journal
from .run_folder import PROGRESS_FOLDER, RunFolder
from .run_log import result_lines

if TYPE_CHECKING:
    from .trainer import Trainer

logger = logging.getLogger(__name__)


@contextmanager
def open_run(trainer: "Trainer", reads: Sequence[Path] = ()) -> Iterator["Run"]:
    """Claims the folder. `reads` are checkpoints that --overwrite must not delete."""
    inputs = [*reads, *(checkpoint.path for checkpoint in trainer.started_from)]
    with trainer.log.recording():
        folder = RunFolder(trainer.cfg, trainer.identity(), inputs)
    with ranks.together(trainer.device), folder.claimed(trainer.overwrite):
        trainer.overwrite = False
        with trainer.log.recording(folder.path if ranks.is_first() else None):
            logger.info("The run folder is %s.", folder.path)
            yield Run(trainer, folder.path)


class Run:
    def __init__(self, trainer: "Trainer", folder: Path) -> None:
        self._trainer = trainer
        self.folder = folder

    def measure(self, split: str) -> float:
        """The accuracy on a split, leaving nothing behind."""
        trainer = self._trainer
        items, journal = trainer.test_items(split), self._journal("scratch")
        ranks.on_first(journal.delete)
        score_remaining(trainer.score, items, journal)
        metrics = ranks.on_first(lambda: summarize(trainer.cfg, trainer.dataset, items, journal)[0])
        ranks.on_first(journal.delete)
        return metrics["accuracy"]

    def finish(self) -> dict[str, Any]:
        """Evaluate, unless the folder has its results already, and report them."""
        trainer = self._trainer
        if ranks.on_first((self.folder / RESULTS_FILE).exists):
            logger.info("This run has finished before. --overwrite runs it again.")
        else:
            self._evaluate()
        trainer.results = results = ranks.on_first(lambda: read_results(self.folder))
        ranks.on_first(self._journal("").delete)
        lines = result_lines(results, trainer.cfg.TEST.PER_CLASS_RESULT)
        trainer.log.write(lines)
        if trainer.cfg.VERBOSE and ranks.is_first():
            print(lines)
        return results

    def _evaluate(self) -> None:
        trainer, started = self._trainer, time.monotonic()
        items, journal = trainer.test_items(), self._journal(trainer.cfg.TEST.SPLIT)
        resumed, skipped = score_remaining(trainer.score, items, journal)

        def store() -> None:
            metrics, predictions = summarize(trainer.cfg, trainer.dataset, items, journal)
            work = {"resumed": resumed, "seconds": round(time.monotonic() - started, 3)}
            write_predictions(self.folder, predictions)
            write_results(self.folder, metrics | trainer.describe(skipped) | work)

        ranks.on_first(store)

    def _journal(self, name: str) -> Journal:
        return Journal(self.folder / PROGRESS_FOLDER / name, self._trainer.dataset.num_classes)
