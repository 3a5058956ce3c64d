"""The choosing and the estimate, on made-up features whose truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.classifier.model.summary import weighted_share
from cliptune.heads import Head, TrainingSet, choice, fit_head, learners, one_label, stacking
from cliptune.heads.candidates import FeatureSet, Part
from cliptune.heads.one_label import ONE_LABEL, weights_by_rule
from cliptune.heads.several_labels import SEVERAL_LABELS
from cliptune.heads.stacking import OutOfFoldLogits, effective_count, stack
from cliptune.report.metrics import accuracy_interval, calibration
from worlds import World, accuracy, choose, decided


def seen(logits, labels, weights=None, groups=None):
    weights = torch.ones(len(labels)) if weights is None else weights
    return OutOfFoldLogits(
        logits, labels, weights, torch.arange(len(labels)) if groups is None else groups
    )


@pytest.mark.parametrize("most", [stacking.MAX_LOGITS, 15_000])
def test_stacking_finds_the_temperature_and_drops_noise(most, monkeypatch):
    monkeypatch.setattr(stacking, "MAX_LOGITS", most)
    generator = torch.Generator().manual_seed(0)
    truth, noise = 2 * torch.randn(2, 4000, 5, generator=generator)
    labels = torch.multinomial(truth.softmax(1), 1, generator=generator)[:, 0]
    held_out = seen(torch.stack([7 * truth, noise, -truth]), labels)
    assert held_out.log_loss(stack(held_out)) == pytest.approx(
        float(F.cross_entropy(truth, labels)), abs=0.005
    )
    assert stack(seen(held_out.logits[:2], labels)).tolist() == pytest.approx([1 / 7, 0], abs=0.02)
    assert stack(seen(7 * truth[None], labels), torch.tensor([0.1])).item() == pytest.approx(0.1)


@pytest.mark.parametrize(("copies", "odds"), [(1, 9), (4, 3)])
def test_pictures_that_were_all_right_leave_the_doubt_of_one_more(copies, odds):
    """Laplace's rule: after n right answers, the next is right with odds of n + 1."""
    logits, groups = torch.tensor([[[1.0, 0]] * 8]), torch.arange(8) // copies
    weight = stack(seen(logits, torch.zeros(8).long(), groups=groups))
    assert weight.item() == pytest.approx(math.log(odds), abs=1e-3)


def test_rows_count_by_their_weights():
    logits, labels = torch.tensor([[[1.0, 0]] * 2000]), torch.arange(2000) % 2
    held_out = seen(logits, labels, 4.0 - 3 * labels)
    assert stack(held_out).item() == pytest.approx(math.log(4), abs=0.01)
    assert held_out.log_loss(torch.tensor([math.log(4)])) == pytest.approx(0.5004, abs=1e-4)
    assert 0 < stack(seen(logits, labels, 1.0 + 3 * labels)).item() < 0.02  # It still answers.
    assert effective_count(torch.tensor([0, 0, 0, 5])) == pytest.approx(16 / 10)


@pytest.mark.parametrize("name_noise", [0.0, 1.0, 100.0])
def test_the_choice_is_near_the_best_and_calibrated(name_noise):
    world = World(name_noise=name_noise)
    found, (features, labels) = choose(world.training(16), world.zero_shot, 1), world.draw(300)
    assert [one.name for one in found.candidates] == [
        *("names", "Zero-shot + ProKeR", "Zero-shot + probe", "Zero-shot + Gaussian")
    ]
    best = max(accuracy(candidate.head(features), labels) for candidate in found.candidates)
    logits = found.chosen.head(features)
    assert accuracy(logits, labels) > best - 0.02
    hits, confidences = logits.argmax(1) == labels, logits.softmax(1).amax(1)
    assert calibration(hits.numpy(), confidences.numpy()).expected_error < 5


def test_each_candidates_figures_are_those_of_heads_that_never_saw_the_picture():
    world = World(noise=2.5)
    training = world.training(5)
    found = choose(training, world.zero_shot, 1)
    candidate, logits = found.candidates[-1], []
    for fold in found.folds:
        parts = world.zero_shot | {"Gaussian": learners.gaussian(training.rows(fold.train))}
        pictures = training.features[fold.held_out]
        logits.append(
            sum(w * parts[name](pictures) for name, w in candidate.mixing.weights.items())
        )
    logits, labels = torch.cat(logits), training.labels[found.held_out]
    assert_close(candidate.logits, logits)
    assert 0.2 < accuracy(logits, labels) < 0.9
    assert candidate.mixing.log_loss == pytest.approx(
        float(F.cross_entropy(logits, labels)), abs=1e-5
    )


def test_a_folds_labels_have_no_part_in_its_own_answers(monkeypatch):
    world = World(classes=3)
    features, labels = world.draw(6)
    found = choose(TrainingSet.of(features, labels, 3), world.zero_shot, 1, guessers(3, 18, 3))
    rows = found.folds[0].held_out
    labels[rows] = (labels[rows] + 1) % 3
    monkeypatch.setattr(one_label, "cross_validation", lambda *_, **__: found.folds)
    # The other folds' heads do learn from these labels, so only zero-shot and guessers are tried.
    learn_nothing(monkeypatch, world)
    wrong, right = (
        choose(TrainingSet.of(features, own, 3), world.zero_shot, 1, guessers(3, 18, 3)).logits
        for own in (labels, torch.arange(18) // 6)
    )
    assert_close(wrong[: len(rows)].argmax(1), right[: len(rows)].argmax(1))
    assert (wrong[len(rows) :] - right[len(rows) :]).abs().max() > 0.5


def learn_nothing(monkeypatch, world):
    for name in ("gaussian", "probe", "kernel_ridge"):
        monkeypatch.setattr(learners, name, lambda *_, **__: world.by_names)


def guessers(count, pictures, classes, seed=0):
    generator = torch.Generator().manual_seed(1000 + seed)
    guesses = torch.randn(count, pictures, classes, generator=generator)
    return {f"{at}": lambda split, own=own: own[split.held_out] for at, own in enumerate(guesses)}


@pytest.mark.slow
def test_choosing_among_many_guessers_does_not_inflate_the_estimate():
    best, estimates = [], []
    for seed in range(12):
        training = World(classes=2, noise=1000, seed=seed).training(15)
        found = choose(training, World(classes=2, seed=99).zero_shot, 1, guessers(12, 30, 2, seed))
        best.append(accuracy(found.chosen.logits, training.labels[found.held_out]))
        estimates.append(accuracy(found.logits, training.labels[found.held_out]))
    assert np.mean(best) > 0.62 and np.mean(estimates) < 0.56


def test_an_outside_learner_can_win_and_one_that_fails_is_left_out():
    world = World(noise=4)
    training = world.training(4)
    outside = {
        "oracle": lambda split: F.one_hot(training.labels[split.held_out], 10).float(),
        "broken": lambda split: None,
    }
    fit = fit_head(training, world.text, world.text, 20, 1, outside)
    found = fit.choice
    assert (fit.name, found.chosen.head) == ("oracle", None)
    assert accuracy(found.chosen.logits, training.labels[found.held_out]) == 1
    assert fit.confidence.familiarity(training.features).shape == (40,)
    assert "broken" not in [one.name for one in found.candidates]


def test_a_part_that_adds_nothing_is_left_out(monkeypatch):
    world = World()
    monkeypatch.setattr(one_label, "MAX_KEYS", 39)
    learn_nothing(monkeypatch, world)
    found = choose(world.training(4), world.zero_shot, 1)
    assert len(found.chosen.mixing.weights) == 1 and "Zero-shot + ProKeR" not in [
        c.name for c in found.candidates
    ]


UNEVEN = {
    "one each": [1] * 10,
    "one each, and a class with none": [1] * 9 + [0],
    "one each of half": [1] * 5 + [0] * 5,
    "one class alone": [8] + [0] * 9,
    "two large, the others none": [12] * 2 + [0] * 8,
    "three large, the others one": [12] * 3 + [1] * 7,
    "a long tail": [40, 25, 15, 9, 5, 3, 2, 1, 1, 0],
}


@pytest.mark.parametrize("counts", UNEVEN)
@pytest.mark.parametrize("name_noise", [0.3, 1.5])
def test_no_class_is_drowned(counts, name_noise):
    gains = []
    for seed in range(3):
        world = World(name_noise=name_noise, seed=seed)
        head = choose(world.training(UNEVEN[counts]), world.zero_shot, 1).chosen.head
        features, labels = world.draw(200)
        gains.append(accuracy(head(features), labels) - accuracy(world.by_names(features), labels))
    assert min(gains) > -0.01


@pytest.mark.parametrize("counts", [name for name, own in UNEVEN.items() if own.count(0) < 2])
def test_few_pictures_teach_names_that_mean_nothing(counts):
    world = World(noise=0.7, name_noise=100, scale=5)
    head = choose(world.training(UNEVEN[counts]), world.zero_shot, 1).chosen.head
    features, labels = world.draw([50 * bool(count) for count in UNEVEN[counts]])
    assert accuracy(head(features), labels) > 0.85


def test_labels_for_just_the_misnamed_classes_leave_the_others_their_names():
    world = World(name_noise=0.3)
    misnamed = Head.linear(world.by_names.weight * torch.tensor([-1] * 3 + [1] * 7)[:, None])
    head = choose(world.training([10] * 3 + [0] * 7), {"Zero-shot": misnamed}, 1).chosen.head
    features, labels = world.draw(200)
    assert accuracy(head(features), labels) > accuracy(misnamed(features), labels) > 0.5


def test_the_gaussians_weight_is_bounded_where_few_classes_have_pictures(monkeypatch):
    monkeypatch.setattr(one_label, "WEIGHT_PER_PICTURED_CLASS", 8)
    world = World(name_noise=100)  # Unbounded, the weight would be 9.
    found = choose(world.training([9] * 3 + [0] * 7), world.zero_shot, 1)
    assert found.candidates[-1].mixing.weights["Gaussian"] == pytest.approx(8 * 2 / math.sqrt(7))


@pytest.mark.parametrize(
    ("wrong", "classes", "ratio"), [(0, 4, 1.4), (1, 4, 5.25), (4, 4, 63), (1, 8, 1.3125)]
)
def test_the_rule_for_single_pictures_by_hand(wrong, classes, ratio):
    text = torch.eye(classes)[:, :4].clone()
    text[:wrong] *= -1
    zero_shot = {"first": Head.linear(3 * text), "second": Head.linear(3.1 * text)}
    weights = weights_by_rule(TrainingSet.of(torch.eye(4), torch.arange(4), classes), zero_shot)
    assert weights.keys() == {"first", "Gaussian"}
    assert weights["Gaussian"] / weights["first"] == pytest.approx(ratio)
    if wrong == 4:
        assert weights["Gaussian"] == pytest.approx(6)
    if wrong == 0:  # Five in six are taken to be right: odds of 15 against each other class.
        assert weights["first"] == pytest.approx(math.log(23) / 3, abs=0.2)


def test_the_rule_counts_every_class_alike():
    """Zero-shot misses one class of four, whose five pictures count as 1.25 errors in 5."""
    labels, text = torch.tensor([0] * 5 + [1, 2, 3]), torch.diag(torch.tensor([-1.0, 1, 1, 1]))
    training = TrainingSet.of(torch.eye(4)[labels], labels, 4)
    weights = weights_by_rule(training, {"names": Head.linear(text)})
    assert weights["Gaussian"] / weights["names"] == pytest.approx(14 * 1.75 / 4.75)


@pytest.mark.parametrize(("unnamed", "taken"), [(1, "first"), (3, "second")])
def test_one_picture_is_too_little_evidence_for_other_words(unnamed, taken):
    first = torch.diag(1.0 * (torch.arange(4) >= unnamed))
    zero_shot = {"first": Head.linear(first), "second": Head.linear(torch.eye(4))}
    assert taken in weights_by_rule(TrainingSet.of(torch.eye(4), torch.arange(4), 4), zero_shot)


def test_folds_and_small_class_splits_count_as_the_classes_that_they_stand_for():
    world = World(classes=4, noise=4)
    features, classes = world.draw([1, 1, 1])
    labels = torch.tensor([0, 0, 0, 0, 1, 1, 2])
    found = choose(TrainingSet.of(features[labels], labels, 4), world.zero_shot, 1)
    names = found.candidates[0]
    logits = names.mixing.weights["names"] * world.by_names(features)
    losses = F.cross_entropy(logits, classes, reduction="none")
    # Two classes are folded, one is tried on those two, and the absent one on all three.
    assert names.mixing.log_loss == pytest.approx(float(3 * losses[:2].mean() + losses.mean()) / 4)


@pytest.mark.parametrize(("least", "count"), [(1, 2), (2, 4)])
def test_the_probe_and_the_kernel_are_tried_only_with_two_pictures_of_every_class(least, count):
    world = World(classes=3)
    assert len(choose(world.training([4, 4, least]), world.zero_shot, 1).candidates) == count


def test_other_words_are_taken_on_evidence_and_only_where_every_class_has_pictures():
    world = World(classes=30, noise=0.5, name_noise=0.1)
    poor = F.normalize(world.random(30))
    for counts, expected in (([1] * 30, True), ([1] * 29 + [0], False)):
        fit = fit_head(world.training(counts), poor, world.text, 20, 1)
        assert ("Zero-shot, template ensemble" in fit.choice.chosen.mixing.weights) == expected
        assert fit.confidence.name_features is poor and fit.head is fit.choice.chosen.head


@pytest.mark.parametrize(
    ("noises", "width"), [((9, 0.5, 99), 64), ((9, 99, 0.5), 96), ((0.5, 0.5, 0.5), 32)]
)
def test_further_features_are_read_only_as_far_as_they_help(noises, width):
    worlds = [World(noise=noise, name_noise=0, seed=seed) for seed, noise in enumerate(noises)]

    def draw(count):
        (first, labels), *further = (world.draw(count) for world in worlds)
        return torch.cat([first, *(300 * own + 40 for own, _ in further)], 1), labels

    training = replace(TrainingSet.of(*draw(8), 10), widths=(32, 32, 32))
    sets = [FeatureSet("free", 2), FeatureSet("costly", 3, is_costly=True)]
    fit = fit_head(training, worlds[0].text, worlds[0].text, 20, 1, feature_sets=sets)
    features, labels = draw(50)
    assert fit.head.width <= max(width, 64) and accuracy(fit.head(features), labels) > 0.97


def test_a_second_encoder_has_to_save_a_share_of_the_log_loss():
    free, costly = ({"names": Part(None), "more": Part(None, 2, one)} for one in (False, True))
    assert choice.handicapped(0.975, costly) < choice.handicapped(1.0, free)
    assert choice.handicapped(0.985, costly) > choice.handicapped(1.0, free)


@pytest.mark.parametrize("random", [0, 9, 12])
def test_only_pictures_drawn_at_random_make_the_estimate(random):
    """The picked pictures are all mislabelled, and the others are easy."""
    world = World(classes=3, noise=0.1, name_noise=0)
    features, labels = world.draw(20)
    is_picked = torch.arange(60) % 20 >= random // 3
    features[is_picked] = F.normalize(world.random(int(is_picked.sum())))
    _, summary = summary_of(
        replace(TrainingSet.of(features, labels, 3), is_picked=is_picked), world
    )
    if random < 10:
        assert summary.estimate is None and f"there are {random}." in summary.notes[0]
        assert all(one.accuracy is None and one.log_loss for one in summary.candidates)
    else:
        assert summary.estimate.interval == pytest.approx(accuracy_interval(12, 12))
        assert summary.held_out == 12


@pytest.mark.parametrize("task", [ONE_LABEL, SEVERAL_LABELS])
def test_random_pictures_are_held_out_from_no_picked_one_but_those_of_their_group(task):
    training, at = World(classes=4).training([15, 15, 15, 1]), torch.arange(46)
    is_random, blocks = at % 5 == 0, at.index_put((torch.tensor(1),), torch.tensor(0))
    folds = task.folds(replace(training, is_picked=~is_random, blocks=blocks), 1, True)
    assert sorted(torch.cat([fold.held_out for fold in folds]).tolist()) == at.tolist()
    lacking = {tuple(one.held_out.tolist()): {*range(46)} - {*one.train.tolist()} for one in folds}
    assert lacking[0,] == {0, 1} and all(lacking[one,] == {one} for one in range(5, 46, 5))


def test_a_random_picture_of_a_class_with_no_other_counts_in_the_estimate():
    """Such pictures are all misread by their names, as those of the unlabelled classes are."""
    world = World(classes=12, noise=0.1, name_noise=0)
    world.text[2:] = world.text[0]
    training = world.training([15, 15, *[0] * 4, *[1] * 6])
    _, summary = summary_of(replace(training, is_picked=torch.arange(36) < 24), world)
    assert (summary.held_out, summary.estimate.accuracy) == (12, pytest.approx(50))
    assert summary.uncovered == []


def summary_of(training, world):
    fit = fit_head(training, world.text, world.text, 20, 1)
    return fit, decided(fit, training).summary


def test_the_estimate_of_a_worked_case():
    """Three classes lie far apart, and two of the 30 pictures carry another's label."""
    world = World(classes=3, noise=0.1, name_noise=0)
    features, labels = world.draw(10)
    labels[[0, 29]] = labels[[29, 0]]
    _, summary = summary_of(TrainingSet.of(features, labels, 3), world)
    assert summary.estimate.accuracy == pytest.approx(100 * 28 / 30)
    assert summary.estimate.interval == pytest.approx((78.68, 98.15), abs=0.01)
    assert summary.held_out == 30 and not summary.uncovered
    training = TrainingSet.of(features, labels, 3)
    answers = decided(summary_of(training, world)[0], training).held_out.unbiased_logits.argmax(1)
    assert answers.tolist() == [0] * 10 + [1] * 10 + [2] * 10


def test_the_interval_holds_and_copies_do_not_narrow_it():
    held = 0
    for seed in range(5):
        world = World(noise=2.5, seed=seed)
        features, labels, groups = world.copied(5, times=4)
        fit, summary = summary_of(TrainingSet.of(features, labels, 10, groups), world)
        as_fifty = accuracy_interval(summary.estimate.accuracy / 2, 50)
        assert summary.estimate.interval == pytest.approx(as_fifty)
        new, truth = world.draw(200)
        low, high = summary.estimate.interval
        held += low <= 100 * accuracy(fit.head(new), truth) <= high
    assert held == 5


def test_the_estimate_names_what_it_does_not_cover_or_is_not_given():
    world = World(classes=4)
    _, summary = summary_of(world.training([5, 1, 5, 0]), world)
    assert summary.uncovered == ["class 1", "class 3"] and "class 1, class 3" in summary.notes[0]
    assert summary.held_out == 10
    _, summary = summary_of(world.training([5, 1, 1, 1]), world)
    assert summary.estimate is None and "not known" in summary.notes[0]


@pytest.mark.parametrize("sites", [1, 2, 20])
def test_a_few_large_groups_cost_neither_confidence_nor_the_estimate(sites):
    world = World(classes=3, noise=0.5, name_noise=5)
    plain = world.training([100, 100, 2])
    blocks = torch.arange(202) % sites * (plain.labels < 2)  # The rare class is at one site.
    fit, summary = summary_of(replace(plain, blocks=blocks), world)
    assert fit.head(world.draw([20, 20])[0]).softmax(1).amax(1).mean() > 0.95
    assert summary.estimate.interval[0] > 95 and len(fit.choice.folds) == {2: 2}.get(sites, 10)
    assert any("only one `group`" in note for note in summary.notes) == (sites == 1)
    assert summary.uncovered == ["class 2"] * (sites > 1)


@pytest.mark.parametrize(
    ("wrong", "count"),
    [([0] * 8 + [10] * 2, 10), ([1, 3] * 5, 100), ([0, 4] * 5, 36 * (1.96 / 2.2622) ** 2)],
)
def test_the_interval_widens_as_far_as_the_blocks_differ(wrong, count):
    """Ten blocks of ten pictures, of which 80 are right."""
    hits = (torch.arange(10) >= torch.tensor(wrong)[:, None]).flatten()
    held_out = replace(World().training(10), blocks=torch.arange(100) // 10)
    expected = accuracy_interval(0.8 * count, count)
    share, found = weighted_share(hits, torch.ones(100), held_out)
    assert accuracy_interval(share * found, found) == pytest.approx(expected, abs=0.01)
