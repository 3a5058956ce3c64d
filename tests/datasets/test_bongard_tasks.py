"""Bongard tasks from folders, and those that are drawn from a labelled dataset."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from cliptune import solve_bongard
from cliptune.data import Datum, read_bongard_image
from cliptune.datasets.ucf101 import UCF101
from cliptune.errors import CliptuneError
from cliptune.prompts import template_features
from runs import logits_of, toy_trainer


def write_problems(root, problems):
    for name, sides in problems.items():
        for side, pictures in sides.items():
            (root / name / side).mkdir(parents=True)
            for at, picture in enumerate(pictures):
                shutil.copy(picture, root / name / side / f"{at}{Path(picture).suffix}")
    return root


def in_folders(root, *overrides):
    flags = {"dataset_config_file": "bongard_folders", "root": str(root)}
    return toy_trainer("BongardSVM", *overrides, **flags)


def drawn(count, *overrides, **flags):
    return toy_trainer("BongardMean", "DATASET.BONGARD_TASKS", count, *overrides, **flags)


@pytest.fixture
def problems(tmp_path, sketches):
    even = {"left": sketches[:4], "right": sketches[20:24]}
    uneven = {"Positive": sketches[40:43], "Negative": sketches[60:65]}
    write_problems(tmp_path / "problems", {"even": even, "uneven": uneven})
    shutil.copy(sketches[0], tmp_path / "problems/even/whole.png")
    return tmp_path / "problems"


def test_every_picture_is_asked_once_and_the_supports_do_not_give_its_side_away(problems):
    queries = in_folders(problems).dataset.test
    assert sorted(q.impath for q in queries) == sorted(map(str, problems.glob("*/*/*")))
    for query in queries:
        task, (problem, side) = query.task, Path(query.impath).parts[-3:-1]
        assert query.label == (side in ("right", "Negative"))
        assert query.image not in task.positives + task.negatives
        sizes = len(task.positives), len(task.negatives)
        assert sizes == {"even": (3, 3), "uneven": (2, 4)}[problem]
        assert {Path(one.path).parent.name for one in task.positives} <= {"left", "Positive"}
    first = in_folders(problems, "DATASET.BONGARD_TASKS", 2).dataset.test
    assert [query.task.name for query in first] == ["even[0]"] * 2 + ["uneven[0]"] * 2


@pytest.mark.parametrize("method", ["BongardSVM", "BongardMean", "BongardTPT"])
def test_a_run_on_folders_answers_as_solve_bongard_does(problems, method):
    options = {"STEPS": 2} if method == "BongardTPT" else {}
    own = [word for key in options for word in (f"TRAINER.BONGARDTPT.{key}", options[key])]
    flags = {"dataset_config_file": "bongard_folders", "root": str(problems)}
    trainer = toy_trainer(method, *own, **flags)
    query, logits = trainer.dataset.test[2], logits_of(trainer, trainer.dataset.test[:4])[2]
    yes, no = (map(read_bongard_image, one) for one in (query.task.positives, query.task.negatives))
    (answer,) = solve_bongard(yes, no, [query.impath], "toy", method=method, options=options)
    assert answer.probabilities == pytest.approx(logits.softmax(0).numpy(), abs=1e-3)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ({"cats": 2, "dogs": 2}, "holds the folders cats.*left and right"),
        ({"left": 2}, "holds the folders left"),
        ({"left": 2, "right": 2, "queries": 2}, "queries"),
        ({"left": 2, "right": 1}, "two or more pictures"),
    ],
)
def test_a_problem_of_another_shape_is_refused(tmp_path, sketches, sides, message):
    write_problems(tmp_path, {"odd": {side: sketches[:count] for side, count in sides.items()}})
    with pytest.raises(CliptuneError, match=message):
        in_folders(tmp_path)


def test_a_changed_or_damaged_support_is_noticed(problems, tmp_path, cli, sketches):
    def run(*more):
        flags = "--dataset-config-file", "bongard_folders", "--root", problems, "--backbone", "toy"
        rest = "--output-dir", tmp_path / "run", *more, "DATASET.BONGARD_TASKS", 2
        return cli("train", "--trainer", "BongardSVM", *flags, *rest)

    assert "* total: 4" in run().out
    (support,) = problems.glob("even/left/3.*")
    support.write_bytes(b"no picture")
    assert "the digest of the tasks" in run().err
    assert "DATASET.SKIP_UNREADABLE" in run("--overwrite").err
    assert "* total: 2" in run("--overwrite", "DATASET.SKIP_UNREADABLE", True).out


def test_drawn_tasks_set_a_class_against_the_three_nearest_names():
    trainer, whole = drawn(30), toy_trainer("ZeroshotCLIP").dataset
    names = template_features(trainer.clip, [whole.template], whole.wordings)
    labels = {datum.impath: datum.label for datum in whole.test}
    queries = trainer.dataset.test
    assert [query.label for query in queries] == [0, 1] * 30
    for yes, no in zip(queries[::2], queries[1::2], strict=True):
        positives, negatives = (*yes.task.positives, yes.image), (*no.task.negatives, no.image)
        assert len({*positives}) == len({*negatives}) == 7
        (label,) = {labels[image.path] for image in positives}
        nearest = torch.cdist(names, names)[label].argsort()[1:4].tolist()
        assert {labels[image.path] for image in negatives} <= {*nearest}
    assert drawn(5, "TRAINER.BONGARDMEAN.PREC", "bf16").dataset.test == queries[:10]
    assert drawn(5, seed=2).dataset.test != queries[:10]


def test_no_support_comes_from_a_querys_group_or_film(tmp_path, sketches):
    def table(groups):
        films = {str(path): f"film {at % groups}" for at, path in enumerate(sketches[:40])}
        rows = [f"{p},{'circle' if at < 20 else 'cross'},{films[p]}" for at, p in enumerate(films)]
        (tmp_path / "all.csv").write_text("\n".join(["path,class,group", *rows]))
        flags = {"dataset_config_file": "folder", "root": str(tmp_path / "all.csv")}
        return films, drawn(20, **flags).dataset

    films, dataset = table(groups=5)
    for query in dataset.test:
        supports = query.task.positives + query.task.negatives
        own, *others = (films[os.path.normpath(one.path)] for one in (query.image, *supports))
        assert own not in others
    with pytest.raises(CliptuneError, match="Cannot draw a Bongard task"):
        _ = table(groups=1)[1].test

    clips = "v_Bowling_g01_c01.jpg", "v_Bowling_g01_c07.jpg", "v_Bowling_g02_c01.jpg"
    first, same, other = (UCF101.scene_of(None, Datum(name, 0)) for name in clips)
    assert first == same != other


def test_tasks_follow_the_split_the_classes_and_a_corruption():
    whole = toy_trainer("ZeroshotCLIP", "DATASET.SUBSAMPLE_CLASSES", "new").dataset
    queries = drawn(10, "DATASET.SUBSAMPLE_CLASSES", "new").test_items()
    assert {query.impath for query in queries} <= {datum.impath for datum in whole.test}
    assert {query.label for query in queries} == {0, 1}
    with pytest.raises(CliptuneError, match="Cannot draw"):  # It has too few validation pictures.
        drawn(5, "TEST.SPLIT", "val").test_items()

    clean, noisy = drawn(1), drawn(1, "DATASET.CORRUPTION", "pixelate-5")
    assert clean.dataset.test == noisy.dataset.test
    assert not torch.equal(*(logits_of(one, one.dataset.test) for one in (clean, noisy)))


@pytest.mark.slow
def test_drawn_tasks_get_their_own_column_and_pair_up(cli, tmp_path):
    def run(trainer, *more):
        flags = "--dataset-config-file", "toy", "--backbone", "toy"
        return cli("train", "--trainer", trainer, *flags, "--output-dir", tmp_path / trainer, *more)

    for trainer in ("BongardSVM", "BongardMean"):
        run(trainer, "DATASET.BONGARD_TASKS", 20)
    assert json.loads((tmp_path / "BongardSVM/results.json").read_text())["accuracy"] > 80
    assert "Toy, 20 Bongard tasks" in cli("report", tmp_path).out
    assert "All  40" in cli("compare", tmp_path / "BongardSVM", tmp_path / "BongardMean").out
    assert "cannot run on Toy" in run("ZeroshotCLIP", "DATASET.BONGARD_TASKS", 20).err
    assert "DATASET.BONGARD_TASKS" in run("BongardTPT").err
