"""The features and labels of a classifier's pictures. It keeps them, so that more can be added."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cliptune.data.pictures import Item, identity_of, name_of
from cliptune.files import digest
from cliptune.heads.training_set import TrainingSet, sample_of

MAX_LABELLED_KEPT, MAX_UNLABELLED_KEPT = 20_000, 1000


class Example(NamedTuple):
    identity: str  # A digest of the picture.
    labels: tuple[int, ...] | None  # None if it has not been labelled.
    group: str  # A digest too, as a group may be a patient's name.
    is_picked: bool
    name: str = "an earlier picture"  # For messages. It is not stored.
    position: int = -1  # Among the pictures that this fit was given.

    @classmethod
    def of(cls, item: Item[int], is_labelled: bool, position: int) -> Self:
        labels, group = item.labels if is_labelled else None, item.group and digest([item.group])
        identity, name = identity_of(item.picture), name_of(item.picture)
        return cls(identity, labels, group, item.is_picked, name, position)


@dataclass(frozen=True)
class Examples:
    rows: Sequence[Example]
    features: Tensor  # [N, D]: the unit embedding, and then the further features
    widths: dict[str, int]  # Of the features, by name.

    @property
    def labelled(self) -> list[Example]:
        return [row for row in self.rows if row.labels is not None]

    def training_set(self, classes: int) -> TrainingSet:
        labelled, widths = self.labelled, list(self.widths.values())
        targets = torch.zeros(len(labelled), classes, dtype=torch.bool)
        pairs = [(at, label) for at, row in enumerate(labelled) for label in row.labels or ()]
        targets[torch.tensor(pairs, dtype=torch.long).view(-1, 2).unbind(1)] = True
        has_labels = torch.tensor([row.labels is not None for row in self.rows], dtype=torch.bool)
        features, unlabelled = self.features[has_labels], self.features[~has_labels]
        is_picked = torch.tensor([row.is_picked for row in labelled], dtype=torch.bool)
        training = TrainingSet.of_targets(features, targets, unlabelled, widths)
        return replace(training, is_picked=is_picked)

    def after(self, earlier: "Examples") -> Self:
        """Both together, with the features that both have. A new label replaces an old one."""
        widths = {name: width for name, width in self.widths.items() if name in earlier.widths}
        relabelled = {row.identity for row in self.labelled}
        kept = earlier._only([row.identity not in relabelled for row in earlier.rows])
        features = torch.cat([one.features[:, : sum(widths.values())] for one in (kept, self)])
        return replace(self, rows=[*kept.rows, *self.rows], features=features, widths=widths)

    def each_once(self) -> Self:
        """Without the unlabelled pictures that are there already."""
        seen, wanted = {row.identity for row in self.labelled}, []
        for row in self.rows:
            wanted.append(row.labels is not None or row.identity not in seen)
            seen.add(row.identity)
        return self._only(wanted)

    def state(self) -> dict[str, Any] | None:
        """Tensors and plain values, for a checkpoint; None if they would make it too large."""
        if len(self.labelled) > MAX_LABELLED_KEPT:
            return None
        unlabelled = torch.tensor([at for at, row in enumerate(self.rows) if row.labels is None])
        some = set(sample_of(unlabelled, MAX_UNLABELLED_KEPT).tolist())
        kept = self._only(
            [row.labels is not None or at in some for at, row in enumerate(self.rows)]
        )
        rows = [tuple(row[:4]) for row in kept.rows]
        return {"rows": rows, "features": kept.features, "widths": self.widths}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls([Example(*row) for row in state["rows"]], state["features"], state["widths"])

    def _only(self, wanted: list[bool]) -> Self:
        if all(wanted):
            return self
        rows = [row for row, is_wanted in zip(self.rows, wanted, strict=True) if is_wanted]
        return replace(self, rows=rows, features=self.features[torch.tensor(wanted)])
