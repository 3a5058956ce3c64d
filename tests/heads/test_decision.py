"""Priors and thresholds, against worked cases and against chance."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from torch.nn import functional as F

from cliptune.classifier.model.summary import Threshold
from cliptune.heads import TrainingSet, fit_head
from cliptune.heads.decision import Decision, HeldOut, estimate_prior
from cliptune.heads.task import Goal, task_for
from worlds import World, decided


def held_out_of(logits, targets, familiarity=None):
    apart = torch.arange(len(logits))
    familiarity = torch.zeros(len(logits)) if familiarity is None else familiarity
    return HeldOut(logits, logits, familiarity, targets, apart, apart)


def offsets_for(goals, logits, targets, multi_label):
    return Decision(task_for(multi_label)).meeting(goals, held_out_of(logits, targets)).offsets


def test_a_pools_shares_are_found_although_many_answers_are_wrong():
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 8000 + [1] * 2000)
    x = 1 - 2 * labels + torch.randn(10_000, generator=generator)
    logits = torch.stack([x, -x], 1)  # The true likelihoods of the two Gaussians.
    assert logits.argmax(1).float().mean() > 0.29
    assert estimate_prior(logits)[1] == pytest.approx(0.2, abs=0.015)


@pytest.mark.parametrize(
    ("measure", "value", "threshold"),
    [
        ("recall", 0.5, 7.5),
        ("recall", 0.99, 2.5),
        ("precision", 0.65, 5.5),
        ("precision", 0.99, 7.5),
    ],
)
def test_thresholds_by_hand(measure, value, threshold):
    """Of the margins from 10 down to 1, those of the class are 10, 9, 8, 6, 3."""
    margins = torch.arange(10.0, 0, -1)
    targets = torch.isin(margins, torch.tensor([10, 9, 8, 6, 3]))[:, None].repeat(1, 3)
    single = torch.stack([margins - 1, torch.full([10], -1), margins - 20], 1)
    for logits, multi_label in ((margins[:, None].repeat(1, 3), True), (single, False)):
        logits[:, 2] = -50
        found = offsets_for([Goal(measure, 0, value)], logits, targets, multi_label)
        assert found.tolist() == [-threshold, 0, 0]


def test_classes_that_lie_apart_keep_their_answers():
    margins = torch.cat([torch.arange(1.0, 41), -torch.arange(3.0, 43)])[:, None]
    for measure in ("recall", "precision"):
        assert offsets_for([Goal(measure, 0, 0.96)], margins, margins > 0, True).item() == 0
    assert offsets_for([Goal("recall", 0, 0.5)], margins - 5, margins > 0, True).item() == 6


@given(st.integers(0, 1000), st.sampled_from([0.6, 0.8]))
def test_goals_for_two_classes_hold_together(seed, recall):
    world = World(classes=4, noise=3, seed=seed)
    training = world.training(29)
    logits, goals = world.by_names(training.features), [Goal("recall", at, recall) for at in (0, 1)]
    answers = task_for(False).answers(logits + offsets_for(goals, logits, training.targets, False))
    found = (answers & training.targets).sum(0)[:2] / 29
    assert (found >= recall).all() or answers[:, :2].any(1).float().mean() > 0.8


@pytest.mark.slow
def test_the_stated_interval_holds_the_recall_of_new_pictures():
    held, recalls = 0, []
    for seed in range(30):
        world = World(classes=2, noise=4, seed=seed)
        fit = fit_head(training := world.training(59), world.text, world.text, 20, 1)
        config = decided(fit, training, recall={"class 1": 0.9})
        offsets, [found] = config.decision.offsets, config.summary.thresholds
        exact = binomtest(found.right, 59).proportion_ci()
        assert found.right >= 54
        assert found.interval == pytest.approx((100 * exact.low, 100 * exact.high))
        recalls.append(
            100 * (fit.head(world.draw([0, 2000])[0]) + offsets).argmax(1).float().mean()
        )
        held += found.interval[0] <= recalls[-1] <= found.interval[1]
    assert held >= 27 and sum(recalls) / 30 == pytest.approx(90, abs=3)
    assert "unlikely" not in str(found) and "unlikely" in str(replace(found, asked=99))


@pytest.mark.parametrize(("count", "most"), [(9, 0.99), (19, 0.96), (99, 0.96)])
def test_a_recall_holds_although_rejection_would_take_that_class_first(count, most):
    """Its pictures are the less familiar, so that a tenth of all is a fifth of them."""
    generator, recalls, rejected = torch.Generator().manual_seed(0), [], []

    def draw(count):
        labels = torch.arange(2).repeat_interleave(count)
        margins, familiarity = torch.randn(2, 2 * count, generator=generator)
        logits = torch.stack([torch.zeros(2 * count), margins + 4 * labels - 2], 1)
        return logits, labels[:, None] == torch.arange(2), familiarity - 2 * labels

    for _ in range(200):
        held_out = held_out_of(*draw(count))
        start = Decision(task_for(False), unknown_below=float(held_out.familiarity.quantile(0.1)))
        decision = start.meeting([Goal("recall", 1, 0.9)], held_out)
        logits, targets, familiarity = draw(300)
        recalls.append(decision.answers(logits, familiarity)[0][targets[:, 1], 1].float().mean())
        rejected.append(1 - decision.answers(logits, familiarity - 12)[1].float().mean())
    assert 0.89 < torch.stack(recalls).mean() < most
    assert torch.stack(rejected).mean() > 0.99  # Far strangers are still turned away.


def test_a_threshold_states_its_price_and_its_curve():
    world = World(classes=2, noise=6)
    fit = fit_head(training := world.training(39), world.text, world.text, 20, 1)
    config = decided(fit, training, recall={"class 1": 0.95}, reject=0.05)
    [found], held_out = config.summary.thresholds, config.held_out
    answered = config.decision.answers(held_out.logits, held_out.familiarity)[0][:, 1]
    wrongly = int(answered[:39].sum())
    assert wrongly > 3 and f"False alarms: {100 * wrongly / 39:.1f}%" in str(found)
    assert found.curve == sorted(found.curve) and found.curve[-1][1] == 100
    assert (found.false_alarms, found.recall) in found.curve
    cheaper = config.deciding(config.goals.changed(recall={"class 1": 0.5})).summary.thresholds[0]
    assert cheaper.false_alarms < found.false_alarms and 50 <= cheaper.recall < 60
    assert not config.deciding(config.goals.changed(recall={})).summary.thresholds


@pytest.mark.slow
def test_the_estimate_and_a_precision_are_for_the_priors_shares():
    held, precisions = 0, []
    for seed in range(10):
        world = World(classes=2, noise=4, seed=seed)
        fit = fit_head(training := world.training(150), world.text, world.text, 20, 1)
        features, labels = world.draw([9000, 1000])
        prior = {"class 0": 9, "class 1": 1}
        config = decided(fit, training, prior=prior)
        answers = (fit.head(features) + config.decision.offsets).argmax(1)
        low, high = config.summary.estimate.interval
        held += low <= 100 * (answers == labels).float().mean() <= high
        offsets = decided(fit, training, prior=prior, precision={"class 1": 0.6}).decision.offsets
        precisions.append(labels[(fit.head(features) + offsets).argmax(1) == 1].float().mean())
    assert held >= 9 and sum(precisions) / 10 == pytest.approx(0.65, abs=0.08)


def test_a_precision_for_a_rare_class_is_not_promised_on_few_pictures_of_the_common_one():
    """Of 30 others none is answered, which allows 11.6%; and there are 99 of them for each."""
    world = World(classes=2, noise=0.3)
    fit = fit_head(training := world.training(30), world.text, world.text, 20, 1)
    goals = {"prior": {"class 0": 99, "class 1": 1}, "precision": {"class 1": 0.9}}
    [found] = decided(fit, training, **goals).summary.thresholds
    assert found.right == found.pictures == 30 and "unlikely" in str(found)
    assert found.interval == pytest.approx((100 * 0.884 / (0.884 + 99 * 0.1157), 100), abs=0.05)


def test_misses_that_come_from_one_patient_widen_a_recalls_interval():
    margins = torch.cat([-torch.ones(10), torch.ones(40), -torch.ones(50)])[:, None]
    plain = held_out_of(margins, (torch.arange(100) < 50)[:, None])
    apart, together = (
        Threshold.of(Goal("recall", 0, 0.7), "", Decision(task_for(True)), one).interval
        for one in (plain, plain._replace(blocks=torch.arange(100) // 10))
    )
    exact = binomtest(4, 5).proportion_ci()
    assert apart[0] > 65 and together == pytest.approx((100 * exact.low, 100 * exact.high))


def test_rejection_turns_away_its_share_of_new_patients():
    shares = []
    for seed in range(20):
        world, patients = World(classes=2, noise=0.5, seed=seed), torch.arange(120) // 10

        def draw(world=world, patients=patients):
            features, labels = world.draw(60)
            return F.normalize(features + 0.12 * world.random(12)[patients]), labels

        training = replace(TrainingSet.of(*draw(), 2), blocks=patients)
        familiarity = task_for(False).familiarity(training, world.text)[0]
        shares.append((familiarity(draw()[0]) < familiarity.threshold(0.1)).float().mean())
    assert sum(shares) / 20 == pytest.approx(0.11, abs=0.04)
