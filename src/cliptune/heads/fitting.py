"""From the features of pictures and of their classes' names to a calibrated classifier."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from .choice import Choice, OutsideLearner, choose
from .confidence import Confidence, Familiarity
from .head import Head
from .learners import TrainingSet
from .unlabelled import adapt

ZERO_SHOT, ENSEMBLE = "Zero-shot", "Zero-shot, template ensemble"


@dataclass(frozen=True)
class Fit:
    name: str
    head: Head  # Zero-shot's, if an outside learner was chosen.
    confidence: Confidence
    choice: Choice | None  # None without labels.


def fit_head(
    training: TrainingSet,
    text: Tensor,
    ensemble: Tensor,
    logit_scale: float,
    seed: int,
    outside: Mapping[str, OutsideLearner] | None = None,
) -> Fit:
    """`text` and `ensemble` are the names' unit features [C, D], from one template or several."""
    zero_shot = Head.linear(logit_scale * text)
    if not len(training.features):
        name, head = adapt(zero_shot, pictures := training.unlabelled)
        answered = TrainingSet.of(pictures, head(pictures).argmax(1), training.classes)
        return Fit(name, head, Confidence(text, Familiarity.fit(answered, text)), None)
    written = {ZERO_SHOT: zero_shot}
    if training.sizes.all():  # Otherwise nothing tells how other words serve the other classes.
        written[ENSEMBLE] = Head.linear(logit_scale * ensemble)
    choice = choose(training, written, seed, outside)
    confidence = Confidence(text, Familiarity.fit(training, ensemble))
    return Fit(choice.chosen.name, choice.chosen.head or zero_shot, confidence, choice)
