"""`export --small`, with tiny random networks as students."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import Image

from cliptune import Classifier
from cliptune.classifier.export import small as small_export
from cliptune.classifier.export.student import Student
from cliptune.classifier.fitting.folder import pictures_of
from cliptune.classifier.model.summary import FitSummary
from cliptune.cli import small
from cliptune.cli.main import main
from cliptune.data.toy_pictures import toy_folder
from manual import examples
from support import REPO
from transformers_models import save_tiny_dino

(PROGRAM,) = (code for _, code in examples(REPO / "docs/deploying.md") if "onnxruntime" in code)
COLOURS = {"red": (160, 100, 100), "green": (100, 160, 100), "blue": (100, 100, 160)}


def paint(folder, count, seed):
    """Patches around each class's colour, which even a random network can tell apart."""
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            patches = (colour + rng.normal(0, 60, (6, 6, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(patches).resize((48, 40)).save(folder / name / f"{number}.png")
    return sorted(folder.glob("*/*.png"))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, private_cache, tiny_vit):
    root = tmp_path_factory.mktemp("small")
    paint(root / "labelled", 12, 0), paint(root / "pool", 40, 1), paint(root / "new", 12, 2)
    flags = ["--pool", root / "pool", "--backbone", tiny_vit, "--output", root / "mine"]
    assert main(["fit", *map(str, [root / "labelled", *flags])]) == 0
    save_tiny_dino(root / "dino")
    return root


@pytest.fixture
def students(fitted, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    create = timm.create_model

    def untrained(_name, pretrained, **settings):
        torch.manual_seed(0)
        return create("test_resnet", **settings)

    monkeypatch.setattr(timm, "create_model", untrained)
    monkeypatch.setattr(small, "_whole_graph", lambda _: None)
    kinds = {"timm": Student("timm/any", 32), "dino": Student(str(fitted / "dino"), 24)}
    return lambda *names: monkeypatch.setattr(small_export, "STUDENTS", [kinds[n] for n in names])


def run_the_manuals_program(picture, capsys):
    exec(PROGRAM.replace("photo.jpg", str(picture)), {})
    return capsys.readouterr().out.split()[0]


def test_the_first_that_is_good_enough_answers_new_pictures_as_its_teacher(
    cli, fitted, students, capsys
):
    students("dino", "timm")
    done = cli("export", fitted / "mine", "--small", "--max-loss", 15, "--output", "mine.onnx")
    assert done.code == 0 and "Chosen: dino, 24 pixels" in done.out and "any" not in done.out
    assert "from 156 pictures" in done.out

    graph = onnx.load("mine.onnx")
    assert any(weight.data_type == onnx.TensorProto.INT8 for weight in graph.graph.initializer)
    assert all(json.loads(entry.value) != "" for entry in graph.metadata_props)
    graph.metadata_props.add(key="onnx.infer", value="onnxruntime.quant")
    onnx.save(graph, "mine.onnx")
    new = sorted(fitted.glob("new/*/*.png"))
    theirs = [one.name for one in Classifier.load(fitted / "mine").predict(new)]
    ours = [run_the_manuals_program(picture, capsys) for picture in new]
    assert set(ours) == set(COLOURS) and np.mean(np.array(ours) == theirs) >= 0.85


def test_it_rejects_by_a_familiarity_of_its_own(cli, fitted, students, capsys):
    students("timm")
    done = cli("export", fitted / "mine", "--small", "--max-loss", 50, "--reject", 0.2)
    assert done.code == 0
    session = onnxruntime.InferenceSession("classifier.onnx")
    threshold = json.loads(session.get_modelmeta().custom_metadata_map["unknown_below"])

    def rejected(pictures):
        pixels = np.stack([Image.open(one).convert("RGB").resize((32, 32)) for one in pictures])
        return np.mean(session.run(["familiarity"], {"pixels": pixels})[0] < threshold)

    assert 0 < rejected(fitted.glob("new/*/*.png")) < 0.5
    assert rejected(toy_folder().glob("test/circle/*.png")) > 0.8

    Path("classifier.onnx").rename("mine.onnx")
    seen = sorted([*fitted.glob("labelled/*/*.png"), *fitted.glob("pool/*/*.png")])
    theirs = [one.name for one in Classifier.load(fitted / "mine", reject=0.2).predict(seen)]
    ours = [run_the_manuals_program(picture, capsys) for picture in seen]
    printed = float(done.out.partition("32 pixels")[2].split()[2])
    assert printed == pytest.approx(100 * np.mean(np.array(ours) == theirs), abs=5)


@pytest.mark.parametrize(
    ("theirs", "ours", "percent"),
    [("kkkk", "kkkk", 75), ("kkku", "kkku", 100), ("ukkk", "kukk", 25)],
)
def test_the_agreement_of_a_worked_case(theirs, ours, percent):
    """Their classes differ on the last picture. Each is known (k) or unknown (u) to each model."""
    known = [torch.tensor([one == "k" for one in own]) for own in (theirs, ours)]
    classes = torch.eye(2).bool()[torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]])]
    answers = [
        (own & is_known[:, None], is_known) for own, is_known in zip(classes, known, strict=True)
    ]
    assert small_export.agreement(*answers) == percent


def test_it_keeps_no_features_if_the_cache_is_off(cli, fitted, students, monkeypatch, tmp_path):
    students("timm")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = "--small", "--max-loss", 50, "--set", "CACHE.ENABLED", "False"
    assert cli("export", fitted / "mine", *flags).code == 0
    assert not any(path.is_file() for path in tmp_path.glob("cache/**/*"))


def test_a_pool_beside_a_linked_folder_is_found_again(cli, fitted, students):
    Path("linked").symlink_to(fitted / "labelled")
    pool = paint(Path("pool"), 2, 3)
    assert cli("fit", "linked", "--pool", "pool", "--backbone", "toy", "--output", "mine").code == 0
    found = {picture.resolve() for picture in pictures_of(Path("mine"))}
    assert found == {one.resolve() for one in (*pool, *fitted.glob("labelled/*/*.png"))}


def test_nothing_is_written_if_none_is_good_enough(cli, fitted, students, monkeypatch):
    loss = small_export.Loss(7.23, (5, 9))
    trial = small_export.Trial(Student("a/b", 8), bytes(10**6), 80, loss, [], 156)
    monkeypatch.setattr(small, "_whole_graph", lambda _: b"whole")
    monkeypatch.setattr(small, "seconds_a_picture", lambda _: [0.1, 1.0])
    monkeypatch.setattr(small_export, "trials", lambda *_: [trial])
    summary = SimpleNamespace(estimate=SimpleNamespace(accuracy=90, interval=(70, 97)))
    monkeypatch.setattr(FitSummary, "from_record", lambda _: summary)
    done = cli("export", fitted / "mine", "--small")
    assert done.code == 1 and "add --max-loss 7.3" in done.err and not any(Path().iterdir())
    assert "b, 8 pixels 1 100.0 10.0 80.0 7.2 (5.0 to 9.0) 82.8" in " ".join(done.out.split())
    assert "interval is 70.0 to 97.0" in done.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--small"], "at least 100 pictures, and there are 0"),
        (["--small", "--pool", "copies"], "and there are 1."),
        (["--small", "--output", "a.safetensors"], "--small writes ONNX"),
        (["--max-loss", "3"], "are for --small"),
    ],
)
def test_what_it_refuses(cli, fitted, students, flags, message):
    Path("copies").mkdir()
    for number in range(120):
        shutil.copy(fitted / "new/red/0.png", f"copies/{number}.png")
    assert message in cli("export", "--classes", "a", "b", "--backbone", "toy", *flags).err
