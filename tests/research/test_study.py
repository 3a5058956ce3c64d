"""The study on the toy, with methods whose answers are planted."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from cliptune.data.benchmarks.cue import RIGHT, WRONG
from cliptune.engine import AdaptiveTrainer
from cliptune.report.runs import PredictionRow
from cliptune.research import estimates
from cliptune.research.paired import Answers, Comparison
from cliptune.research.study import bias, cost, kept
from cliptune.research.study.labels import labels_worth
from runs import toy_trainer


@pytest.fixture
def study(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "RESAMPLES", 100)
    monkeypatch.setattr(cost, "MAX_IMAGES_TIMED", 2)

    def run(method, *more, samples=20):
        command = ("study", "--dataset-config-file", "toy", "--backbone", "toy", "--method", method)
        small = ("--max-samples", samples, "--side-samples", 12, "--shots", "1,4", "--views", 4)
        done = cli(
            *command, *small, "--output-dir", tmp_path, f"TRAINER.{method}.N_VIEWS", 10, *more
        )
        assert done.code == 0, done.err
        return done.out

    return run


def numbers(folder):
    rows = csv.DictReader((folder / "study.csv").read_text().splitlines())
    return {(row["question"], row["row"], row["column"]): row for row in rows}


@pytest.mark.slow
def test_a_copy_of_zero_shot_makes_no_difference(study, register):
    @register
    class Copy(AdaptiveTrainer):
        def adapt(self, views):
            return self.untuned_logits(views)[:, 0]

    out = study("Copy", "--questions", "tuning,labels,bias", samples=60)
    assert "Copy against Zero-shot: no difference" in out and "worth no label" in out
    assert "just as sure" in out and "Flagged" not in out


@pytest.mark.slow
def test_a_method_that_favours_a_class_is_flagged(study, register):
    @register
    class Partial(AdaptiveTrainer):
        def adapt(self, views):
            return self.untuned_logits(views)[:, 0] + 12 * (torch.arange(10) == 2)

    out = study("Partial", "--questions", "tuning,bias", samples=60)
    assert (
        "Partial is worse than Zero-shot" in out
        and "Flagged: Partial favours the class cross" in out
    )


@pytest.mark.slow
def test_the_whole_study_and_its_resuming(study, tmp_path, coop_run, monkeypatch):
    first = study("TPT", "--model-dir", coop_run, "--members", 2)
    found, page = numbers(tmp_path), (tmp_path / "study.html").read_text()
    assert page.count("<h2>") == page.count('class="finding"') == 5 and "<script" not in page
    assert str(tmp_path) not in page and 'src="http' not in page
    assert {path.read_bytes()[:4] for path in tmp_path.glob("figures/*")} == {b"%PDF"}
    rows = {row for _, row, _ in found}
    assert {"CoOp", "Ensemble of 2", "TPT + CoOp", "TPT, 4 views", "TPT, 2 steps", WRONG} <= rows

    def value(*key):
        return float(found[key]["value"])

    # The same quantity, once from the views and once from ViewAverage's own run.
    selected = value("What is kept?", "By confidence", "Accuracy (%)")
    assert selected == value("Tuning or ensembling?", "ViewAverage", "Accuracy (%)")
    assert selected <= value("What is kept?", "By an oracle that knows the label", "Accuracy (%)")
    averaged = next(tmp_path.glob("runs/ViewVote-*/cost.json")).with_name("results.json")
    assert (
        json.loads(averaged.read_text())["cached"] == 20
        and value("Cost?", "ViewVote", "Seconds an image") > 0
    )

    monkeypatch.setattr(
        "cliptune.backbone.ImageModel.encode_images", lambda *_: pytest.fail("encoded")
    )
    assert study("TPT", "--model-dir", coop_run, "--members", 2) == first


def test_a_users_own_file_stops_a_study_before_any_work(cli, tmp_path):
    (tmp_path / "study.csv").write_text("patient,dose\n")
    done = cli("study", "--dataset-config-file", "toy", "--output-dir", tmp_path)
    assert "study.csv exists" in done.err and not (tmp_path / "runs").exists()


def run_of(predictions, labels):
    return Answers(
        [
            PredictionRow(f"{at}", y, p, 0.9, f"{y}", f"{p}", "")
            for at, (p, y) in enumerate(zip(predictions, labels, strict=True))
        ]
    )


def test_a_difference_in_words():
    before = run_of([1] * 10 + [0] * 90, [0] * 100)
    unsure = Comparison(before, run_of([0] * 6 + [1] * 8 + [0] * 86, [0] * 100))
    # 6 fixed and 4 broken: (1.96 + 0.8416)^2 (0.1 - 0.0004) / 0.0004.
    assert unsure.gain.images_to_tell == 1955 and "cannot tell" in unsure.in_words("B", "A")
    assert "B is better than A: +10.0" in Comparison(before, run_of([0] * 100, [0] * 100)).in_words(
        "B", "A"
    )


def test_answers_that_move_to_the_popular_class_and_ones_that_move_by_luck():
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=600)
    before = np.where(rng.random(600) < 0.3, 0, labels)
    fed = Comparison(
        run_of(before, labels), run_of(np.where(rng.random(600) < 0.1, 0, before), labels)
    )
    assert bias._towards_the_popular(fed).low > 50
    noisy = np.where(rng.random(600) < 0.2, rng.integers(8, size=600), labels)
    other = np.where(rng.random(600) < 0.2, rng.integers(8, size=600), labels)
    luck = Comparison(run_of(noisy, labels), run_of(other, labels))
    assert bias._favoured_class(luck, "B") == []
    assert "cannot tell" in bias._popularity_in_words(luck, bias._towards_the_popular(luck), "B")


@pytest.mark.parametrize(("accuracy", "worth"), [(0.4, 0), (0.55, 0.5), (0.7, 2.5), (0.9, 4)])
def test_what_an_accuracy_is_worth(accuracy, worth):
    assert labels_worth(accuracy, [0, 1, 4], np.array([0.5, 0.6, 0.8])) == pytest.approx(worth)


def test_the_facts_of_a_view():
    logits, image = (
        torch.tensor([[5.0, 0], [0, 5], [0, 0.1]]),
        type("Image", (), {"width": 100, "height": 50}),
    )
    facts = kept._facts(logits, 0, image, [(0, 0, 50, 100), (0, 0, 25, 50), (0, 50, 50, 50)])
    assert facts == pytest.approx(
        np.array([[1, 1, 0, 0], [0, 0.25, 0.5, 1], [0, 0.5, 0.5**1.5, 0]])
    )


def test_the_cue_is_the_right_name_for_one_group_and_a_wrong_one_for_the_other():
    dataset = toy_trainer("ZeroshotCLIP", "DATASET.CUE", True).dataset
    for item in dataset.test:
        text = item.alteration.keywords["text"]
        assert (text == item.classname.replace("_", " ")) == (item.group == RIGHT)
    assert 80 < sum(item.group == WRONG for item in dataset.test) < 120
    cued, plain = (dataset.read(item) for item in (dataset.test[0], dataset.test[0].original))
    differs = np.array(cued) != np.array(plain.resize(cued.size))
    assert differs[:60].any() and not differs[60:].any() and not dataset.official


def test_explain_takes_a_folder(cli, sketches, tmp_path):
    for name in ("a.png", "deep/a.png"):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sketches[0].read_bytes())
    flags = ("--classes", "circle", "star", "--backbone", "toy", "--set", "N_VIEWS", 4)
    done = cli("explain", tmp_path / "photos", *flags, "--output", tmp_path / "out")
    assert [Path(line).is_file() for line in set(done.out.split())] == [True, True]


def test_a_few_errors_prove_nothing_about_confidence():
    before = run_of([1] * 3 + [0] * 97, [0] * 100)
    surer = Answers([row._replace(confidence=0.99) for row in before.rows])
    change = bias._confidence(Comparison(before, surer), "B")["Difference"]
    assert "cannot tell" in bias._confidence_in_words(change["Confidence when wrong (%)"])
