"""What CoOp, CoCoOp and their descendants share: a prompt, trained with cross-entropy."""

import sys
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cliptune.engine.config.options import ContextOptions, default_options, section_name
from cliptune.prompts import Checkpoint, PromptLearner, PromptModule, unit
from cliptune.prompts.checkpoints import PROMPT_FOLDER
from cliptune.prompts.memory import MemoryBudget
from cliptune.prompts.stored import stored_prompt

from .few_shot import FewShotTrainer


class PromptTrainer(FewShotTrainer):
    options: ContextOptions

    def build_prompt(self) -> PromptModule:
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
        for what, option, theirs, configured in (
            ("context length", "N_CTX", stored.length, ours.length),
            ("class-specific context", "CSC", stored.class_specific, ours.class_specific),
            ("class token position", "CLASS_TOKEN_POSITION", stored.position, ours.position),
        ):
            if theirs != configured:
                words = " with CTX_INIT ''" if option == "N_CTX" and self.options.CTX_INIT else ""
                raise checkpoint.mismatch(
                    f"its {what} is {theirs} and this run's is {configured}. "
                    f"Set TRAINER.{section_name(type(self))}.{option} {theirs}{words}."
                )
        if stored.frozen and "TEMPLATE" not in default_options(type(self)):
            raise checkpoint.mismatch(
                "a word stands between its context and the name. Choose ProGrad."
            )
        if "frozen" in checkpoint.metadata:  # The context was learned beside that word, or none.
            ours.frozen, ours.tokens, ours.encode = stored.frozen, stored.tokens, stored.encode
        ours.load_state_dict(stored.state_dict())
