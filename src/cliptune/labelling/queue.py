"""The pictures that wait for an answer in Label and Grid."""

import random
import threading

import torch
from torch import Tensor

from cliptune.classifier.gallery import Gallery
from cliptune.classifier.project import Project
from cliptune.data.labels.cells import RANDOM
from cliptune.data.labels.labels import Labels
from cliptune.data.labels.sheet import version_of

ROUND = 12  # The fewest pictures that are suggested at once.


class Queue:
    """A picture is its index in the gallery. The dicts are replaced and never changed."""

    def __init__(self, gallery: Gallery, labels: Labels) -> None:
        self._gallery, self._labels, self._lock = gallery, labels, threading.Lock()
        self._lost: dict[int, object] = {}  # With the version of the file at that time.
        self.reasons: dict[int, str] = {}  # Of each picture that was suggested, in order.
        self.wanted = ROUND // 2  # So many should be waiting. The page asks for more.
        self.is_exhausted = False  # Whether the last round found nothing to suggest.

    @property
    def waiting(self) -> list[int]:
        entries, pictures, lost = self._labels.now.entries, self._gallery.pictures, self._lost
        return [at for at in self.reasons if pictures[at] not in entries and at not in lost]

    def lose(self, index: int) -> None:
        """Its file has gone, or has changed, since it was encoded."""
        self._lost = self._lost | {index: version_of(self._gallery.pictures[index])}

    def still_lost(self) -> list[int]:
        """One whose file has changed once more may be back, and gets another try."""
        pictures, lost = self._gallery.pictures, self._lost
        if back := {at for at in lost if version_of(pictures[at]) != lost[at]}:
            self._lost = {at: own for at, own in self._lost.items() if at not in back}
        return sorted(self._lost)

    def add_round(self, project: Project, count: int, logits: Tensor | None) -> None:
        """`logits` [N, C] are of the first N pictures, if there are labels enough to go by."""
        with self._lock:
            ready = len(self._gallery.features if logits is None else logits)
            new = project.next_round(self._taken()[:ready], count, logits)
            self.reasons, self.is_exhausted = self.reasons | new, not new

    def add_random(self, count: int) -> None:
        """They come next."""
        with self._lock:
            free = (~self._taken()[: len(self._gallery.features)]).nonzero()[:, 0].tolist()
            drawn = random.Random(len(self.reasons)).sample(free, min(count, len(free)))
            self.reasons = dict.fromkeys(drawn, RANDOM) | self.reasons

    def _taken(self) -> Tensor:
        """bool, for all pictures: answered, waiting for an answer, or lost."""
        taken = torch.zeros(self._gallery.total, dtype=torch.bool)
        answered = map(self._gallery.index_of, self._labels.now.entries)
        taken[[*self.reasons, *self._lost, *(at for at in answered if at is not None)]] = True
        return taken
