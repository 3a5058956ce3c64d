"""Priors and thresholds, against worked cases and against chance."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from cliptune.classifier.decision import Decision
from cliptune.heads import fit_head
from cliptune.heads.thresholds import Goal, answers_of, estimate_prior, offsets_for
from worlds import World


def test_a_pools_shares_are_found_although_many_answers_are_wrong():
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 8000 + [1] * 2000)
    x = 1 - 2 * labels + torch.randn(10_000, generator=generator)
    logits = torch.stack([x, -x], 1)  # The true likelihoods of the two Gaussians.
    assert logits.argmax(1).float().mean() > 0.29
    assert estimate_prior(logits)[1] == pytest.approx(0.24, abs=0.015)  # A little towards even.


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
    answers = answers_of(logits + offsets_for(goals, logits, training.targets, False), False)
    found = (answers & training.targets).sum(0)[:2] / 29
    assert (found >= recall).all() or answers[:, :2].any(1).float().mean() > 0.8


def test_the_stated_interval_holds_the_recall_of_new_pictures():
    held, recalls = 0, []
    for seed in range(30):
        world = World(classes=2, noise=4, seed=seed)
        fit = fit_head(training := world.training(59), world.text, world.text, 20, 1)
        offsets, [found] = Decision(recall={"b": 0.9}).offsets(None, fit, training, "ab", False)
        exact = binomtest(found.right, 59).proportion_ci()
        assert found.right >= 54
        assert found.interval == pytest.approx((100 * exact.low, 100 * exact.high))
        recalls.append(
            100 * (fit.head(world.draw([0, 2000])[0]) + offsets).argmax(1).float().mean()
        )
        held += found.interval[0] <= recalls[-1] <= found.interval[1]
    assert held >= 27 and sum(recalls) / 30 == pytest.approx(90, abs=3)
    assert "unlikely" not in str(found) and "unlikely" in str(found._replace(asked=99))
