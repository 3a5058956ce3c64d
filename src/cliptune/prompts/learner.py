"""A prompt with a learned context: CoOp's, or with a meta-net CoCoOp's."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError

from .layout import INITIAL_STD, context_prompts, prompt_words
from .model import PromptModule, Prompts

META_NET_REDUCTION = 16


class PromptLearner(PromptModule):
    """`context` is [M, W], or [C, M, W] with one set a class. The parameter names are CoOp's."""

    def __init__(
        self,
        clip: Clip,
        classnames: Sequence[str],
        context: Tensor,
        position: str = "end",
        conditional: bool = False,
        frozen: Sequence[int] = (),
    ) -> None:
        length, class_specific = context.shape[-2], context.dim() == 3
        tokens = context_prompts(clip, classnames, length, position, class_specific, frozen)
        super().__init__(clip, classnames, tokens)
        self.position, self.frozen = position, list(frozen)
        self.ctx = nn.Parameter(context.detach().float().clone())
        self.meta_net = _meta_net(clip) if conditional else None
        self.to(clip.device)

    @property
    def length(self) -> int:
        return self.ctx.shape[-2]

    @property
    def class_specific(self) -> bool:
        return self.ctx.dim() == 3

    def vectors(self, image_features: Tensor | None = None) -> Tensor:
        """[1, K, W]; with a meta-net, image features [B, D] -> a context for each, [B, K, W]."""
        vectors = self.ctx.flatten(0, -2)[None]
        if self.meta_net is None:
            return vectors
        return vectors + self.meta_net(image_features)[:, None]

    def prompts(self, image_features: Tensor | None = None) -> Prompts:
        return Prompts(self.vectors(image_features)[:, None])

    def image_prompts(self) -> None:
        return None


def initial_context(
    clip: Clip, length: int, words: str = "", sets: int | None = None, position: str = "end"
) -> Tensor:
    """The embeddings of `words`, else `length` random vectors: [M, W], or [sets, M, W]."""
    leading = () if sets is None else (sets,)
    if words.strip():
        tokenize = clip.text.tokenize_continuation if position == "front" else clip.text.tokenize
        embeddings = clip.text.embed(tokenize(prompt_words(words)))
        return embeddings.expand(*leading, -1, -1)
    if length >= clip.text.context_length:
        raise CliptuneError(
            f"A context of {length} tokens is too long: {clip.name} takes "
            f"{clip.text.context_length} in a whole prompt. Lower N_CTX."
        )
    return INITIAL_STD * torch.randn(*leading, length, clip.text.width)


def _meta_net(clip: Clip) -> nn.Module:
    hidden = clip.feature_width // META_NET_REDUCTION
    down, up = nn.Linear(clip.feature_width, hidden), nn.Linear(hidden, clip.text.width)
    return nn.Sequential(OrderedDict[str, nn.Module](linear1=down, relu=nn.ReLU(), linear2=up))


def nearest_words(clip: Clip, vectors: Tensor, count: int) -> list[list[tuple[str, float]]]:
    """For each of `vectors` [M, W], the nearest vocabulary words and their Euclidean distances."""
    vocabulary = clip.text.embedding.weight
    distances = torch.cdist(vectors.to(vocabulary), vocabulary)
    nearest = distances.topk(min(count, len(vocabulary)), largest=False)
    return [
        [(clip.text.word(token), distance) for token, distance in zip(tokens, values, strict=True)]
        for tokens, values in zip(nearest.indices.tolist(), nearest.values.tolist(), strict=True)
    ]
