import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from cliptune.data.thumbnails import thumbnail_if_small
from cliptune.heads import TrainingSet, copies, find_groups, mixture
from cliptune.heads.copies import has_copy
from worlds import World


def together(groups):
    return groups[:, None] == groups


def found(features, labels, given=None):
    training = TrainingSet.of(features, labels, int(labels.max()) + 1)
    training, conflicts = find_groups(training, given or [""] * len(labels))
    assert given is None or len(training.groups.unique()) == len(labels) - 1
    return training.blocks, conflicts


@pytest.mark.parametrize(
    ("originals", "times", "blur"),
    [(1, 5, 0.005), (2, 5, 0.01), (8, 2, 0.01), (2, 60, 0), (6, 4, 0.04), (4, 10, 0.05)],
)
def test_copies_and_frames_are_found(originals, times, blur, monkeypatch):
    monkeypatch.setattr(mixture, "SIMILARITIES_AT_ONCE", 1000)
    features, labels, truth = World(noise=1).copied(originals, times, blur)
    groups, conflicts = found(features, labels)
    assert (together(groups) >= together(truth)).float().mean() == 1 and not len(conflicts)
    assert len(groups.unique()) >= 0.95 * len(truth.unique())


@pytest.mark.parametrize("noise", [0.6, 3])
@pytest.mark.parametrize("common", [0, 10])
@pytest.mark.parametrize("count", [2, 30])
def test_pictures_that_are_only_alike_stay_apart(noise, common, count):
    """With a large part in common all cosines are above 0.99, as for satellite tiles."""
    world = World(noise=noise)
    features, labels = world.draw(count)
    groups, _ = found(F.normalize(features + common * F.normalize(world.random(1))), labels)
    assert len(groups.unique()) >= (0.85 if count > 2 else 1) * len(labels)


def test_kinds_that_all_classes_share_are_no_films():
    world = World(classes=2, noise=0.4)
    features, kinds = world.draw(20)
    assert len(found(features, (torch.arange(40) % 20 < 10).long() ^ kinds)[0].unique()) >= 38


def test_a_slow_drift_is_not_one_film():
    angles = torch.linspace(0, 3, 100)
    features = torch.stack([angles.cos(), angles.sin()], 1)
    features = F.normalize(
        torch.cat([features, 0.09 * World().random(100)[:, :32]], 1)
        * torch.tensor([1, 1] + [0.3] * 32)
    )
    assert found(features, torch.zeros(100).long())[0].bincount().max() <= 25


def test_given_groups_are_kept_and_joined_by_copies_whose_labels_are_reported():
    features, labels = World(classes=3).draw(3)
    features[7] = features[1]
    groups, conflicts = found(features, labels, ["a", "a", "", "b", "", "b", "", "c", "c"])
    assert together(groups).equal(together(torch.tensor([0, 0, 1, 2, 3, 2, 4, 0, 0])))
    assert conflicts.tolist() == [[1, 7]]


@pytest.mark.parametrize(("blur", "expected"), [(0.005, True), (0.08, False)])
def test_a_random_picture_joins_a_picked_copy_but_no_picked_frame(blur, expected):
    features, labels, _ = World(classes=4).copied(10, times=2, blur=blur)
    training = TrainingSet.of(features, labels, 4)
    sitting = replace(training, is_picked=torch.arange(80) < 40)
    plain, apart = (find_groups(own, [""] * 80)[0].blocks for own in (training, sitting))
    assert (plain[:40] == plain[40:]).all() and ((apart[:40] == apart[40:]) == expected).all()


def test_one_picture_is_one_group():
    assert found(*World().draw([0, 1]))[0].tolist() == [0]


def test_a_copy_among_other_pictures_is_told_from_a_new_one():
    world = World(noise=0.5)
    (known, _), (new, _) = world.draw(5), world.draw(1)
    queries = torch.cat([known[:2], F.normalize(known[2:5] + 0.02 * world.random(3)), new])
    assert has_copy(queries, known).tolist() == [True] * 5 + [False] * 10
    assert has_copy(queries[:2], known[:1]).tolist() == [True, False]


def on_a_circle(*angles):
    angles = torch.tensor(angles)
    return torch.stack([angles.cos(), angles.sin()], 1)


def test_a_classs_usual_distance_by_hand():
    features = on_a_circle(0.0, 1, 2, 1.5, 0.2, 0.7)
    usual = copies._usual_distances(features, torch.tensor([0, 1, 2, 1, 0, 0]))
    assert usual.tolist() == pytest.approx([1 - math.cos(0.5), 1 - math.cos(0.5), 0], abs=1e-6)


def test_a_film_gathers_around_its_middle_frame_and_may_have_two():
    neighbours = torch.tensor([[0, 1, 2], [1, 0, 2], [2, 1, 0], [3, 4, 0], [4, 3, 0], [5, 0, 1]])
    linked = torch.arange(3) < torch.tensor([2, 3, 2, 2, 2, 1])[:, None]
    pairs = copies._around_centres(neighbours, linked)
    assert dict(pairs.tolist()) == {0: 1, 1: 1, 2: 1, 3: 3, 4: 3}


def test_classes_that_touch_in_one_place_hide_no_film_elsewhere():
    features, labels, truth = World(noise=1).copied(6, 4, 0.04)
    twins = World(seed=1).draw([1])[0].repeat(2, 1)
    groups, _ = found(torch.cat([features, twins]), torch.cat([labels, torch.tensor([0, 1])]))
    assert (together(groups[:-2]) >= together(truth)).all()


@pytest.mark.parametrize("turn", [None, *Image.Transpose])
def test_a_small_picture_saved_again_is_found_by_its_pixels(turn, tmp_path):
    """Its features are no help here: each picture has random ones."""
    rng = np.random.default_rng(0)
    tiles = [Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)) for _ in range(9)]
    tiles = [tile.resize((64, 64), Image.Resampling.BICUBIC) for tile in tiles]
    (tiles[0] if turn is None else tiles[0].transpose(turn)).save(tmp_path / "a.jpg", quality=70)
    blank = Image.new("RGB", (64, 64))
    pictures = [*tiles, tmp_path / "a.jpg", blank, blank]
    thumbnails = dict(enumerate(map(thumbnail_if_small, pictures)))
    training = TrainingSet.of(torch.eye(12), torch.zeros(12).long(), 1)
    groups = find_groups(training, [""] * 12, thumbnails=thumbnails)[0].groups
    assert groups.tolist() == [*range(9), 0, 9, 10]


def test_large_and_unreadable_pictures_have_no_thumbnail(tmp_path):
    Image.new("RGB", (129, 20)).save(tmp_path / "large.png")
    for picture in (tmp_path / "large.png", tmp_path / "gone.png", Image.new("L", (20, 129))):
        assert thumbnail_if_small(picture) is None


def test_near_pictures_with_different_labels_are_copies_only_if_that_is_confirmed():
    world = World(classes=3)
    features, labels = world.draw(3)
    features[[1, 3, 6]] = F.normalize(features[[0, 2, 5]] + 0.01 * world.random(3))
    features[8] = features[4]
    training = TrainingSet.of(features, labels, 3)
    grouped, conflicts = find_groups(training, [""] * 9, confirm=lambda *pair: pair == (5, 6))
    assert conflicts.tolist() == [[4, 8], [5, 6]]
    assert grouped.groups.tolist() == [0, 0, 1, 2, 3, 4, 4, 5, 3]
    found = has_copy(features[[1, 3, 8]], features[[0, 2, 4, 7]], lambda *pair: pair == (1, 1))
    assert found.tolist() == [False, True, True]
