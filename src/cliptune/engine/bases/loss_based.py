"""The bases of the trained methods that write only a model and a loss."""

import sys
from dataclasses import asdict, replace
from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional as F

from cliptune.engine.config.options import ContextOptions, default_options, section_name
from cliptune.engine.training.epochs import Metrics
from cliptune.prompts import Checkpoint, ConfiguredModel, PromptLearner, PromptModule, unit
from cliptune.prompts.checkpoints import PROMPT_FOLDER
from cliptune.prompts.memory import MemoryBudget
from cliptune.prompts.stored import stored_prompt

from .few_shot import FewShotTrainer


class PromptTrainer(FewShotTrainer):
    """What CoOp, CoCoOp and their descendants share: a prompt, trained with cross-entropy."""

    options: ContextOptions

    def build_prompt(self) -> PromptModule:
        """The module that learns, and gives the class features."""
        raise NotImplementedError

    def loss(self, logits: Tensor, labels: Tensor, class_features: Tensor) -> Tensor:
        """[B, C], [B] and unit [1 or B, C, D] -> a scalar."""
        return F.cross_entropy(logits, labels)

    def build_model(self) -> None:
        self.prompt_learner: Any = self.build_prompt()
        self.register_model(PROMPT_FOLDER, self.prompt_learner)

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, float]:
        encode, images = self.learned_encoder(), batch["img"]
        image_features = unit(encode(images)) if encode else self.image_features(images)
        if (size := self._images_at_once()) < len(images):
            loss = self._loss_in_parts(image_features, batch["label"], size)
        else:
            class_features = self.prompt_learner(image_features)
            logits = self.prompt_learner.logits(image_features, class_features)
            loss = self.loss(logits, batch["label"], class_features)
        return {"loss": self.model_backward_and_update(loss)}

    def _images_at_once(self) -> int:
        """CoCoOp has a text pass for each image. A subclass's loss may need them all together."""
        learner = self.prompt_learner
        is_plain = type(learner) is PromptLearner and not self._overrides("loss")
        if is_plain and learner.meta_net is not None and not self.learned_encoder():
            return MemoryBudget(self.clip).contexts_at_once(learner.tokens)
        return sys.maxsize

    def _loss_in_parts(self, image_features: Tensor, labels: Tensor, size: int) -> Tensor:
        learner = self.prompt_learner
        vectors = learner.vectors(image_features)

        def loss_of(part: slice) -> Tensor:
            logits = self.clip.logits(image_features[part, None], learner.encode(vectors[part]))
            return F.cross_entropy(logits[:, 0], labels[part], reduction="sum") / len(labels)

        parts = (slice(at, at + size) for at in range(0, len(labels), size))
        return self.stepper.summed(map(loss_of, parts), vectors)

    @classmethod
    def options_of(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        if (context := checkpoint.weights.get("ctx")) is None:
            return {}
        options = {
            "N_CTX": context.shape[-2],
            "CTX_INIT": "",
            "CSC": context.dim() == 3,
            "CLASS_TOKEN_POSITION": checkpoint.metadata.get("position", "end"),
        }
        return {name: value for name, value in options.items() if name in default_options(cls)}

    def checkpoint_metadata(self) -> dict[str, Any]:
        position = getattr(self.prompt_learner, "position", "end")
        frozen = getattr(self.prompt_learner, "frozen", [])
        return super().checkpoint_metadata() | {"position": position, "frozen": frozen}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        ours = self.prompt_learner
        if type(ours) is not PromptLearner:
            return super().load_weights(checkpoint)
        stored = stored_prompt(checkpoint, self.clip, self.dataset.classnames, ours.position)
        if (stored.meta_net is None) != (ours.meta_net is None):
            kind = "CoOp" if stored.meta_net is None else "CoCoOp"
            raise checkpoint.mismatch(f"it holds a prompt of {kind}. Choose that method.")
        theirs, own = _context_options(stored), _context_options(ours)
        if stored.length != ours.length and isinstance(words := self.options.CTX_INIT, str):
            theirs["CTX_INIT"], own["CTX_INIT"] = "", words  # Words would decide the length.
        _check_options(self, checkpoint, theirs, own)
        if stored.frozen and "TEMPLATE" not in default_options(type(self)):
            raise checkpoint.mismatch(
                "a word stands between its context and the name. Choose ProGrad."
            )
        if "frozen" in checkpoint.metadata:  # The context was learned beside that word, or none.
            ours.frozen, ours.tokens, ours.encode = stored.frozen, stored.tokens, stored.encode
        ours.load_state_dict(stored.state_dict())


class ModelTrainer(FewShotTrainer):
    """Name a `ConfiguredModel` and the folder of its checkpoints. The loss is cross-entropy."""

    model_class: ClassVar[Any]
    folder: ClassVar[str]
    model: Any

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.model_inference(images), labels)

    def automatic_options(self) -> dict[str, Any]:
        return {"TEMPLATE": self.dataset.template} if hasattr(self.options, "TEMPLATE") else {}

    def build_model(self) -> None:
        model: ConfiguredModel = self.model_class(self.clip, self.dataset.classnames, self.options)
        self.register_model(self.folder, model)

    def forward_backward(self, batch: dict[str, Any]) -> Metrics:
        return {"loss": self.model_backward_and_update(self.loss(batch["img"], batch["label"]))}

    def checkpoint_metadata(self) -> dict[str, Any]:
        return super().checkpoint_metadata() | {"options": asdict(self.options)}

    @classmethod
    def options_of(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        if not cls.model_class.holds(checkpoint.weights):
            made_by = checkpoint.metadata.get("trainer", "another method")
            raise checkpoint.mismatch(f"it is from {made_by}. Choose that, and not {cls.__name__}.")
        return cls.model_class.stored_options(checkpoint)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        theirs = self.options_of(checkpoint)
        checkpoint.check_backbone(self.clip)
        own = replace(checkpoint, weights=self.model.state_dict(), metadata={})
        ours = self.options_of(own.with_options(asdict(self.options)))
        if not self.model_class.keeps_wording(checkpoint, self.dataset.classnames):
            theirs.pop("TEMPLATE", None)
        _check_options(self, checkpoint, theirs, ours)
        self.model.load(checkpoint)
        self.model.serve(checkpoint, self.dataset)


def _context_options(prompt: PromptLearner) -> dict[str, Any]:
    position = prompt.position
    return {"N_CTX": prompt.length, "CSC": prompt.class_specific, "CLASS_TOKEN_POSITION": position}


def _check_options(
    trainer: FewShotTrainer, checkpoint: Checkpoint, theirs: dict[str, Any], ours: dict[str, Any]
) -> None:
    if differing := {name: value for name, value in theirs.items() if ours.get(name) != value}:
        section = f"TRAINER.{section_name(type(trainer))}"
        here = ", ".join(f"{name} {ours.get(name)!r}" for name in differing)
        there = " ".join(f"{section}.{name} {value!r}" for name, value in differing.items())
        raise checkpoint.mismatch(f"it has other options than this run's {here}. Set {there}.")
