"""One Bongard-style task: which queries belong with the positive examples?"""

from collections.abc import Iterable

import torch
from torch import Tensor

from cliptune.adaptation.episodes import LabelTokenTuner
from cliptune.backbone import Precision, load_clip
from cliptune.backbone.names import BackboneSource
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.data.pictures import Picture, listed, open_picture
from cliptune.errors import CliptuneError
from cliptune.heads import ONE_LABEL
from cliptune.heads.head import checked
from cliptune.prompts.encoder import unit
from cliptune.ranks import own_device

from ..prediction import Prediction, predictions_of


@torch.inference_mode(False)
def solve_bongard(
    positives: Iterable[Picture],
    negatives: Iterable[Picture],
    queries: Iterable[Picture],
    backbone: BackboneSource = "RN50",
    *,
    seed: int = 1,
    use_cuda: bool = True,
) -> list[Prediction]:
    """For each query, "positive" or "negative". It needs no class names."""
    groups = [listed(pictures) for pictures in (positives, negatives, queries)]
    if not all(groups):
        raise CliptuneError("A task needs at least one positive, one negative and one query.")
    clip = load_clip(backbone, Precision(str(own_device(use_cuda))))

    def features(pictures: list[Picture]) -> Tensor:
        pixels = [centre_pixels(open_picture(picture), clip.preprocess) for picture in pictures]
        return unit(clip.encode_pixels(pixels))

    positive, negative, query = map(features, groups)
    classes = LabelTokenTuner(clip, int(seed)).class_features(positive[None], negative[None])[0]
    logits = checked(clip.logits(query, classes), ["a query"] * len(query))
    return predictions_of(ONE_LABEL, logits, ["positive", "negative"])
