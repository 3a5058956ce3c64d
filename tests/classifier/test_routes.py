"""Every task, with every combination of features, gives the same answers by every route."""

import csv
import itertools
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from inspection import fit_flags, make_parts
from PIL import Image
from safetensors.numpy import load_file

from cliptune import Classifier, CliptuneError, ImageClassifier
from cliptune.data.toy_pictures import toy_folder
from cliptune.heads import choice, copies
from cliptune.report.runs import read_predictions
from manual import examples
from support import REPO
from transformers_models import save_tiny_dino

SHAPES = ["circle", "flower", "star"]
PRIOR = {"circle": 1, "flower": 30, "star": 1}
# Each feature as flags of `fit`, and as arguments of the estimator.
FEATURES = {
    "several": ("--multi-label", {"multi_label": True}),
    "pool": ("--pool pool", {"pool": "pool"}),
    "prior": ("--prior prior.json", {"prior": PRIOR}),
    "recall": ("--recall star=0.9", {"recall": {"star": 0.9}}),
    "reject": ("--reject 0.2", {"reject": 0.2}),
    "precision": ("--min-precision circle=0.9", {"precision": {"circle": 0.9}}),
    "linear": ("--linear", {"options": {"KERNEL": False}}),
    "two encoders": ("--encoder dino", {"encoder": "dino"}),
    "trained": ("--methods CoOp --epochs 1", {}),
}
EVERY = [
    tuple(itertools.compress(FEATURES, chosen))
    for chosen in itertools.product((0, 1), repeat=5)
    if not (chosen[0] and chosen[2])
]
EXPORTED = [
    ("pool", "prior", "recall", "reject", "precision"),
    ("several", "pool", "recall", "reject", "precision"),
    ("pool", "recall", "reject", "two encoders"),
    ("prior", "recall", "reject", "trained"),
]
OTHERS = [("prior", "recall", "linear"), ("several", "recall", "linear"), ("prior", "trained")]
QUICK = [("prior", "recall", "linear"), ("several", "pool", "recall", "reject")]


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    """Sketches to learn from, and new ones with some of shapes that are no class."""
    monkeypatch.chdir(tmp_path)
    for name in ("COPY_SHARE", "FRAME_SHARE", "IDENTICAL"):  # The toy sees nothing but the shape.
        monkeypatch.setattr(copies, name, 1e-7)
    for shape in SHAPES:
        files = sorted(toy_folder().glob(f"test/{shape}/*"))
        for folder, own in (("photos", files[:10]), ("pool", files[10:16]), ("new", files[16:])):
            Path(folder, shape).mkdir(parents=True)
            for file in own:
                shutil.copy(file, copy := Path(folder, shape, f"{shape} {file.name}"))
                if file is own[-1]:  # So wide that a backbone's crop would lose some of it.
                    Image.open(copy).resize((90, 40)).save(copy)
    for file in toy_folder().glob("test/*/00.png"):
        if file.parent.name not in SHAPES:
            shutil.copy(file, f"new/circle/{file.parent.name}.png")
    Path("prior.json").write_text(json.dumps(PRIOR))
    return sorted(Path("new").glob("*/*"))


def of_predictions(found):
    return [one.name for one in found], np.stack([one.probabilities for one in found])


def of_json(done):
    records = json.loads(done.out)
    shares = [{one["class"]: one["probability"] for one in own["top"]} for own in records]
    return [own["class"] for own in records], [[own[one] for one in SHAPES] for own in shares]


def of_estimator(estimator, pictures, rejected):
    """A row of zeros cannot tell an unknown picture from one of no class."""
    answers = estimator.predict(pictures).tolist()
    if estimator.multi_label:
        assert not any(any(answers[at]) for at in rejected)
        answers = ["|".join(itertools.compress(SHAPES, row)) for row in answers]
        answers = ["unknown" if at in rejected else one for at, one in enumerate(answers)]
    return answers, estimator.predict_proba(pictures)


def of_table(path):
    rows = list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))
    shares = [
        {row[f"top{k}"]: float(row[f"top{k}_probability"]) for k in (1, 2, 3)} for row in rows
    ]
    return [row["class"] for row in rows], [[own[one] for one in SHAPES] for own in shares]


def of_onnx(path, pictures):
    """As the manual's program reads it."""
    session = onnxruntime.InferenceSession(path)
    about = {
        key: json.loads(one) for key, one in session.get_modelmeta().custom_metadata_map.items()
    }
    pixels = [np.array(Image.open(one).convert("RGB").resize((32, 32), 3)) for one in pictures]
    shares, scores = session.run(["probabilities", "familiarity"], {"pixels": np.stack(pixels)})
    chosen = shares > 0.5 if about.get("multi_label") else shares == shares.max(1, keepdims=True)
    names = ["|".join(itertools.compress(about["labels"], row)) for row in chosen]
    return np.where(scores < about["unknown_below"], "unknown", names).tolist(), shares


@pytest.mark.parametrize(
    "features",
    [
        pytest.param(
            one, id=", ".join(one) or "plain", marks=[pytest.mark.slow] * (one not in QUICK)
        )
        for one in (*EVERY, *EXPORTED, *OTHERS)
    ],
)
def test_one_classifier_by_every_route(features, pictures, cli, tiny_vit, monkeypatch):
    backbone, method = "toy", "CoOp" if "trained" in features else "Auto"
    if "two encoders" in features:
        backbone, _ = str(tiny_vit), save_tiny_dino("dino")
    if {"two encoders", "trained"} & set(features):
        monkeypatch.setattr(choice, "winner", lambda names: list(names)[-1])
    flags = " ".join(FEATURES[one][0] for one in features).split()
    assert cli("fit", "photos", "--backbone", backbone, *flags, "--output", "mine").code == 0
    loaded = Classifier.load("mine")
    names, probabilities = of_predictions(loaded.predict(pictures))
    rejected = [at for at, name in enumerate(names) if name == "unknown"]
    assert loaded.method == method and bool(rejected) == ("reject" in features), names

    loaded.save("saved.pt")
    assert cli("predict", *pictures, "--classifier", "mine", "--output", "all.csv").code == 0
    as_json = "predict", *pictures, "--format", "json"
    routes = {
        "--classifier": of_json(cli(*as_json, "--classifier", "mine")),
        "--prompt": of_json(cli(*as_json, "--prompt", "mine")),
        "--output": of_table("all.csv"),
        "prompt=": of_predictions(Classifier(SHAPES, backbone, method, "mine").predict(pictures)),
        "saved": of_predictions(Classifier.load("saved.pt").predict(pictures)),
        "pickled": of_predictions(pickle.loads(pickle.dumps(loaded)).predict(pictures)),
        "bytes": of_predictions(loaded.predict([one.read_bytes() for one in pictures])),
        "estimator": of_estimator(ImageClassifier.load("mine"), pictures, rejected),
    }
    if method == "Auto":
        settings = {key: one for name in features for key, one in FEATURES[name][1].items()}
        X = sorted(Path("photos").glob("*/*"))
        fitted = ImageClassifier(backbone=backbone, **settings).fit(X, [x.parent.name for x in X])
        routes["fitted in Python"] = of_estimator(fitted, pictures, rejected)
        goals = vars(loaded._model.config.goals)
        moved = Classifier.load("mine").decide(prior="even", recall={}, reject=0).decide(**goals)
        routes["moved there"] = of_predictions(moved.predict(pictures))
    if features in EXPORTED:
        assert cli("export", "mine").code == 0
        routes["ONNX"] = of_onnx("classifier.onnx", pictures)
    for route, (theirs, shares) in routes.items():
        assert theirs == names, route
        assert np.array(shares) == pytest.approx(probabilities, abs=1e-3), route

    if "linear" in features:
        assert cli("export", "mine", "--output", "mine.safetensors").code == 0
        matrix = load_file("mine.safetensors")
        logits = np.stack([one.logits for one in loaded.predict(pictures)])
        assert loaded.embed(pictures) @ matrix["weight"].T + matrix["bias"] == pytest.approx(
            logits, abs=1e-3
        )

    # A run has one label a picture and no "unknown", and so gives these answers or refuses.
    shutil.copytree("new", "data/test"), shutil.copytree("photos", "data/train")
    run = "--trainer", method, "--eval-only", "--model-dir", "mine", "--backbone", backbone
    done = cli(
        "train", *run, "--dataset-config-file", "folder", "--root", "data", "--output-dir", "run"
    )
    assert done.code == bool({"several", "reject", "two encoders", "trained"} & set(features))
    if done.code:
        assert "`cliptune predict`" in done.err
    else:
        rows = read_predictions(Path("run"))
        assert [row.prediction_name for row in rows] == names
        assert [row.confidence for row in rows] == pytest.approx(probabilities.max(1), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags, settings",
    [
        ("--false-alarms 0.2", {"false_alarms": 0.2}),
        (
            "--recall 0.8 --set TILES 1x2",
            {"recall": 0.8, "options": {"TILES": "1x2"}},
        ),
    ],
)
def test_normal_or_not_by_every_route(flags, settings, cli, capsys):
    X = make_parts("parts", good=12, dot=3, bar=3)
    new = make_parts("others", seed=1, good=4, dot=2, bar=2)
    assert cli("fit", "parts", *fit_flags(), *flags.split(), "--output", "mine").code == 0
    found = (loaded := Classifier.load("mine")).predict(new)
    assert {one.name for one in found} == {"good", "anomalous"}
    assert all((one.kind in ("bar", "dot")) == (one.name == "anomalous") for one in found)

    fitted = ImageClassifier(backbone="dino", normal="good", **settings)
    fitted.fit(X, [x.parent.name for x in X]).save("saved.pt")
    assert fitted.predict(new).tolist() == [one.name for one in found]
    assert cli("predict", *new, "--classifier", "mine", "--output", "all.csv").code == 0
    as_json = "predict", *new, "--format", "json"
    goals = vars(loaded._model.config.goals)
    classifiers = {
        "fitted in Python": Classifier.load("saved.pt"),
        "estimator": ImageClassifier.load("mine")._decided,
        "pickled": pickle.loads(pickle.dumps(loaded)),
        "moved there": Classifier.load("mine").decide(false_alarms=0.5).decide(**goals),
    }
    if "TILES" in flags:
        assert cli("export", "mine", "--output", "mine.onnx").code == 0
        classifiers["ONNX"] = exported = Classifier.load("mine.onnx")
        (program,) = (code for _, code in examples(REPO / "docs/deploying.md") if "onnxr" in code)
        for file, one in zip(new, found, strict=True):
            shutil.copy(file, "photo.jpg")
            exec(program, {})
            assert capsys.readouterr().out.split()[-2] == one.name
        maps = [one.explain(new[0]).values for one in (exported, loaded)]
        assert maps[0].shape == (6, 12) and maps[0] == pytest.approx(maps[1], abs=1e-3)
    routes = {
        "--classifier": json.loads(cli(*as_json, "--classifier", "mine").out),
        "--prompt": json.loads(cli(*as_json, "--prompt", "mine").out),
        "--output": list(csv.DictReader(Path("all.csv").read_text("utf-8-sig").splitlines())),
        **{name: [own.to_dict() for own in one.predict(new)] for name, one in classifiers.items()},
    }
    for route, rows in routes.items():
        for row, one in zip(rows, found, strict=True):
            assert (row["class"], row.get("kind") or None) == (one.name, one.kind), route
            numbers = float(row["anomaly"]), float(row["probability"])
            assert numbers == pytest.approx((one.anomaly, one.probability), abs=1e-3), route


@pytest.mark.slow
def test_another_method_cannot_drop_a_decision(cli, pictures):
    assert cli("fit", "photos", "--backbone", "toy", "--recall", "star=0.9").code == 0
    with pytest.raises(CliptuneError, match="a prior or thresholds, which this use would drop"):
        Classifier(SHAPES, "toy", "ViewAverage", "classifier")
    assert (
        "would drop" in cli("predict", *pictures, "--prompt", "classifier", "--method", "ZERO").err
    )
