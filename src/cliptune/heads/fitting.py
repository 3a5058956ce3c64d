"""From the features of pictures and of their classes' names to a calibrated classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from .choice import Choice, FeatureSet, OutsideLearner, choose, choose_as_before
from .confidence import Confidence, Familiarity
from .head import Head
from .multi_label import choose_for_several
from .training_set import TrainingSet, standardization
from .unlabelled import adapt

ZERO_SHOT, ENSEMBLE = "Zero-shot", "Zero-shot, template ensemble"


@dataclass(frozen=True)
class Fit:
    """What `fit_head` chose."""

    name: str
    head: Head  # The best of the heads, if an outside learner was chosen.
    confidence: Confidence
    choice: Choice | None  # None without labels.


def fit_head(
    training: TrainingSet,
    text: Tensor,
    ensemble: Tensor,
    logit_scale: float,
    seed: int,
    outside: Mapping[str, OutsideLearner] | None = None,
    feature_sets: Sequence[FeatureSet] = (),
) -> Fit:
    """The choice that `cliptune fit` makes.

    `text` and `ensemble` are the names' unit features [C, D], from one template or several.
    """
    zero_shot = Head.linear(logit_scale * text)
    if not len(training.features) + len(training.unlabelled):
        return Fit(ZERO_SHOT, zero_shot, Confidence.of_names(text), None)
    if not len(training.features):
        name, head = adapt(zero_shot, pictures := training.leading().unlabelled)
        answered = TrainingSet.of(pictures, head(pictures).argmax(1), training.classes)
        return Fit(name, head, Confidence(text, Familiarity.fit(answered, text)), None)
    written = _written(training, logit_scale * text, logit_scale * ensemble)
    choice = _standardized(training, lambda own: choose(own, written, seed, outside, feature_sets))
    heads = [one for one in choice.candidates if one.head]
    head = choice.chosen.head or min(heads, key=lambda one: one.log_loss or 0).head or zero_shot
    confidence = Confidence(text, Familiarity.fit(training, ensemble))
    return Fit(choice.chosen.name, head, confidence, choice)


def refit_head(
    training: TrainingSet,
    text: Tensor,
    ensemble: Tensor,
    logit_scale: float,
    feature_sets: Sequence[FeatureSet],
    earlier: Choice | None,
) -> Head:
    """`fit_head`'s earlier choice, for labels that have changed a little since. It is quick."""
    written = _written(training, logit_scale * text, logit_scale * ensemble)
    if not len(training.features):
        return written[ZERO_SHOT]
    choice = _standardized(
        training, lambda own: choose_as_before(own, written, feature_sets, earlier)
    )
    return choice.chosen.head or written[ZERO_SHOT]


def _written(training: TrainingSet, text: Tensor, ensemble: Tensor) -> dict[str, Head]:
    """Nothing tells how other words would serve a class that has no picture."""
    both = {ZERO_SHOT: Head.linear(text), ENSEMBLE: Head.linear(ensemble)}
    return both if training.sizes.all() else {ZERO_SHOT: both[ZERO_SHOT]}


def fit_multi_label_head(
    training: TrainingSet,
    text: Tensor,
    neutral: Tensor,
    logit_scale: float,
    seed: int,
    feature_sets: Sequence[FeatureSet] = (),
) -> Fit:
    """Each logit is that of its own class's probability. Zero-shot gives a picture the classes
    whose names [C, D] are nearer to it than the `neutral` words [D] are.
    """
    zero_shot, confidence = Head.linear(logit_scale * (text - neutral)), Confidence.of_names(text)
    if not len(training.features):
        return Fit(ZERO_SHOT, zero_shot, confidence, None)
    choice = _standardized(
        training, lambda own: choose_for_several(own, zero_shot, seed, feature_sets)
    )
    return Fit(choice.chosen.name, choice.chosen.head or zero_shot, confidence, choice)


def _standardized(training: TrainingSet, choose_from: Callable[[TrainingSet], Choice]) -> Choice:
    """Chooses on standardised features, and gives heads for the raw ones."""
    if len(training.widths) == 1:
        return choose_from(training)
    centre, scales = standardization(training.features, training.widths)
    choice = choose_from(training.rescaled(centre, scales))
    raw = {
        one.name: replace(one, head=one.head and one.head.after(centre, scales))
        for one in choice.candidates
    }
    return replace(choice, candidates=list(raw.values()), chosen=raw[choice.chosen.name])
