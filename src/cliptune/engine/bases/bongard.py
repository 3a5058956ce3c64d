"""The base of the methods that solve Bongard tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from cliptune.adaptation.bongard import Sides, calibrated, held_out_margins
from cliptune.backbone import Precision
from cliptune.backbone.image_only import (
    DEFAULT_ENCODER,
    MIN_PIXELS_FOR_DEFAULT,
    NO_ENCODER,
    load_image_only,
)
from cliptune.data import (
    BongardImage,
    BongardQuery,
    BongardTask,
    Datum,
    UnreadableImage,
    read_bongard_image,
)
from cliptune.data.benchmarks.drawn_tasks import DrawnTasks
from cliptune.data.viewing import Viewed
from cliptune.engine.config.options import Options
from cliptune.engine.evaluation.scoring import Scored, Skipped
from cliptune.engine.run.identity import images_digest
from cliptune.features.encoders import BlocksEncoder, SecondEncoder, Source
from cliptune.features.encoding import encode
from cliptune.features.loop import batches
from cliptune.prompts import template_features

from .trainer import Trainer


@dataclass(frozen=True)
class BongardOptions(Options):
    """Those of a Bongard solver that can read more than the embedding."""

    # A second image model, or none. `auto` is facebook/dinov2-small, unless the backbone is tiny.
    ENCODER: str = "auto"
    MIDDLE_BLOCKS: bool = False  # Also read the mean token in the middle of a vision transformer.


class Problem(NamedTuple):
    """A task with the queries that are asked of it, and where those stand among the items."""

    task: BongardTask
    queries: list[BongardImage]
    positions: list[int]

    @property
    def images(self) -> list[BongardImage]:
        return [*self.task.positives, *self.task.negatives, *self.queries]


def _problems(items: Sequence[Datum]) -> Iterator[Problem]:
    queries = cast(Sequence[BongardQuery], items)
    for task, adjacent in groupby(range(len(queries)), key=lambda at: queries[at].task):
        positions = list(adjacent)
        yield Problem(task, [queries[at].image for at in positions], positions)


class BongardTrainer(Trainer):
    """Solves each Bongard task from its supports alone. It writes `rule`."""

    options: Any
    default_backbone = "RN50"
    solves_tasks = True

    def rule(self, sides: Sides) -> Tensor:
        """The queries' margins [Q], as `Sides.margins` gives them.

        It is also asked about held-out supports, which decide how sure the answers are.
        """
        raise NotImplementedError

    def margins(self, tasks: Sequence[Sides]) -> list[Tensor]:
        """Those that give the answers, for a batch of tasks. By default they are `rule`'s."""
        return [self.rule(sides) for sides in tasks]

    def build_data_loader(self) -> None:
        super().build_data_loader()
        source, cfg = self.dataset, self.cfg
        items = source.val if cfg.TEST.SPLIT == "val" else source.test
        if cfg.DATASET.BONGARD_TASKS and items and not isinstance(items[0], BongardQuery):
            # In fp32 whatever the run's precision, so that all runs get the same tasks.
            exact = Precision(str(self.device))
            clip = self.clip if self.precision == exact else self._load_backbone(cfg, exact)
            names = template_features(clip, [source.template], source.wordings, cache=self._store)
            nearest = (names @ names.T).argsort(dim=1, descending=True, stable=True)
            self.dataset = DrawnTasks(cfg, source, nearest.tolist())

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        known: dict[BongardImage, Tensor | UnreadableImage] = {}  # Tasks share their images.
        for batch in batches(_problems(items), self.test_batch_size):
            images = dict.fromkeys(image for problem in batch for image in problem.images)
            known |= self._encode([image for image in images if image not in known])
            tasks, positions = [], []
            for problem in batch:
                found: list[Any] = [known[image] for image in problem.images]
                if errors := [one for one in found if isinstance(one, UnreadableImage)]:
                    if problem.queries[0].picture:  # Bongard-HOI's copies are seldom whole.
                        self.skip(items[problem.positions[0]], errors[0])
                    yield Skipped(problem.task.name, str(errors[0]))
                    continue
                sizes = len(problem.task.positives), len(problem.task.negatives)
                tasks.append(Sides(*torch.stack(found).split([*sizes, len(problem.queries)])))
                positions += problem.positions
            if tasks:
                yield Scored(positions, self.solve(tasks))

    def solve(self, tasks: Sequence[Sides]) -> Tensor:
        """The logits of all their queries: [Q, 2], positive first."""
        each = zip(self.margins(tasks), tasks, strict=True)
        return torch.cat([calibrated(own, *held_out_margins(self.rule, one)) for own, one in each])

    @cached_property
    def _encoders(self) -> list[Any]:
        clip, second = self.clip, getattr(self.options, "ENCODER", NO_ENCODER)
        if second.lower() == "auto":
            is_tiny = min(clip.preprocess.size) < MIN_PIXELS_FOR_DEFAULT
            second = NO_ENCODER if is_tiny else DEFAULT_ENCODER
        blocks = clip.middle_blocks if getattr(self.options, "MIDDLE_BLOCKS", False) else ()
        models = [] if second.lower() in ("", NO_ENCODER) else [load_image_only(second, clip)]
        return [BlocksEncoder(clip, blocks), *map(SecondEncoder, models)]

    def _encode(self, images: list[BongardImage]) -> dict[BongardImage, Tensor | UnreadableImage]:
        def source_of(image: BongardImage) -> Source:
            if isinstance(image.picture, Viewed):
                return self._encoders[0].source_of(image.picture)
            return Source(partial(read_bongard_image, image))

        found: dict[int, Tensor | UnreadableImage] = {}
        loop = {"size": self.test_batch_size, "workers": self.cfg.DATALOADER.NUM_WORKERS}
        for batch in encode(images, self._encoders, self._store, source_of=source_of, **loop):
            parts = [part.cpu() for part in batch.features.values()]
            found |= zip(batch.positions, torch.cat(parts, 1) if parts else (), strict=True)
            found |= batch.unreadable
        return {images[at]: one for at, one in found.items()}

    @property
    def cache_hits(self) -> int:
        return self._encoders[0].hits

    def identity(self) -> dict[str, Any]:
        tasks = (problem.images for problem in _problems(self.test_items()))
        own = [Datum(image.path, 0) for images in tasks for image in images if image.picture]
        more = {
            "the digest of the tasks": own and images_digest(self.dataset, own),
            "the second encoder's digest": [e.model.fingerprint[:16] for e in self._encoders[1:]],
        }
        return super().identity() | {key: value for key, value in more.items() if value}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        return super().describe(skipped) | {"bongard_protocol": self.cfg.DATASET.BONGARD_PROTOCOL}
