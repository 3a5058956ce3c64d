"""`export --small`, with tiny random networks as students."""

import json
import re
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

from cliptune import Classifier, CliptuneError, ImageClassifier
from cliptune.backbone.students import load_student
from cliptune.classifier.export import small as small_export
from cliptune.classifier.export import timing
from cliptune.classifier.export.smoothing import smooth
from cliptune.classifier.export.student import Student, StudentEncoder
from cliptune.classifier.fitting.folder import pictures_of
from cliptune.classifier.model.config import ModelConfig
from cliptune.classifier.model.goals import Goals
from cliptune.classifier.model.summary import FitSummary
from cliptune.cli import small
from cliptune.cli.main import main
from cliptune.data.classes import Classes
from cliptune.data.toy_pictures import toy_folder
from cliptune.heads.decision import Decision
from cliptune.heads.distillation import Loss
from cliptune.heads.task import task_for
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
    # Without groups, the random backbone would take them all for copies.
    labelled = enumerate(sorted(root.glob("labelled/*/*.png")))
    rows = "".join(f"{one},{one.parent.name},{at // 2}\n" for at, one in labelled)
    (root / "labels.csv").write_text(f"path,class,group\n{rows}")
    assert main(["fit", *map(str, [root / "labels.csv", *flags])]) == 0
    save_tiny_dino(root / "dino")
    return root


ENCODERS = {}


def traced_once(student, *others):
    if student not in ENCODERS:
        ENCODERS[student] = StudentEncoder(student, *others)
    return ENCODERS[student]


@pytest.fixture
def students(fitted, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    create = timm.create_model

    def untrained(_name, pretrained, **settings):
        torch.manual_seed(0)
        return create("test_resnet", **settings)

    monkeypatch.setattr(timm, "create_model", untrained)
    monkeypatch.setattr(small, "_whole_graph", lambda _: None)
    monkeypatch.setattr(small_export, "StudentEncoder", traced_once)
    monkeypatch.setattr(timing, "SECONDS_A_TURN", 0)
    kinds = {"timm": Student("timm/any", 32), "dino": Student(str(fitted / "dino"), 24)}
    return lambda *names: monkeypatch.setattr(small_export, "STUDENTS", [kinds[n] for n in names])


def run_the_manuals_program(picture, capsys):
    exec(PROGRAM.replace("photo.jpg", str(picture)), {})
    return capsys.readouterr().out.split()[0]


def assert_portable(path, pictures):
    """Standard operators with fixed ranges, so that no picture's answer depends on another."""
    graph, session = onnx.load(path), onnxruntime.InferenceSession(path)
    assert graph.ir_version == 8 and [one.domain for one in graph.opset_import] == [""]
    kinds = {node.op_type for node in graph.graph.node if re.search("Linear|Int", node.op_type)}
    assert kinds == {"QuantizeLinear", "DequantizeLinear"}
    nodes, constants = graph.graph.node, {one.name for one in graph.graph.initializer}
    for at in (at for at, node in enumerate(nodes) if node.op_type == "Erf"):  # For OpenCV.
        assert nodes[at + 2].op_type == "Mul" and constants.isdisjoint(nodes[at + 2].input)
    size = session.get_inputs()[0].shape[1:3]
    pixels = np.stack([Image.open(one).convert("RGB").resize(size) for one in pictures])
    pixels[0] = 255  # Beyond the others' range.
    alone = [session.run(["logits"], {"pixels": one[None]})[0][0] for one in pixels]
    assert session.run(["logits"], {"pixels": pixels})[0] == pytest.approx(
        np.stack(alone), abs=1e-4
    )


@pytest.mark.slow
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
    rows = json.loads(cli("predict", *new, "--classifier", "mine.onnx", "--format", "json").out)
    assert [row["class"] for row in rows] == ours
    assert_portable("mine.onnx", new)


@pytest.mark.slow
def test_it_rejects_by_a_familiarity_of_its_own(cli, fitted, students, capsys):
    students("timm")
    flags = "--max-loss", 50, "--reject", 0.2, "--output", "mine.onnx"
    done = cli("export", fitted / "mine", "--small", *flags)
    assert_portable("mine.onnx", sorted(fitted.glob("new/*/*.png")))
    session = onnxruntime.InferenceSession("mine.onnx")
    threshold = json.loads(session.get_modelmeta().custom_metadata_map["unknown_below"])

    def rejected(pictures):
        pixels = np.stack([Image.open(one).convert("RGB").resize((32, 32)) for one in pictures])
        return np.mean(session.run(["familiarity"], {"pixels": pixels})[0] < threshold)

    assert 0 < rejected(fitted.glob("new/*/*.png")) < 0.5
    assert rejected(toy_folder().glob("test/circle/*.png")) > 0.8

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


@pytest.mark.slow
def test_it_keeps_no_features_if_the_cache_is_off(cli, fitted, students, monkeypatch, tmp_path):
    students("timm")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = "--small", "--max-loss", 50, "--set", "CACHE.ENABLED", "False"
    assert cli("export", fitted / "mine", *flags).code == 0
    assert not any(path.is_file() for path in tmp_path.glob("cache/**/*"))


@pytest.mark.slow
def test_a_pool_beside_a_linked_folder_is_found_again(cli, fitted, students):
    Path("linked").symlink_to(fitted / "labelled")
    pool = paint(Path("pool"), 2, 3)
    assert cli("fit", "linked", "--pool", "pool", "--backbone", "toy", "--output", "mine").code == 0
    found = {picture.resolve() for picture in pictures_of(Path("mine"))}
    assert found == {one.resolve() for one in (*pool, *fitted.glob("labelled/*/*.png"))}


def test_the_closest_is_kept_aside_if_none_is_good_enough(cli, fitted, students, monkeypatch):
    content = (REPO / "tests/release/v3/small.onnx").read_bytes()
    tried = [
        small_export.Trial(Student(name, 8), graph, 80, Loss(points, (5, 9)), ["Recall of"], 156)
        for name, graph, points in (("a/b", content, 7.23), ("a/c", b"worse", 8))
    ]
    monkeypatch.setattr(small, "_whole_graph", lambda _: b"whole")
    monkeypatch.setattr(small, "seconds_a_picture", lambda _: [0.1, 0.2, 1.0])
    monkeypatch.setattr(small_export, "trials", lambda *_: tried)
    summary = SimpleNamespace(estimate=SimpleNamespace(accuracy=90, interval=(70, 97)))
    monkeypatch.setattr(FitSummary, "from_record", lambda _: summary)
    done = cli("export", fitted / "mine", "--small", "--output", "mine.onnx")
    assert done.code == 1 and "loses 7.2, and is ready to use as mine.closest.onnx" in done.err
    assert sorted(map(str, Path().iterdir())) == ["mine.closest.onnx", "mine.closest.onnx.json"]
    assert Path("mine.closest.onnx").read_bytes() == content
    assert "b, 8 pixels 0 100.0 10.0 80.0 7.2 (5.0 to 9.0) 82.8" in " ".join(done.out.split())
    assert "interval is 70.0 to 97.0" in done.out and "Closest: b" in done.out


def synthetic(seed, goals, multi_label=False, width=40):
    """A student's top, and new pictures: the truth, the teacher's logits, the student's features.

    The teacher is calibrated. The student sees the classes through more noise.
    """
    task, generator = task_for(multi_label), torch.Generator().manual_seed(seed)
    truth = torch.rand(3300, 3, generator=generator)
    truth = truth > 0.6 if multi_label else task.answers(truth)
    seen = 2.5 * truth + torch.randn(3300, 3, generator=generator)
    logits, features = 2.5 * (seen - 1.25), torch.randn(3300, width, generator=generator)
    features[:, :12] += 0.6 * seen.repeat(1, 4)
    labels = {at: tuple(row.nonzero()[:, 0].tolist()) for at, row in enumerate(truth[:300])}
    taught = small_export.TeacherAnswers(
        [], logits[:300], torch.ones(300), torch.arange(300), labels
    )
    decided = Decision.of_prior(task, goals.shares([*"abc"], {}))
    config = ModelConfig(Classes.named([*"abc"]), "", "", task=task, goals=goals, decided=decided)
    top = small_export._Top(SimpleNamespace(config=config), taught, features[:300])
    outputs = top(features[300:])
    is_known = outputs["familiarity"] >= top.decision.unknown_below
    answers = task.answers(outputs["logits"]) & is_known[:, None]
    return top, truth[300:], task.answers(logits[300:]), answers


def test_its_loss_and_agreement_are_those_of_new_pictures():
    """With more features than pictures, it gives nearly all of its teacher's answers for these."""
    top, truth, theirs, ours = synthetic(0, Goals(), width=1000)
    same, before, after = (
        100 * float((one == other).all(1).float().mean())
        for one, other in ((theirs, ours), (theirs, truth), (ours, truth))
    )
    assert same < 85 and top.agreement == pytest.approx(same, abs=6)
    assert 0 < top.loss.interval[0] < before - after < top.loss.interval[1]


@pytest.mark.parametrize(
    ("asked", "multi_label"),
    [
        ({}, False),
        ({"reject": 0.15}, False),
        ({"prior": {"a": 1, "b": 30, "c": 30}}, False),
        ({"prior": {"a": 1, "b": 30, "c": 30}, "reject": 0.15}, False),
        ({}, True),
        ({"reject": 0.15}, True),
    ],
)
def test_it_keeps_a_promised_recall_on_new_pictures(asked, multi_label):
    recalls, inside = [], 0
    for seed in range(5):
        top, truth, _, ours = synthetic(seed, Goals(recall={"a": 0.95}, **asked), multi_label)
        recalls.append(100 * float(ours[truth[:, 0], 0].float().mean()))
        (stated,) = top.thresholds
        inside += stated.interval[0] <= recalls[-1] <= stated.interval[1]
        assert stated.false_alarms < 70
    assert 93.5 < np.mean(recalls) < 98.5 and inside >= 4


@pytest.mark.slow
def test_the_command_prints_its_own_thresholds_and_the_file_keeps_them(cli, fitted, students):
    students("timm")
    Path("shares.csv").write_text("class,share\nred,1\ngreen,500\nblue,500\n")
    goals = "--recall", "red=0.9", "--reject", 0.3, "--prior", "shares.csv"
    done = cli("export", fitted / "mine", "--small", "--max-loss", 100, *goals)
    assert re.search(r"Chosen.*\nRecall of red: .* 12 of 12 held-out .* False alarms", done.out)
    answers = Classifier.load("classifier.onnx").predict(sorted(fitted.glob("pool/*/*.png")))
    names = np.array([one.name for one in answers]).reshape(3, 40)  # Blue, green and red.
    assert np.mean(names[2] == "red") >= 0.85 and 0.05 < np.mean(names[:2] == "unknown") < 0.6


@pytest.mark.slow
def test_python_exports_what_it_has_loaded_or_fitted(fitted, students, tiny_vit):
    students("timm")
    new = sorted(fitted.glob("new/*/*.png"))
    loaded = Classifier.load(fitted / "mine")
    trial = loaded.export("loaded.onnx", small=True, max_loss=50)
    assert trial.pictures == 156 and Path("loaded.onnx").read_bytes() == trial.content
    names = [one.parent.name for one in new]
    assert Classifier.load("loaded.onnx").evaluate(new, names)["accuracy"] > 80

    pictures = sorted(fitted.glob("labelled/*/*.png"))
    sets = {"red": ["red", "warm"], "green": ["warm"], "blue": []}
    estimator = ImageClassifier(backbone=tiny_vit, multi_label=True, recall={"red": 0.9})
    estimator.fit(pictures, [sets[one.parent.name] for one in pictures], groups=range(36))
    trial = estimator.export("sets.onnx", small=True, pool=fitted / "pool", max_loss=100)
    assert [(one.label, one.right, one.pictures) for one in trial.thresholds] == [("red", 12, 12)]
    answers = [one.name for one in Classifier.load("sets.onnx").predict(new)]
    assert answers[-12:].count("red|warm") >= 9 and answers[:12].count("") >= 8


def test_a_threshold_needs_the_labelled_pictures(fitted, students):
    shutil.copy(fitted / "mine/classifier.pt", "alone.pt")
    classifier = Classifier.load("alone.pt").decide(recall={"red": 0.9})
    with pytest.raises(CliptuneError, match="its own threshold for red"):
        classifier.export("mine.onnx", small=True, pool=fitted / "pool")


def test_the_users_groups_are_held_out_together_for_a_threshold(fitted):
    teacher = Classifier.load(fitted / "mine").decide(recall={"red": 0.9})._model
    taught = small_export.teacher_answers(teacher, pictures_of(fitted / "mine"))
    sizes = taught.groups.bincount()[taught.groups]
    assert len(taught.labels) == 36 and sizes[list(taught.labels)].min() >= 2


def test_smoothing_keeps_the_features_and_evens_out_the_channels(fitted):
    model, generator = (
        load_student(str(fitted / "dino"), 24).model,
        torch.Generator().manual_seed(0),
    )
    for weight in model.requires_grad_(False).parameters():  # No factor is one, and no bias zero.
        weight += 0.2 * torch.randn(weight.shape, generator=generator)
    block = model.dino.transformer.resblocks[0]
    block.ln_2.weight[3] = 100
    calibration, images = torch.randn(2, 8, 3, 24, 24, generator=generator)
    before = model(images)
    smooth(model.dino, calibration)
    torch.testing.assert_close(model(images), before, atol=1e-3, rtol=0)
    assert block.ln_2.weight[3] < 20 * block.ln_2.weight.abs().median()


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
