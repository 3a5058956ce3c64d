"""What a classifier sees of a picture: one scale, the edges, and all but what is excluded."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from safetensors import safe_open

from cliptune import Classifier
from cliptune.classifier.model.loading import read_config
from cliptune.data.decoding.scale import Scale
from cliptune.data.names import general_words
from cliptune.data.toy_pictures import toy_folder
from cliptune.data.viewing import Viewing
from cliptune.migrations import upgraded
from cliptune.report.runs import read_results
from support import SHARED, STANDIN

TOY = ("--backbone", "toy")
STARS = sorted((toy_folder() / "test" / "star").iterdir())
TWELVE_BITS = Scale((("uint16", 0, 4095),))


@pytest.fixture
def stains(tmp_path, monkeypatch):
    """Pictures of the same shapes, of which half are four times as bright."""
    monkeypatch.chdir(tmp_path)
    for name, peak, number in (("weak", 900, "0[01]"), ("strong", 3600, "0[23]")):
        (tmp_path / "stains" / name).mkdir(parents=True)
        for at, file in enumerate(sorted(toy_folder().glob(f"test/*/{number}.png"))[:8]):
            grey = np.asarray(Image.open(file).convert("L"), float)
            values = (grey / grey.max() * peak).astype(np.uint16)
            tifffile.imwrite(f"stains/{name}/cell-{at}.tif", values)
    return sorted((tmp_path / "stains").rglob("*.tif"))


def test_a_classifier_keeps_its_collections_scale(stains, cli):
    assert cli("fit", "stains", "--output", "mine", "--linear", *TOY).code == 0
    model, in_8_bits = Classifier.load("mine"), tifffile.imread(stains[-1]) * (255 / 4095)
    expected = model.predict(in_8_bits.round().astype(np.uint8))
    assert model.predict(stains[-1]).logits == pytest.approx(expected.logits, abs=1e-4)
    assert cli("export", "mine", "--output", "mine.safetensors").code == 0
    with safe_open("mine.safetensors", "pt") as matrix:
        assert Scale.from_state(json.loads(matrix.metadata()["scale"])) == TWELVE_BITS


def test_names_alone_see_brightness_and_the_cache_knows_the_scale(stains, cli):
    def first_answer(*pictures):
        words = "--classes", "star", "circle", "--format", "csv", "--top-k", "1", *TOY
        return float(cli("predict", *pictures, *words).out.splitlines()[1].rpartition(",")[2])

    strong, weak = stains[0], stains[8]
    assert first_answer(weak, stains[9]) == (alone := pytest.approx(first_answer(weak), abs=1e-4))
    assert first_answer(weak, strong) != alone


@pytest.mark.parametrize("method", ["Auto", "LinearProbe"])
def test_python_stores_the_scale_too(stains, method, tmp_path):
    model = Classifier(["strong", "weak"], backbone="toy", method=method)
    model.fit(stains, [path.parent.name for path in stains]).save("mine.pt")
    if method == "Auto":
        model.add(stains[-1:], ["weak"]).save("mine.pt")
    assert read_config(tmp_path / "mine.pt").viewing.scale == TWELVE_BITS
    assert Classifier.load("mine.pt").predict(stains[-1].read_bytes()).name == "weak"


def test_a_run_on_a_folder_hands_its_scale_on(stains, cli, tmp_path):
    words = (
        "train --trainer LinearProbe --dataset-config-file folder --root stains --output-dir run"
    )
    assert cli(*words.split(), *TOY, "DATASET.NUM_SHOTS", "-1").code == 0
    assert read_results(tmp_path / "run")["accuracy"] == 100
    assert read_config(tmp_path / "run").viewing == Viewing(TWELVE_BITS, keeps_edges=False)


@pytest.mark.parametrize("method", ["Auto", "ZeroshotCLIP"])
def test_the_edges_of_a_wide_picture_are_seen(method, tmp_path, cli):
    wide = Image.new("RGB", (192, 64))
    wide.paste(Image.open(STARS[0]).resize((64, 64)))
    wide.save(tmp_path / "wide.png")
    model = Classifier(["star", "circle"], backbone="toy", method=method)
    squeezed = model.embed(wide.resize((32, 32), Image.Resampling.BICUBIC))
    for given in (wide, tmp_path / "wide.png"):
        assert model.embed(given) == pytest.approx(squeezed, abs=1e-5)
    assert model.embed(Image.new("RGB", (192, 64))) != pytest.approx(squeezed, abs=1e-2)


def test_exclude_on_the_commands(stains, cli):
    shutil.copytree("stains/weak", "stains/old")
    gone = ("--exclude", "old", "*-0.tif", *TOY)
    assert "strong 7, weak 7)" in cli("fit", "stains", *gone).err
    for command in (
        ("predict", "stains", "--classes", "star", "circle"),
        ("search", "stains", "a star", "--count", "99"),
        ("suggest", "stains", "--count", "99"),
    ):
        said = cli(*command, *gone).out
        said = Path("labels.csv").read_text() if command[0] == "suggest" else said
        assert "weak" in said and "old/" not in said and "-0.tif" not in said


@pytest.mark.slow
def test_not_a_dog_is_the_complement_of_a_dog(standin):
    photos = SHARED / "data/caltech-101/101_ObjectCategories"
    dogs = sorted((photos / "dalmatian").iterdir())[:4]
    others = [min((photos / name).iterdir()) for name in ("chair", "ketch", "minaret", "elephant")]
    model = Classifier(["dog", "not a dog"], backbone=STANDIN, method="ZeroshotCLIP")
    assert [one.name for one in model.predict(dogs + others)] == ["dog"] * 4 + ["not a dog"] * 4


def test_the_complement_is_all_the_general_words_together():
    picture, words = STARS[0], general_words(["star"])
    logits = (
        Classifier(["star", *words], backbone="toy", method="ZeroshotCLIP").predict(picture).logits
    )
    found = Classifier(["star", "not a star"], backbone="toy", method="ZeroshotCLIP").predict(
        picture
    )
    assert found.logits == pytest.approx([logits[0], np.logaddexp.reduce(logits[1:])], abs=1e-3)
    assert "person" in words and "person" not in general_words(["People"])


def test_a_prompt_that_an_earlier_release_trained_on_a_folder_keeps_its_scale():
    for dataset, version in (("Folder", 1), ("Caltech101", 2)):
        _, about = upgraded(Path(), {}, {"dataset": dataset})
        assert Viewing.recorded(about) == Viewing(Scale(version=version), keeps_edges=False)
