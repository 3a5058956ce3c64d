"""SigLIP's text encoder: the plain one's values and gradients, with a last block of one token.

Every token sees every other, padding too, so prompts share nothing and none can be cut short.
"""

from torch import Tensor

from cliptune.backbone.blocks import last_block_at, run_block

from .layout import fill_slots
from .plain import PlainEncoder


class BidirectionalEncoder(PlainEncoder):
    def _encode(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """[B, K, W] and padded prompts [c, L] -> [B, c, D]."""
        text, flat, write = self._clip.text, tokens.flatten(), self._writer(tokens, vectors)
        x = fill_slots(text.embedding(flat.clamp(min=0)), flat, vectors)
        x = x.reshape(-1, tokens.shape[1], text.width) + text.positional_embedding
        *blocks, last = text.blocks
        with self._clip.precision.autocast():
            for index, block in enumerate(blocks):
                x = run_block(block, write(index, x))
            x = write(len(blocks), x)
            features = text.project(last_block_at(last, x, token=-1))
        return features.float().unflatten(0, (len(vectors), -1))
