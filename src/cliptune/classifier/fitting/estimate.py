"""Which held-out answers are a fair sample, and how far an estimate from them can be believed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cliptune.errors import some_of
from cliptune.heads import Fit, TrainingSet
from cliptune.heads.candidates import Choice
from cliptune.heads.decision import Decision, HeldOut

from ..model.config import ModelConfig
from ..model.examples import KeptExamples
from ..model.summary import FitSummary, Score

MIN_RANDOM = 10
NO_LABELS = "With no labels its accuracy is not known, and it is no surer than zero-shot."
TOO_FEW_RANDOM = (
    "Its accuracy cannot be estimated yet, as typical and unsure pictures are no fair sample. That "
    "takes {} labelled pictures that were drawn at random, and there are {}. A quarter of what "
    "`suggest --classifier` gives are such."
)
OWN_ANSWERS = (
    "Its accuracy is not known, as the labels are a classifier's own answers from `predict`, none "
    "of them corrected. If you have checked them all, delete every column but `path` and `class`."
)
POOL_IS_KEPT = (
    "The pool is used although its log loss is not the lowest. It usually helps, so it is dropped "
    "only where ten or more random pictures clearly do worse with it."
)


def fair_rows(choice: Choice, training: TrainingSet) -> Tensor:
    """Those of the choice's held-out pictures that nobody picked, in the pictures' order."""
    order = choice.held_out.argsort()
    return order[~training.is_picked[choice.held_out[order]]]


def held_out_of(fit: Fit, training: TrainingSet) -> HeldOut | None:
    if not (choice := fit.choice) or not len(rows := fair_rows(choice, training)):
        return None
    each = fit.familiarities, training.targets, training.groups, training.blocks
    own = (values[choice.held_out[rows]] for values in each)
    return HeldOut(choice.chosen.logits[rows], choice.logits[rows], *own)


def summarize(
    config: ModelConfig,
    fit: Fit,
    examples: KeptExamples,
    training: TrainingSet,
    held_out: HeldOut | None,
    methods: Sequence[str] = (),
) -> FitSummary:
    """Before any prior, threshold or rejection."""
    choice, plain, labels = fit.choice, Decision(config.task), config.classes.labels
    tried = {one.name: one for one in choice.candidates} if choice and choice.folds else {}
    scores = [Score(name, log_loss=one.mixing.log_loss) for name, one in tried.items()]
    failed = [Score(method) for method in methods if method not in tried]
    on_pool, count = list(_notes_on_pool(fit, training)), len(held_out.targets) if held_out else 0
    own_answers = sum(bool(row.item and row.item.is_own_answer) for row in examples.labelled)
    if not choice or not tried:
        note = config.task.too_few_to_hold_out if choice else NO_LABELS
        if choice and config.task.is_untaught(training.targets):
            note = f"Labels of one class are not used, so it goes by the names alone. {note}"
    elif own_answers == len(training.targets):
        note = OWN_ANSWERS
    elif not held_out or count < min(MIN_RANDOM, len(choice.held_out)):
        note = TOO_FEW_RANDOM.format(MIN_RANDOM, count)
    else:
        rows = fair_rows(choice, training)
        is_covered = config.task.covered(training, choice.held_out)
        scores = [
            replace(Score.of(name, plain, one.logits[rows], held_out), log_loss=one.mixing.log_loss)
            for name, one in tried.items()
        ]
        estimate = Score.of("Estimate", plain, held_out.unbiased_logits, held_out)
        if estimate.accuracy is not None and estimate.interval:
            config.task.check_accuracy(estimate.accuracy, estimate.interval[0], len(labels))
        uncovered = [label for at, label in enumerate(labels) if not is_covered[at]]
        notes = [*_notes_on_estimate(config, choice, training, uncovered, own_answers), *on_pool]
        return FitSummary(fit.name, scores + failed, estimate, notes, count, uncovered)
    return FitSummary(fit.name, scores + failed, None, [note, *on_pool])


def _notes_on_estimate(
    config: ModelConfig,
    choice: Choice,
    training: TrainingSet,
    uncovered: Sequence[str],
    own_answers: int,
) -> Iterator[str]:
    if uncovered:
        yield config.task.not_covered.format(some_of(uncovered))
    if own_answers:
        yield (
            f"{own_answers:,} of the labels are a classifier's own answers from `predict`. The "
            "estimate holds only if you have checked every one."
        )
    if training.is_picked.any():
        yield "The estimate leaves out the pictures that were picked as typical or unsure."
    covered = torch.full_like(training.blocks, -1)
    covered[choice.held_out] = training.blocks[choice.held_out]
    if any(torch.isin(covered[one.held_out], covered[one.train]).any() for one in choice.folds):
        yield (
            "Most classes have only one `group`, so those groups could not be held out. The "
            "estimate is for new pictures of the same groups."
        )


def _notes_on_pool(fit: Fit, training: TrainingSet) -> Iterator[str]:
    if not (choice := fit.choice) or not len(training.unlabelled):
        return
    if not choice.chosen.teacher:
        reason = "They are too few, or too unlike the labelled ones"
        if any(one.teacher for one in choice.candidates):
            reason = "They made the answers for the held-out pictures worse"
        yield f"Nothing was learned from the pictures without labels. {reason}."
    elif any(one.mixing.log_loss < choice.chosen.mixing.log_loss for one in choice.candidates):
        yield POOL_IS_KEPT
