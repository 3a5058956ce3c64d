"""Text passes over the few classes that an image might be. Approximate."""

from collections.abc import Callable

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.prompts.encoder import text_encoder, unit
from cliptune.prompts.model import PromptModule

from .objectives import most_confident

CONFIDENT_SHARE = 0.25
FEWEST_CLASSES = 4


def plausible_classes(logits: Tensor, least_probability: float) -> Tensor | None:
    """Of one image's views [N, C]: those as likely in view 0 or a confident one, ascending.

    None if they are over half of all. They need a third text pass, as the first is not shared.
    """
    views = [0, *most_confident(logits, CONFIDENT_SHARE).tolist()]
    best = logits[views].softmax(1).amax(0)
    count = max(FEWEST_CLASSES, int((best >= least_probability).sum()))
    return best.topk(count).indices.sort().values if 2 * count <= len(best) else None


def narrowed_encoder(
    prompt: PromptModule, clip: Clip, untuned: Tensor, classes: Tensor
) -> Callable[[Tensor], Tensor]:
    """`prompt.encode` for one image, from its untuned features [1, C, D].

    Tuning moves all the class features much alike, so the others move as these do on average.
    """
    encode = text_encoder(clip, [prompt.tokens[at] for at in classes.tolist()], **prompt.encoding)

    def encode_all(vectors: Tensor) -> Tensor:
        tuned = encode(vectors)
        drift = torch.mean(tuned - untuned[:, classes], 1, keepdim=True)
        return unit(untuned + drift).index_copy(1, classes, tuned)

    return encode_all
