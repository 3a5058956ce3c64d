"""What every kind of classifier does: predict, embed, and save."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cliptune.backbone import ImageModel, ImageTower
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING, Encoder
from cliptune.features.encoding import encode, gather
from cliptune.features.store import FeatureStore
from cliptune.files import digest
from cliptune.heads import Confidence
from cliptune.prompts import Checkpoint, unit
from cliptune.ranks import own_device

from .config import ModelConfig, OwnBackbone
from .prediction import NO_LABEL, UNKNOWN, Prediction
from .summary import FitSummary

GPU_SETTINGS = {"DATALOADER.TEST.BATCH_SIZE": 256, "DATALOADER.NUM_WORKERS": 16}


class Scores(NamedTuple):
    """What a method makes of B pictures, before it is calibrated."""

    positions: Sequence[int]  # In the list that was given.
    logits: Tensor  # [B, C], on the CPU
    features: Tensor | None = None  # [B, D], not of unit length, if the method shows them
    views_used: Sequence[int] = ()


@dataclass(frozen=True)
class FixedClassifier:
    """A classifier as an export needs it: the same function for every picture."""

    clip: ImageTower
    # From pixels [N, 3, H, W] between 0 and 255 to logits and features.
    forward: Callable[[Tensor], tuple[Tensor, Tensor | None]]
    learned: torch.nn.Module
    head: Callable[[Tensor], Tensor] | str  # On the backbone's own features; or why it has none.


class Model(ABC):
    """Nothing is loaded until it is needed. Learning gives a new one, and leaves this as it is."""

    sees_other_pictures = False
    needs_learning = True  # Whether it has no answers until it has been fitted or trained.

    def __init__(
        self, config: ModelConfig, backbone: OwnBackbone | None = None, device: str = "auto"
    ) -> None:
        self.config, self.device = config, device
        self.backbone = backbone or OwnBackbone(config.backbone)

    # What a kind of model writes

    @property
    @abstractmethod
    def image_model(self) -> ImageModel: ...

    @property
    @abstractmethod
    def encoders(self) -> Sequence[Encoder]: ...

    @property
    @abstractmethod
    def store(self) -> FeatureStore | None: ...

    @abstractmethod
    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]: ...

    @abstractmethod
    def name_features(self) -> Tensor | None:
        """Unit [C, D] on the CPU; None if the model cannot read the names."""

    @abstractmethod
    def fixed(self) -> FixedClassifier:
        """Refuses if its answers depend on more than one pass over one picture."""

    @abstractmethod
    def options_and_weights(self) -> tuple[str, list[str]]:
        """Its options as text, and the digests of what it has learned."""

    @property
    def kept_options(self) -> dict[str, Any]:
        """For its file, in place of options that name other files, which may go."""
        return {}

    def reset(self) -> None:  # noqa: B027
        """Forget the pictures that it has seen."""

    def remembering_nothing(self) -> AbstractContextManager[None]:
        """Afterwards its memory of other pictures is as it was."""
        return nullcontext()

    # What they share

    @cached_property
    def confidence(self) -> Confidence | None:
        if stored := self.config.confidence:
            return stored
        return None if (text := self.name_features()) is None else Confidence.of_names(text)

    @cached_property
    def threshold(self) -> float:
        """The familiarity below which a picture is answered "unknown"."""
        self.config.check_rejectable()
        confidence = self.config.confidence or Confidence.of_names(torch.empty(0))
        return confidence.familiarity.threshold(self.config.reject)

    @property
    def device_settings(self) -> dict[str, Any]:
        """Its options overrule these."""
        return GPU_SETTINGS if own_device(asked=self.device).type == "cuda" else {}

    @property
    def backbone_digest(self) -> str:
        """Of as much of the backbone as its answers depend on."""
        return self.image_model.fingerprint

    @property
    def score_names(self) -> list[str]:
        has_sigmoid = getattr(self.image_model, "logit_bias", 0)
        return ["familiarity", "sigmoid"] if has_sigmoid else ["familiarity"]

    def check(self) -> None:
        """Loads what it needs, so that bad input fails now."""
        _ = self.image_model, self.threshold

    def with_config(self, config: ModelConfig) -> Self:
        return type(self)(config, self.backbone, self.device)

    def with_offsets(self, offsets: Tensor) -> Self:
        """These [C] are added to its calibrated logits."""
        confidence: Any = self.config.confidence
        confidence = replace(confidence, logit_offsets=offsets)
        return self.with_config(self.config.with_confidence(confidence))

    def rejecting(self, share: float) -> Self:
        twin = copy.copy(self)
        twin.config = replace(self.config, reject=share)
        vars(twin).pop("threshold", None)
        _ = twin.threshold  # A share that cannot be honoured is refused now.
        return twin

    def outputs(self, logits: Tensor, features: Tensor | None) -> dict[str, Tensor]:
        """[B, C], and [B, D] not of unit length -> the calibrated logits, and scores [B]."""
        sure = self.confidence
        logits = sure.calibrated(logits) if sure else logits
        if not sure or features is None or features.shape[1] != sure.name_features.shape[1]:
            return {"logits": logits, "familiarity": logits.amax(1)}
        features = unit(features.detach().cpu())
        outputs = {"logits": logits, "familiarity": sure.familiarity(features)}
        if "sigmoid" in self.score_names:
            clip: Any = self.image_model
            cosines = (features * sure.name_features[logits.argmax(1)]).sum(1)
            outputs["sigmoid"] = (clip.logit_scale * cosines + clip.logit_bias).sigmoid()
        return outputs

    def predict(
        self, pictures: Sequence[Picture]
    ) -> Iterator[tuple[int, Prediction] | UnreadableImage]:
        """Each picture's position and its prediction, or why it could not be read."""
        threshold, labels = self.threshold, self.config.classes.labels
        for batch in self.score(pictures):
            if isinstance(batch, UnreadableImage):
                yield batch
                continue
            scores = self.outputs(batch.logits, batch.features)
            for row, logits in enumerate(scores.pop("logits")):
                own: dict[str, Any] = {name: float(score[row]) for name, score in scores.items()}
                if own["familiarity"] < threshold:
                    own |= {"name": UNKNOWN, "label": NO_LABEL}
                if batch.views_used:
                    own["views_used"] = batch.views_used[row]
                prediction = Prediction.from_logits(logits, labels, self.config.multi_label)
                yield batch.positions[row], replace(prediction, **own)

    def embed(self, pictures: Sequence[Picture]) -> Tensor:
        """Unit [N, D] on the CPU, from the centre view alone."""
        if not pictures:
            return torch.empty(0, getattr(self.image_model, "feature_width", 0))
        encoded = gather(encode(pictures, self.encoders[:1]), len(pictures))
        if encoded.unreadable:
            raise next(iter(encoded.unreadable.values()))
        return unit(encoded.features[EMBEDDING]).cpu()

    def checkpoint(self, path: Path, summary: FitSummary | None = None) -> Checkpoint:
        """The classifier's file, ready to be written to `path`."""
        if self.needs_learning:
            self._check_learned()
        weights_sum = self.image_model.image_weights_sum
        options = self.config.options | self.kept_options
        stored = replace(self.config, image_weights_sum=weights_sum, options=options)
        return stored.as_checkpoint(path, summary.record() if summary else None)

    @property
    def digest(self) -> str:
        """The same for two models only if they give the same answers. Label files hold it."""
        own = self.config
        options, learned = self.options_and_weights()
        approximation = [(k, str(value)) for k, value in own.options.items() if "APPROXIMATE." in k]
        described = own.method, own.seed, own.reject, own.classes.labels, own.classes.names
        weights = learned, sorted(approximation), f"{self.image_model.image_weights_sum:.8g}"
        offsets = own.confidence.logit_offsets if own.confidence else None
        moved = [] if offsets is None else [ascii(offsets.tolist())]
        return digest([*map(ascii, described), options, *map(ascii, weights), *moved])

    def _check_learned(self) -> None:
        if self.config.learned is None:
            raise CliptuneError(
                f"{self.config.method} has learned nothing yet. Give `prompt`, or `fit`."
            )
