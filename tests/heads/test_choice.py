"""The choosing, on made-up features whose truth is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune import CliptuneError
from cliptune.heads import Confidence, Familiarity, Head, TrainingSet, learners
from cliptune.heads.choice import NEVER, choose, stratified_folds
from cliptune.heads.stacking import OutOfFoldLogits, stack
from cliptune.report.metrics import calibration

WIDTH = 32


class World:
    """Classes about random centres, and names that point near those."""

    def __init__(self, classes=10, noise=1.6, name_noise=1.0, seed=0):
        self._generator, self._noise = torch.Generator().manual_seed(seed), noise
        self.centres = self._random(classes)
        self.text = F.normalize(self.centres + name_noise * self._random(classes), dim=1)
        self.zero_shot = {"names": Head.linear(100 * self.text)}

    def _random(self, count):
        return torch.randn(count, WIDTH, generator=self._generator)

    def draw(self, shots, classes=None):
        labels = torch.arange(classes or len(self.centres)).repeat(shots)
        return F.normalize(
            self.centres[labels] + self._noise * self._random(len(labels)), dim=1
        ), labels


def accuracy(logits, labels):
    return float((logits.argmax(1) == labels).float().mean())


def test_the_gaussians_are_scipys():
    features, labels = World(classes=3).draw(20)
    x, y = features.double().numpy(), labels.numpy()
    means = np.stack([x[y == label].mean(0) for label in range(3)])
    scatter = (x - means[y]).T @ (x - means[y])
    sphere = (scatter.trace() + 2 * x.var(0, ddof=1).sum()) / (57 + 4)
    covariance = (scatter + sphere * np.eye(WIDTH)) / (57 + WIDTH)
    expected = np.stack([multivariate_normal(mean, covariance).logpdf(x) for mean in means], 1)
    ours = learners.gaussian(TrainingSet.of(features, labels, 3))(features)
    assert_close(
        ours.log_softmax(1), torch.tensor(expected).log_softmax(1).float(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("learn", [learners.gaussian, learners.probe, learners.votes])
@pytest.mark.parametrize("pictured", [2, 4])
def test_each_learner_learns_and_says_nothing_of_a_class_without_pictures(learn, pictured):
    world = World(noise=0.8)
    head, (features, labels) = (
        learn(TrainingSet.of(*world.draw(6, pictured), 5)),
        world.draw(30, pictured),
    )
    assert accuracy(head(features)[:, :pictured], labels) > 0.95
    assert not head(features)[:, pictured:].any()


@given(st.floats(0, 3), st.floats(0, 3))
def test_a_mixture_of_heads_gives_the_mixture_of_their_logits(first, second):
    features, labels = World().draw(2)
    one, other = (
        learn(TrainingSet.of(features, labels, 10)) for learn in (learners.votes, learners.gaussian)
    )
    expected = first * one(features) + second * other(features)
    assert_close((one * first + other * second)(features), expected, atol=1e-4, rtol=1e-4)


def test_stacking_finds_the_temperature_and_drops_noise():
    generator = torch.Generator().manual_seed(0)
    truth, noise = 2 * torch.randn(2, 4000, 5, generator=generator)
    labels = torch.multinomial(truth.softmax(1), 1, generator=generator)[:, 0]
    weights = stack(OutOfFoldLogits(torch.stack([7 * truth, noise]), labels, torch.ones(4000)))
    assert weights.tolist() == pytest.approx([1 / 7, 0], abs=0.02)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(0, 9))
def test_no_fold_holds_out_a_whole_class(labels, seed):
    labels = torch.tensor(labels)
    folds = stratified_folds(labels, seed)
    for label in labels.unique():
        own = folds[labels == label]
        assert (
            own.tolist() == [NEVER] if len(own) == 1 else len(own.unique()) > 1 and own.min() >= 0
        )


@pytest.mark.parametrize("name_noise", [0.0, 1.0, 100.0])
def test_the_choice_is_near_the_best_and_calibrated(name_noise):
    world = World(name_noise=name_noise)
    choice, (features, labels) = (
        choose(TrainingSet.of(*world.draw(16), 10), world.zero_shot, 1),
        world.draw(300),
    )
    best = max(accuracy(candidate.head(features), labels) for candidate in choice.candidates)
    logits = choice.chosen.head(features)
    assert accuracy(logits, labels) > best - 0.02
    hits, confidences = logits.argmax(1) == labels, logits.softmax(1).amax(1)
    assert calibration(hits.numpy(), confidences.numpy()).expected_error < 5


def test_choosing_among_many_guessers_does_not_inflate_the_estimate():
    best, estimates = [], []
    for seed in range(12):
        features, labels = World(classes=2, noise=1000, seed=seed).draw(15)
        guesses = torch.randn(25, 30, 2, generator=torch.Generator().manual_seed(seed))
        rivals = {f"{at}": lambda _, rows, own=own: own[rows] for at, own in enumerate(guesses)}
        choice = choose(
            TrainingSet.of(features, labels, 2), World(classes=2, seed=99).zero_shot, 1, rivals
        )
        best.append(choice.chosen.correct / 30)
        estimates.append(accuracy(choice.logits, labels[choice.held_out]))
    assert np.mean(best) > 0.62 and np.mean(estimates) < 0.56


def test_a_rival_never_learns_from_what_it_is_tried_on_and_can_win():
    world = World(noise=4)
    features, labels = world.draw(4)

    def oracle(train, others):
        assert sorted([*train.tolist(), *others.tolist()]) == list(range(40))
        return F.one_hot(labels[others], 10).float()

    chosen = choose(
        TrainingSet.of(features, labels, 10), world.zero_shot, 1, {"oracle": oracle}
    ).chosen
    assert (chosen.name, chosen.head, chosen.correct) == ("oracle", None, 40)


def test_one_picture_a_class_helps_poor_names():
    world = World(noise=0.7, name_noise=4)
    world.zero_shot["names"] *= 0.1  # A real model's logits are about this far apart.
    choice, (features, labels) = (
        choose(TrainingSet.of(*world.draw(1), 10), world.zero_shot, 1),
        world.draw(100),
    )
    by_names = accuracy(world.zero_shot["names"](features), labels)
    assert not choice.cross_validated
    assert accuracy(choice.chosen.head(features), labels) > by_names + 0.02


@pytest.mark.parametrize("pictured", [1, 7])
def test_classes_without_pictures_are_still_answered(pictured):
    world = World(noise=1)
    choice, (features, labels) = (
        choose(TrainingSet.of(*world.draw(8, pictured), 10), world.zero_shot, 1),
        world.draw(100),
    )
    others = labels >= pictured
    by_names = accuracy(world.zero_shot["names"](features[others]), labels[others])
    assert accuracy(choice.chosen.head(features[others]), labels[others]) > by_names - 0.15


@pytest.mark.parametrize(("shots", "name_noise"), [(1, 0.5), (3, 0.5), (10, 0.5), (5, 100)])
def test_familiarity_finds_strangers_and_turns_away_the_share_asked(shots, name_noise):
    world = World(classes=200, noise=0.5, name_noise=name_noise)
    familiarity = Familiarity.fit(*world.draw(shots, 100), world.text[:100])
    features, labels = world.draw(20)
    scores, known = familiarity(features), labels < 100
    assert roc_auc_score(known, scores) > 0.97
    rejected = (scores[known] < familiarity.threshold(0.2)).float().mean()
    assert rejected == pytest.approx(0.2, abs=0.08)


def test_names_alone_give_no_threshold():
    with pytest.raises(CliptuneError, match="cliptune fit"):
        Confidence.of_names(World().text).familiarity.threshold(0.05)
