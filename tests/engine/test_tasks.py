"""Batches of a few classes, streams and long tails."""

from collections import Counter
from itertools import groupby
from statistics import fmean

import numpy as np
import pytest
import torch

from cliptune import CliptuneError
from cliptune.engine import OnlineTrainer, Trainer, TransductiveTrainer
from cliptune.engine.evaluation.tasks import draw_tasks, measure_tasks
from cliptune.engine.run.job import Job, build_config
from runs import logits_of, run_toy, toy_trainer

LABELS = np.repeat([0, 1, 2, 4, 5, 7], 50)
SOME_TASKS = ("TASKS.BATCHES", 3, "TASKS.BATCH_SIZE", 8, "TASKS.LONG_TAILS", 2, "TASKS.STREAMS", 2)
SOME_TASKS += ("TASKS.STREAM_BATCH_SIZE", 8, "TEST.MAX_SAMPLES", 42)


def config(**settings):
    words = [word for key, value in settings.items() for word in (f"TASKS.{key}", value)]
    return build_config(Job("TDA", overrides=words))


def drawn(kind, count, **settings):
    tasks = list(draw_tasks(config(**{kind: count}, **settings), kind, LABELS))
    assert all(len(set(task.images)) == len(task.images) for task in tasks)
    return [LABELS[task.images] for task in tasks]


def test_a_batch_has_each_number_of_classes_equally_often_and_is_short_if_they_are_small():
    batches = drawn("BATCHES", 600, CLASSES=[1, 3], BATCH_SIZE=64)
    counts = Counter(len(set(labels)) for labels in batches)
    assert counts.keys() == {1, 2, 3} and min(counts.values()) > 160
    assert all(len(labels) == min(64, 50 * len(set(labels))) for labels in batches)
    assert {*np.concatenate(batches)} == {*LABELS}
    assert all(len(set(labels)) == 6 for labels in drawn("BATCHES", 5, CLASSES=[9, 9]))


def test_a_stream_is_whole_batches_and_its_runs_lengthen_as_the_concentration_falls():
    def runs(concentration):
        streams = drawn("STREAMS", 30, STREAM_BATCH_SIZE=32, CONCENTRATION=concentration)
        assert {len(labels) for labels in streams} == {288}
        return fmean(len(list(groupby(labels))) for labels in streams)

    assert runs(0) == 6 < runs(0.001) < runs(0.3) < runs(100) < 288 * 5 / 6 + 5
    with pytest.raises(CliptuneError, match="there are 300"):
        drawn("STREAMS", 1, STREAM_BATCH_SIZE=301)


def test_a_long_tail_falls_geometrically_and_any_class_may_be_its_head():
    tails = [Counter(labels) for labels in drawn("LONG_TAILS", 40, IMBALANCE=32)]
    assert all(sorted(tail.values()) == [2, 3, 6, 12, 25, 50] for tail in tails)
    assert {tail.most_common(1)[0][0] for tail in tails} == {*LABELS}


def test_fewer_tasks_are_the_first_of_more():
    assert all(map(np.array_equal, drawn("BATCHES", 3), drawn("BATCHES", 9)))


def test_the_mean_the_worst_tenth_and_the_worst():
    right = iter(range(20))  # Task k has k right answers of 20.

    def solve(task):
        return np.where(np.arange(20) < next(right), LABELS[task.images], -1)

    found = measure_tasks(config(BATCHES=20, BATCH_SIZE=20), LABELS, solve)["batches"]
    assert [found[key] for key in ("mean", "worst_tenth", "worst")] == pytest.approx([47.5, 2.5, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ZeroshotCLIP", "TDA", "OGA", "StatA"])
def test_each_task_is_what_a_fresh_trainer_gets_on_those_files(name, tmp_path):
    results, trainer = run_toy(name, tmp_path, *SOME_TASKS), toy_trainer(name, *SOME_TASKS)
    items = trainer.test_items()
    labels = np.array([item.label for item in items])
    for kind in ("BATCHES", "STREAMS", "LONG_TAILS"):
        expected = []
        for images, size in draw_tasks(trainer.cfg, kind, labels):
            getattr(trainer, "reset", list)()
            size = size if name == "StatA" else len(images)
            parts = [images[at : at + size] for at in range(0, len(images), size)]
            logits = torch.cat([logits_of(trainer, [items[at] for at in part]) for part in parts])
            expected.append(100 * (logits.argmax(1).numpy() == labels[images]).mean())
        found = results["tasks"][kind.lower().replace("_", " ")]
        assert found["accuracies"] == pytest.approx(expected)


@pytest.mark.slow
def test_a_plugin_sees_a_stream_whole_or_a_batch_at_a_time(register, tmp_path):
    seen = []

    @register
    class Counting(OnlineTrainer):
        def initial_state(self):
            seen.append(0)

        def step(self, state, views):
            seen[-1] += 1
            return self.untuned_logits(views)[:, 0]

    @register
    class Measuring(TransductiveTrainer):
        def transduce(self, views):
            seen.append(len(views.features))
            return self.untuned_logits(views)[:, 0]

    @register
    class Stranger(Trainer):
        evaluation = "stream"

        def classify_features(self, features):
            return features[:, :10]

    streams = SOME_TASKS[6:]
    run_toy("Counting", tmp_path / "online", *streams)
    run_toy("Measuring", tmp_path / "batches", *streams)
    assert seen == [42, 40, 40, 42, *[8] * 10]
    with pytest.raises(CliptuneError, match="cannot run the TASKS"):
        run_toy("Stranger", tmp_path / "other", *streams)


@pytest.mark.parametrize("classes", ["[0, 2]", "[3, 2]", "4", "[1, 2, 3]", "[1.5, 2]", "1-4"])
def test_a_bad_range_of_classes_is_refused_before_any_work(classes):
    with pytest.raises(CliptuneError, match=r"such as \[1, 4\]"):
        toy_trainer("TDA", "TASKS.CLASSES", classes)


@pytest.mark.slow
def test_the_report_has_the_worst_beside_the_mean(cli, tmp_path):
    streams = run_toy("TDA", tmp_path, *SOME_TASKS)["tasks"]["streams"]
    table = cli("report", tmp_path, "--format", "markdown").out.partition("realistic tasks")[2]
    header, _, row = ([cell.strip() for cell in x.split("|")] for x in table.splitlines()[2:5])
    assert row[header.index("Streams")].startswith(f"{streams['mean']:.2f}")
    assert row[header.index("Streams, worst")].startswith(f"{min(streams['accuracies']):.2f}")
