"""An export is held to the classifier that it came from, through its own runtime."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors import safe_open

from cliptune import Classifier, CliptuneError
from cliptune.backbone import load_clip
from cliptune.backbone.names import TOY_FOLDER
from cliptune.backbone.preprocessing import Preprocess, ResizeAndCrop, describe_resizing
from cliptune.classifier.export import graph as onnx_export
from cliptune.engine import DATASET_REGISTRY
from cliptune.heads import TrainingSet, learners
from cliptune.prompts import template_features
from manual import examples
from runs import run_toy
from support import REPO

PROGRAM, SERVICE = (code for kind, code in examples(REPO / "docs/deploying.md") if kind == "python")
RELEASES = REPO / "tests/release"


@pytest.fixture(scope="module")
def fitted(sketches):
    pictures = sketches[:60:5]
    labels = [path.parent.name for path in pictures]
    return Classifier(sorted({*labels}), "toy", "Auto").fit(pictures, labels)


@pytest.fixture(scope="module")
def traced_once(fitted, tmp_path_factory):
    fitted.reject = 0.2
    fitted.export((folder := tmp_path_factory.mktemp("export")) / "mine.onnx")
    return folder


@pytest.fixture
def exported(traced_once, tmp_path, monkeypatch):
    """It moves to a folder that has a copy."""
    monkeypatch.chdir(shutil.copytree(traced_once, tmp_path, dirs_exist_ok=True))
    return tmp_path / "mine.onnx"


def run_onnx(path, pictures):
    session = onnxruntime.InferenceSession(path)
    pixels = np.stack(
        [np.array(Image.open(picture).convert("RGB").resize((32, 32), 3)) for picture in pictures]
    )
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"pixels": pixels}), strict=True))


def assert_alike(path, classifier, pictures):
    for some in (pictures[:1], pictures):
        outputs, expected = run_onnx(path, some), classifier.predict(some)
        for name, theirs in outputs.items():
            assert theirs == pytest.approx(
                np.array([getattr(one, name) for one in expected]), abs=1e-3
            )


@pytest.mark.slow
def test_the_manuals_program_answers_as_we_do(fitted, exported, sketches, tmp_path, capsys):
    assert len(PROGRAM.strip().splitlines()) <= 15
    assert "torch" not in PROGRAM and "cliptune" not in PROGRAM
    assert str(REPO).encode() not in (tmp_path / "mine.onnx").read_bytes()
    answers = set()
    for path, size in zip(sketches[1::30], [(50, 77), (91, 40), (32, 33)] * 3, strict=False):
        Image.open(path).resize(size).save("photo.jpg")
        exec(PROGRAM, {})
        name, probability = capsys.readouterr().out.rsplit(maxsplit=1)
        ours = fitted.predict("photo.jpg")
        assert (name, float(probability)) == (ours.name, pytest.approx(ours.probability, abs=1e-4))
        answers.add(name)
    assert "unknown" in answers and len(answers) > 1

    cutout = Image.open(sketches[1]).convert("RGBA")
    cutout.putalpha(Image.linear_gradient("L").resize(cutout.size))
    for picture in (cutout, cutout.convert("LA"), cutout.quantize()):
        picture.save("photo.jpg", "PNG")
        exec(PROGRAM, names := {})
        ours = fitted.predict("photo.jpg")
        assert names["probabilities"].max() == pytest.approx(ours.probability, abs=1e-4)
        assert names["familiarity"][0] == pytest.approx(ours.familiarity, abs=1e-4)


def test_it_states_no_more_than_its_opset_needs_and_describes_itself_twice(exported):
    graph = onnx.load(exported)
    assert (graph.ir_version, [one.version for one in graph.opset_import]) == (8, [18])
    onnx.checker.check_model(graph)
    about = json.loads(Path("mine.onnx.json").read_text())
    assert about == {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert about["unknown_below"] and "training_embeddings" not in about


def test_predict_runs_an_export_as_its_classifier(cli, fitted, exported, sketches):
    Path("new").mkdir()
    for at, size in enumerate([(50, 77), (91, 40), (32, 33)] * 3):
        Image.open(sketches[1 + 20 * at]).resize(size).save(f"new/{at}.png")
    Path("new/broken.png").write_text("no picture")
    done = cli("predict", "new", "--classifier", exported, "--format", "json")
    assert done.code == 1 and "broken.png" in done.err
    rows = json.loads(done.out)
    assert len(rows) == 9 and "unknown" in {row["class"] for row in rows}
    for row, ours in zip(rows, fitted.predict(sorted(Path().glob("new/?.png"))), strict=True):
        assert row["class"] == ours.name
        assert row["familiarity"] == pytest.approx(ours.familiarity, abs=1e-3)
        assert row["top"][0]["probability"] == pytest.approx(ours.probabilities.max(), abs=1e-3)

    flags = "--classifier", exported, "--output", "answers.csv"
    assert cli("predict", "new/0.png", *flags).code == 0
    assert cli("predict", "new/0.png", "new/1.png", *flags).code == 0
    assert len(Path("answers.csv").read_text().splitlines()) == 3
    copy = pickle.loads(pickle.dumps(Classifier.load(exported)))
    assert copy.predict("new/0.png").name == rows[0]["class"]


@pytest.mark.parametrize("file", ["v2/exported.onnx", "v3/small.onnx"])
def test_an_earlier_export_answers_as_its_own_manual_says(file, sketches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASES / file, "mine.onnx")
    manual = json.loads((RELEASES / file).with_name("manual.json").read_text())
    (program,) = (code for _, code in manual["deploying.md"] if "onnxruntime" in code)
    Image.open(sketches[0]).resize((32, 39)).save("photo.jpg")
    exec(program, theirs := {})
    ours = Classifier.load("mine.onnx").predict("photo.jpg")
    assert ours.probabilities == pytest.approx(theirs["probabilities"][0], abs=1e-5)
    assert ours.familiarity == pytest.approx(theirs["familiarity"][0], abs=1e-5)


@pytest.mark.slow
def test_an_export_reads_deep_pictures_on_its_classifiers_scale(sketches, tmp_path):
    files = [tmp_path / f"{at}.png" for at in range(12)]
    for at, file in enumerate(files):
        grey = np.array(Image.open(sketches[5 * at]).convert("L"), np.uint16)
        Image.fromarray(grey * (3, 16)[at % 2]).save(file)
    classifier = Classifier(["dim", "bright"], "toy", "Auto").fit(files, np.arange(12) % 2)
    classifier.export(tmp_path / "it.onnx")
    about = json.loads((tmp_path / "it.onnx.json").read_text())
    assert about["scale"]["ranges"] == {"uint16": [0, 4095]}
    ours, theirs = Classifier.load(tmp_path / "it.onnx").predict(files), classifier.predict(files)
    for one, other in zip(ours, theirs, strict=True):
        assert one.logits == pytest.approx(other.logits, abs=1e-3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict photo.png --classifier mine.onnx --reject 0", "are fixed"),
        ("predict photo.png --classifier mine.onnx --recall circle=0.9", "are fixed"),
        ("predict photo.png --classifier mine.onnx --backbone other", "runs as it is"),
        ("predict photo.png --classifier mine.onnx --approximate", "runs as it is"),
        ("predict photo.png --classifier cut.onnx", "is damaged"),
        ("predict photo.png --classifier later.onnx", "newer cliptune"),
        ("suggest . --classifier mine.onnx", "only predicts"),
        ("export mine.onnx --output again.onnx", "only predicts"),
    ],
)
def test_what_an_export_cannot_do_is_refused(command, message, cli, exported, sketches):
    shutil.copy(sketches[0], "photo.png")
    Path("cut.onnx").write_bytes(exported.read_bytes()[:5000])
    onnx.helper.set_model_props(graph := onnx.load(exported), {"cliptune_format": "99"})
    onnx.save(graph, "later.onnx")
    done = cli(*command.split())
    assert done.code == 1 and message in done.err


def test_a_description_that_is_not_the_graphs_is_pointed_out(cli, exported, sketches):
    assert "differs" not in cli("predict", sketches[0], "--classifier", exported).err
    about = json.loads(Path("mine.onnx.json").read_text())
    Path("mine.onnx.json").write_text(json.dumps(about | {"labels": about["labels"][::-1]}))
    assert "differs in 'labels'" in cli("predict", sketches[0], "--classifier", exported).err


def test_a_json_file_of_the_users_own_is_not_replaced(fitted, exported):
    Path("mine.onnx.json").write_text('{"labels": []}')
    with pytest.raises(CliptuneError, match=r"mine\.onnx\.json exists"):
        fitted.export(exported)


def test_the_manuals_web_service(fitted, exported, sketches):
    assert len(SERVICE.strip().splitlines()) <= 15
    exec(SERVICE, names := {})
    client = names["app"].test_client()
    for picture in sketches[1::60]:
        as_curl_does = {"content_type": "application/x-www-form-urlencoded"}
        answer = client.post("/predict", data=picture.read_bytes(), **as_curl_does).json
        ours = fitted.predict(picture)
        assert answer["class"] == ours.name
        assert answer["familiarity"] == pytest.approx(ours.familiarity, abs=1e-3)
    for body in (b"", str(sketches[0]).encode()):
        refusal = client.post("/predict", data=body)
        assert refusal.status_code == 400 and refusal.json["error"]


@pytest.mark.parametrize("size", [(32,), (32, 32)])
def test_its_resizing_is_that_of_transformers_models(size, sketches):
    view = ResizeAndCrop(size, "bicubic", (32, 32))
    image = Image.open(sketches[0]).resize((32, 39))
    names = {"Image": Image, "image": image, "numpy": np}
    names["resize"] = describe_resizing(Preprocess((32, 32), (), (), "bicubic", view))
    exec(PROGRAM[PROGRAM.index("w, h") : PROGRAM.index("probabilities")], names)
    assert names["pixels"].tobytes() == view(image).tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["MaPLe", "CLIPLoRA", "MMRL", "TipAdapter"])
def test_a_run_as_onnx(trainer, cli, tiny_vit, sketches, tmp_path):
    own = ("TRAINER.TIPADAPTER.VALIDATION", "none") * (trainer == "TipAdapter")
    run_toy(trainer, tmp_path / "run", "TEST.NO_TEST", True, *own, backbone=str(tiny_vit))
    assert cli("export", tmp_path / "run", "--output", tmp_path / "it.onnx").code == 0
    assert_alike(tmp_path / "it.onnx", Classifier.load(tmp_path / "run"), sketches[::23])
    assert "it.onnx" in cli("export", tmp_path / "run", "--output", tmp_path / "it").err


@pytest.mark.slow
def test_the_votes_of_stored_features_add_up_in_the_graph(sketches, tmp_path):
    """On the toy: a random tower's features are so alike that the kernel would magnify rounding."""
    classifier = Classifier([*"abc"], "toy", "Auto").fit(sketches[:60:5], np.arange(12) // 4)
    features = torch.tensor(classifier.embed(sketches[:60:5]))
    training = TrainingSet.of(features, torch.arange(12) // 4, 3)
    classifier._model.head = learners.kernel_ridge(training, features[:3]) * 9
    with pytest.warns(UserWarning, match="features of 12 training pictures"):
        classifier.export(tmp_path / "it.onnx")
    assert_alike(tmp_path / "it.onnx", classifier, sketches[1:60:9])
    assert json.loads((tmp_path / "it.onnx.json").read_text())["training_embeddings"] == 12


@pytest.mark.slow
def test_a_graph_that_differs_is_not_written(tiny_vit, tmp_path, monkeypatch):
    forward = onnx_export._Graph.forward
    monkeypatch.setattr(
        onnx_export._Graph,
        "forward",
        lambda self, x: forward(self, x // (1 + torch.compiler.is_compiling())),
    )
    with pytest.raises(CliptuneError, match="differs"):
        Classifier([*"abc"], tiny_vit, "ZeroshotCLIP").export(tmp_path / "it.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("TPT", "adapts"),
        ("MEMO", "adapts"),
        ("TDA", "other pictures"),
        ("CoCoOp", "depends on the"),
    ],
)
def test_what_is_not_fixed_is_refused(method, reason, cocoop_run, tmp_path):
    prompt = cocoop_run if method == "CoCoOp" else None
    with pytest.raises(CliptuneError, match=reason):
        Classifier(["circle", "star"], "toy", method, prompt).export(tmp_path / "it.onnx")


@pytest.mark.parametrize(
    ("trainer", "version"),
    [("ZeroshotCLIP", "1"), ("CoOp", "1"), ("LinearProbe", "2"), ("Auto", "2")],
)
def test_every_linear_head_as_a_matrix(trainer, version, cli, sketches, tmp_path):
    run_toy(trainer, tmp_path / "run", *("TRAINER.AUTO.USE_LABELS", False) * (trainer == "Auto"))
    assert cli("export", tmp_path / "run", "--output", tmp_path / "it").code == 0
    clip = load_clip("toy")
    features = clip.encode_pixels(
        [
            torch.tensor(np.array(clip.preprocess.centre_view(Image.open(sketches[0])))).permute(
                2, 0, 1
            )
        ]
    )[0]
    with safe_open(tmp_path / "it", "pt") as file:
        about, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    features = (
        features / features.norm() if json.loads(about.get("normalize", "true")) else features
    )
    logits = tensors.get("logit_scale", 1) * tensors["weight"] @ features + tensors.get("bias", 0)
    assert about["cliptune_format"] == version
    assert logits.numpy() == pytest.approx(
        Classifier.load(tmp_path / "run").predict(sketches[0]).logits, abs=1e-3
    )


def test_a_test_time_methods_saved_prompt_is_exported_as_the_prompt(cli, sketches, tmp_path):
    Classifier(["a", "b"], "toy").fit(sketches[:2], [0, 1], epochs=1).save(tmp_path / "it")
    done = cli("export", tmp_path / "it", "--output", tmp_path / "matrix")
    assert done.code == 0 and "as TPT's tuning cannot be" in done.err


@pytest.mark.slow
def test_a_run_with_its_own_template_is_exported_as_it_is_loaded(
    cli, tiny_vit, sketches, tmp_path, monkeypatch
):
    monkeypatch.setattr(DATASET_REGISTRY.get("Toy"), "template", "{} texture.")
    run_toy("CoOp", tmp_path / "run", "TEST.NO_TEST", True, backbone=str(tiny_vit))
    assert cli("export", tmp_path / "run", "--output", tmp_path / "it.onnx").code == 0
    loaded, pictures = Classifier.load(tmp_path / "run"), sketches[::40]
    assert_alike(tmp_path / "it.onnx", loaded, pictures)
    names = template_features(load_clip(tiny_vit), ["{} texture."], loaded.classnames).numpy()
    by_its_template = (loaded.embed(pictures) @ names.T).max(1)
    familiarity = run_onnx(tmp_path / "it.onnx", pictures)["familiarity"]
    assert familiarity == pytest.approx(by_its_template, abs=1e-3)


@pytest.mark.parametrize("name", ["weights.safetensors", "weights.onnx", "notes", "notes.onnx"])
def test_only_an_export_is_replaced(name, fitted, tmp_path):
    others = onnx.helper.make_model(onnx.helper.make_graph([], "theirs", [], []))
    content = {
        "weights.safetensors": (TOY_FOLDER / "open_clip_model.safetensors").read_bytes(),
        "weights.onnx": others.SerializeToString(),
    }.get(name, b"my own notes")
    (tmp_path / name).write_bytes(content)
    for write in (fitted.export, fitted.save):
        with pytest.raises(CliptuneError, match=f"{name} exists"):
            write(tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


def test_a_heads_keys_count_towards_the_size_of_a_graph(fitted, tmp_path, monkeypatch):
    tower = fitted._model.image_model.model.visual
    room = sum(tensor.nbytes for tensor in tower.state_dict().values()) + 100_000
    monkeypatch.setattr(onnx_export, "MAX_BYTES", room)
    keys = torch.randn(2000, len(fitted._model.head.weight[0]))
    votes = replace(fitted._model.head, keys=keys, key_values=torch.ones(2000, 3))
    monkeypatch.setattr(fitted._model, "head", votes)
    with pytest.raises(CliptuneError, match="one ONNX file holds"):
        fitted.export(tmp_path / "it.onnx")
