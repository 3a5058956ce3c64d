"""PromptAlign: Test-Time Prompting with Distribution Alignment (https://arxiv.org/abs/2311.01459)."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from cliptune import CliptuneError
from cliptune.adaptation import Views, marginal_entropy, most_confident
from cliptune.engine import TRAINER_REGISTRY, load_checkpoint, option

from .tpt import TPT, TPTOptions


@dataclass(frozen=True)
class PromptAlignOptions(TPTOptions):
    AUGMIX: bool = False
    PARAMS: str = option("prompt", choices=("prompt",))
    VIS_MEANS: str = "output/features/ImgNetpre_vis_means.pt"  # From `cliptune statistics`.
    VIS_VARS: str = "output/features/ImgNetpre_vis_vars.pt"  # From `cliptune statistics`.
    DISTR_LOSS_W: float = option(100.0, least=0)  # The alignment's weight.
    ALIGN_LAYER_FROM: int = option(0, least=0)  # The first block that is aligned.
    ALIGN_LAYER_TO: int = option(3, least=1)  # As in the authors' code, the sum stops one short.
    ALIGN_THRESHOLD: float = option(None, above=0, most=1)  # The share aligned: SELECTION_P.
    DISTR_ALIGN: bool = True  # Whether the tokens are aligned.
    TPT_LOSS: bool = option(True, choices=(True,))  # For the authors' config files.
    PROMPT_DEPTH: int = option(None)  # For the authors' config files. The checkpoint decides it.
    RUN: bool = option(True, choices=(True,))  # For the authors' config files.


@TRAINER_REGISTRY.register()
class PromptAlign(TPT):
    """TPT on a deep prompt, which also draws the image tokens' statistics towards the source's."""

    options: PromptAlignOptions
    revision = 1
    can_start_from_coop = False
    authors_keys: ClassVar = {
        "TPT.TTA_STEPS": "STEPS",
        "TPT.TPT_THRESHOLD": "SELECTION_P",
        "TPT.BATCH_SIZE": "N_VIEWS",
        "TPT.LOADER": "RUN",
        "TPT.": "",
    }

    def loss(self, episode: Any, kept: Tensor) -> Tensor:
        options = self.options
        if not options.DISTR_ALIGN:
            return super().loss(episode, kept)
        logits, inputs = episode.logits_and_block_inputs(kept)
        if options.ALIGN_THRESHOLD != options.SELECTION_P:
            aligned = most_confident(episode.untuned_logits, options.ALIGN_THRESHOLD)
            inputs = episode.logits_and_block_inputs(aligned)[1]
        # As in their code, the sum stops one block short of the number that divides it.
        first, stop = options.ALIGN_LAYER_FROM, options.ALIGN_LAYER_TO
        distance = sum(
            self._distance(block, inputs[block].float()) for block in range(first, stop - 1)
        )
        return marginal_entropy(logits) + options.DISTR_LOSS_W / (stop - first) * distance

    def _distance(self, block: int, tokens: Tensor) -> Tensor:
        variance, mean = torch.var_mean(tokens, dim=0, correction=0)
        means, variances = self.source_statistics
        if block >= len(means) or means[block].shape != mean.shape:
            raise CliptuneError(
                f"{self.options.VIS_MEANS} is for another model or prompt. {self._remedy}"
            )
        return ((mean - means[block]).abs().mean() + (variance - variances[block]).abs().mean()) / 2

    @cached_property
    def source_statistics(self) -> list[Tensor]:
        """Means and variances, each [blocks, tokens, W']."""
        names = self.options.VIS_MEANS, self.options.VIS_VARS
        files = [Path(name).expanduser() for name in names]
        if missing := [file for file in files if not file.is_file()]:
            raise CliptuneError(f"The source statistics {missing[0]} are missing. {self._remedy}")
        stored: list[Any] = [load_checkpoint(file) for file in files]
        return [torch.stack([*by_block]).float().to(self.device) for by_block in stored]

    @property
    def _remedy(self) -> str:
        run = self.started_from[0].path
        return f"Compute them with `cliptune statistics {run}`, or set VIS_MEANS and VIS_VARS."

    def _check_start(self) -> None:
        if self.learned_encoder() is None:
            raise CliptuneError(
                "PromptAlign tunes image prompts. Start it from a MaPLe run: --model-dir."
            )
        first, stop = self.options.ALIGN_LAYER_FROM, self.options.ALIGN_LAYER_TO
        if not first < stop <= len(self.clip.image_blocks) + 1:
            raise CliptuneError("ALIGN_LAYER_FROM and ALIGN_LAYER_TO must span some image blocks.")

    def reset(self, views: Views) -> Any:
        self._check_start()
        return super().reset(views)

    def identity(self) -> dict[str, Any]:
        """The statistics count by their values, wherever their files lie."""
        self._check_start()
        used = self.source_statistics if self.options.DISTR_ALIGN else []
        digests = [hashlib.sha256(part.cpu().numpy().data).hexdigest()[:16] for part in used]
        identity = {key: value for key, value in super().identity().items() if ".VIS_" not in key}
        return identity | {"the digest of the source statistics": digests}

    def automatic_options(self) -> dict[str, Any]:
        lr = 0.04 if self.dataset.family in ("imagenet", "imagenet_shift") else 5e-4
        return {"LR": lr, "ALIGN_THRESHOLD": self.options.SELECTION_P}
