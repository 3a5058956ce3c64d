import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from cliptune.report.evaluator import Classification
from cliptune.report.metrics import (
    accuracy_interval,
    calibration,
    classification_metrics,
    group_metrics,
)


def measured(labels, probabilities):
    ranks = (probabilities > probabilities[np.arange(len(labels)), labels, None]).sum(axis=1)
    names = [f"class {i}" for i in range(probabilities.shape[1])]
    return classification_metrics(
        labels, probabilities.argmax(axis=1), probabilities.max(axis=1), ranks, names
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seed=st.integers(0, 10**6), images=st.integers(1, 200), classes=st.integers(3, 12))
def test_metrics_agree_with_scikit_learn(seed, images, classes):
    rng = np.random.default_rng(seed)
    labels, probabilities = (
        rng.integers(classes, size=images),
        rng.dirichlet([0.5] * classes, images),
    )
    predictions, present = probabilities.argmax(axis=1), np.unique(labels)

    ours = json.loads(json.dumps(measured(labels, probabilities)))

    assert next(iter(ours)) == "accuracy"
    assert ours["accuracy"] == pytest.approx(100 * sk.accuracy_score(labels, predictions))
    top5 = sk.top_k_accuracy_score(labels, probabilities, k=5, labels=range(classes))
    assert ours["top5_accuracy"] == pytest.approx(100 * top5)
    f1 = sk.f1_score(labels, predictions, average="macro", labels=present)
    assert ours["macro_f1"] == pytest.approx(100 * f1)
    recalls = sk.recall_score(labels, predictions, average=None, labels=present)
    assert [row["accuracy"] for row in ours["per_class"]] == pytest.approx(100 * recalls)
    assert [row["label"] for row in ours["per_class"]] == present.tolist()

    hits, confidences = labels == predictions, probabilities.max(axis=1)
    accuracy, confidence = calibration_curve(hits, confidences, n_bins=20, pos_label=True)
    bins = calibration(hits, confidences)
    assert bins.accuracy == pytest.approx(accuracy)
    assert bins.confidence == pytest.approx(confidence)


@given(correct=st.integers(0, 500), wrong=st.integers(1, 500))
def test_the_interval_agrees_with_scipy(correct, wrong):
    for hits in (correct, correct + wrong):
        theirs = binomtest(hits, correct + wrong).proportion_ci(method="wilson")
        expected = (100 * theirs.low, 100 * theirs.high)
        assert accuracy_interval(hits, correct + wrong) == pytest.approx(expected, abs=1e-9)


def test_macro_f1_of_a_worked_case():
    # 2 * right / (images + predicted) is 4/5 and 2/3. The third class has no image.
    labels, predictions = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 2, 1, 2])
    ours = classification_metrics(labels, predictions, np.ones(5), np.ones(5), "abc")
    assert ours["macro_f1"] == pytest.approx(100 * (4 / 5 + 2 / 3) / 2)


def test_calibration_error_of_a_worked_case():
    # Confidence and accuracy: 0.98 and 1/2 in the last bin; 0.5 and 1; in the next, 0.52 and 0.
    bins = calibration(np.array([True, False, True, False]), np.array([1.0, 0.96, 0.5, 0.52]))
    assert bins.expected_error == pytest.approx(100 * (2 * 0.48 + 0.5 + 0.52) / 4)


def test_groups_weigh_equally_whatever_their_size():
    labels, predictions = np.zeros(7, int), np.array([0, 0, 0, 1, 0, 1, 1])
    ours = group_metrics(labels, predictions, ["land"] * 4 + ["water"] * 2 + [""])
    assert {name: g["accuracy"] for name, g in ours["per_group"].items()} == {
        "land": 75,
        "water": 50,
    }
    assert (ours["worst_group_accuracy"], ours["mean_group_accuracy"]) == (50, 62.5)
    assert group_metrics(labels, predictions, [""] * 7) == {}


@pytest.mark.parametrize(
    ("correct", "total", "classes", "warned"),
    [
        (100, 10_000, 1000, True),  # ImageNet-V2 with its folders sorted as text
        (52, 100, 2, True),
        (522, 3333, 100, False),  # zero-shot on aircraft: poor, but no accident
        (1919, 8100, 10, False),
        (3, 3, 2, False),
        (1, 10, 100, False),  # too few images to be sure of, but ten times chance
        (7, 10, 2, False),
        (5800, 10_000, 2, False),
        (0, 100, 2, False),  # below it, and said so
    ],
)
def test_accuracy_near_chance_is_warned_of(caplog, correct, total, classes, warned):
    evaluator = Classification(None, dict.fromkeys(range(classes), "x"))
    predictions = (torch.arange(total) >= correct).long()
    evaluator.process(torch.eye(2)[predictions], torch.zeros(total, dtype=torch.long))
    evaluator.evaluate()
    assert ("near chance" in caplog.text) == warned
    assert ("below chance" in caplog.text) == (correct == 0)
