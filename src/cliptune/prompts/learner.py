"""A prompt with a learned context: CoOp's, or with a meta-net CoCoOp's."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError

from .encoder import text_encoder
from .layout import context_prompts, spoken

META_NET_REDUCTION = 16


class PromptLearner(nn.Module):
    """`context` is [M, W], or [C, M, W] with one set a class. The parameter names are CoOp's."""

    def __init__(
        self,
        clip: Clip,
        classnames: Sequence[str],
        context: Tensor,
        position: str = "end",
        conditional: bool = False,
    ) -> None:
        super().__init__()
        self.clip = clip
        self.classnames = list(classnames)
        self.position = position
        self.ctx = nn.Parameter(context.detach().float().clone())
        self.meta_net = _meta_net(clip) if conditional else None
        self.prompts = context_prompts(clip, classnames, self.length, position, self.class_specific)
        self.encode = text_encoder(clip, self.prompts)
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

    def forward(self, image_features: Tensor | None = None) -> Tensor:
        """Unit class features: [1, C, D], or with a meta-net [B, C, D]."""
        return self.encode(self.vectors(image_features))

    def logits(self, image_features: Tensor, class_features: Tensor | None = None) -> Tensor:
        """Unit image features [B, D] -> [B, C]. Pass `class_features` if you have them already."""
        if class_features is None:
            class_features = self(image_features)
        if self.meta_net is None:
            return self.clip.logits(image_features, class_features[0])
        return self.clip.logits(image_features[:, None], class_features)[:, 0]


def initial_context(
    clip: Clip, length: int, words: str = "", sets: int | None = None, position: str = "end"
) -> Tensor:
    """The embeddings of `words`, else `length` random vectors: [M, W], or [sets, M, W]."""
    leading = () if sets is None else (sets,)
    if words.strip():
        tokenize = clip.text.tokenize_continuation if position == "front" else clip.text.tokenize
        embeddings = clip.text.embed(tokenize(spoken(words)))
        return embeddings.expand(*leading, -1, -1)
    if length >= clip.text.context_length:
        raise CliptuneError(
            f"A context of {length} tokens is too long: {clip.name} takes "
            f"{clip.text.context_length} in a whole prompt. Lower N_CTX."
        )
    return clip.embedding_std * torch.randn(*leading, length, clip.text.width)


def _meta_net(clip: Clip) -> nn.Module:
    hidden = clip.feature_width // META_NET_REDUCTION
    layers = OrderedDict[str, nn.Module](
        linear1=nn.Linear(clip.feature_width, hidden),
        relu=nn.ReLU(),
        linear2=nn.Linear(hidden, clip.text.width),
    )
    return nn.Sequential(layers)
