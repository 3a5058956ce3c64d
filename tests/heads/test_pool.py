"""Unlabelled pictures beside labelled ones, on made-up features whose truth is known."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.heads import Head, learners, pool
from cliptune.heads.pool import Pool
from worlds import World, accuracy, choose


def gain_from(unlabelled, world, counts, **changes):
    training, (features, labels) = replace(world.training(counts), **changes), world.draw(200)
    without, with_pool = (
        choose(own, world.zero_shot, 1).chosen
        for own in (training, replace(training, unlabelled=unlabelled))
    )
    gain = accuracy(with_pool.head(features), labels) - accuracy(without.head(features), labels)
    return gain, with_pool.name


@pytest.mark.parametrize("counts", [1, 2, [2, 2, 2, 2, 0]])
def test_a_pool_teaches_what_few_labels_cannot(counts):
    world = World(classes=5, noise=1.5, name_noise=3)
    gain, name = gain_from(world.draw(60)[0], world, counts)
    assert gain > 0.04 and name.endswith("+ pool")


@pytest.mark.parametrize("seed", range(3))
def test_a_lopsided_pool_does_no_harm(seed):
    world = World(classes=6, noise=2, name_noise=3, seed=seed)
    assert gain_from(world.draw([300, 8, 8, 8, 8, 8])[0], world, 4)[0] > -0.01


def test_strangers_are_left_out():
    world = World(classes=3, noise=0.3)
    training, (known, _) = world.training(10), world.draw(20)
    strangers = F.normalize(world.random(40))
    assert 55 <= Pool(replace(training, unlabelled=torch.cat([known, strangers]))).size <= 60
    assert not gain_from(strangers, world, 10)[1].endswith("pool")


@pytest.mark.parametrize(("random", "is_taken"), [(24, False), (9, True), (0, True)])
def test_only_enough_pictures_drawn_at_random_can_refute_a_pool(random, is_taken, monkeypatch):
    world = World(classes=3, noise=0.5)
    monkeypatch.setattr(Pool, "improve", lambda *_: Head.linear(-world.text))
    _, name = gain_from(world.draw(20)[0], world, 8, is_picked=torch.arange(24) >= random)
    assert name.endswith("pool") == is_taken


@pytest.mark.parametrize(("random", "is_taken"), [(36, False), (12, True)])
def test_a_small_sample_cannot_refute_a_pool_that_is_only_less_sure(random, is_taken, monkeypatch):
    world = World(classes=3, noise=0.3, name_noise=0)
    monkeypatch.setattr(Pool, "improve", lambda *_: world.by_names * 1e-12)
    _, name = gain_from(world.draw(40)[0], world, 12, is_picked=torch.arange(36) >= random)
    assert name.endswith("pool") == is_taken


def test_picked_pictures_refute_a_pool_that_is_hardly_larger_than_they(monkeypatch):
    world = World(classes=3, noise=0.5)
    monkeypatch.setattr(Pool, "improve", lambda *_: Head.linear(-world.text))
    _, name = gain_from(world.draw(15)[0], world, 8, is_picked=torch.full([24], True))
    assert not name.endswith("pool")


def test_a_held_out_label_has_no_part_in_what_is_learned():
    world = World(classes=3)
    training = replace(world.training(4), unlabelled=world.draw(20)[0])
    training = replace(training, is_picked=~training.is_picked)
    used, wrong = torch.arange(1, 12), training.targets.clone()
    wrong[0] = wrong[-1]
    heads = [
        Pool(own).improve(world.by_names, used)
        for own in (training, replace(training, targets=wrong))
    ]
    assert_close(heads[0].weight, heads[1].weight)


def test_a_picked_label_reaches_its_whole_cluster():
    """The teacher knows the classes apart, and takes each for the next."""
    world = World(classes=3, noise=0.3)
    (features, labels), training = world.draw(30), world.training(1)
    teacher = learners.gaussian(replace(training, targets=training.targets.roll(1, 1)))
    for is_picked, expected in ((True, 1), (False, 0)):
        own = replace(training, unlabelled=features, is_picked=torch.full([3], is_picked))
        assert accuracy(Pool(own).improve(teacher, torch.arange(3))(features), labels) == expected


def test_spreading_solves_its_linear_system():
    world = World(classes=2)
    found = Pool(replace(world.training(2), unlabelled=world.draw(15)[0]))
    graph = found._graph.to_dense()
    assert_close(graph, graph.T)
    assert torch.linalg.eigvalsh(graph).max() == pytest.approx(1, abs=1e-5)
    sources = torch.eye(len(graph))[:, :2].clone()
    solved = torch.linalg.solve(torch.eye(len(graph)) - pool.ANSWER_REACH * graph, sources)
    assert_close(
        found._spread(sources, pool.ANSWER_REACH), F.normalize(solved, 1), atol=1e-3, rtol=0
    )
