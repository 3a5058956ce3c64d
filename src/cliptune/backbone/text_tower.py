"""A CLIP's tokenizer and text transformer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cliptune.errors import CliptuneError

from .blocks import is_standard

MAX_TEXT_LENGTH = 10_000  # Characters, far beyond any context. Tokenizing is slower than linear.


class TextTower:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model = model
        self._tokenizer = tokenizer
        # open_clip's CLIP class holds the text layers itself; its other classes have `.text`.
        self._tower = tower = getattr(model, "text", model)
        self.embedding: nn.Embedding = (
            tower.token_embedding
            if hasattr(tower, "token_embedding")
            else tower.transformer.get_input_embeddings()
        )
        self.width = self.embedding.embedding_dim

        # Tokenizers differ in what they put around a text, so look at what this one does.
        self.placeholder = self.tokenize("x")[0]
        sample = tokenizer(["x"])[0].tolist()
        word = sample.index(self.placeholder)
        after_word = word + len(self.tokenize("x"))
        self.start, self._end = sample[:word], sample[after_word]
        self._blank = sample[after_word + 1 :]
        self.context_length = len(sample)

    def tokenize(self, text: str) -> list[int]:
        """The tokens of `text` alone. Unlike open_clip's tokenizer call, this never cuts."""
        if len(text) > MAX_TEXT_LENGTH:
            raise CliptuneError(f"The text {text[:40]!r}... is too long for a prompt. Shorten it.")
        return list(self._tokenizer.encode(text))

    def tokenize_continuation(self, text: str) -> list[int]:
        """The tokens of `text` after another word. Byte-level tokenizers put the space in them."""
        return self.tokenize(f"x {text}")[len(self.tokenize("x")) :]

    def word(self, token: int) -> str:
        return self._tokenizer.decode(torch.tensor([token]), stop_at_eos=False).strip()

    def frame(self, tokens: Sequence[int]) -> tuple[int, ...]:
        return (*self.start, *tokens, self._end)

    def padded(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """Framed prompts -> [N, context length]."""
        filler = [self._blank[0]] * self.context_length + self._blank
        rows = [[*prompt, *filler[-self.context_length :][len(prompt) :]] for prompt in prompts]
        return torch.tensor(rows, device=self.embedding.weight.device)

    def embed(self, tokens: Sequence[int]) -> Tensor:
        """-> [len(tokens), W]."""
        return self.embedding.weight[list(tokens)]

    def encode(self, tokens: Tensor, edit: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """open_clip's own pass, [N, L] -> [N, D], after `edit` of the embeddings [N, L, W]."""
        with self.embedding.register_forward_hook(lambda _layer, _tokens, output: edit(output)):
            return self._model.encode_text(tokens, normalize=False)

    @property
    def is_causal(self) -> bool:
        """Whether it has standard blocks that look only backwards, and is read at the end token."""
        return self._is_standard(masked=True, pooling=("argmax", "eos")) and bool(self.start)

    @property
    def is_bidirectional(self) -> bool:
        """Whether it is like SigLIP's: standard blocks with no mask, read at the last position."""
        return self._is_standard(masked=False, pooling=("last",))

    def _is_standard(self, masked: bool, pooling: tuple[str, ...]) -> bool:
        tower = self._tower
        return (
            (getattr(tower, "attn_mask", None) is not None) == masked
            and getattr(tower, "cls_emb", None) is None
            and not getattr(tower, "use_pad_mask", False)
            and getattr(tower, "text_pool_type", getattr(tower, "pool_type", None)) in pooling
            and is_standard(getattr(tower, "transformer", None))
        )

    @property
    def depth(self) -> int:
        """The number of blocks; CLIP's 12 for a tower that does not show its own."""
        return len(getattr(getattr(self._tower, "transformer", None), "resblocks", range(12)))

    # The rest exists only on a causal or a bidirectional tower.

    @property
    def blocks(self) -> nn.ModuleList:
        return self._tower.transformer.resblocks

    @property
    def positional_embedding(self) -> Tensor:
        return self._tower.positional_embedding

    def project(self, end_states: Tensor) -> Tensor:
        """The last block's output at the end tokens [..., W] -> [..., D]."""
        x, projection = self._tower.ln_final(end_states), self._tower.text_projection
        if projection is None:
            return x
        return projection(x) if isinstance(projection, nn.Linear) else x @ projection
