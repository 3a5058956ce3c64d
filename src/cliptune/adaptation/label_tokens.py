"""Few-shot tasks whose classes have no names: each task learns a context and a token a class."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip
from cliptune.prompts.encoder import text_encoder
from cliptune.prompts.layout import INITIAL_STD, label_token_prompts

from .episodes import descend


class LabelTokenTuner:
    LENGTH, STEPS, LR = 4, 64, 0.005  # The paper gives none of these.

    def __init__(
        self, clip: Clip, seed: int, length: int = LENGTH, steps: int = STEPS, lr: float = LR
    ) -> None:
        self._clip, self._steps, self._lr = clip, steps, lr
        self._encode = text_encoder(clip, label_token_prompts(clip, length, labels=2))
        generator = torch.Generator().manual_seed(seed)
        start = INITIAL_STD * torch.randn(length + 2, clip.text.width, generator=generator)
        self._start = start.to(clip.device)

    def class_features(self, positives: Tensor, negatives: Tensor) -> Tensor:
        """Unit support features [T, P, D] and [T, N, D] of T tasks -> [T, 2, D], positive first.

        Every task starts from the same vectors and tunes its own copy. No query comes in here.
        """
        supports = torch.cat([positives, negatives], dim=1)
        labels = torch.ones(supports.shape[:2], dtype=torch.long, device=supports.device)
        labels[:, : positives.shape[1]] = 0
        vectors = self._start.repeat(len(supports), 1, 1).requires_grad_()
        optimizer = torch.optim.AdamW([vectors], self._lr)
        for _ in range(self._steps):
            with torch.enable_grad():
                logits = self._clip.logits(supports, self._encode(vectors))
                losses = F.cross_entropy(logits.mT, labels, reduction="none").mean(1)
                descend(optimizer, losses, self._clip.precision)
        return self._encode(vectors.detach())
