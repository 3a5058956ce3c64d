import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.heads import Mixture, TrainingSet, fit_head
from cliptune.heads.unlabelled import adapt
from worlds import World, accuracy


def sureness(logits):
    return float(logits.softmax(1).amax(1).mean())


@pytest.mark.parametrize(
    ("counts", "least_gain"),
    [([40] * 10, 0.05), ([60] * 2 + [0] * 8, 0.03), ([135] + [10] * 9, 0.02), ([1] * 10, -0.03)],
)
def test_it_gains_whichever_classes_occur_and_is_no_surer(counts, least_gain):
    gains = []
    for seed in range(3):
        world = World(noise=1.3, name_noise=1.5, seed=seed)
        pool, (new, labels) = world.draw(counts)[0], world.draw([10 * count for count in counts])
        _, head = adapt(world.by_names, pool)
        gains.append(accuracy(head(new), labels) - accuracy(world.by_names(new), labels))
        assert sureness(head(pool)) <= sureness(world.by_names(pool)) + 1e-3
    assert np.mean(gains) > least_gain


@pytest.mark.parametrize("finds", ["the classes", "halves of one class", "other classes"])
def test_the_mixture_is_used_only_where_the_pictures_bear_it_out(finds, monkeypatch):
    world = World(noise=0.8, name_noise=0.9)
    pool, labels = world.draw([30] * 9 + [0])
    means = F.normalize(world.centres)
    if finds == "halves of one class":
        across = means[9] - means[9] @ means[0] * means[0]
        means = torch.zeros_like(means)
        means[9] = (world.text[0] - world.text[9]) / 10 + across / 6
    if finds == "other classes":
        means[:3] = means[:3].roll(1, 0)
    monkeypatch.setattr(Mixture, "likelihood", lambda _: (400 * means, torch.zeros(10)))
    name, head = adapt(world.by_names, pool)
    assert name.endswith("+ mixture") == (finds == "the classes")
    assert accuracy(head(pool), labels) >= accuracy(world.by_names(pool), labels)


def test_the_neighbours_part_is_scikit_learns_ridge():
    world = World(noise=1.3, name_noise=1.5)
    pool = world.draw([30, 30] + [0] * 8)[0]
    x, logits = pool.numpy(), world.by_names(pool)
    around = logits.softmax(1).numpy()[NearestNeighbors().fit(x).kneighbors()[1]].mean(1)
    expected = logits + 3 * torch.tensor(Ridge(x.var(0).sum()).fit(x, around).predict(x))
    ours = adapt(world.by_names, pool)[1](pool)
    assert_close(ours / ours.norm(), expected / expected.norm())
    assert sureness(ours) == pytest.approx(sureness(logits), abs=1e-3)


@pytest.mark.parametrize("count", [1, 5, 6])
def test_a_handful_of_pictures_or_of_copies_leaves_a_sound_classifier(count):
    world = World()
    pool = world.draw([1])[0].repeat(count, 1)
    training = TrainingSet.of(pool, torch.full([count], -1), 10)
    fit = fit_head(training, world.text, -world.text, 20, 1)
    assert fit.name.startswith("Zero-shot + neighbours") == (count == 6) and fit.choice is None
    assert fit.confidence.name_features is world.text
    new, labels = world.draw(20)
    assert accuracy(fit.head(new), labels) > accuracy(world.by_names(new), labels) - 0.1
    assert fit.confidence.familiarity(pool)[0] > fit.confidence.familiarity(new).median()
