"""Any method as an ordinary image classifier."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Self, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import DEFAULT_BACKBONE
from cliptune.backbone.loading import BackboneSource, backbone_name
from cliptune.data import UnreadableImage
from cliptune.engine import AdaptiveTrainer, OnlineTrainer
from cliptune.engine.evaluation import Skipped
from cliptune.errors import CliptuneError
from cliptune.progress import show_messages
from cliptune.prompts.checkpoints import open_checkpoint, write_checkpoint

from .backbone import OwnBackbone
from .method import build_method, classify, trainer_class
from .names import ClassNames, check_classnames, label_indices, plain_text
from .pictures import Encoded, Picture, is_one_picture, listed, open_picture
from .prediction import Prediction


class Classifier:
    """Tells which of `classnames` a picture shows.

    `backbone` is a name, a folder, a file, or a model from open_clip, transformers or OpenAI's
    `clip.load`, which is copied and left as it is. `method` is any trainer that `cliptune list`
    shows, and `options` are its own, such as {"N_VIEWS": 32}. `prompt` is a run folder or a
    checkpoint.
    """

    # Tuning needs gradients, which a caller's inference mode would forbid for good.
    @torch.inference_mode(False)
    def __init__(
        self,
        classnames: ClassNames,
        backbone: BackboneSource = DEFAULT_BACKBONE,
        method: str = "TPT",
        prompt: str | os.PathLike[str] | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        seed: int = 1,
        use_cuda: bool = True,
        verbose: bool = False,
    ) -> None:
        if verbose:
            show_messages()
        self.classnames = check_classnames(classnames)
        self.method = method
        self._options = dict(options or {})
        backbone = plain_text(backbone) if isinstance(backbone, str) else backbone
        name = backbone_name(backbone)
        self._settings = {"MODEL.BACKBONE.NAME": name, "SEED": seed, "USE_CUDA": use_cuda}
        self._backbone = OwnBackbone(backbone)
        self._learned = open_checkpoint(Path(prompt)) if prompt else None
        self._trainer = self._build(method, self._options, prompt=self._learned)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: str | os.PathLike[str] | Encoded | IO[bytes] | Image.Image
    ) -> Prediction: ...
    @overload
    def predict(self, images: np.ndarray | Tensor) -> Any: ...
    @overload
    def predict(self, images: Iterable[Picture]) -> list[Prediction]: ...
    @torch.inference_mode(False)
    def predict(self, images: Any) -> Any:
        """One picture gives one prediction; a list of them, or an array [N, ...], gives a list."""
        if self._trainer.trains and self._learned is None:
            raise CliptuneError(f"{self.method} has learned nothing yet. Give `prompt`, or `fit`.")
        predictions = []
        for outcome in classify(self._trainer, listed(images)):
            if isinstance(outcome, Skipped):
                raise UnreadableImage(outcome.reason)
            predictions.append(outcome[1])
        return predictions[0] if is_one_picture(images) else predictions

    @torch.inference_mode(False)
    def fit(self, images: Iterable[Picture], labels: Iterable[str | int], epochs: int = 50) -> Self:
        """Learn afresh from a few pictures, labelled by class name or index.

        A test-time method learns its starting prompt with CoOp, and goes on tuning from there.
        """
        pictures, indices = listed(images), label_indices(labels, self.classnames)
        if not pictures or len(pictures) != len(indices):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(indices)} labels.")
        for picture in pictures:
            open_picture(picture)
        examples = list(zip(pictures, indices, strict=True))

        method, options = self.method, self._options
        if isinstance(self._trainer, AdaptiveTrainer) and self._trainer.can_start_from_coop:
            own = self._trainer.options
            method = "CoOp"
            options = {key: value for key, value in options.items() if "." in key}
            options |= {"N_CTX": own.N_CTX, "CTX_INIT": own.CTX_INIT, "PREC": own.PREC}
            options["CLASS_TOKEN_POSITION"] = own.CLASS_TOKEN_POSITION
        elif not trainer_class(method).trains:
            raise CliptuneError(f"{method} learns nothing from labels. Choose CoOp or TPT.")
        learner = self._build(method, {"OPTIM.MAX_EPOCH": epochs, **options}, examples=examples)
        learner.fit()

        self._learned = learner.checkpoint(Path())
        if isinstance(self._trainer, AdaptiveTrainer):
            if self._trainer.clip.has_updates:  # Those of the run that it started from before.
                self._trainer = self._build(self.method, self._options)
            self._trainer.start_from(self._learned)
        else:
            self._trainer = learner
        return self

    def reset(self) -> None:
        """Empty an online method's memory of the pictures that it has seen."""
        if isinstance(self._trainer, OnlineTrainer):
            self._trainer.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what was learned as a checkpoint, for `prompt` or for --model-dir."""
        if self._learned is None:
            raise CliptuneError("There is nothing to save. Call `fit` first.")
        write_checkpoint(replace(self._learned, path=Path(path).expanduser(), optimizer=None))

    def __getstate__(self) -> dict[str, Any]:
        """A trainer holds locks and gradients, so a copy builds its own, with an empty memory."""
        state = {key: value for key, value in vars(self).items() if key != "_trainer"}
        return state | {"_fingerprint": self._trainer.image_model.fingerprint}

    @torch.inference_mode(False)
    def __setstate__(self, state: dict[str, Any]) -> None:
        fingerprint = state.pop("_fingerprint")
        vars(self).update(state)
        with TemporaryDirectory() as folder:  # Trainers load what they learned from a file.
            prompt = None
            if self._learned:
                self.save(Path(folder, "prompt"))
                prompt = open_checkpoint(Path(folder, "prompt"))
            self._trainer = self._build(self.method, self._options, prompt=prompt)
        if self._trainer.image_model.fingerprint != fingerprint:
            raise CliptuneError(
                f"The backbone {self._settings['MODEL.BACKBONE.NAME']} has changed since this "
                "classifier was made. Put it back, or make the classifier again."
            )

    def _build(self, method: str, options: Mapping[str, Any], **inputs: Any) -> Any:
        return build_method(
            method, self.classnames, options, self._settings, self._backbone, **inputs
        )
