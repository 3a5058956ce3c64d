"""Several labels a picture, on made-up features whose truth is known."""

from dataclasses import replace

import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.nn import functional as F

from cliptune.heads import SEVERAL_LABELS, Head, TrainingSet, find_groups
from cliptune.heads.choice import Problem
from cliptune.heads.fitting import solve
from cliptune.heads.folds import folds_of_groups
from cliptune.heads.several_labels import stack_sigmoids
from worlds import World, decided


def draw(world, count, noise=1.5):
    targets = world.random(count)[:, : world.classes] > 0.5
    features = F.normalize(targets.float() @ world.centres + noise * world.random(count))
    return TrainingSet.of_targets(features, targets, features[:0])


def fitted(world, training):
    problem = Problem(SEVERAL_LABELS, training, {"Zero-shot": Head.linear(20 * world.text)})
    return solve(problem, world.text, world.text, 1)


def test_stacking_finds_the_temperature_and_each_classes_offset():
    generator = torch.Generator().manual_seed(0)
    truth, noise = 2 * torch.randn(2, 6000, 3, generator=generator)
    offsets = torch.tensor([-2.0, 0, 1])
    targets = (truth + offsets).sigmoid().bernoulli(generator=generator).bool()
    weights, found = stack_sigmoids(torch.stack([5 * truth, noise, -truth]), targets)
    assert (5 * weights[0] - weights[2], weights[1]) == pytest.approx((1, 0), abs=0.05)
    assert found.tolist() == pytest.approx(offsets.tolist(), abs=0.1) and weights.min() >= 0


@pytest.mark.parametrize("name_noise", [0.2, 100])
def test_it_learns_is_calibrated_and_its_estimate_holds(name_noise):
    world = World(classes=4, name_noise=name_noise)
    fit, test = fitted(world, training := draw(world, 120)), draw(world, 2000)
    probabilities = fit.head(test.features).sigmoid()
    assert average_precision_score(test.targets, probabilities) > 0.93
    hits = (probabilities > 0.5) == test.targets
    sureness = probabilities.maximum(1 - probabilities)
    assert float(sureness.mean()) == pytest.approx(float(hits.float().mean()), abs=0.03)
    low, high = decided(fit, training, SEVERAL_LABELS).summary.estimate.interval
    assert low < 100 * hits.all(1).float().mean() < high


def test_labels_that_the_features_cannot_tell_get_no_good_estimate():
    world = World(classes=4)
    training = draw(world, 60, noise=1000)
    summary = decided(fitted(world, training), training, SEVERAL_LABELS).summary
    assert summary.estimate.mean_average_precision < 45


@pytest.mark.slow
def test_a_pool_teaches_what_few_labels_cannot():
    gains = []
    for seed in range(4):
        world = World(classes=3, name_noise=100, seed=seed)
        few, pool, test = (draw(world, count, noise=0.7) for count in (14, 400, 1000))
        fits = [fitted(world, one) for one in (few, replace(few, unlabelled=pool.features))]
        right = [((fit.head(test.features) > 0) == test.targets).float().mean() for fit in fits]
        gains.append(float(right[1] - right[0]))
    assert sum(gains) / 4 > 0.01 and min(gains) > -0.01


def test_strangers_are_rejected_and_pictures_of_no_class_are_not():
    world = World(classes=3)
    world.centres += 3 * (usual := world.random(1))

    def pictures(count):
        training = draw(world, count, noise=0.5)
        return replace(training, features=F.normalize(training.features + F.normalize(usual)))

    fit, new = fitted(world, training := pictures(200)), pictures(2000)
    decision = decided(fit, training, SEVERAL_LABELS, reject=0.1).decision

    def known(features):
        return decision.answers(fit.head(features), fit.confidence.familiarity(features))[1].float()

    assert 1 - known(new.features).mean() == pytest.approx(0.1, abs=0.04)
    assert known(new.features[~new.targets.any(1)]).mean() > 0.3
    assert not known(F.normalize(world.random(200))).any()


def test_copies_are_held_out_together_and_their_differing_labels_are_found():
    world = World(classes=4)
    training = draw(world, 40).rows(torch.arange(80) % 40)
    training.targets[0] = torch.tensor([True, True, False, False])
    training.targets[40] = torch.tensor([True, False, True, False])
    training, differing = find_groups(training, [""] * 80)
    assert differing.tolist() == [[0, 40]]
    folds = folds_of_groups(training, 1)
    assert sorted(at for fold in folds for at in fold.held_out.tolist()) == list(range(80))
    assert all(
        set((one.held_out % 40).tolist()).isdisjoint((one.train % 40).tolist()) for one in folds
    )
    assert folds_of_groups(training.rows(torch.arange(4)), 1) == []
