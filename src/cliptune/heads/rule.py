"""How much the Gaussians count beside zero-shot, where no picture can be held out to tell."""

from collections.abc import Mapping

from .head import Head
from .stacking import OutOfFoldLogits, stack
from .training_set import TrainingSet

GAUSSIAN = "Gaussian"
WEIGHT_PER_ODDS = 14.0  # The Gaussians' weight over zero-shot's, if that errs half of the time.
MAX_GAUSSIAN_WEIGHT, MIN_ZERO_SHOT_WEIGHT = 6.0, 0.25  # These keep it about as sure as it is right.
EVIDENCE_FOR_OTHER_WORDS = 2.0  # The summed log loss that a later zero-shot must gain on the first.


def weights_by_rule(training: TrainingSet, zero_shot: Mapping[str, Head]) -> dict[str, float]:
    """Only zero-shot can be tried. The more often it errs, the more the Gaussians count."""
    labels, shares, losses, tried = training.labels, training.shares, {}, {}
    for rank, (name, head) in enumerate(zero_shot.items()):
        logits = head(training.features)
        seen = OutOfFoldLogits(
            logits[None], labels, shares / training.sizes[labels], training.groups
        )
        weight, is_wrong = stack(seen), logits.argmax(1) != labels
        losses[name] = seen.count * seen.log_loss(weight) + rank * EVIDENCE_FOR_OTHER_WORDS
        tried[name] = float(weight), seen.count * seen.mean(is_wrong.float())
    best = min(losses, key=losses.__getitem__)
    temperature, errors = tried[best]
    odds, pictured = (
        (errors + 0.5) / (seen.count - errors + 1),
        training.sizes.bool().float().mean(),
    )
    ratio = WEIGHT_PER_ODDS * odds * float(pictured) ** 2
    own = min(max(temperature, MIN_ZERO_SHOT_WEIGHT), MAX_GAUSSIAN_WEIGHT / ratio)
    return {best: own, GAUSSIAN: own * ratio}
