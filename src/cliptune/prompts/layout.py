"""Prompts as sequences of integers: a word token, or `~k` for the k-th learned vector."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError

Prompt = tuple[int, ...]
NAME_POSITIONS = ("end", "middle", "front")


def prompt_words(name: str) -> str:
    return name.replace("_", " ")


def written_prompts(clip: Clip, template: str, classnames: Sequence[str]) -> list[Prompt]:
    """The template with each class name in place of `{}`."""
    texts = [template.replace("{}", prompt_words(name)) for name in classnames]
    return [_framed(clip, clip.text.tokenize(text), text) for text in texts]


def context_prompts(
    clip: Clip, classnames: Sequence[str], length: int, position: str, class_specific: bool
) -> list[Prompt]:
    """CoOp's prompts: `length` learned vectors, with the name at `position`, then a full stop."""
    before_name = {"end": length, "middle": length // 2, "front": 0}[position]
    tokenize = clip.text.tokenize_continuation if before_name else clip.text.tokenize
    prompts = []
    for label, name in enumerate(map(prompt_words, classnames)):
        first = label * length if class_specific else 0
        context = [~slot for slot in range(first, first + length)]
        # Tokenized together, as the original does: a final bracket merges with the stop.
        words = tokenize(f"{name}.")
        name_length = len(tokenize(name))
        tokens = [
            *context[:before_name],
            *words[:name_length],
            *context[before_name:],
            *words[name_length:],
        ]
        prompts.append(_framed(clip, tokens, name))
    return prompts


def label_token_prompts(clip: Clip, length: int, labels: int) -> list[Prompt]:
    """A shared context, one learned vector in place of each class's name, and a full stop."""
    context = [~slot for slot in range(length)]
    return [
        _framed(clip, [*context, ~(length + label), *clip.text.tokenize(".")], "a label token")
        for label in range(labels)
    ]


def fill_slots(x: Tensor, tokens: Tensor, vectors: Tensor, block: int = 0) -> Tensor:
    """x [T, W] or [B, T, W] for tokens [T], with that block's vectors in the slots -> [B, T, W].

    `vectors` is [B, depth, K, W], or [B, K, W] for the first block alone.
    """
    by_depth = vectors if vectors.dim() == 4 else vectors[:, None]
    if block >= by_depth.shape[1] or by_depth.shape[2] == 0:
        return x.expand(len(vectors), -1, -1)
    learned = by_depth[:, block].index_select(1, (~tokens).clamp(min=0))
    return torch.where((tokens < 0)[:, None], learned.to(x.dtype), x)


def fill_deep_slots(tokens: Tensor, vectors: Tensor, block: int, x: Tensor) -> Tensor:
    """A later block's input, whatever its shape, for B copies of `tokens`."""
    if block == 0 or vectors.dim() == 3 or block >= vectors.shape[1]:
        return x
    flat = x.reshape(len(vectors), -1, x.shape[-1])
    return fill_slots(flat, tokens.flatten(), vectors, block).view(x.shape)


def _framed(clip: Clip, tokens: list[int], subject: str) -> Prompt:
    prompt = clip.text.frame(tokens)
    if len(prompt) > clip.text.context_length:
        raise CliptuneError(
            f"The prompt for {subject[:80]!r} is too long: it has {len(prompt)} tokens and "
            f"{clip.name} takes {clip.text.context_length}. Shorten the class name, the "
            "template or the context (N_CTX, CTX_INIT)."
        )
    return prompt
