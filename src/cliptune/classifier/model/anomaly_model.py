"""DINOv2's patches and a detector: the classifier that `fit --normal` makes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import ImageModel
from cliptune.backbone.linear import linear
from cliptune.backbone.preprocessing import Preprocess
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, name_of, open_picture
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING
from cliptune.features.patches import PatchEncoder, tiles_for
from cliptune.heads.anomaly import Detector, picture_scores, spanning
from cliptune.heads.head import checked
from cliptune.prompts import unit

from .base import FixedClassifier, Scores
from .config import BACKBONE
from .head_model import DEFAULT, HeadModel

ANOMALY, KIND, MAP, SKETCH = "anomaly", "kind", "map", "sketch"
FULL_HEAT = 5.0  # The anomaly of a patch at which its map is 1.
# Before there is a detector, a picture is known by a few of its patches, made narrow.
SKETCH_PATCHES, SKETCH_WIDTH = 32, 128
HAS_NO_MATRIX = "reads a picture's patches, which a matrix cannot hold."


class AnomalyModel(HeadModel):
    """Its backbone reads no text. In place of features, its `Scores` have its outputs by name."""

    map_shows = "what is unlike the normal pictures"

    @cached_property
    def image_model(self) -> ImageModel:  # type: ignore[override]
        model = self.runtime.networks.patches(self.precision)
        if record := self.config.encoder(BACKBONE):
            record.check(model)
        return model

    @property
    def clip(self) -> NoReturn:
        raise CliptuneError(self.config.task.refusals["words"])

    @property
    def backbone_digest(self) -> str:
        return self.image_model.fingerprint

    @property
    def tiles(self) -> str:
        learned, asked = self.config.learned, self.settings["TILES"]
        if learned and asked != learned.metadata["tiles"]:
            raise CliptuneError("The threshold holds only for its own TILES. Give them to `fit`.")
        return asked

    @property
    def kinds(self) -> Sequence[str]:
        kinds = self.config.learned.metadata["kinds"] if self.config.learned else ()
        return kinds if len(kinds) > 1 else ()

    @property
    def score_names(self) -> list[str]:
        return [ANOMALY, KIND] if self.kinds else [ANOMALY]

    def covering(self, pictures: Sequence[Picture]) -> Self:
        own = super().covering(pictures)
        if self.tiles != DEFAULT:
            return own
        return own.with_config(options=own.config.options | {"TILES": tiles_for(pictures)})

    @cached_property
    def detector(self) -> Detector:
        self._check_learned()
        weights = self.config.learned.weights  # type: ignore[union-attr]
        return Detector(**{name: one.to(self.device).float() for name, one in weights.items()})

    def head(self, rows: Tensor) -> Tensor:  # type: ignore[override]
        """From a gallery's [N, D] to logits."""
        return logits_of(rows[:, -len(self.score_names), None])

    @cached_property
    def encoders(self) -> Sequence[PatchEncoder]:  # type: ignore[override]
        model, tiles = self.image_model, "1x1" if self.tiles == DEFAULT else self.tiles
        if not (learned := self.config.learned):
            return [PatchEncoder(model, tiles, _sketch, (EMBEDDING, SKETCH))]
        names = EMBEDDING, *self.score_names
        return [PatchEncoder(model, tiles, self._verdict, names, learned.digest)]

    @property
    def preprocess(self) -> Preprocess:
        return self.encoders[0].view

    @property
    def kept_options(self) -> dict[str, Any]:
        return {}

    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]:
        self._check_learned()
        for batch in self.encode(pictures):
            yield from batch.unreadable.values()
            if batch.positions:
                names = [name_of(pictures[at]) for at in batch.positions]
                logits = checked(logits_of(batch.features[ANOMALY]), names)
                yield Scores(batch.positions, logits, batch.features)

    def outputs(self, logits: Tensor, features: Any) -> dict[str, Tensor]:
        own = {name: features[name] for name in (ANOMALY, KIND, MAP) if name in (features or ())}
        own = {name: one if name == MAP else one[:, 0] for name, one in own.items()}
        return {"logits": self.config.decision(logits, logits[:, 0])[0], **own}

    @torch.no_grad()
    def heat_map(self, picture: Picture, label: int) -> Tensor:
        encoder = self.encoders[0]
        pixels = encoder.preprocess(open_picture(picture, self.viewing.scale))
        grid = encoder.patches(pixels[None])
        return self._verdict(grid, self.detector.as_if_new(grid.flatten(0, 2)))[MAP][0].cpu()

    def fixed(self) -> FixedClassifier:
        def forward(pixels: Tensor) -> tuple[Tensor, Any]:
            verdict = self._verdict(self.encoders[0].patches(pixels))
            return logits_of(verdict[ANOMALY]), verdict

        return FixedClassifier(self.image_model, forward, torch.nn.Module(), HAS_NO_MATRIX)

    def _verdict(self, grid: Tensor, detector: Detector | None = None) -> dict[str, Tensor]:
        """Of patches [N, rows, columns, D]. The anomaly and the kind are [N, 1]."""
        detector, patches = detector or self.detector, grid.flatten(1, 2)
        scores = detector(patches, linear)
        verdict = {EMBEDDING: patches.mean(1), ANOMALY: picture_scores(scores)[:, None]}
        if self.kinds:
            verdict[KIND] = detector.kinds(patches, scores)[:, None].float()
        return verdict | {MAP: scores.unflatten(1, grid.shape[1:3]) / FULL_HEAT}


def logits_of(anomaly: Tensor) -> Tensor:
    """[N, 1] -> [N, 2]."""
    return F.pad(anomaly, (1, 0))


def _sketch(grid: Tensor) -> dict[str, Tensor]:
    patches = grid.flatten(1, 2)
    narrow = unit(F.adaptive_avg_pool1d(patches, SKETCH_WIDTH))
    return {EMBEDDING: patches.mean(1), SKETCH: spanning(narrow, SKETCH_PATCHES).flatten()[None]}
