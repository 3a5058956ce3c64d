"""What a method tunes for one batch of test images.

An episode starts from the untouched model and is thrown away afterwards. That is the reset: no
image can influence another. Within a batch each image has its own parameters, and the optimisers
work element by element, so tuning them together equals tuning them one at a time.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip, Precision
from cliptune.errors import CliptuneError
from cliptune.features.encoders import ImageEncoder
from cliptune.prompts.encoder import text_encoder, unit
from cliptune.prompts.layout import INITIAL_STD, label_token_prompts
from cliptune.prompts.model import PromptModule

from .objectives import take
from .start import Start
from .view_features import Views

WEIGHT_GROUPS = ("text_encoder", "image_encoder", "model")


def descend(optimizer: torch.optim.Optimizer, losses: Tensor, precision: Precision) -> None:
    """One step on the sum of independent losses [B]. A gradient that overflows takes no step."""
    optimizer.zero_grad()
    with precision.full_fp32():
        (losses.sum() * precision.loss_scale).backward()
    if precision.loss_scale == 1:
        optimizer.step()
        return

    tuned = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    images = losses.numel() if all(p.shape[:1] == losses.shape for p in tuned) else 1
    finite = [p.grad.div_(precision.loss_scale).isfinite().reshape(images, -1) for p in tuned]
    overflowed = ~torch.stack([part.all(1) for part in finite]).all(0)
    if overflowed.all():
        return
    # The batch steps as one, so the images that overflowed are put back, moments and all.
    before = [tensor[overflowed] for tensor in _state(optimizer, tuned)] if images > 1 else []
    optimizer.step()
    for tensor, earlier in zip_longest(_state(optimizer, tuned) if images > 1 else [], before):
        tensor[overflowed] = 0 if earlier is None else earlier


def _state(optimizer: torch.optim.Optimizer, tuned: list[Tensor]) -> list[Tensor]:
    """The parameters, then the optimiser's moments, which exist from its first step."""
    moments = [v for p in tuned for v in optimizer.state[p].values() if v.shape == p.shape]
    return [*(parameter.data for parameter in tuned), *moments]


class Episode(ABC):
    """What is tuned for one batch of images, and is thrown away afterwards."""

    _normalize: Callable[[Tensor], Tensor] = staticmethod(unit)

    def __init__(
        self, clip: Clip, views: Views, optimizer: torch.optim.Optimizer, class_features: Tensor
    ) -> None:
        self.views = views
        self._clip = clip
        self._optimizer = optimizer
        self._class_features: Tensor | None = class_features
        self._features = self._normalize(views.raw_features)
        self.untuned_logits = clip.logits(self._features, class_features.detach())  # [B, N, C]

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
        return take(self._features, views)

    def _encode_again(self, views: Tensor, encode: ImageEncoder) -> Tensor:
        """`view_features` of one image from its pixels, where the image side is being tuned."""
        (pixels,) = self.views.pixels
        images = self._clip.normalize(pixels.to(views.device)[views[0]])
        return self._normalize(encode(images))[None]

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

    def __init__(self, start: Start, views: Views, lr: float) -> None:
        self._encode = start.encoder(views, start.learner.clip)
        self.context = start.vectors(views).requires_grad_()  # [B, K, W]
        optimizer = torch.optim.AdamW([self.context], lr)
        if views.plausible is None:  # All images share the first text pass.
            features = start.differentiable_features(self.context)
        else:
            features = start.class_features(views)
        super().__init__(start.learner.clip, views, optimizer, features)

    def _encode_classes(self) -> Tensor:
        return self._encode(self.context)


class ModuleEpisode(Episode):
    """Tunes all the parameters of a deep or visual prompt with AdamW, for one image."""

    def __init__(self, start: Start, views: Views, lr: float) -> None:
        clip = start.learner.clip
        shared = {id(part): part for part in (clip, start.learner.tokens, start.learner.classnames)}
        self.module: PromptModule = copy.deepcopy(start.learner, shared).requires_grad_()
        self._normalize = self.module.normalize
        if views.plausible is not None:
            self.module.encode = start.encoder(views, clip)
        optimizer = torch.optim.AdamW(self.module.parameters(), lr)
        super().__init__(clip, views, optimizer, start.class_features(views))

    def _encode_classes(self) -> Tensor:
        return self.module(self.views.features[:, 0])

    def view_features(self, views: Tensor) -> Tensor:
        encode = self.module.learned_encoder()
        return self._encode_again(views, encode) if encode else super().view_features(views)

    def logits_and_block_inputs(self, views: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Indices [1, n] -> logits [1, n, C], and what entered each image block [n, tokens, W']."""
        inputs: list[Tensor] = []
        encode = partial(self.module.encode_images, observe=lambda _, x: inputs.append(x))
        features = self._encode_again(views, encode)
        return self._clip.logits(features, self.class_features()), inputs[:-1]


def prompt_episode(start: Start, views: Views, lr: float) -> Episode:
    """The episode that tunes whatever prompt `start` has."""
    if not isinstance(start.learner, PromptModule) or start.learner.clip.has_updates:
        raise CliptuneError(
            "The model that it starts from has no prompt to tune. Start from a prompt, or "
            "choose a method that tunes nothing, such as ViewAverage or ZERO."
        )
    return (PromptEpisode if start.is_context else ModuleEpisode)(start, views, lr)


class ShiftEpisode(Episode):
    """Tunes, with AdamW, a vector that is added to each class's feature."""

    def __init__(self, start: Start, views: Views, lr: float) -> None:
        self._unshifted = start.class_features(views)
        self._shift = self._unshifted.new_zeros(self._unshifted.shape).requires_grad_()
        self._normalize = start.learner.normalize
        optimizer = torch.optim.AdamW([self._shift], lr)
        super().__init__(start.learner.clip, views, optimizer, self._unshifted)

    def _encode_classes(self) -> Tensor:
        return unit(self._unshifted + self._shift)


class WeightsEpisode(Episode):
    """Tunes one of `WEIGHT_GROUPS` with SGD, for one image, in a scratch copy of the backbone.

    The whole model includes the context.
    """

    def __init__(self, scratch: Clip, group: str, start: Start, views: Views, lr: float) -> None:
        if not start.is_context:
            raise CliptuneError("Weights are tuned only beside a plain context. Leave PARAMS out.")
        scratch.restore_from(start.learner.clip)
        self._text = scratch.text_parameters() if group != "image_encoder" else []
        self._image = scratch.image_parameters() if group != "text_encoder" else []
        self._encode_text = start.encoder(views, scratch)
        self._context = start.vectors(views).requires_grad_(group == "model")
        self._untuned_classes = start.class_features(views)
        weights = [weight.requires_grad_() for weight in (*self._text, *self._image)]
        optimizer = torch.optim.SGD([*weights, self._context], lr)
        super().__init__(scratch, views, optimizer, self._untuned_classes)

    def _encode_classes(self) -> Tensor:
        return self._encode_text(self._context) if self._text else self._untuned_classes

    def view_features(self, views: Tensor) -> Tensor:
        encode = self._clip.encode_images
        return self._encode_again(views, encode) if self._image else super().view_features(views)


def reach_of_tuning(
    reset: Callable[[Views], Episode], steps: int, centre: Views, logits: Tensor
) -> float:
    """How much of its lead over the second class an answer loses, if it is tuned against.

    Adam's steps are as long for one loss as for another, so views seldom do worse. `centre`
    is one image's view 0, and `logits` [C] are its untuned ones.
    """
    first, second = contenders = logits.topk(2).indices
    episode = reset(replace(centre, plausible=contenders))

    def lead(of_all: Tensor) -> Tensor:
        return of_all[..., first] - of_all[..., second]

    for _ in range(steps):
        with torch.enable_grad():
            episode.step(lead(episode.centre_logits()))
    return float(lead(logits) - lead(episode.centre_logits()))


class LabelTokenTuner:
    """For tasks whose classes have no names: each learns a context, and a token for each class."""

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
