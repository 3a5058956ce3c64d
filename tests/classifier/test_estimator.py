"""`ImageClassifier` in scikit-learn's own tools, and adding to a classifier."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cliptune import Classifier, CliptuneError, ImageClassifier
from cliptune.backbone import ImageModel
from release.frozen import RELEASES

NAMES = {10: "circle", 9: "crescent"}


@pytest.fixture(scope="module")
def data(sketches):
    return np.array(list(map(str, sketches[:40]))), np.repeat(list(NAMES), 20)


@pytest.mark.slow
def test_it_is_an_estimator(data):
    (X, y), estimator = data, ImageClassifier(backbone="toy", names=NAMES)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    assert cross_val_score(estimator, X, y, cv=2, scoring="roc_auc").min() > 0.9
    opened = FunctionTransformer(lambda paths: [Image.open(path) for path in paths])
    pipeline = make_pipeline(opened, clone(estimator)).fit(X[::4], y[::4])
    assert pipeline.classes_.tolist() == [9, 10] and pipeline.score(X, y) > 0.85
    by_paths = pickle.loads(pickle.dumps(estimator.fit(X[::4, None], y[::4])))
    assert by_paths.predict_proba(X) == pytest.approx(pipeline.predict_proba(X), abs=1e-4)
    assert by_paths.score(X, y) == np.mean(by_paths.predict(X) == y)
    assert by_paths.score(X, y.astype(float)) == by_paths.score(X, y)
    assert not hasattr(clone(estimator), "classes_")


@pytest.mark.slow
def test_none_is_a_picture_without_a_label(data):
    X, y = data[0], [NAMES[label] if at % 4 == 0 else None for at, label in enumerate(data[1])]
    estimator = ImageClassifier(backbone="toy").fit(X, y)
    assert estimator.summary_.chosen.endswith("pool") and estimator.summary_.held_out == 10
    as_pool = ImageClassifier(backbone="toy", pool=X).fit(X[::4], y[::4])
    assert as_pool.predict_proba(X) == pytest.approx(estimator.predict_proba(X), abs=1e-3)
    assert cross_val_score(estimator, X, y, cv=KFold(2, shuffle=True, random_state=1)).min() > 0.7


@pytest.mark.slow
def test_several_labels_as_lists_or_as_columns(data):
    X, lists = data[0][::2], [["circle", "shape"]] * 10 + [["shape"]] * 5 + [[]] * 5
    columns = np.array([[name in own for name in ("shape", "circle")] for own in lists], int)
    first = ImageClassifier(backbone="toy", multi_label=True).fit(X, lists)
    second = ImageClassifier(["shape", "circle"], backbone="toy", multi_label=True).fit(X, columns)
    assert first.predict_proba(X) == pytest.approx(second.predict_proba(X)[:, ::-1], abs=1e-3)
    assert first.score(X, lists) == np.mean((second.predict(X) == columns).all(1)) > 0.6
    second.set_params(classes=["circle", "shape"]).fit(X, columns[:, ::-1])
    assert first.predict_proba(X) == pytest.approx(second.predict_proba(X), abs=1e-3)
    with pytest.raises(CliptuneError, match="name the columns"):
        ImageClassifier(backbone="toy", multi_label=True).fit(X, columns)
    with pytest.raises(CliptuneError, match="multi_label=True"):
        ImageClassifier(backbone="toy").fit(X, lists)


@pytest.mark.parametrize(("y", "message"), [([0, 1, -1], "Is -1 a class"), ([0, 1, "a"], "mix")])
def test_labels_that_could_be_misread_are_refused(y, message, data):
    with pytest.raises(CliptuneError, match=message):
        ImageClassifier(backbone="toy").fit(data[0][:3], y)


@pytest.mark.slow
def test_adding_needs_neither_the_old_pictures_nor_the_cache(sketches, tmp_path, monkeypatch):
    old = [shutil.copy(path, tmp_path / f"{at}.png") for at, path in enumerate(sketches[:40:4])]
    pictures, labels = [*sketches[:40:4], *sketches[40:44]], ["x"] * 5 + ["y"] * 5 + ["a"] * 4
    names = {"x": "circle", "y": "crescent", "a": "cross"}
    mislabelled = ["y", *labels[1:10]]
    Classifier([*"xy"], "toy", "Auto", names=names).fit(old, mislabelled).save(tmp_path / "it.pt")
    whole = Classifier([*"xya"], "toy", "Auto", names=names)
    whole.fit(
        pictures[1:10] + pictures[:1] + pictures[10:], labels[1:10] + labels[:1] + labels[10:]
    )
    expected = np.stack([one.probabilities for one in whole.predict(sketches[:60])])

    for path in old:
        path.unlink()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    encoded, encode = [], ImageModel.encode_images
    monkeypatch.setattr(ImageModel, "encode_images", lambda *x: encoded.extend(x[1]) or encode(*x))
    loaded = ImageClassifier.load(tmp_path / "it.pt").set_params(names=names)
    loaded.partial_fit(pictures[:1] + pictures[10:], labels[:1] + labels[10:])
    assert len(encoded) == 5 and loaded.classes_.tolist() == ["a", "x", "y"]
    assert loaded.predict_proba(sketches[:60]) == pytest.approx(expected[:, [2, 0, 1]], abs=1e-3)


def test_a_classifier_without_its_examples_cannot_be_added_to(sketches):
    classifier = Classifier.load(RELEASES[1] / "chosen.pt")
    with pytest.raises(CliptuneError, match="Fit on all pictures"):
        classifier.add(sketches[:1], classifier.classnames[:1])
