"""What to label next, on made-up features whose truth is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cliptune.heads.suggestions import suggest
from cliptune.heads.task import task_for
from worlds import WIDTH, World


def suggested(features, count, taken=(), margins=None, seed=1, by_names=None):
    taken = torch.isin(torch.arange(len(features)), torch.tensor(list(taken)))
    return suggest(features, [WIDTH], taken, count, seed, margins, by_names)


def test_the_first_ones_are_the_centres_of_all_clusters_however_small():
    world = World(classes=6, noise=0.4)
    features, labels = world.draw([90, 60, 30, 10, 10, 10])
    picked, random = suggested(features, 6)
    assert labels[picked].tolist()[:3] == [0, 1, 2] and len(labels[picked].unique()) == 6
    nearness = (features * world.centres[labels]).sum(1)
    assert all(nearness[at] > nearness[labels == labels[at]].median() for at in picked)
    assert random == []


def test_a_second_encoder_of_large_values_does_not_drown_the_first():
    world = World(classes=6, noise=0.4)
    features, labels = world.draw(30)
    both, none = torch.cat([features, 1000 * world.random(180)], 1), torch.zeros(180, dtype=bool)
    for seed in range(3):
        assert len(labels[suggest(both, [WIDTH, WIDTH], none, 6, seed).picked].unique()) == 6


def test_the_next_ones_go_where_there_is_no_label():
    features, labels = World(classes=6, noise=0.4).draw(30)
    picked, _ = suggested(features, 3, taken=[0, 30, 60])
    assert sorted(labels[picked].tolist()) == [3, 4, 5]


def test_later_ones_are_unsure_and_varied_and_a_quarter_is_random():
    features, labels = World(classes=6, noise=0.4).draw(200)
    margins = (torch.arange(1200) % 200) / 200
    draws = [suggested(features, 8, margins=margins, seed=seed) for seed in range(8)]
    for picked, random in draws:
        assert margins[picked].max() < 0.3 and len(labels[picked].unique()) == 6 == 8 - len(random)
    assert margins[[at for _, own in draws for at in own]].mean() == pytest.approx(0.5, abs=0.15)


def test_names_find_the_classes_that_one_cluster_hides():
    """Four classes lie close together, beside one that is spread widely."""
    world = World(classes=5, noise=0.02)
    world.centres[1:4] = world.centres[0] + 0.02 * world.random(3)
    features, labels = world.draw(20)
    features[80:] = torch.nn.functional.normalize(world.random(20))
    by_names = 10.0 * (labels[:, None] == torch.arange(5))
    plain, named = (suggested(features, 8, by_names=one).picked for one in (None, by_names))
    assert len(labels[plain].unique()) < 5 == len(labels[named].unique()) and len(named) == 8


def test_a_class_with_no_picture_is_sought_by_its_name_however_sure_the_classifier_is():
    features, labels = World(classes=3, noise=0.4).draw([300, 300, 5])
    is_rare = (labels == 2).float()
    for by_names, expected in ((is_rare[:, None], 3), (torch.empty(605, 0), 0)):
        picked, _ = suggested(features, 12, margins=is_rare, by_names=by_names)
        assert len(picked) == 9 and is_rare[picked].sum() == expected


@given(st.integers(1, 70), st.integers(0, 20), st.booleans(), st.booleans())
def test_never_two_copies_of_one(count, taken, is_later, has_names):
    features, _, groups = World(classes=5).copied(10, times=3)
    margins = features[:, 0] if is_later else None
    by_names = features[:, :5] if has_names else None
    picked, random = suggested(features, count, range(taken), margins, by_names=by_names)
    found = picked + random
    assert (
        len(found) == len(set(groups[found].tolist()) - {*range(taken)}) == min(count, 50 - taken)
    )


def test_margins_by_hand():
    logits = torch.tensor([[5.0, 3, 2]]).log()
    assert task_for(False).sureness(logits).item() == pytest.approx(0.2)
    assert task_for(True).sureness(torch.tensor([[4, -0.5, 2]])).item() == 0.5
