"""The base of the trained methods whose options describe their model."""

from dataclasses import asdict, replace
from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional as F

from cliptune.engine.config.options import section_name
from cliptune.engine.training.scalars import Metrics
from cliptune.prompts import Checkpoint, ConfiguredModel

from .few_shot import FewShotTrainer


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
        own = {"weights": self.model.state_dict(), "metadata": {"options": asdict(self.options)}}
        ours = self.options_of(replace(checkpoint, **own))
        if not self.model_class.keeps_wording(checkpoint, self.dataset.classnames):
            theirs.pop("TEMPLATE", None)
        if differing := [name for name, value in theirs.items() if ours.get(name) != value]:
            section = f"TRAINER.{section_name(type(self))}"
            settings = " ".join(f"{section}.{name} {theirs[name]!r}" for name in differing)
            raise checkpoint.mismatch(f"it has other options than this run. Set {settings}.")
        self.model.load(checkpoint)
        self.model.serve(checkpoint, self.dataset)
