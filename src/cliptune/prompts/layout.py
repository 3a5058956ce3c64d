"""Prompts as sequences of integers: a word token, or `~k` for the k-th learned vector."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError

INITIAL_STD = 0.02  # Of a random context. On SigLIP a larger one did worse.
Prompt = tuple[int, ...]
NAME_POSITIONS = ("end", "middle", "front")
# Five words or more, and a full stop that ends no abbreviation such as "Jr." or "Corp.".
SENTENCE = re.compile(r"(\S+ ){4,}(?![A-Z]\w{0,3}\.)[^\s.]+\.")


def prompt_words(name: str) -> str:
    return name.replace("_", " ")


def written_prompts(clip: Clip, template: str, classnames: Sequence[str]) -> list[Prompt]:
    """The template with each class name in place of `{}`. A sentence needs no template."""
    if "{}" not in template:
        raise CliptuneError(f"The template {template!r} has no {{}} for the class name.")
    texts = [
        name if SENTENCE.fullmatch(name) else template.replace("{}", name)
        for name in map(prompt_words, classnames)
    ]
    return [_framed(clip, clip.text.tokenize(text), text) for text in texts]


def context_prompts(
    clip: Clip,
    classnames: Sequence[str],
    length: int,
    position: str,
    class_specific: bool,
    frozen: Sequence[int] = (),
) -> list[Prompt]:
    """CoOp's prompts: `length` learned vectors, with the name at `position`, then a full stop.

    The word tokens `frozen` stand directly before the name.
    """
    before_name = {"end": length, "middle": length // 2, "front": 0}[position]
    tokenize = clip.text.tokenize_continuation if before_name or frozen else clip.text.tokenize
    prompts = []
    for label, name in enumerate(map(prompt_words, classnames)):
        first = label * length if class_specific else 0
        context = [~slot for slot in range(first, first + length)]
        # Tokenized together, as the original does: a final bracket merges with the stop.
        words = tokenize(f"{name}.")
        name_length = len(tokenize(name))
        up_to_name = [*context[:before_name], *frozen, *words[:name_length]]
        after_name = [*context[before_name:], *words[name_length:]]
        prompts.append(_framed(clip, up_to_name + after_name, name))
    return prompts


def partly_learned(
    clip: Clip, classnames: Sequence[str], words: str, length: int
) -> tuple[list[Prompt], Tensor]:
    """Prompts that learn the first `length` tokens of `words`, and their start [length, W].

    The other words stay. If there are too few, the vectors are random, directly before the name.
    """
    tokens = clip.text.tokenize(prompt_words(words))
    if length > len(tokens):
        tokens, start = [], INITIAL_STD * torch.randn(length, clip.text.width)
    else:
        start = clip.text.embed(tokens[:length]).cpu()
    return context_prompts(clip, classnames, length, "end", False, tokens[length:]), start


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


@dataclass(frozen=True)
class DeepWriter:
    """Writes vectors [B, depth, K, W] into the blocks' inputs, which hold B copies of `tokens`.

    They fill the slots; or, from block `insert_at` on, K new places after the first `offset`.
    """

    tokens: Tensor
    vectors: Tensor
    insert_at: int | None
    offset: int

    def __call__(self, block: int, x: Tensor) -> Tensor:
        vectors, depth = self.vectors, block - (self.insert_at or 0)
        if vectors.dim() == 3 or not 0 <= depth < vectors.shape[1]:
            return x
        if self.insert_at is not None:
            new = vectors[:, depth].repeat_interleave(len(x) // len(vectors), dim=0).to(x.dtype)
            rest = x[:, self.offset + (vectors.shape[2] if depth else 0) :]
            return torch.cat([x[:, : self.offset], new, rest], dim=1)
        if block == 0:  # Its vectors went in before the positional embedding.
            return x
        flat = x.reshape(len(vectors), -1, x.shape[-1])
        return fill_slots(flat, self.tokens.flatten(), vectors, block).reshape(x.shape)

    def inserted(self) -> int:
        return 0 if self.insert_at is None else self.vectors.shape[2]

    def without_inserted(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, : self.offset], x[:, self.offset + self.inserted() :]], dim=1)


def _framed(clip: Clip, tokens: list[int], subject: str) -> Prompt:
    prompt = clip.text.frame(tokens)
    if len(prompt) > clip.text.context_length:
        raise CliptuneError(
            f"The prompt for {subject[:80]!r} is too long: it has {len(prompt)} tokens and "
            f"{clip.name} takes {clip.text.context_length}. Shorten the class name, the "
            "template or the context (N_CTX, CTX_INIT)."
        )
    return prompt
