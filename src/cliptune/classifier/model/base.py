"""What every kind of classifier does: predict, evaluate, embed, and save."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from cliptune.backbone import ImageModel
from cliptune.backbone.preprocessing import Preprocess, centre_pixels
from cliptune.data import UnreadableImage
from cliptune.data.names import COMPLEMENT, general_words
from cliptune.data.pictures import Picture, open_picture
from cliptune.data.viewing import Viewed, Viewing
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING, Encoder
from cliptune.features.encoding import encode, gather
from cliptune.features.evidence import evidence_map, over_picture
from cliptune.features.store import FeatureStore
from cliptune.files import digest
from cliptune.heads import Confidence
from cliptune.heads.training_set import targets_of
from cliptune.prompts import Checkpoint, template_features, unit
from cliptune.report.metrics import accuracy_interval

from ..prediction import NO_LABEL, UNKNOWN, Prediction, predictions_of
from .config import BACKBONE, EncoderRecord, ModelConfig
from .goals import Goals
from .runtime import Runtime
from .storage import as_checkpoint


class Scores(NamedTuple):
    """What a method makes of B pictures, before it is calibrated."""

    positions: Sequence[int]  # In the list that was given.
    logits: Tensor  # [B, C], on the CPU
    features: Any = None  # [B, D], not of unit length, if the method shows them
    views_used: Sequence[int] = ()


@dataclass(frozen=True)
class FixedClassifier:
    """A classifier as an export needs it: the same function for every picture."""

    clip: Any  # An `ImageTower`; or, if it has no `head`, any `ImageModel`.
    # From pixels [N, 3, H, W] between 0 and 255 to logits and features.
    forward: Callable[[Tensor], tuple[Tensor, Tensor | None]]
    learned: torch.nn.Module
    head: Callable[[Tensor], Tensor] | str  # On the backbone's own features; or why it has none.

    @property
    def kept_pictures(self) -> int:
        """How many embeddings of training pictures it holds, as Tip-Adapter and ProKeR do."""
        return len(self.learned.state_dict().get("keys", ()))


class Model(ABC):
    """Nothing is loaded until it is needed. Learning gives a new one, and leaves this as it is."""

    sees_other_pictures = False
    needs_learning = True  # Whether it has no answers until it has been fitted or trained.
    map_shows = "the evidence for {}"

    def __init__(self, config: ModelConfig, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime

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

    @property
    def has_complement(self) -> bool:
        """A class such as "not a dog", for which only words speak."""
        return not self.config.learned and COMPLEMENT in self.config.classes.names

    @cached_property
    def _general_words(self) -> Tensor | None:
        """Unit [K, D], of what a picture of the complement may show."""
        if not self.has_complement:
            return None
        classes = self.config.classes
        words = [(word,) for word in general_words(classes.first_names)]
        clip: Any = self.image_model
        return template_features(clip, [classes.template], words, cache=self.store).cpu()

    @property
    def device(self) -> torch.device:
        return self.image_model.device

    @property
    def backbone_digest(self) -> str:
        """Of as much of the backbone as its answers depend on."""
        return self.image_model.fingerprint

    @property
    def score_names(self) -> list[str]:
        has_sigmoid = getattr(self.image_model, "logit_bias", 0)
        return ["familiarity", "sigmoid"] if has_sigmoid else ["familiarity"]

    @property
    def kinds(self) -> Sequence[str]:
        """Of anomaly, which the score "kind" counts."""
        return ()

    def check(self) -> None:
        """Loads what it needs, so that bad input fails now."""
        _ = self.image_model

    def with_config(self, **changes: Any) -> Self:
        return type(self)(replace(self.config, **changes), self.runtime)

    def deciding(self, goals: Goals) -> Self:
        """It keeps what it has loaded."""
        twin = copy.copy(self)
        twin.config = self.config.deciding(goals)
        return twin

    def viewing_as(self, viewing: Viewing) -> Self:
        """It keeps what it has loaded."""
        twin = copy.copy(self)
        twin.config = replace(self.config, viewing=viewing)
        return twin

    def covering(self, pictures: Sequence[Picture]) -> Self:
        """Before it learns: with a way of looking at pictures that suits these."""
        return self.viewing_as(self.config.viewing.covering(pictures))

    @property
    def viewing(self) -> Viewing:
        return self.config.viewing

    def viewed(self, pictures: Sequence[Picture]) -> list[Viewed]:
        """For an encoder."""
        viewing = self.viewing
        return [Viewed(picture, viewing) for picture in pictures]

    @property
    def preprocess(self) -> Preprocess:
        """The backbone's, as it applies to this classifier."""
        own = self.image_model.preprocess
        return own.uncropped if self.viewing.keeps_edges else own

    def calibrated(self, logits: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """[B, C], and [B, D] not of unit length -> the logits and familiarity to decide on."""
        sure = self.confidence
        logits = sure.calibrated(logits) if sure else logits
        if not sure or (features := self._comparable(features)) is None:
            return logits, logits.amax(1)
        if (general := self._general_words) is not None:
            # The method read a neutral name. In its place come all those words together.
            names, scale = self.config.classes.names, cast(Any, self.image_model).logit_scale
            is_complement = torch.tensor([own == COMPLEMENT for own in names])
            together = (scale * features @ general.T).logsumexp(1, keepdim=True)
            logits = logits + is_complement * (together - scale * features @ sure.name_features.T)
        return logits, sure.familiarity(features)

    def outputs(self, logits: Tensor, features: Tensor | None) -> dict[str, Tensor]:
        """The same after the decision, and any further scores [B]."""
        logits, familiarity = self.config.decision(*self.calibrated(logits, features))
        outputs, features = (
            {"logits": logits, "familiarity": familiarity},
            self._comparable(features),
        )
        if self.confidence and features is not None and "sigmoid" in self.score_names:
            clip: Any = self.image_model
            cosines = (features * self.confidence.name_features[logits.argmax(1)]).sum(1)
            outputs["sigmoid"] = (clip.logit_scale * cosines + clip.logit_bias).sigmoid()
        return outputs

    def _comparable(self, features: Tensor | None) -> Tensor | None:
        """Of unit length, if they can be set beside the names'."""
        sure = self.confidence
        if not sure or features is None or features.shape[1] != sure.name_features.shape[1]:
            return None
        return unit(features.detach().cpu())

    def predict(
        self, pictures: Sequence[Picture]
    ) -> Iterator[tuple[int, Prediction] | UnreadableImage]:
        """Each picture's position and its prediction, or why it could not be read."""
        task, labels = self.config.task, self.config.classes.labels
        for batch in self.score(pictures):
            if isinstance(batch, UnreadableImage):
                yield batch
                continue
            scores = self.outputs(batch.logits, batch.features)
            for row, prediction in enumerate(predictions_of(task, scores.pop("logits"), labels)):
                own: dict[str, Any] = {name: float(score[row]) for name, score in scores.items()}
                if "kind" in own:
                    own["kind"] = self.kinds[int(own["kind"])] if prediction.label else None
                if own.get("familiarity", 0) < self.config.decision.unknown_below:
                    own |= {"name": UNKNOWN, "label": NO_LABEL, "labels": prediction.labels and ()}
                if batch.views_used:
                    own["views_used"] = batch.views_used[row]
                yield batch.positions[row], replace(prediction, **own)

    def metrics(
        self, predictions: Sequence[Prediction], truth: Sequence[Sequence[int]]
    ) -> dict[str, Any]:
        """A run's, which know no rejection, and under "whole_rule" the accuracy with it."""
        task, labels = self.config.task, self.config.classes.labels
        logits = torch.from_numpy(np.stack([np.asarray(one.logits) for one in predictions]))
        pairs = zip(predictions, truth, strict=True)
        right = sum(one.label != NO_LABEL and one.answer == tuple(own) for one, own in pairs)
        whole_rule = {
            "accuracy": 100 * right / len(truth),
            "accuracy_ci95": list(accuracy_interval(right, len(truth))),
            "unknown": sum(one.label == NO_LABEL for one in predictions),
        }
        metrics = task.metrics(logits, targets_of(truth, len(labels)), labels)
        return metrics | ({"whole_rule": whole_rule} if self.config.goals.reject else {})

    def embed(self, pictures: Sequence[Picture]) -> Tensor:
        """Unit [N, D] on the CPU, from the centre view alone."""
        if not pictures:
            return torch.empty(0, getattr(self.image_model, "feature_width", 0))
        encoded = gather(encode(self.viewed(pictures), self.encoders[:1]), len(pictures))
        if encoded.unreadable:
            raise next(iter(encoded.unreadable.values()))
        return unit(encoded.features[EMBEDDING]).cpu()

    def heat_map(self, picture: Picture, label: int) -> Tensor:
        """[H, W] on the CPU, over the whole upright picture. 0 or less is cold, and 1 is hot."""
        preprocess, (encode, classify) = self.preprocess, self._differentiable()
        image, centred = open_picture(picture, self.viewing.scale), self.config.task.centred
        pixels = centre_pixels(image, preprocess)
        heat = evidence_map(pixels, encode, lambda encoded: centred(classify(encoded))[0, label])
        return over_picture(heat, image.size, preprocess)

    def _differentiable(self) -> tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]]:
        """What it does with pixels [N, 3, H, W], and then to get logits [N, C] from that."""
        return self.fixed().forward, itemgetter(0)

    def checkpoint(self, path: Path) -> Checkpoint:
        """The classifier's file, ready to be written to `path`."""
        if self.needs_learning:
            self._check_learned()
        own, options = self.config, self.config.options | self.kept_options
        # They may have moved since it was made.
        backbone, *others = own.encoders or [EncoderRecord(BACKBONE, "")]
        backbone = EncoderRecord.of(BACKBONE, self.image_model, blocks=backbone.blocks)
        return as_checkpoint(replace(own, options=options, encoders=[backbone, *others]), path)

    @property
    def digest(self) -> str:
        """The same for two models only if they give the same answers. Label files hold it."""
        own, (options, learned) = self.config, self.options_and_weights()
        approximation = [(k, str(value)) for k, value in own.options.items() if "APPROXIMATE." in k]
        described = own.method, own.seed, own.goals.reject, own.classes.labels, own.classes.names
        weights = learned, sorted(approximation), f"{self.image_model.image_weights_sum:.8g}"
        rule = own.decision.offsets, own.decision.floors
        moved = [ascii(one.tolist()) for one in rule if one is not None]
        return digest([*map(ascii, described), options, *map(ascii, weights), *moved])

    def _check_learned(self) -> None:
        if self.config.learned is None:
            raise CliptuneError(
                f"{self.config.method} has learned nothing yet. Give `prompt`, or `fit`."
            )
