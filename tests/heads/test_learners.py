"""Heads and learners, against worked cases and other libraries."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from torch.testing import assert_close

from cliptune import CliptuneError
from cliptune.heads import Head, TrainingSet, affinity, cache_votes, head, learners
from cliptune.heads.training_set import standardization
from cliptune.migrations import upgraded
from worlds import WIDTH, World, accuracy


def test_a_training_set_sorts_out_labels_groups_and_unlabelled_pictures():
    features, labels = torch.arange(6.0)[:, None], torch.tensor([2, -1, 0, 2, 2, 0])
    training = TrainingSet.of(features, labels, 4, torch.tensor([7, 9, 7, 7, 3, 1]))
    assert training.unlabelled.tolist() == [[1]] and training.classes == 4
    assert training.labels.tolist() == [2, 0, 2, 2, 0]
    assert training.shares.tolist() == [0.5, 1, 0.5, 1, 1]
    assert training.sizes.tolist() == [2, 0, 2, 0]
    some = training.rows(torch.tensor([3, 0]))
    assert (some.features.tolist(), some.groups.tolist()) == ([[4], [0]], [3, 7])
    assert some.sizes.tolist() == [0, 0, 2, 0] and some.unlabelled.tolist() == [[1]]


def test_the_first_formats_votes_by_hand(monkeypatch):
    keys, labels = torch.tensor([[1.0, 0], [0, 1], [-1, 0]]), torch.tensor([0, 2, 0])
    stored = {"weight": torch.zeros(3, 2), "bias": torch.zeros(3), "keys": keys}
    stored |= {"key_labels": labels.float(), "key_weights": torch.tensor([0.5, 1, 0.5])}
    votes = Head(**upgraded(Path(), stored, {})[0])
    linear = Head.linear(torch.tensor([[1.0, 0], [0, 2], [0, 0]]), torch.tensor([0, 0, 3.0]))
    far = math.exp(-5.5)
    expected = [[1 + (1 + far**2) / 2, 0, 3 + far], [far, 2, 4]]
    assert_close((votes + linear)(torch.eye(2)), torch.tensor(expected))
    monkeypatch.setattr(head, "COSINES_AT_ONCE", 1)
    assert_close((linear + votes)(torch.eye(2)), torch.tensor(expected))
    assert not len((votes * 0).keys)
    stacked = cache_votes(affinity(torch.tensor([[[1.0, 0.5, 1]]]), 2), labels, 3)
    assert_close(stacked, torch.tensor([[[2, 0, math.exp(-1)]]]))


def kernel_ridge(training):
    return learners.kernel_ridge(training, torch.zeros(training.classes, WIDTH))


def test_the_kernel_ridge_is_scikit_learns_on_what_the_names_get_wrong():
    world = World(classes=3)
    training, (new, _) = world.training([9, 4, 2]), world.draw(5)
    x, sizes = training.features.numpy(), training.sizes[training.labels].numpy()
    gamma = 0.5 / x.var(0, ddof=1).sum() / 2  # Of square distances, which are 2 - 2 cos.
    residuals = training.targets.float() - training.features @ world.text.T
    model = KernelRidge(alpha=0.05, kernel="rbf", gamma=gamma)
    model.fit(x, residuals.numpy(), sample_weight=sizes.mean() / sizes)
    expected = new @ world.text.T + torch.from_numpy(model.predict(new.numpy())).float()
    assert_close(learners.kernel_ridge(training, world.text)(new), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [4, 20])
def test_the_ridge_regression_is_scikit_learns_and_counts_a_group_once(count):
    features, labels, groups = World(classes=3).copied(count, times=1)
    targets = torch.stack([labels > 0, labels != 1], 1)
    groups[:3] = 0
    training = TrainingSet.of_targets(features, targets, features[:0]).grouped(groups, groups)
    model = Ridge(0.3 * float(features.var(0).sum()))
    model.fit(features, targets, sample_weight=[1 / 3] * 3 + [1] * (len(labels) - 3))
    ours = learners.ridge_regression(training)(features).numpy()
    assert ours == pytest.approx(model.predict(features), abs=1e-4)


def test_a_head_reads_its_own_columns_and_takes_in_their_standardisation():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(40, 7, generator=generator) * torch.tensor([1, 1, 1, 90, 60, 70, 0]) + 5
    centre, scales = standardization(features, (3, 4))
    standard = (features - centre) * scales
    assert standard[:, :3].equal(features[:, :3]) and standard[:, 3:].mean(0).abs().max() < 1e-5
    assert standard[:, 3:].var(0).sum() == pytest.approx(features[:, :3].var(0).sum())
    assert standard[:, 3:6].std(0).max() < 1.1 * standard[:, 3:6].std(0).min()
    narrow, wide = (Head.linear(torch.randn(2, width, generator=generator)) for width in (3, 7))
    expected = standard[:, :3] @ narrow.weight.T + standard @ wide.weight.T
    assert_close((narrow + wide).after(centre, scales)(features), expected, atol=1e-4, rtol=0)
    assert (narrow + wide * 0).width == 3


@given(st.floats(0, 3), st.floats(0, 3))
def test_a_mixture_of_heads_gives_the_mixture_of_their_logits(first, second):
    training = World().training(2)
    one, other = kernel_ridge(training), learners.gaussian(training)
    expected = first * one(training.features) + second * other(training.features)
    assert_close((one * first + other * second)(training.features), expected, atol=1e-4, rtol=1e-4)


def test_a_head_survives_a_checkpoint():
    votes = kernel_ridge(World().training(2))
    stored = {name: part.float() for name, part in votes.state().items()}
    assert Head.matches(stored) and not Head.matches({"weight": votes.weight, "bias": votes.bias})
    assert_close(Head(**stored).state(), votes.state())


def test_logits_that_are_not_finite_name_their_picture():
    assert head.checked(torch.ones(1, 2, dtype=torch.half), ["a"]).dtype == torch.float32
    with pytest.raises(CliptuneError, match="for b are not finite"):
        head.checked(torch.tensor([[0, -math.inf], [0, math.nan]]), ["a", "b"])


@pytest.mark.parametrize(
    ("counts", "noise"),
    [([30, 9, 1, 0], 1.6), ([5, 2, 1, 0], 1.0), ([1, 1, 1, 0], 1), ([9, 9, 0, 0], 99)],
)
def test_the_gaussians_are_scipys(counts, noise):
    training = World(classes=4, noise=noise).training(counts)
    x, y = training.features.double().numpy(), training.labels.numpy()
    sizes = np.array([count for count in counts if count])
    means = np.stack([x[y == label].mean(0) for label in range(len(sizes))])
    scatter, freedom = (x - means[y]).T @ (x - means[y]), len(y) - len(sizes)
    within = (scatter.trace() + 2 * x.var(0, ddof=1).sum()) / (freedom + 4)
    between = max(means.var(0, ddof=1).sum() - np.mean(within / sizes), within / 10)
    trust = between / (between + within / sizes)
    centre = np.average(means, 0, trust)
    covariance = (scatter + within * np.eye(WIDTH) / 4) / (freedom + WIDTH / 4)
    drawn = [centre + share * (mean - centre) for share, mean in zip(trust, means, strict=True)]
    drawn += [centre] * (4 - len(sizes))
    expected = np.stack([multivariate_normal(mean, covariance).logpdf(x) for mean in drawn], 1)
    expected -= multivariate_normal(centre, covariance).logpdf(x)[:, None]
    ours = learners.gaussian(training)(training.features)
    assert_close(WIDTH * ours, torch.tensor(expected).float(), atol=1e-3, rtol=1e-3)


def test_copies_make_the_gaussians_no_surer():
    features, labels, groups = World().copied(3, times=5, blur=0)
    once = learners.gaussian(TrainingSet.of(features[:30], labels[:30], 10))
    five_times = learners.gaussian(TrainingSet.of(features, labels, 10, groups))
    assert_close(five_times(features), once(features), atol=0.01, rtol=0.01)


@pytest.mark.parametrize("counts", [[20, 4, 0], [20, 0, 4, 9]])
def test_the_probe_is_scikit_learns(counts):
    training = World(classes=len(counts)).training(counts)
    x, present = training.features.numpy(), training.sizes > 0
    scaled = (x - x.mean(0)) / np.sqrt(x.var(0, ddof=1).sum())
    model = LogisticRegression(C=30, class_weight="balanced").fit(scaled, training.labels)
    ours = learners.probe(training)(training.features)
    assert ours[:, present].softmax(1).numpy() == pytest.approx(
        model.predict_proba(scaled), abs=2e-3
    )
    assert ours.sum(1).abs().max() < 1e-2 and not ours[:, ~present].any()


def test_each_stage_of_a_regression_goes_on_from_the_last():
    features, labels = World().draw(5)
    converged = learners.logistic_regression(features, labels, 10, {"C": 50})
    once_more = learners.logistic_regression(features, labels, 10, {"C": 50}, {"max_iter": 1})
    assert_close(once_more.weight, converged.weight, atol=0.05, rtol=0)


@pytest.mark.parametrize("learn", [learners.gaussian, learners.probe, kernel_ridge])
def test_each_learner_learns_and_copes_with_one_picture(learn):
    world = World(classes=5, noise=0.8)
    features, labels = world.draw(30)
    assert accuracy(learn(world.training(6))(features), labels) > 0.95
    logits = learn(world.training([1]))(features)
    assert logits.isfinite().all() and not logits[:, 1:].any()
