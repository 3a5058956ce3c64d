"""The features and labels of a classifier's pictures. It keeps them, so that more can be added."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cliptune.data.pictures import Item, Picture, identity_of
from cliptune.files import digest
from cliptune.heads.task import Task
from cliptune.heads.training_set import TrainingSet, sample_of, targets_of

MAX_LABELLED_KEPT, MAX_UNLABELLED_KEPT = 20_000, 1000


class Example(NamedTuple):
    identity: str  # A digest of the picture.
    labels: tuple[int, ...] | None  # None if it has not been labelled.
    group: str  # A digest too, as a group may be a patient's name.
    is_picked: bool
    item: Item[int] | None = None  # As this fit was given it. It is not kept.

    @classmethod
    def of(cls, item: Item[int], is_labelled: bool) -> Self:
        labels, group = item.labels if is_labelled else None, item.group and digest([item.group])
        return cls(identity_of(item.picture), labels, group, item.is_picked, item)


@dataclass(frozen=True)
class KeptExamples:
    rows: Sequence[Example]
    features: Tensor  # [N, D]: the unit embedding, and then the further features
    widths: dict[str, int]  # Of the features, by name.

    @property
    def labelled(self) -> list[Example]:
        return [row for row in self.rows if row.labels is not None]

    def targets(self, classes: int) -> Tensor:
        return targets_of([row.labels or () for row in self.labelled], classes)

    def shares(self, classes: int) -> Tensor:
        """[C], among the labels. No class is taken to be impossible."""
        return (counts := self.targets(classes).sum(0) + 1) / counts.sum()

    def training_set(self, classes: int) -> TrainingSet:
        has_labels = torch.tensor([row.labels is not None for row in self.rows], dtype=torch.bool)
        features, count = self.features[has_labels], int(has_labels.sum())
        # Where the labelled ones come first, as is usual, a large pool is not copied.
        unlabelled = (
            self.features[count:] if has_labels[:count].all() else self.features[~has_labels]
        )
        targets, widths = self.targets(classes), list(self.widths.values())
        is_picked = torch.tensor([row.is_picked for row in self.labelled], dtype=torch.bool)
        training = TrainingSet.of_targets(features, targets, unlabelled, widths)
        return replace(training, is_picked=is_picked)

    def after(self, earlier: "KeptExamples") -> Self:
        """Both together, with the features that both have. A new label replaces an old one."""
        widths = {name: width for name, width in self.widths.items() if name in earlier.widths}
        if not self.rows:
            return replace(self, **vars(earlier))
        relabelled = {row.identity for row in self.labelled}
        kept = earlier._only([row.identity not in relabelled for row in earlier.rows])
        features = torch.cat([one.features[:, : sum(widths.values())] for one in (kept, self)])
        return replace(self, rows=[*kept.rows, *self.rows], features=features, widths=widths)

    def without_class(self, label: int, task: Task) -> Self:
        """The later classes move up. A picture goes too if the task needs it to have a class."""

        def others(labels: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(one - (one > label) for one in labels if one != label)

        rows = [row._replace(labels=row.labels and others(row.labels)) for row in self.rows]
        stay = [row.labels is None or task.allows(len(row.labels)) for row in rows]
        return replace(self, rows=rows)._only(stay)

    def without(self, pictures: Iterable[Picture]) -> Self:
        identities = set(map(identity_of, pictures))
        return self._only([row.identity not in identities for row in self.rows])

    def each_once(self) -> Self:
        """Without the unlabelled pictures that are there already."""
        seen, wanted = {row.identity for row in self.labelled}, []
        for row in self.rows:
            wanted.append(row.labels is not None or row.identity not in seen)
            seen.add(row.identity)
        return self._only(wanted)

    def to_keep(self) -> Self | None:
        """None if they would make a classifier's file too large."""
        if len(self.labelled) > MAX_LABELLED_KEPT:
            return None
        unlabelled = torch.tensor([at for at, row in enumerate(self.rows) if row.labels is None])
        some = set(sample_of(unlabelled, MAX_UNLABELLED_KEPT).tolist())
        kept = self._only(
            [row.labels is not None or at in some for at, row in enumerate(self.rows)]
        )
        return replace(kept, rows=[row._replace(item=None) for row in kept.rows])

    def state(self) -> dict[str, Any]:
        return vars(self) | {"rows": [row[:4] for row in self.rows]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        rows = [Example(a, None if b is None else tuple(b), *more) for a, b, *more in state["rows"]]
        return cls(rows, state["features"], state["widths"])

    def _only(self, wanted: list[bool]) -> Self:
        if all(wanted):
            return self
        rows = [row for row, is_wanted in zip(self.rows, wanted, strict=True) if is_wanted]
        return replace(self, rows=rows, features=self.features[torch.tensor(wanted)])
