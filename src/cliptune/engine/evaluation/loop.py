"""The evaluation loop: shared among the processes, and resumable."""

import logging
import random
from collections.abc import Sequence

import numpy as np

from cliptune import ranks
from cliptune.data import Datum
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.heads.head import checked
from cliptune.progress import progress_bar

from .journal import Journal
from .scoring import Scorer, Skipped

logger = logging.getLogger(__name__)


def _order(setup: Setup, count: int, done: set[int]) -> Sequence[int]:
    """The items that this process scores.

    Independent images are dealt out. A stream or a whole set goes through every process, since
    they share only the encoding, and resumes by going through its cached features again.
    """
    if setup.evaluation == "independent":
        return ranks.shard([index for index in range(count) if index not in done])
    return stream_order(count, setup.cfg.SEED) if setup.evaluation == "stream" else range(count)


def stream_order(count: int, seed: int) -> list[int]:
    """A test list is sorted by class, which no real stream is."""
    return random.Random(seed).sample(range(count), count)


def score_remaining(
    setup: Setup, score: Scorer, items: Sequence[Datum], journal: Journal
) -> tuple[int, list[str]]:
    """Fill the journal. Returns how many items it held already, and the names of those skipped."""
    independent = setup.evaluation == "independent"
    if not independent:
        ranks.on_first(journal.delete)
    done = ranks.on_first(lambda: set(journal.places()))
    if done:
        logger.info("Resuming: %d of %d images are done.", len(done), len(items))
    mine = _order(setup, len(items), done)
    skipped, stored = [], 0
    with progress_bar(total=len(mine), desc="testing", unit="image") as bar, setup.seeded():
        for outcome in score([items[index] for index in mine]):
            if isinstance(outcome, Skipped):
                logger.warning("Skipping %s: %s", outcome.name, outcome.reason)
                skipped.append(outcome.name)
                continue
            indices = [mine[position] for position in outcome.positions]
            names = [items[index].impath for index in indices]
            logits = checked(outcome.logits, names, ", and give another --output-dir")
            if independent or ranks.rank() == 0:
                journal.append(indices, _with_views_used(setup, logits.numpy()))
                stored += len(indices)
            bar.update(len(indices))
    expected = len(done) + sum(ranks.all_gather(stored))
    if (found := ranks.on_first(lambda: len(journal.places()))) < expected:
        raise CliptuneError(
            f"Only {found} of {expected} predictions are in the run folder. Give the command "
            "again; on several machines, with --output-dir on a file system that they share."
        )
    of_all_ranks = (name for of_rank in ranks.all_gather(skipped) for name in of_rank)
    return len(done), list(dict.fromkeys(of_all_ranks))


def _with_views_used(setup: Setup, logits: np.ndarray) -> np.ndarray:
    """An approximate run's journal has one more column."""
    if not setup.approximation:
        return logits
    used = setup.approximation.take_views_used(len(logits))
    return np.column_stack([logits, used or np.full(len(logits), np.nan)])
