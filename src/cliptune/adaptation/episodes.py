"""What a method tunes for one batch of test images.

An episode starts from the untouched model and is thrown away afterwards. That is the reset: no
image can influence another. Within a batch each image has its own parameters, and the optimisers
work element by element, so tuning them together equals tuning them one at a time.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from cliptune.backbone import Clip, Precision
from cliptune.prompts.encoder import unit

from .objectives import take
from .start import StartingPrompt
from .view_features import Views


def descend(optimizer: torch.optim.Optimizer, losses: Tensor, precision: Precision) -> None:
    """One step on the sum of independent losses [B]."""
    optimizer.zero_grad()
    (losses.sum() * precision.loss_scale).backward()
    if precision.loss_scale != 1:
        for parameter in optimizer.param_groups[0]["params"]:
            if parameter.grad is not None:
                # An overflow moves nothing, as when the original's gradient scaler skips a step.
                parameter.grad.div_(precision.loss_scale).nan_to_num_(0, 0, 0)
    optimizer.step()


class Episode(ABC):
    def __init__(
        self, clip: Clip, views: Views, optimizer: torch.optim.Optimizer, class_features: Tensor
    ) -> None:
        self.views = views
        self._clip = clip
        self._optimizer = optimizer
        self._class_features: Tensor | None = class_features
        self.untuned_logits = clip.logits(views.features, class_features.detach())  # [B, N, C]

    @abstractmethod
    def _encode_classes(self) -> Tensor:
        """Unit features [B, C, D] from the parameters as they are now."""

    def class_features(self) -> Tensor:
        """Unit features [B, C, D], computed at most once between two steps."""
        known = self._class_features
        if known is None or (torch.is_grad_enabled() and not known.requires_grad):
            known = self._class_features = self._encode_classes()
        return known

    def view_features(self, views: Tensor) -> Tensor:
        """Indices [B, n] -> unit features [B, n, D]."""
        return take(self.views.features, views)

    def logits(self, views: Tensor | None = None) -> Tensor:
        """Indices [B, n], or None for all views -> [B, n, C]."""
        if views is None:
            batch, count, _ = self.untuned_logits.shape
            views = torch.arange(count, device=self._clip.device).expand(batch, -1)
        return self._clip.logits(self.view_features(views), self.class_features())

    def centre_logits(self) -> Tensor:
        """View 0's: [B, C]."""
        first = self.untuned_logits.new_zeros(len(self.untuned_logits), 1, dtype=torch.long)
        return self.logits(first)[:, 0]

    def step(self, losses: Tensor) -> None:
        """Lower each image's loss [B] by one optimiser step."""
        descend(self._optimizer, losses, self._clip.precision)
        self._class_features = None


class PromptEpisode(Episode):
    """Tunes the context with AdamW."""

    def __init__(self, start: StartingPrompt, views: Views, lr: float) -> None:
        self._encode = start.learner.encode
        self.context = start.vectors(views).requires_grad_()  # [B, K, W]
        optimizer = torch.optim.AdamW([self.context], lr)
        features = start.differentiable_features(self.context)
        super().__init__(start.learner.clip, views, optimizer, features)

    def _encode_classes(self) -> Tensor:
        return self._encode(self.context)


class ShiftEpisode(Episode):
    """Tunes, with AdamW, a vector that is added to each class's feature."""

    def __init__(self, start: StartingPrompt, views: Views, lr: float) -> None:
        self._unshifted = start.class_features(views)
        self._shift = self._unshifted.new_zeros(self._unshifted.shape).requires_grad_()
        optimizer = torch.optim.AdamW([self._shift], lr)
        super().__init__(start.learner.clip, views, optimizer, self._unshifted)

    def _encode_classes(self) -> Tensor:
        return unit(self._unshifted + self._shift)
