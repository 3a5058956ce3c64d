"""Counts, and their correction by a checked random sample."""

import csv
import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import betabinom

from cliptune import Classifier, CliptuneError
from cliptune.classifier.counting import Tally, random_sample
from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.data.classes import Classes
from cliptune.data.toy_pictures import toy_folder
from cliptune.heads.task import task_for
from cliptune.prompts import Checkpoint
from cliptune.report.counts import corrected_count

SHAPES = ["circle", "flower", "star"]
CONFIG = ModelConfig(Classes.named(SHAPES), "toy", AUTO)
PATHS = [Path(f"/archive/{at % 3}/{at // 3}.png") for at in range(300)]


def test_a_worked_case():
    """8 of 10 answers are right, and 3 of the 90 other pictures were missed."""
    is_given, is_true = np.arange(100) < 10, (np.arange(100) >= 2) & (np.arange(100) < 13)
    answered, estimate, (low, high) = corrected_count(200, 1000, is_given, is_true)
    assert (answered, estimate) == (200, 200 - 2 + 3)  # The rest is within its noise.
    halved = corrected_count(500, 1000, np.arange(100) < 50, np.arange(100) < 25)
    assert halved.estimate == round(25 + 225 + 450 * 500 * 0.25 / 49 / 225)
    right, missed = (
        betabinom(190, 8.5, 2.5).pmf(range(191)),
        betabinom(710, 3.5, 87.5).pmf(range(711)),
    )
    exact = 11 + np.convolve(right, missed).cumsum().searchsorted([0.025, 0.975])
    assert (low, high) == pytest.approx(exact, abs=4)
    assert corrected_count(10, 100, is_given, is_true) == (10, 11, (11, 11))


@pytest.mark.parametrize(
    ("right", "wrongly_given", "missed"),
    [(2000, 0, 0), (2000, 100, 0), (20, 50, 0), (0, 0, 150), (1500, 300, 700), (0, 0, 0)],
)
def test_the_intervals_hold_for_rare_classes_and_rare_errors(right, wrongly_given, missed):
    rng, total, held = np.random.default_rng(0), 10_000, 0
    for _ in range(100):
        drawn = rng.choice(total, 100, replace=False)
        is_given = drawn < right + wrongly_given
        is_true = (drawn < right) | (drawn >= total - missed)
        low, high = corrected_count(right + wrongly_given, total, is_given, is_true).interval
        held += low <= right + missed <= high
    assert held >= 90


def counted(checked, answer=lambda path: "star", config=CONFIG, paths=PATHS):
    tally = Tally(config, paths, checked)
    for path in paths:
        if answer(path) is not None:
            tally.add(path, answer(path))
    return tally.counts()


@pytest.mark.parametrize("seed", range(10))
def test_the_corrected_counts_add_up_to_the_pictures(seed):
    rng = np.random.default_rng(seed)
    truth = dict(zip(PATHS, rng.choice(SHAPES, len(PATHS), p=[0.6, 0.3, 0.1]), strict=True))
    answers = {one: truth[one] if rng.random() < 0.7 else "star" for one in PATHS}
    checked = [(one, truth[one]) for one in random_sample(CONFIG, PATHS, 40)]
    counts = counted(checked, answers.get).values()
    assert sum(one.estimate for one in counts) == len(PATHS)
    assert all(one.interval[0] <= one.estimate <= one.interval[1] for one in counts)


def test_the_sample_is_fair_to_folders_and_follows_them():
    sample = random_sample(CONFIG, PATHS, 150)
    assert all(35 < count < 65 for count in Counter(one.parent for one in sample).values())
    moved = [Path("/other/place", *one.parts[2:]) for one in reversed(PATHS)]
    assert [one.parts[-2:] for one in random_sample(CONFIG, moved, 40)] == [
        one.parts[-2:] for one in sample[:40]
    ]


def test_only_the_draw_counts_and_only_up_to_a_gap(caplog):
    drawn = random_sample(CONFIG, PATHS, 60)
    rows = [(one, "Star") for one in drawn]
    for others in (PATHS[:60], drawn[::2], []):
        with pytest.raises(CliptuneError, match="suggest --random"):
            counted([(one, "star") for one in others])
    assert counted([*rows[:40], (drawn[40], "?"), *rows[41:]]) == counted(rows[:40])
    assert (
        f"Only 40 of the 59 checked pictures count. The next in the draw, {drawn[40]}"
        in caplog.text
    )
    unreadable = counted(rows[1:], lambda path: None if path == drawn[0] else "star")
    assert unreadable["star"][:2] == (299, 299)


@pytest.mark.parametrize(
    ("cell", "said"), [("stra", "mean 'star'"), ("star|circle", "Give it one"), ("circle", "twice")]
)
def test_a_bad_check_is_refused(cell, said):
    rows = [(one, "star") for one in random_sample(CONFIG, PATHS, 30)]
    with pytest.raises(CliptuneError, match=said):
        counted([*rows, (rows[0][0], cell)])


def test_rejected_pictures_and_several_labels():
    paths, several = PATHS[:4], ModelConfig(CONFIG.classes, "toy", AUTO, task=task_for(True))
    for config, answers, truth, expected in (
        (
            CONFIG,
            "star unknown unknown star",
            "star circle none none",
            {"circle": (0, 1), "star": (2, 1), "unknown": (2, 2)},
        ),
        (
            several,
            "star|circle  unknown star",
            "star circle;star none none",
            {"circle": (1, 1), "star": (2, 2), "none": (1, 2), "unknown": (1, 0)},
        ),
    ):
        answer = dict(zip(paths, answers.split(" "), strict=True)).get
        found = counted(list(zip(paths, truth.split(), strict=True)), answer, config, paths)
        assert {name: one[:2] for name, one in found.items()} == {"flower": (0, 0), **expected}


def test_a_kind_of_anomaly_is_anomalous_and_none_is_unclear():
    learned = Checkpoint(Path(), {}, 1, None, None, {"kinds": ["crack"]})
    config = replace(CONFIG.against("good", False), learned=learned)
    found = counted([(PATHS[0], "Crack"), (PATHS[1], "good")], lambda _: "good", config, PATHS[:2])
    assert found == {"good": (2, 1, (1, 1)), "anomalous": (0, 1, (1, 1))}
    with pytest.raises(CliptuneError, match="Choose from: anomalous, good"):
        counted([(PATHS[0], "none")], config=config)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def edit(path, new_class):
    rows = [row | {"class": new_class(row)} for row in rows_of(path)]
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:  # As Excel may save it.
        (writer := csv.DictWriter(file, rows[0], delimiter=";")).writeheader()
        writer.writerows(rows)


def figures(text):
    lines = (line.split() for line in text.splitlines() if re.match(r"[a-z]+ +\d", line))
    return {name: [int(one) for one in others if one != "to"] for name, *others in lines}


@pytest.mark.slow
def test_from_the_sample_to_the_counts_by_every_route(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shape in SHAPES:
        shutil.copytree(toy_folder() / "test" / shape, f"all/{shape}")
        Path("few", shape).mkdir(parents=True)
        for file in sorted(Path("all", shape).iterdir())[:2]:
            shutil.copy(file, f"few/{shape}")
    cli("fit", "few", "--backbone", "toy", "--output", "mine")
    predict = "predict", "all", "--classifier", "mine"
    printed = cli(*predict, "--format", "json")
    raw = Counter(one["class"] for one in json.loads(printed.out))
    assert figures(printed.err) == {name: [raw[name]] for name in SHAPES}
    cli("predict", "all/star", "--classifier", "mine", "--output", "answers.csv", "--top-k", 1)
    assert figures(cli(*predict, "--output", "answers.csv").out) == figures(printed.err)

    for count in (10, 30):
        cli("suggest", "all", "--classifier", "mine", "--random", "--count", count)
    classifier = Classifier.load("mine")
    sample = classifier.sample("all", 30)
    assert [Path(row["path"]) for row in rows_of("checked.csv")] == sample
    edit("checked.csv", lambda row: Path(row["path"]).parent.name)
    edit("answers.csv", lambda row: "star")
    assert figures(cli(*predict, "--output", "answers.csv").out)["star"] == [60]

    found = classifier.count("all", {one: one.parent.name for one in sample})
    assert found == classifier.count("all", "checked.csv")
    expected = {name: [one.answered, one.estimate, *one.interval] for name, one in found.items()}
    checked = *predict, "--checked", "checked.csv"
    assert figures(cli(*checked, "--output", "answers.csv").out) == expected
    assert figures(cli(*checked).err) == expected
    assert all(one.interval[0] <= 20 <= one.interval[1] for one in found.values())

    classifier.add(sample[:3], [one.parent.name for one in sample[:3]])
    with pytest.raises(CliptuneError, match="Fitting again"):
        classifier.count("all", "checked.csv")
