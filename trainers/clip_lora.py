"""CLIP-LoRA: Low-Rank Few-Shot Adaptation of Vision-Language Models (https://arxiv.org/abs/2405.18541)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.lr_scheduler import CosineAnnealingLR

from cliptune import CliptuneError
from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, ModelTrainer, Options, option
from cliptune.prompts import Checkpoint, ConfiguredModel, PromptModule, written_prompts

PROJECTIONS = {"q": "q_proj", "k": "k_proj", "v": "v_proj", "o": "proj"}
# Which twelfths of a tower's blocks are adapted, under the authors' names.
POSITIONS = {
    **{"all": (0, 12), "bottom": (0, 4), "mid": (4, 8), "up": (8, 12)},
    **{"half-bottom": (0, 6), "half-up": (6, 12), "top3": (9, 12)},
}
STEPS_A_SHOT, MAX_SHOTS, LAST_LR = 10, 16, 1e-6  # Over 50 epochs, the paper's 500 steps a shot.


@dataclass(frozen=True)
class CLIPLoRAOptions(Options):
    R: int = option(2, least=1)  # The rank.
    ALPHA: float = option(1.0, above=0)  # The update is scaled by ALPHA over the root of R.
    DROPOUT: float = option(0.25, least=0, most=0.99)  # Of the update's input.
    ENCODER: str = option("both", choices=("text", "vision", "both"))  # The towers to update.
    PARAMS: tuple[str, ...] = ("q", "k", "v")  # The projections, of q, k, v and o.
    POSITION: str = option("all", choices=tuple(POSITIONS))  # The blocks to update.
    TEMPLATE: str = "a photo of a {}."  # The prompt.


class LowRankUpdates(ConfiguredModel, PromptModule):
    """It adds its updates to the backbone that it is given, for good."""

    defaults = CLIPLoRAOptions()
    decisive = ("R", "ALPHA", "ENCODER", "PARAMS", "POSITION")

    def __init__(self, clip: Clip, classnames: Sequence[str], options: CLIPLoRAOptions) -> None:
        if not options.PARAMS or not set(options.PARAMS) <= PROJECTIONS.keys():
            raise CliptuneError(f"PARAMS is {options.PARAMS}. It must list some of q, k, v and o.")
        # Each class draws its own dropout, so none may share the beginning of its sentence.
        tokens = written_prompts(clip, options.TEMPLATE, classnames)
        super().__init__(clip, classnames, tokens, share=False)
        self._options, (first, stop) = options, POSITIONS[options.POSITION]
        towers = [(clip.text_blocks, clip.text.width)] if options.ENCODER != "vision" else []
        towers += [(clip.image_blocks, clip.image_width)] if options.ENCODER != "text" else []
        adapted = [
            (block, width)
            for blocks, width in towers
            for at, block in enumerate(blocks)
            if first <= 12 * (at + 0.5) / len(blocks) < stop
        ]
        for number, (block, width) in enumerate(adapted):
            for name in options.PARAMS:
                down = torch.empty(options.R, width).uniform_(-(width**-0.5), width**-0.5)
                layer = f"layer_{number}.{PROJECTIONS[name]}"
                self.place(f"{layer}.w_lora_A", down)
                self.place(f"{layer}.w_lora_B", torch.zeros(width, options.R))
            clip.update_projections(block, partial(self._update, number))

    def _update(self, number: int, name: str, x: Tensor) -> Tensor | float:
        options = self._options
        if name not in options.PARAMS:
            return 0.0
        layer = self.at(f"layer_{number}.{PROJECTIONS[name]}")
        narrow = F.linear(F.dropout(x, options.DROPOUT, self.training), layer.w_lora_A)
        return F.linear(narrow * options.ALPHA / options.R**0.5, layer.w_lora_B)

    def decisive_values(self, image_features: Tensor | None) -> Tensor:
        return torch.nn.utils.parameters_to_vector(self.parameters())

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        are_updates = (key.startswith("layer_") and ".w_lora_" in key for key in weights)
        return bool(weights) and all(are_updates)

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        stored = checkpoint.metadata.get("lora", {})
        options = {key.upper(): stored[key] for key in stored if key.upper() in cls.decisive}
        return options | ({"PARAMS": tuple(options["PARAMS"])} if "PARAMS" in options else {})


@TRAINER_REGISTRY.register()
class CLIPLoRA(ModelTrainer):
    """Learns low-rank updates of the attention in both towers."""

    options: CLIPLoRAOptions
    revision = 1
    model_class, folder = LowRankUpdates, "lora"

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        optimiser = {"OPTIM.NAME": "adamw", "OPTIM.LR": 2e-4, "OPTIM.WEIGHT_DECAY": 0.01}
        schedule = {"OPTIM.MAX_EPOCH": 50, "OPTIM.WARMUP_EPOCH": -1}
        return super().recipe(settings) | optimiser | schedule

    def before_train(self) -> None:
        shots, settings = self.cfg.DATASET.NUM_SHOTS, self.cfg.OPTIM
        if shots < 0:
            shots = min(max(len(self.dataset.train_x) // self.dataset.num_classes, 1), MAX_SHOTS)
        steps = self.train_loader_x.count_steps(STEPS_A_SHOT * shots) * settings.MAX_EPOCH
        self.sched = CosineAnnealingLR(self.optim, steps, min(LAST_LR, settings.LR))

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, float]:
        metrics = super().forward_backward(batch)
        self.update_lr()
        return metrics
