"""An ONNX export as a model, so that the file that is deployed can be checked. It only predicts."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone.preprocessing import Preprocess, centre_pixels, described_preprocess
from cliptune.data import UnreadableImage
from cliptune.data.classes import Classes
from cliptune.data.pictures import Picture, open_picture
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError
from cliptune.features.encoders import Encoder
from cliptune.features.encoding import encode
from cliptune.files import bytes_digest
from cliptune.heads import NORMAL_OR_NOT
from cliptune.heads.decision import Decision
from cliptune.heads.task import task_for
from cliptune.migrations import upgraded_export

from .anomaly_model import MAP, AnomalyModel
from .base import Model, Scores
from .config import ModelConfig
from .goals import Goals
from .onnx_file import (
    ANOMALY_FORMAT,
    FORMAT_KEY,
    Description,
    description_beside,
    description_in,
    json_beside,
    session_of,
)

logger = logging.getLogger(__name__)

EXPORTED = "ONNX"  # As a method.


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise CliptuneError("An export only predicts. Give the classifier that it was made from.")


@dataclass(frozen=True)
class ExportConfig(ModelConfig):
    description: Description = field(default_factory=dict)
    content: bytes = field(default=b"", repr=False)  # The graph.

    @classmethod
    def read(cls, path: Path) -> Self:
        if not (about := description_in(content := path.read_bytes())):
            raise CliptuneError(f"{path} is damaged, or is not an ONNX file of `cliptune export`.")
        if about[FORMAT_KEY] > ANOMALY_FORMAT:
            raise CliptuneError(f"{path} was exported by a newer cliptune. Upgrade to read it.")
        beside = description_beside(json_beside(path))
        if changed := [key for key, value in beside.items() if about.get(key) != value]:
            logger.warning(
                "%s differs in %r from the graph, whose own description is used here.",
                *(json_beside(path), changed[0]),
            )
        about = upgraded_export(about)
        labels, below = about["labels"], about["unknown_below"]
        task = NORMAL_OR_NOT if "normal" in about else task_for(about.get("multi_label", False))
        return cls(
            Classes(labels, [(label,) for label in labels]),
            about["backbone"],
            EXPORTED,
            task=task,
            goals=Goals(reject=0 if below is None else math.nan),  # The share is not noted.
            viewing=Viewing.recorded(about),
            decided=Decision(task, unknown_below=-math.inf if below is None else below),
            description=about,
            content=content,
        )

    def deciding(self, goals: Goals, measured: Tensor | None = None) -> Self:
        if vars(goals) != vars(self.goals):
            raise CliptuneError(
                "An export's prior, thresholds and rejection are fixed. Give them to `export`."
            )
        return self

    unfitted = _refuse


class GraphEncoder(Encoder):
    """Runs a graph on one picture at a time, as earlier small exports depend on their batch."""

    def __init__(self, content: bytes, preprocessing: Preprocess) -> None:
        self.content, self.preprocessing = content, preprocessing
        self._session = session_of(content)
        self.names = tuple(output.name for output in self._session.get_outputs())

    @cached_property
    def fingerprint(self) -> str:
        return f"{bytes_digest(self.content)} {self.preprocessing.record()}"

    def preprocess(self, image: Image.Image) -> Tensor:
        if MAP in self.names:  # However thin the picture, none of it is cut off.
            return torch.from_numpy(np.array(self.preprocessing.centre_view(image)))
        return graph_pixels(image, self.preprocessing)

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        rows = [self._session.run(None, {"pixels": one[None].numpy()}) for one in inputs]
        outputs = zip(self.names, *rows, strict=True)
        return {name: torch.from_numpy(np.concatenate(own)) for name, *own in outputs}


def graph_pixels(image: Image.Image, preprocess: Preprocess) -> Tensor:
    """uint8 [H, W, 3]."""
    return centre_pixels(image, preprocess).permute(1, 2, 0)


class ExportedModel(Model):
    """The graph has decided already. In place of features, its `Scores` have its scores [B, S]."""

    config: ExportConfig
    device, store = torch.device("cpu"), None
    needs_learning, map_shows = False, AnomalyModel.map_shows

    @cached_property
    def encoders(self) -> Sequence[GraphEncoder]:
        resize = self.config.description["resize"]
        return [GraphEncoder(self.config.content, described_preprocess(resize))]

    @property
    def score_names(self) -> list[str]:
        others = "probabilities", "logits", MAP
        return [name for name in self.encoders[0].names if name not in others]

    @property
    def kinds(self) -> Sequence[str]:
        return self.config.description.get("kinds", ())

    def heat_map(self, picture: Picture, label: int) -> Tensor:
        if MAP not in (graph := self.encoders[0]).names:
            _refuse()
        return graph([graph.preprocess(open_picture(picture, self.viewing.scale))])[MAP][0]

    @property
    def digest(self) -> str:
        return bytes_digest(self.config.content)

    backbone_digest = digest

    def check(self) -> None:
        if self.config.options or self.config.backbone != self.config.description["backbone"]:
            raise CliptuneError("An export runs as it is. Give it no backbone and no options.")
        _ = self.encoders

    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]:
        for batch in encode(self.viewed(pictures), self.encoders):
            yield from batch.unreadable.values()
            if batch.positions:
                scores = torch.stack([batch.features[name] for name in self.score_names], 1)
                yield Scores(batch.positions, batch.features["logits"], scores)

    def outputs(self, logits: Tensor, features: Any) -> dict[str, Tensor]:
        return {"logits": logits, **dict(zip(self.score_names, features.T, strict=True))}

    name_features = fixed = options_and_weights = _refuse
    calibrated = embed = checkpoint = trained = _refuse
    image_model = property(_refuse)
