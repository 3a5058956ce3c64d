"""`fit` with further features, several labels a picture, a prior and thresholds."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import average_precision_score, confusion_matrix

from cliptune import Classifier, CliptuneError
from cliptune.classifier.model import head_model
from cliptune.classifier.model.loading import read_config
from cliptune.heads import choice, copies, one_label
from cliptune.report.runs import read_predictions, read_results
from manual import examples
from support import REPO
from transformers_models import save_tiny_dino

TOY = ("--backbone", "toy")
(PROGRAM,) = (code for _, code in examples(REPO / "docs/deploying.md") if "onnxruntime" in code)


@pytest.fixture(autouse=True)
def photos(sketches, tmp_path, monkeypatch):
    """Twenty circles, ten crescents and five crosses, in class folders."""
    monkeypatch.chdir(tmp_path)
    # The toy sees nothing but the shape, and would take most pictures for copies.
    for name in ("COPY_SHARE", "FRAME_SHARE", "IDENTICAL"):
        monkeypatch.setattr(copies, name, 1e-7)
    for path in [*sketches[:30], *sketches[40:45]]:
        Path("photos", path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("photos", path.parent.name))
    return sorted(Path("photos").glob("*/*"))


def logits_of(folder, pictures):
    return np.stack([one.logits for one in Classifier.load(folder).predict(pictures)])


def onnx_outputs(path, pictures, name):
    pixels = [np.array(Image.open(one).convert("RGB").resize((32, 32), 3)) for one in pictures]
    return onnxruntime.InferenceSession(path).run([name], {"pixels": np.stack(pixels)})[0]


@pytest.mark.slow
def test_two_encoders_are_stored_checked_and_exported(cli, tiny_vit, photos, monkeypatch):
    save_tiny_dino("dino")
    monkeypatch.setattr(choice, "COSTLY_GAIN", -0.9)
    monkeypatch.setattr(one_label, "stack", lambda seen, *_: torch.ones(len(seen.logits)) / 9)
    flags = "--backbone", tiny_vit, "--encoder", "dino", "--prior", "labelled"
    assert "Chosen: Zero-shot + Gaussian, two encoders\n" in cli("fit", "photos", *flags).out
    stored = read_config(Path("classifier"))
    assert [one.blocks for one in stored.encoders] == [[1, 2], []]
    assert stored.learned.weights["weight"].shape[1] == stored.examples.features.shape[1]
    assert cli("export", "classifier", "--output", "it.onnx").code == 0
    expected = logits_of("classifier", photos)
    assert onnx_outputs("it.onnx", photos, "logits") == pytest.approx(expected, abs=2e-3)
    assert "--linear" in cli("export", "classifier", "--output", "a.safetensors").err
    evaluate = "--trainer", "Auto", "--eval-only", "--model-dir", "classifier", "--root", "photos"
    refused = cli("train", *evaluate, "--dataset-config-file", "folder", "--backbone", tiny_vit)
    assert "reads more of a picture" in refused.err

    shutil.move("dino", "moved")
    predict = "predict", photos[0], "--classifier", "classifier"
    monkeypatch.setattr("cliptune.backbone.image_only.folder_of", Path)
    assert "--set ENCODER" in cli(*predict).err
    assert cli(*predict, "--set", "ENCODER", "moved").code == 0
    assert "as an image encoder" in cli("fit", "photos", *flags, "--output", "other").err


@pytest.mark.slow
def test_without_its_default_encoder_it_goes_on_and_says_so(cli, tiny_vit, monkeypatch):
    def offline(name):
        raise CliptuneError(f"Cannot load {name}: huggingface.co cannot be reached.")

    monkeypatch.setattr(head_model, "MIN_PIXELS_FOR_DEFAULT", 32)
    monkeypatch.setattr("cliptune.backbone.image_only.folder_of", offline)
    done = cli("fit", "photos", "--backbone", tiny_vit)
    assert done.code == 0 and "cannot be reached" in done.err and "middle blocks" in done.out
    assert "No second encoder was tried: facebook/dinov2-small" in done.out
    plain = "--encoder", "none", "--set", "MIDDLE_BLOCKS", "False", "--overwrite"
    done = cli("fit", "photos", "--backbone", tiny_vit, *plain)
    assert "encoder" not in done.out + done.err and "middle" not in done.out


@pytest.mark.slow
def test_a_prior_moves_the_logits_by_its_logarithm_and_a_matrix_keeps_it(cli, photos, monkeypatch):
    Path("shares.csv").write_text("class;count\nCrescent;60\ncircle;30\ncross;10\n")
    for name, prior in (("even", "even"), ("file", "shares.csv"), ("labelled", "Labeled")):
        assert cli("fit", "photos", *TOY, "--linear", "--prior", prior, "--output", name).code == 0
    for name, shares in (("file", [0.3, 0.6, 0.1]), ("labelled", np.array([21, 11, 6]) / 38)):
        moved = logits_of(name, photos) - logits_of("even", photos)
        assert moved == pytest.approx(np.log(3 * np.tile(shares, (35, 1))), abs=1e-4)
    assert cli("export", "file", "--output", "classifier.safetensors").code == 0
    matrix, features = load_file("classifier.safetensors"), Classifier.load("file").embed(photos)
    exported = features @ matrix["weight"].numpy().T + matrix["bias"].numpy()
    assert exported == pytest.approx(logits_of("file", photos), abs=1e-3)
    assert cli("predict", photos[0], "--classifier", "even", "--output", "a.csv").code == 0
    other = cli("predict", photos[1], "--classifier", "file", "--output", "a.csv")
    assert "another classifier" in other.err


@pytest.mark.slow
def test_a_pools_prior_and_a_threshold_and_the_reports_tables(cli, photos, sketches):
    Path("pool").mkdir()
    for path in sketches[30:40]:
        shutil.copy(path, "pool")
    done = cli("fit", "photos", *TOY, "--pool", "pool", "--prior", "pool", "--output", "plain")
    assert float(re.search(r"The prior is: .*crescent ([\d.]+)%", done.out)[1]) > 60

    for path in photos[20:23]:  # Now a class can be found whole only by taking in another.
        shutil.move(path, f"photos/circle/odd {path.name}")
    done = cli("fit", "photos", *TOY, "--recall", "circle=95%")
    assert "Recall of circle: 85.2 to 100.0% (95% interval), from 23 of 23 held-out" in done.out
    crescents = sketches[30:40]
    before, after = (logits_of(one, crescents).argmax(1) == 0 for one in ("plain", "classifier"))
    assert not before.any() and after.any()

    rows, page = read_predictions(Path("classifier")), Path("classifier/report.html").read_text()
    counts = confusion_matrix([row.label for row in rows], [row.prediction for row in rows])
    cells = re.findall(
        r"<td[^>]*>(\d*)</td>", page.partition("<tbody>")[2].partition("</tbody>")[0]
    )
    assert (
        [int(cell or 0) for cell in cells]
        == counts.flatten().tolist()
        != counts.T.flatten().tolist()
    )
    shares = [(counts[at, at], counts.sum(axis)[at]) for at in range(3) for axis in (1, 0)]
    assert re.findall(r"\((\d+) of (\d+)\)", page) == [tuple(map(str, one)) for one in shares]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recall 0.9", "Name the class"),
        ("--recall cirle=0.9", "Did you mean 'circle'"),
        ("--recall cross=0.9 --min-precision cross=0.9", "one threshold"),
        ("--recall cross=0.9 --shots 1", "no picture of cross to set a threshold on"),
        ("--prior pool", "Give them as --pool"),
        ("--prior evn", "Did you mean 'even'"),
        ("--prior shares.json", "lacks crescent"),
        ("--multi-label --prior labelled", "Leave --prior out"),
        ("--multi-label --methods CoOp", "one label each"),
    ],
)
def test_what_cannot_be_honoured_is_refused(flags, message, cli):
    Path("shares.json").write_text('{"circle": 1, "cross": 2}')
    assert message in cli("fit", "photos", *TOY, *flags.split()).err
    assert not Path("classifier/classifier.pt").exists()


@pytest.mark.slow
def test_several_labels_from_the_table_to_the_export(cli, sketches, capsys):
    names = ["circle|round"] * 20 + ["round"] * 20 + ["none"] * 20
    rows = [
        (shutil.copy(sketches[at], f"{at}.png"), names[at], "test" if at % 10 > 7 else "train")
        for at in range(60)
    ]
    Path("l.csv").write_text("path,class,split\n" + "".join(",".join(row) + "\n" for row in rows))
    assert "Add --multi-label" in cli("fit", "l.csv", *TOY).err
    done = cli("fit", "l.csv", "--multi-label", *TOY, "--recall", "0.9")
    assert "Mean AP" in done.out and done.out.count("Recall of") == 2
    results = read_results(Path("classifier"))
    tested = [row for row in rows if row[2] == "test"]
    truth = [[name in row[1] for name in ("circle", "round")] for row in tested]
    expected = average_precision_score(truth, logits_of("classifier", [row[0] for row in tested]))
    assert results["test"]["mean_average_precision"] == pytest.approx(100 * expected)
    assert results["mean_average_precision"] > 90
    assert "Average precision" in Path("classifier/report.html").read_text()
    assert {row.label_name for row in read_predictions(Path("classifier"))} == {r[1] for r in rows}

    pictures = [path for path, *_ in rows]
    assert cli("predict", *pictures, "--classifier", "classifier", "--output", "a.csv").code == 0
    answers = [row["class"] for row in csv.DictReader(Path("a.csv").read_text().splitlines())]
    assert sum((one or "none") == row[1] for one, row in zip(answers, rows, strict=True)) > 50
    shutil.copy("21.png", "1.png")
    assert cli("predict", "1.png", "--classifier", "classifier", "--output", "a.csv").code == 0
    assert Path("a.csv").read_text().splitlines()[2].startswith("1.png,round,")

    assert cli("export", "classifier", "--output", "mine.onnx").code == 0
    expected = 1 / (1 + np.exp(-logits_of("classifier", pictures)))
    assert onnx_outputs("mine.onnx", pictures, "probabilities") == pytest.approx(expected, abs=1e-3)
    shutil.copy(pictures[answers.index("circle|round", 2)], "photo.jpg")
    exec(PROGRAM, {})
    assert capsys.readouterr().out.startswith("circle|round ")

    assert cli("suggest", "photos", "--classifier", "classifier", "--count", 4).code == 0
    assert cli("compare", "classifier", "classifier").code == 0
    by_names = "--classes", "circle", "cross", "--multi-label", "--format", "json"
    [record] = json.loads(cli("predict", "0.png", *by_names, *TOY).out)
    above = [one["class"] for one in record["top"] if one["probability"] > 0.5]
    assert record["class"] == "|".join(sorted(above))


def test_pictures_that_all_look_like_copies_are_held_out_by_the_users_groups(
    cli, photos, monkeypatch
):
    for name in ("COPY_DISTANCE", "IDENTICAL"):
        monkeypatch.setattr(copies, name, 2.0)
    rows = [f"{path},{path.parent.name},day {at % 5}" for at, path in enumerate(photos)]
    Path("days.csv").write_text("\n".join(["path,class,group", *rows]))
    cli("fit", "days.csv", "--output", "days", *TOY)
    assert read_results(Path("days"))["held_out"] == len(photos)
