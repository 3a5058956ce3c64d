"""What `fit` promises of its figures, and what it leaves alone in its folder."""

import json
import re
import shutil
from pathlib import Path

import pytest

from cliptune import Classifier
from cliptune.backbone.names import TOY_FOLDER
from cliptune.classifier.fitting.folder import alone_in
from cliptune.heads import copies
from cliptune.report.runs import read_results

FIT = "fit", "photos", "--backbone", "toy"
FOLDER = Path("classifier")


@pytest.fixture(autouse=True)
def photos(sketches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("COPY_SHARE", "FRAME_SHARE", "IDENTICAL"):  # The toy sees nothing but the shape.
        monkeypatch.setattr(copies, name, 1e-7)
    for path in [*sketches[:12], *sketches[20:32]]:
        Path("photos", path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("photos", path.parent.name))
    return sorted(Path("photos").glob("*/*"))


@pytest.mark.slow
def test_a_costly_threshold_states_its_price_and_blames_only_the_wrong_label(cli, sketches):
    shutil.copy(sketches[35], "photos/circle/planted.png")
    done = cli(*FIT, "--recall", "circle=0.95")
    alarms = float(re.search(r"False alarms: ([\d.]+)% of the other pictures", done.out)[1])
    assert alarms > 20 and "chance" not in done.err
    doubts = [one["path"] for one in read_results(FOLDER)["doubts"] if one["confidence"] > 0.8]
    page = (FOLDER / "report.html").read_text()
    assert doubts == ["circle/planted.png"] and "Recall against false alarms" in page
    assert page.partition("probably wrong")[2].partition("The names")[0].count("Labelled") == 1

    def circles(*flags):
        done = cli("predict", "photos/crescent", "--classifier", FOLDER, "--format", "json", *flags)
        return [one["class"] for one in json.loads(done.out)].count("circle"), done.err

    (before, _), (after, said) = circles(), circles("--recall", "circle=0.8")
    assert after == 0 < before and "False alarms: 0.0%" in said


def test_the_estimate_and_the_test_split_count_unknown_as_wrong(cli, sketches):
    Path("photos").rename("train"), Path("photos/test/circle").mkdir(parents=True)
    Path("train").rename("photos/train")
    for at, path in enumerate([*sketches[12:16], *sketches[100:104]]):
        shutil.copy(path, f"photos/test/circle/{at}.png")
    done, results = cli(*FIT, "--reject", 0.25), read_results(FOLDER)
    unknown = float(re.search(r"([\d.]+)% are answered unknown", done.out)[1])
    assert 20 <= unknown <= 30 and results["estimate"]["accuracy"] <= 100 - unknown + 0.1
    assert results["accuracy_ci95"][0] < results["accuracy"] <= results["accuracy_ci95"][1] + 1e-6
    names = [one.name for one in Classifier.load(FOLDER).predict(Path("photos/test").glob("*/*"))]
    assert f"Test split: {100 * names.count('circle') / 8:.1f}%" in done.out
    assert f"of which {names.count('unknown')} are answered unknown" in done.out


@pytest.mark.slow
def test_a_classifiers_own_answers_give_no_estimate_until_one_is_corrected(cli):
    classes = "--classes", "circle", "crescent", "--backbone", "toy"
    assert cli("predict", "photos", *classes, "--output", "all.csv").code == 0
    assert "own answers" in cli("fit", "all.csv", *classes).out
    assert read_results(FOLDER)["estimate"] is None
    Path("all.csv").write_text(
        Path("all.csv").read_text().replace(".png,circle,", ".png,crescent,", 1)
    )
    done = cli("fit", "all.csv", *classes, "--overwrite")
    assert "Estimate: " in done.out and "23 of the labels are a classifier's own" in done.out


def test_labels_of_one_class_are_refused(cli):
    shutil.rmtree("photos/crescent")
    assert "All the labels are of one class, circle" in cli(*FIT, "--classes", "circle", "star").err


@pytest.mark.slow
@pytest.mark.parametrize("file", ["results.json", "classifier.pt"])
@pytest.mark.parametrize("is_gone", [False, True])
def test_overwrite_mends_a_damaged_folder(cli, file, is_gone):
    assert cli(*FIT).code == 0
    (FOLDER / file).write_bytes((FOLDER / file).read_bytes()[:300])
    if is_gone:
        (FOLDER / file).unlink()
    assert cli(*FIT, "--overwrite").code == 0
    assert Classifier.load(FOLDER).summary.chosen == read_results(FOLDER)["chosen"]


@pytest.mark.slow
def test_it_replaces_neither_an_added_class_nor_another_fits_work(cli, sketches):
    assert cli(*FIT).code == 0
    Classifier.load(FOLDER).add(sketches[40:43], ["cross"] * 3).save(FOLDER / "classifier.pt")
    assert "--overwrite" in cli(*FIT).err
    with alone_in(FOLDER):
        assert "Another" in cli(*FIT, "--overwrite").err
    assert "cross" in Classifier.load(FOLDER).classnames


def test_a_backbone_whose_preprocessing_has_changed_is_refused(cli):
    shutil.copytree(TOY_FOLDER, "model")
    assert cli("fit", "photos", "--backbone", "model").code == 0
    config = json.loads((file := Path("model/open_clip_config.json")).read_text())
    file.write_text(json.dumps(config | {"preprocess_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}))
    assert "another preprocessing" in cli("predict", "photos", "--classifier", FOLDER).err
