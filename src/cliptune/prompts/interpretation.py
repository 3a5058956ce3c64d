"""What a learned context is near to, in words."""

import torch
from torch import Tensor

from cliptune.backbone import Clip


def nearest_words(clip: Clip, vectors: Tensor, count: int) -> list[list[tuple[str, float]]]:
    """For each of `vectors` [M, W], the nearest vocabulary words and their Euclidean distances."""
    vocabulary = clip.text.embedding.weight
    distances = torch.cdist(vectors.to(vocabulary), vocabulary)
    nearest = distances.topk(min(count, len(vocabulary)), largest=False)
    return [
        [(clip.text.word(token), distance) for token, distance in zip(tokens, values, strict=True)]
        for tokens, values in zip(nearest.indices.tolist(), nearest.values.tolist(), strict=True)
    ]
