"""Several labels a picture, on made-up features whose truth is known."""

import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.nn import functional as F

from cliptune.classifier.summary import summarize
from cliptune.heads import TrainingSet, find_groups
from cliptune.heads.fitting import fit_multi_label_head
from cliptune.heads.folds import folds_of_groups
from cliptune.heads.multi_label import stack_sigmoids
from worlds import World


def draw(world, count, noise=1.5):
    targets = world.random(count)[:, : world.classes] > 0.5
    features = F.normalize(targets.float() @ world.centres + noise * world.random(count))
    return TrainingSet.of_targets(features, targets, features[:0])


def fitted(world, training):
    return fit_multi_label_head(training, world.text, torch.zeros(32), 20, 1)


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
    low, high = summarize(fit, training, range(120), [*"abcd"], True).estimate.interval
    assert low < 100 * hits.all(1).float().mean() < high


def test_labels_that_the_features_cannot_tell_get_no_good_estimate():
    world = World(classes=4)
    training = draw(world, 60, noise=1000)
    summary = summarize(fitted(world, training), training, range(60), [*"abcd"], True)
    assert summary.estimate.mean_average_precision < 45


def test_without_labels_a_class_has_to_beat_the_neutral_words():
    training = TrainingSet.of_targets(torch.empty(0, 3), torch.empty(0, 2).bool(), torch.eye(3))
    head = fit_multi_label_head(training, torch.eye(3)[:2], torch.eye(3)[2], 10, 1).head
    assert head(torch.tensor([[0.6, 0.1, 0.3]]))[0].tolist() == pytest.approx([3, -2])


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
