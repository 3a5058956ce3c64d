"""What the commands do, from Python."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from cliptune import Classifier, CliptuneError, ImageClassifier
from cliptune.heads import choice, copies, suggestions
from cliptune.prompts import open_checkpoint
from release.frozen import RELEASES
from transformers_models import save_tiny_dino

SHAPES = ["circle", "crescent", "cross"]


@pytest.fixture(autouse=True)
def no_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("COPY_SHARE", "FRAME_SHARE", "IDENTICAL"):  # The toy sees nothing but the shape.
        monkeypatch.setattr(copies, name, 1e-7)


@pytest.fixture
def data(sketches):
    return sketches[:60:4], [one.parent.name for one in sketches[:60:4]]


def test_groups_are_held_out_together(data):
    (X, y), estimator = data, ImageClassifier(backbone="toy", pool=[])
    plain = estimator.fit(X, y).summary_.estimate
    grouped = estimator.fit(X, y, groups=[at // 3 for at in range(15)]).classifier_._model.config
    assert grouped.held_out.blocks.bincount().tolist() == [3] * 5 and plain.accuracy > 80
    with pytest.raises(CliptuneError, match="15 pictures and 2 groups"):
        estimator.fit(X, y, groups=[1, 2])


def test_suggestions_are_the_commands_and_count_as_picked(cli, sketches):
    Path("photos").mkdir()
    truth = {
        shutil.copy(one, f"photos/{at:02}.png"): one.parent.name
        for at, one in enumerate(sketches[:60])
    }
    estimator = ImageClassifier(SHAPES, backbone="toy", pool="photos")
    first = estimator.suggest("photos", 9)
    assert (
        cli("suggest", "photos", "--count", 9, "--classes", *SHAPES, "--backbone", "toy").code == 0
    )
    rows = [line.split(",") for line in Path("labels.csv").read_text().splitlines()[1:]]
    assert [[f"photos/{one.picture.name}", one.guess.name, one.reason] for one in first] == [
        [row[0], *row[2:4]] for row in rows
    ]
    estimator.fit(first, [truth[f"photos/{one.picture.name}"] for one in first])
    assert estimator.summary_.estimate is None
    later = estimator.suggest("photos", 8)
    assert {one.picture for one in first}.isdisjoint(one.picture for one in later)
    assert [one.reason for one in later].count("random") == 2


def test_only_a_class_with_no_label_anywhere_is_sought_by_its_name(sketches, monkeypatch):
    asked, suggest = [], suggestions.suggest
    monkeypatch.setattr(suggestions, "suggest", lambda *own: asked.append(own[-1]) or suggest(*own))
    estimator, others = ImageClassifier(SHAPES, backbone="toy"), sketches[1:60:2]
    estimator.suggest(others, 4)
    estimator.fit(sketches[:40:4], [one.parent.name for one in sketches[:40:4]]).suggest(others, 4)
    assert asked[0].shape == (30, 3) and asked[1].equal(asked[0][:, 2:])


def test_search_by_words_or_by_a_picture_of_any_kind(sketches):
    estimator, images = ImageClassifier(backbone="toy"), [Image.open(one) for one in sketches[:60]]
    found = estimator.search(sketches[:60], "a photo of a cross.", 5)
    assert {one.parent.name for one, _ in found} == {"cross"}
    by_file = estimator.search(sketches[:60], str(sketches[25]), 3)
    in_memory = estimator.search(images, images[25], 3)
    assert [images[sketches.index(one)] for one, _ in by_file] == [one for one, _ in in_memory]
    assert sketches[25] not in dict(by_file) and by_file[0][0].parent.name == "crescent"


@pytest.mark.parametrize("multi_label", [False, True])
def test_removing_a_class_is_fitting_without_it(data, multi_label):
    (X, y), settings = data, {"backbone": "toy", "multi_label": multi_label}
    removed = ImageClassifier(recall={"crescent": 0.5}, **settings).fit(X, y).remove("crescent")
    kept = [(x, "" if one == "crescent" else one) for x, one in zip(X, y, strict=True)]
    kept = [pair for pair in kept if multi_label or pair[1]]
    without = ImageClassifier(**settings).fit(*zip(*kept, strict=True))
    assert removed.classes_.tolist() == ["circle", "cross"] and not removed.summary_.thresholds
    assert removed.predict_proba(X) == pytest.approx(without.predict_proba(X), abs=1e-4)
    with pytest.raises(CliptuneError, match="from 2 to"):
        removed.remove("cross")


def test_a_bad_picture_need_not_fail_a_list(sketches):
    classifier = Classifier(SHAPES, "toy", "ZeroshotCLIP")
    cut = Image.open(io.BytesIO(sketches[0].read_bytes()[:200]))
    given = [
        "gone.png",
        sketches[0],
        b"<html>",
        cut,
        np.zeros((2, 2, 7)),
        sketches[40].read_bytes(),
    ]
    found = classifier.predict(given, return_errors=True)
    assert [getattr(one, "name", None) for one in found] == [
        None,
        "circle",
        None,
        None,
        None,
        "cross",
    ]
    for error, words in zip(
        [found[0], *found[2:5]], ("gone.png", "not a picture", "truncated", "shape"), strict=True
    ):
        assert isinstance(error, CliptuneError) and words in str(error)
    record = json.loads(json.dumps(found[1].to_dict(top=2)))
    assert record["top"][0] == {
        "class": "circle",
        "probability": pytest.approx(record["probability"]),
    }
    assert len(record["top"]) == 2 and record["familiarity"] == found[1].familiarity


def test_a_large_jpeg_gives_one_answer_as_a_path_and_as_bytes(data):
    noise = np.random.default_rng(0).integers(0, 256, (800, 800, 3), np.uint8)
    Image.fromarray(noise).save("large.jpg")
    classifier = Classifier(SHAPES, "toy", "Auto").fit(*data)
    path, content = classifier.predict([Path("large.jpg"), Path("large.jpg").read_bytes()])
    assert path.logits == pytest.approx(content.logits, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"classes": SHAPES}, {"names": dict(zip(SHAPES, SHAPES, strict=True))}]
)
def test_wrappers_that_number_the_labels_leave_it_the_words(data, given):
    (X, y), estimator = (
        data,
        ImageClassifier(backbone="toy", prior=dict.fromkeys(SHAPES, 1), **given),
    )
    X, folds = np.array(X), KFold(2, shuffle=True, random_state=0)
    expected = estimator.fit(X, y).predict_proba(X)
    voting = VotingClassifier([("ours", estimator)], voting="soft").fit(X, y)
    assert voting.predict_proba(X) == pytest.approx(expected, abs=0.02)
    assert voting.estimators_[0].classifier_.classnames == SHAPES
    held_out = cross_val_predict(estimator, X, y, cv=folds, method="predict_proba")
    assert np.mean(np.array(SHAPES)[held_out.argmax(1)] == y) > 0.8


@pytest.mark.parametrize(("classes", "y"), [(SHAPES[::-1], [0, 1, 2]), (SHAPES, [0, 1, 1])])
def test_numbers_that_could_count_the_classes_in_two_ways_are_refused(data, classes, y):
    with pytest.raises(CliptuneError, match="those that occur, sorted"):
        ImageClassifier(classes, backbone="toy").fit(data[0], y * 5)


def test_it_remembers_what_it_learned_from_and_the_method_that_was_asked_for(data, monkeypatch):
    (X, y), classifier = data, Classifier(SHAPES, "toy", "Auto")
    classifier.fit(X[1:], y[1:]).add(X[:1], y[:1]).remove("cross").save("it.pt")
    assert len(set(open_checkpoint("it.pt").metadata["trained_on"])) == 15
    with monkeypatch.context() as patch:
        patch.setattr(choice, "winner", lambda names: list(names)[-1])
        assert classifier.fit(X[3:7], y[3:7], 1, methods=["CoOp"]).summary.chosen == "CoOp"
    assert classifier.fit(X[:10], y[:10]).summary.chosen.startswith("Zero-shot")


def test_an_earlier_classifier_shows_no_figures_of_another_decision(monkeypatch):
    monkeypatch.chdir(RELEASES[2])  # Its second encoder is a folder there.
    classifier = Classifier.load(RELEASES[2] / "fitted/thresholds")
    assert classifier.summary.thresholds and classifier.summary.estimate
    assert not classifier.decide(recall={}).summary.thresholds and not classifier.summary.estimate


def test_bare_numbers_are_warned_of_and_any_random_state_serves(data):
    estimator = ImageClassifier(backbone="toy", random_state=np.random.RandomState(0), reject=0.3)
    with pytest.warns(UserWarning, match="give those as `classes`"):
        estimator.fit(data[0], np.unique(data[1], return_inverse=True)[1])
    assert set(estimator.predict(data[0])) == {-1, 0, 1, 2}
    assert -1 not in estimator.set_params(reject=0).predict(data[0])


@pytest.mark.parametrize("columns", [2, 3])
def test_scikit_learns_scorers_take_several_labels(data, columns):
    y = (np.array(data[1])[:, None] == SHAPES[:columns]).astype(int)
    estimator = ImageClassifier(SHAPES[:columns], backbone="toy", multi_label=True)
    folds = KFold(2, shuffle=True, random_state=1)
    scores = cross_val_score(
        estimator, data[0], y, cv=folds, scoring="average_precision", error_score="raise"
    )
    assert scores.min() > 0.7


def test_adding_refuses_another_encoder_than_the_kept_features_are_from(data, tiny_vit):
    save_tiny_dino("dino")
    fitted = Classifier(SHAPES, str(tiny_vit), "Auto", options={"ENCODER": "dino"}).fit(*data)
    fitted.save("it.pt")
    config = json.loads((file := Path("dino/preprocessor_config.json")).read_text())
    file.write_text(json.dumps(config | {"image_mean": [0, 0, 0]}))
    with pytest.raises(CliptuneError, match="another preprocessing"):
        Classifier.load("it.pt").add(data[0][:1], data[1][:1])
