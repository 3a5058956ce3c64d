"""From the features of pictures and of their classes' names to a calibrated classifier."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from .choice import Choice, OutsideLearner, choose
from .confidence import Confidence, Familiarity
from .head import Head
from .learners import TrainingSet
from .mixture import Mixture

ZERO_SHOT, ENSEMBLE = "Zero-shot", "Zero-shot, template ensemble"
NEIGHBOURS = 3  # TransCLIP's.


@dataclass(frozen=True)
class Fit:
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
        features = training.unlabelled
        mixture = Mixture(features, zero_shot(features).log_softmax(1), 1.0, NEIGHBOURS)
        familiarity = Familiarity.fit(features, mixture.solve().argmax(1), text)
        head = zero_shot + Head.linear(*mixture.likelihood())
        return Fit(head, Confidence(text, familiarity), None)
    written = {ZERO_SHOT: zero_shot, ENSEMBLE: Head.linear(logit_scale * ensemble)}
    choice = choose(training, written, seed, outside)
    familiarity = Familiarity.fit(training.features, training.labels, ensemble)
    return Fit(choice.chosen.head or zero_shot, Confidence(text, familiarity), choice)
