import csv
import io
import json
import shutil
import subprocess
import sys

import open_clip
import pytest
import torch
from PIL import Image
from safetensors import safe_open

from cliptune.adaptation.device_views import ViewPlan
from cliptune.backbone import Precision
from cliptune.backbone.names import TOY_FOLDER
from cliptune.cli.main import COMMANDS
from cliptune.data.toy_pictures import SHAPES
from cliptune.research.benchmark import agreement, cases
from cliptune.research.benchmark.workload import Workload
from runs import run_toy
from support import SHARED, STANDIN, needs_shared

TOY = ("--dataset-config-file", "toy", "--backbone", "toy")
QUICK = ("--backbone", "toy", "--method", "ZeroshotCLIP")
CALTECH = SHARED / "data/caltech-101/101_ObjectCategories"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_and_version_import_nothing_slow():
    script = f"""
import contextlib, sys
from cliptune.cli.main import main
for arguments in [["--help"], ["--version"], *([name, "--help"] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main(arguments)
assert not {{"torch", "numpy", "matplotlib"}} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("usage: cliptune") == len(COMMANDS) + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--trainer", "COop", *TOY), "Unknown trainer 'COop'. Did you mean 'CoOp'?"),
        (TOY, "Give --trainer"),
        (("--trainer", "TPT"), "Give --dataset-config-file"),
        (("--trainer", "TPT", "--dataset-config-file", "caltec101"), "Did you mean 'caltech101'?"),
        (("--trainer", "TPT", *TOY, "DATASET.NAME", "Toys"), "Unknown dataset 'Toys'"),
        (("--trainer", "TPT", *TOY, "--backbone", "ViT-B16"), "Did you mean 'ViT-B/16'?"),
        (
            ("--trainer", "TPT", *TOY, "TRAINER.TPT.NVIEWS", 4),
            "Did you mean 'TRAINER.TPT.N_VIEWS'?",
        ),
        (("--trainer", "TPT", *TOY, "TRAINER.TPT.N_VIEWS"), "KEY VALUE pairs"),
        (("--trainer", "TPT", *TOY, "TRAINER.TPT.N_VIEWS", 10**9), "at most 1024"),
        (("--trainer", "TPT", *TOY, "TRAINER.TPT.SELECTION_P", 10), "above 0 and at most 1"),
        (("--trainer", "TPT", *TOY, "TRAINER.TPT.AUGMIX", "maybe"), "True or False"),
        (("--trainer", "TPT", *TOY, "TRAINER.TPT.LR", 1e30), "not finite. Lower"),
        (("--trainer", "TPT", *TOY, "--head", "mlp"), "MODEL.HEAD.NAME is 'mlp', a Dassl setting"),
        (
            ("--trainer", "TPT", "--dataset-config-file", "imagenet_a", "--root", "nowhere"),
            "nowhere",
        ),
        (("--trainer", "CoOp", *TOY, "TRAINER.COOP.N_CTX", 75), "too long"),
        (("--trainer", "CoOp", *TOY, "TRAINER.COOP.N_CTX", 10**12), "Lower N_CTX"),
        (
            ("--trainer", "CoOp", *TOY, "OPTIM.LR", 1e30),
            "loss is not finite in epoch 2. Lower OPTIM.LR",
        ),
        (("--trainer", "CoOp", *TOY, "--transforms", "cutout"), "INPUT.TRANSFORMS entry 'cutout'"),
        (("--trainer", "MEMO", *TOY, "--backbone", "timm/resnot18"), "Did you mean 'resnet18'?"),
    ],
)
def test_bad_input_gets_one_clear_message(cli, arguments, message):
    done = cli("train", *arguments)
    assert done.code == 1 and done.out == ""
    assert done.err.count("error: ") == 1 and message in done.err


def test_train_takes_flags_after_overrides(cli, tmp_path):
    done = cli("train", "--trainer", "ZeroshotCLIP", "TEST.MAX_SAMPLES", 7, *TOY, "--seed", 3)
    assert done.out.startswith("=> result\n* total: 7\n") and "* accuracy" not in done.err
    assert (tmp_path / "output/toy/ZeroshotCLIP/toy/seed3/results.json").exists()


@pytest.mark.slow
def test_the_demo_prints_what_it_measured(cli, tmp_path, short_demo):
    out = cli("demo", "--samples", 20, "--output-dir", "runs").out
    for line, run in zip(
        out.splitlines()[2:6], ("zero_shot", "coop", "tpt", "tpt_coop"), strict=True
    ):
        results = json.loads((tmp_path / "runs" / run / "results.json").read_text())
        assert f" {results['accuracy']:.1f} " in line
    assert "toy figures" in out


def test_list(cli):
    assert all(
        name in cli("list").out for name in ("BongardTPT", "imagenet_a", "ViT-L/14", "base_to_new")
    )
    assert "Did you mean 'predict'?" in cli("perdict").err


def test_predict_keeps_the_good_files_and_users_text(cli, tmp_path, sketches):
    (tmp_path / "photos").mkdir()
    shutil.copy(sketches[160], tmp_path / "photos/b.PNG")
    (tmp_path / "photos/a.jpg").write_text("not a picture")
    (tmp_path / "names.txt").write_text("star\n=1+1\n")
    arguments = ("predict", "photos", "gone.jpg", *QUICK, "--classes", "names.txt", "--format")

    done = cli(*arguments, "json")
    assert done.code == 1 and all(part in done.err for part in ("a.jpg", "gone.jpg", "2 of 3"))
    ((path, top),) = (record.values() for record in json.loads(done.out))
    assert path == "photos/b.PNG" and {guess["class"] for guess in top} == {"star", "=1+1"}
    rows = list(csv.DictReader(io.StringIO(cli(*arguments, "csv").out)))
    assert {row["class"] for row in rows} == {"star", "'=1+1"}
    assert f"{top[0]['probability']:.1%}" in cli(*arguments, "table").out


def test_predict_takes_classes_and_backbone_from_the_prompt(cli, coop_run, sketches):
    done = cli("predict", sketches[160], "--prompt", coop_run, "--method", "CoOp", "--top-k", 1)
    assert done.out.splitlines()[2].split()[-2] == "star"
    assert (
        "Give --prompt"
        in cli("predict", sketches[0], *QUICK[:3], "CoOp", "--classes", "a", "b").err
    )
    assert "is one name" in cli("predict", sketches[0], *QUICK, "--classes", "cat,dog").err


@pytest.mark.slow
@needs_shared
def test_predict_names_real_photographs(cli):
    names = ["accordion", "elephant", "pizza", "umbrella"]
    photos = [sorted((CALTECH / name).iterdir())[0] for name in names]
    done = cli(
        "predict",
        *photos,
        "--backbone",
        STANDIN,
        "--format",
        "json",
        "--set",
        "N_VIEWS",
        16,
        "--classes",
        *names,
    )
    assert [record["top"][0]["class"] for record in json.loads(done.out)] == names


def test_explain(cli, tmp_path, sketches):
    arguments = ("explain", sketches[0], "--backbone", "toy", "--classes", "circle", "$x^$", "star")
    assert cli(*arguments, "--set", "N_VIEWS", 10).out == "explanation.png\n"
    assert Image.open(tmp_path / "explanation.png").size == (1080, 630)
    assert "would replace" in cli(*arguments, "--output", sketches[0]).err


def test_interpret(cli, tmp_path):
    barely_moved = ("TRAINER.COOP.CTX_INIT", "a sketch of", "OPTIM.MAX_EPOCH", 1)
    for specific, classes in ((False, ["all"]), (True, list(SHAPES))):
        run_toy("CoOp", tmp_path, *barely_moved, "TRAINER.COOP.CSC", specific, overwrite=True)
        rows = [
            line.rsplit(maxsplit=3)
            for line in cli("interpret", tmp_path, "--top-k", 1).out.splitlines()[2:]
        ]
        assert [(row[0], row[2]) for row in rows] == [
            (c, word) for c in classes for word in ("a", "sketch", "of")
        ]


def test_statistics_replace_their_own_files_and_not_the_authors(cli, alignment, tmp_path):
    run = alignment[1]["model_dir"]
    command = ("statistics", run, "--dataset-config-file", "toy", "--shots", 1, "--output-dir", ".")
    assert cli(*command).code == cli(*command).code == 0
    torch.save(torch.ones(1), "ImgNetpre_vis_vars.pt")
    assert "ImgNetpre_vis_vars.pt exists" in cli(*command).err


def in_bare_open_clip(file, folder, photos):
    model, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    with safe_open(file, "pt") as stored, torch.no_grad():
        images = torch.stack([preprocess(Image.open(photo).convert("RGB")) for photo in photos])
        logits = model.eval().encode_image(images, normalize=True) @ stored.get_tensor("weight").T
        best = (stored.get_tensor("logit_scale") * logits).softmax(1).max(1)
        names = json.loads(stored.metadata()["classnames"])
    return [names[label] for label in best.indices], best.values.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["toy", pytest.param("stand-in", marks=needs_shared)])
def test_an_export_predicts_the_same_in_bare_open_clip(cli, coop_run, sketches, model):
    prompt, folder, photos, names = coop_run, TOY_FOLDER, sketches[::10], list(SHAPES)
    if model == "stand-in":
        prompt, folder = SHARED / "reference/coop_run", STANDIN
        photos = [min(place.iterdir()) for place in sorted(CALTECH.iterdir())[::4]]
        names = [photo.parent.name for photo in photos]
    given = ("--backbone", folder, "--classes", *names)
    assert cli("export", prompt, *given, "--output", "classifier.safetensors").code == 0
    done = cli(
        "predict", *photos, "--prompt", prompt, "--method", "CoOp", "--format", "json", *given
    )
    ours = [record["top"][0] for record in json.loads(done.out)]
    their_names, their_probabilities = in_bare_open_clip("classifier.safetensors", folder, photos)
    assert [guess["class"] for guess in ours] == their_names
    assert [guess["probability"] for guess in ours] == pytest.approx(their_probabilities, abs=1e-4)


def test_cocoop_has_no_matrix(cli, cocoop_run):
    assert "depends on the image" in cli("export", cocoop_run).err


@pytest.mark.parametrize(
    ("case", "paths"),
    [
        ("cocoop-1000", {"fast", "plain"}),
        ("cocoop-text-100", {"fast", "plain"}),
        ("promptsrc-1000", {"fast", "plain"}),
        ("transductiveadapt-5000", {"fast", "zero-shot"}),
        ("tpt-rn50-2000", {"fast"}),
        ("run-20-images", {"fast"}),
    ],
)
def test_benchmark_cases_run(tmp_path, case, paths):
    assert set(cases.CASES[case](Workload(tmp_path, toy=True), 1).seconds) == paths


@pytest.mark.slow
def test_the_benchmark_command(cli):
    out = cli("benchmark", "tpt-rn50-200", "--toy", "--repeats", 1).out
    assert all(
        path in out for path in ("floor:", "plain:", "plain at 30 tokens:", "on cached views:")
    )


@pytest.mark.slow
def test_the_gpu_check_passes_on_a_device_that_makes_its_own_views(monkeypatch):
    pair = agreement._pair

    def second_as_on_a_gpu(*arguments):
        for on_cpu, trainer in zip((True, False), pair(*arguments), strict=True):
            monkeypatch.setattr(Precision, "on_cpu", on_cpu)
            yield trainer

    monkeypatch.setattr(agreement, "PICTURES", 2)
    monkeypatch.setattr(agreement, "_pair", second_as_on_a_gpu)
    checks = {check.name: check for check in agreement.agreements("fp32")}
    assert all(check.passed for check in checks.values())
    assert checks["ViewAverage"].difference < 1e-5 < checks["Views with AugMix"].difference


def test_the_gpu_check_fails_on_other_answers_and_on_other_views(cli, monkeypatch):
    sides = iter([torch.tensor([1.0, 2.0]), torch.tensor([2.0, 1.0])])
    render = ViewPlan.render
    monkeypatch.setattr(ViewPlan, "render", lambda plan: (v.roll(1, 3) for v in render(plan)))
    monkeypatch.setattr(agreement, "PICTURES", 2)
    monkeypatch.setattr(agreement, "_logits", lambda *_: next(sides))
    monkeypatch.setattr(agreement, "ANSWERING", {"ZeroshotCLIP": ("ZeroshotCLIP", {})})
    monkeypatch.setattr(agreement, "LEARNING", ())
    failed = "not the CPU's: Views, Views with AugMix, ZeroshotCLIP"
    assert failed in cli("benchmark", "--gpu", "--toy").err


@pytest.mark.parametrize(
    ("command", "error", "parts"),
    [
        (
            "predict",
            torch.OutOfMemoryError("Tried to allocate"),
            ("GPU", "N_VIEWS", "--device cpu"),
        ),
        ("train", RuntimeError("CUDA error: out of memory"), ("GPU", "TEST.BATCH_SIZE")),
        ("train", None, ("The computer", "TEST.BATCH_SIZE")),
    ],
)
def test_running_out_of_memory_gets_one_line(cli, sketches, monkeypatch, command, error, parts):
    def encode(*_arguments, **_settings):
        raise error or torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr("cliptune.backbone.ImageModel.encode_together", encode)
    uncached = "--set", "CACHE.ENABLED", False
    arguments = {
        "predict": (sketches[0], *uncached, "--backbone", "toy", "--classes", "a", "b"),
        "train": ("--trainer", "ZeroshotCLIP", *TOY, "CACHE.ENABLED", False),
    }
    done = cli(command, *arguments[command])
    assert done.code == 1 and all(part in done.err.splitlines()[-1] for part in parts)
