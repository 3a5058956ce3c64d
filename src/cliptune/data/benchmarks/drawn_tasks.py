"""Bongard tasks that are drawn from a labelled dataset: one class against those nearest to it."""

import random
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from cliptune.data.base import DatasetBase, Datum, Split, by_label
from cliptune.data.viewing import Viewed, Viewing
from cliptune.errors import CliptuneError

from .bongard import SIDES, BongardImage, BongardQuery, BongardTask

SUPPORTS_A_SIDE, NEAREST_CLASSES = 6, 3
ATTEMPTS = 1000


def bongard_image(dataset: DatasetBase, datum: Datum) -> BongardImage:
    """A plain file is known to the cache by its bytes, and so is not decoded on a hit."""
    if getattr(dataset.read, "__func__", None) is not DatasetBase.read:
        return BongardImage(datum.impath, None, partial(dataset.read, datum))
    viewing = Viewing(dataset.scale, keeps_edges=False)
    return BongardImage(datum.impath, None, Viewed(datum.impath, viewing))


class DrawnTasks(DatasetBase):
    """Shaped like Bongard-HOI's, with a query of each side. Fewer tasks are the first of more.

    `neighbours` has, for each of the source's classes, all classes from the nearest on.
    """

    can_train = reads_test_early = False

    def __init__(self, cfg: Any, source: DatasetBase, neighbours: Sequence[Sequence[int]]) -> None:
        self._source, self._neighbours, self._count = source, neighbours, cfg.DATASET.BONGARD_TASKS
        # The source has chosen its classes and their names.
        whole = SimpleNamespace(ROOT=str(source.root), NUM_SHOTS=-1)
        super().__init__(SimpleNamespace(SEED=cfg.SEED, DATASET=whole), training=False)
        self.notes = source.notes
        self.source_domains, self.target_domains = source.source_domains, source.target_domains

    @property
    def name(self) -> str:
        return self._source.name

    def read_classnames(self) -> list[str]:
        return list(SIDES)

    def read_split(self, split: Split) -> list[BongardQuery]:
        classes = dict(by_label(self._source.whole_val if split == "val" else self._source.test))
        rng, count = random.Random(self.seed), self._count if classes else 0
        return [query for number in range(count) for query in self._task(number, classes, rng)]

    def _task(
        self, number: int, classes: dict[int, list[Datum]], rng: random.Random
    ) -> list[BongardQuery]:
        source, scene_of = self._source, self._source.scene_of
        for _ in range(ATTEMPTS if len(classes) > 1 else 0):
            label = rng.choice(list(classes))
            others = [one for one in self._neighbours[label] if one != label and one in classes]
            pools = classes[label], [d for one in others[:NEAREST_CLASSES] for d in classes[one]]
            queries = [rng.choice(pool) for pool in pools]
            scenes = set(map(scene_of, queries))
            unrelated = [[one for one in pool if scene_of(one) not in scenes] for pool in pools]
            if min(map(len, unrelated)) >= SUPPORTS_A_SIDE:
                shown = partial(bongard_image, source)
                sides = (tuple(map(shown, rng.sample(one, SUPPORTS_A_SIDE))) for one in unrelated)
                task = BongardTask(f"task {number}, {source.shown_labels[label]}", *sides)
                return [task.ask(shown(query), side) for side, query in enumerate(queries)]
        raise CliptuneError(
            f"Cannot draw a Bongard task from {self.name}. Each side needs {SUPPORTS_A_SIDE} "
            "pictures of the tested split beside its query, and of other groups than the queries."
        )
