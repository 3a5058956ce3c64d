"""From the features of pictures and of their classes' names to a calibrated classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from .candidates import ENSEMBLE, ZERO_SHOT, Choice, FeatureSet
from .choice import OutsideLearner, Problem, choose, choose_as_before
from .confidence import Confidence
from .head import Head
from .one_label import ONE_LABEL
from .task import Task
from .training_set import TrainingSet, standardization


@dataclass(frozen=True)
class Fit:
    """What `fit_head` chose."""

    name: str
    head: Head  # The best of the heads, if an outside learner was chosen.
    confidence: Confidence
    choice: Choice | None  # None without labels.
    # [N]: of the labelled pictures, each as if it were new
    familiarities: Tensor = field(default_factory=lambda: torch.empty(0))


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
    zero_shot = written_heads(training, logit_scale * text, logit_scale * ensemble)
    problem = Problem(ONE_LABEL, training, zero_shot, feature_sets, outside or {})
    return solve(problem, text, ensemble, seed)


def written_heads(training: TrainingSet, text: Tensor, ensemble: Tensor) -> dict[str, Head]:
    """From weights [C, D]. Nothing tells how other words would serve a class with no picture."""
    both = {ZERO_SHOT: Head.linear(text), ENSEMBLE: Head.linear(ensemble)}
    return both if training.targets.any(0).all() else {ZERO_SHOT: both[ZERO_SHOT]}


def solve(problem: Problem, text: Tensor, ensemble: Tensor, seed: int) -> Fit:
    """`fit_head` for any task."""
    task, training, zero_shot = problem.task, problem.training, problem.zero_shot[ZERO_SHOT]
    if not len(training.features):
        return _without_labels(task, zero_shot, training.narrowed().unlabelled, text)
    choice = _standardized(problem, lambda own: choose(own, seed))
    heads = sorted((one for one in choice.candidates if one.head), key=lambda x: x.mixing.log_loss)
    familiarity, scores = task.familiarity(training, ensemble)
    head = choice.chosen.head or heads[0].head or zero_shot
    return Fit(choice.chosen.name, head, Confidence(text, familiarity), choice, scores)


def solve_as_before(problem: Problem, earlier: Choice | None) -> Head:
    """An earlier choice, for labels that have changed a little since. It is quick."""
    if not len(problem.training.features):
        return problem.zero_shot[ZERO_SHOT]
    head = _standardized(problem, lambda own: choose_as_before(own, earlier)).chosen.head
    return head or problem.zero_shot[ZERO_SHOT]


def _without_labels(task: Task, zero_shot: Head, embeddings: Tensor, text: Tensor) -> Fit:
    if not len(embeddings):
        return Fit(ZERO_SHOT, zero_shot, Confidence.of_names(text), None)
    name, head = task.without_labels(zero_shot, embeddings)
    answered = TrainingSet.of_targets(embeddings, task.answers(head(embeddings)), embeddings[:0])
    return Fit(name, head, Confidence(text, task.familiarity(answered, text)[0]), None)


def _standardized(problem: Problem, choose_for: Callable[[Problem], Choice]) -> Choice:
    """Chooses on standardised features, and gives heads for the raw ones."""
    if len((training := problem.training).widths) == 1:
        return choose_for(problem)
    centre, scales = standardization(training.features, training.widths)
    choice = choose_for(replace(problem, training=training.rescaled(centre, scales)))
    raw = {
        one.name: replace(one, head=one.head and one.head.after(centre, scales))
        for one in choice.candidates
    }
    return replace(choice, candidates=list(raw.values()), chosen=raw[choice.chosen.name])
