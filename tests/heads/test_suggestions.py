"""What to label next, on made-up features whose truth is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cliptune.heads.suggestions import suggest
from cliptune.heads.task import task_for
from worlds import WIDTH, World


def suggested(features, count, taken=(), margins=None, seed=1):
    taken = torch.isin(torch.arange(len(features)), torch.tensor(list(taken)))
    return suggest(features, [WIDTH], taken, count, seed, margins)


def test_the_first_ones_are_the_centres_of_all_clusters_however_small():
    world = World(classes=6, noise=0.4)
    features, labels = world.draw([90, 60, 30, 10, 10, 10])
    picked, random = suggested(features, 6)
    assert labels[picked].tolist()[:3] == [0, 1, 2] and len(labels[picked].unique()) == 6
    nearness = (features * world.centres[labels]).sum(1)
    assert all(nearness[at] > nearness[labels == labels[at]].median() for at in picked)
    assert random == []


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


@given(st.integers(1, 70), st.integers(0, 20), st.booleans())
def test_never_two_copies_of_one(count, taken, is_later):
    features, _, groups = World(classes=5).copied(10, times=3)
    margins = features[:, 0] if is_later else None
    found = [at for own in suggested(features, count, range(taken), margins) for at in own]
    assert (
        len(found) == len(set(groups[found].tolist()) - {*range(taken)}) == min(count, 50 - taken)
    )


def test_margins_by_hand():
    logits = torch.tensor([[5.0, 3, 2]]).log()
    assert task_for(False).sureness(logits).item() == pytest.approx(0.2)
    assert task_for(True).sureness(torch.tensor([[4, -0.5, 2]])).item() == 0.5
