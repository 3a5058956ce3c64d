"""A blueprint with its trainer and its backbone loaded. `Classifier` and the commands use it."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cliptune.data.pictures import Picture
from cliptune.engine import AdaptiveTrainer, Skipped
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import Checkpoint, write_checkpoint

from . import method as methods
from .backbone import OwnBackbone
from .blueprint import Blueprint
from .choosing import AUTO, Example, FitSummary, check_request, fit_best
from .prediction import Prediction
from .readout import Readout

logger = logging.getLogger(__name__)

CHOOSES_THE_DATA = ("DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES", "DATASET.NAMES")


class Built:
    """Learning gives a new one, and leaves this as it is."""

    def __init__(
        self, blueprint: Blueprint, backbone: OwnBackbone | None = None, use_cuda: bool = True
    ) -> None:
        self.blueprint, self.use_cuda = blueprint, use_cuda
        self.backbone = backbone or OwnBackbone(blueprint.backbone)

    @cached_property
    def trainer(self) -> Any:
        own, prompt = self.blueprint, self.blueprint.learned
        with TemporaryDirectory() as folder:
            if prompt and not own.is_on_disk:  # Trainers load what they learned from a file.
                write_checkpoint(prompt := own.as_checkpoint(Path(folder, "prompt")))
            trainer = self._build(own.method, own.options, prompt=prompt)
        expected = own.image_weights_sum
        if expected and not math.isclose(expected, trainer.image_model.image_weights_sum):
            raise CliptuneError(
                f"The backbone {own.backbone} has other weights than the one that this classifier "
                "was made with. Give --backbone that one."
            )
        return trainer

    @cached_property
    def readout(self) -> Readout:
        own = self.blueprint
        if self.trainer.trains and own.learned is None:
            raise CliptuneError(f"{own.method} has learned nothing yet. Give `prompt`, or `fit`.")
        return Readout.of(self.trainer, own.confidence, own.reject)

    def outcomes(self, pictures: Sequence[Picture]) -> Iterator[tuple[Any, Prediction] | Skipped]:
        return methods.classify(self.trainer, pictures, self.readout)

    def with_cache(self) -> "Built":
        """The same classifier, keeping its pictures' features."""
        return self._with(options={"CACHE.ENABLED": True, **self.blueprint.options})

    def rejecting(self, share: float) -> "Built":
        twin = self._with(reject=share)
        twin.trainer = self.trainer
        _ = twin.readout  # A share that cannot be honoured is refused now.
        return twin

    def save(self, path: Path) -> None:
        own = self.blueprint
        if own.learned:
            own = replace(own, image_weights_sum=self.trainer.clip.image_weights_sum)
        write_checkpoint(own.as_checkpoint(path))

    def trained(self, examples: Sequence[Example], epochs: int) -> "Built":
        """A test-time method learns its starting prompt with CoOp."""
        method, options = self.blueprint.method, self.blueprint.options
        if isinstance(self.trainer, AdaptiveTrainer) and self.trainer.can_start_from_coop:
            method, own = "CoOp", self.trainer.options
            kept = ("N_CTX", "CTX_INIT", "CLASS_TOKEN_POSITION")
            options = _for_any_method(options) | {name: getattr(own, name) for name in kept}
        elif not methods.trainer_class(method).trains:
            raise CliptuneError(f"{method} learns nothing from labels. Choose {AUTO}, CoOp or TPT.")
        learner = self._learner(method, examples, {"OPTIM.MAX_EPOCH": epochs, **options})
        if self.blueprint.reject:
            logger.warning("Only the method %s learns what to reject, so `reject` is now 0.", AUTO)
        return self._having_learned(learner.checkpoint(Path()), reject=0.0)

    def chosen(
        self, examples: Sequence[Example], labelled: bool, rivals: Sequence[str], epochs: int
    ) -> "tuple[Built, FitSummary]":
        own = self.blueprint
        check_request(len(examples), len(own.classes.labels), rivals, labelled)
        if keys := [key for key in own.options if key.upper() in CHOOSES_THE_DATA]:
            raise CliptuneError(f"{keys[0]} cannot be set here. Use --shots, --classes or --names.")
        shared = _for_any_method(own.options)
        options = {"CACHE.ENABLED": True, **(own.options if own.method == AUTO else shared)}

        def learn(method: str, some: Sequence[Example]) -> Any:
            return self._learner(method, some, {"OPTIM.MAX_EPOCH": epochs, **shared})

        auto = self._build(AUTO, options | {"USE_LABELS": labelled}, examples=examples)
        method, learned, summary = fit_best(auto, examples, rivals, learn)
        # The templates themselves, as a file of them may go.
        kept = shared | ({"TEMPLATES": auto.options.TEMPLATES} if method == AUTO else {})
        return self._having_learned(learned, method=method, options=kept), summary

    def _having_learned(self, learned: Checkpoint, **changes: Any) -> "Built":
        return self._with(learned=learned, is_on_disk=False, **changes)

    def _with(self, **changes: Any) -> "Built":
        return Built(replace(self.blueprint, **changes), self.backbone, self.use_cuda)

    def _learner(self, method: str, examples: Sequence[Example], options: dict[str, Any]) -> Any:
        learner = self._build(method, options, examples=examples)
        learner.fit()
        return learner

    def _build(self, method: str, options: Mapping[str, Any], **inputs: Any) -> Any:
        own = self.blueprint
        settings = {
            "MODEL.BACKBONE.NAME": own.backbone,
            "SEED": own.seed,
            "USE_CUDA": self.use_cuda,
        }
        return methods.build_method(method, own.classes, options, settings, self.backbone, **inputs)


def _for_any_method(options: Mapping[str, Any]) -> dict[str, Any]:
    """Whole config keys, and the precision."""
    return {
        key: value
        for key, value in options.items()
        if ("." in key or key == "PREC") and not key.startswith("APPROXIMATE.")
    }
