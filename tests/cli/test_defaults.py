"""What the commands for one's own pictures do when they are told nothing."""

import json
import subprocess
import sys

import pytest

from cliptune import Classifier, CliptuneError
from cliptune.backbone import formats
from cliptune.classifier.model.loading import read_config
from cliptune.report.runs import read_results

CLASSES = ("--classes", "circle", "cross")


@pytest.mark.parametrize(
    ("command", "backbone"),
    [
        *((name, "google/siglip-base-patch16-224") for name in ("fit", "suggest", "label")),
        *((name, "google/siglip-base-patch16-224") for name in ("predict", "export")),
        ("explain", "ViT-B/16"),
    ],
)
def test_the_default_backbone(cli, sketches, tmp_path, monkeypatch, command, backbone):
    def refuse(name):
        raise CliptuneError(f"It asked for {name}.")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "load_parts", refuse)
    pictures = [] if command == "export" else [sketches[0].parent]
    assert f"It asked for {backbone}." in cli(command, *pictures, *CLASSES).err


def test_predict_is_zero_shot_and_such_a_classifier_can_be_saved(cli, sketches, tmp_path):
    (templates := tmp_path / "templates.txt").write_text("a sketch of a {}.\na {}\n")
    command = ("predict", sketches[0], "--format", "json")
    on_toy = (*command, *CLASSES, "--backbone", "toy")
    plain, worded = cli(*on_toy).out, cli(*on_toy, "--templates", templates).out
    assert worded != plain == cli(*on_toy, "--method", "ZeroshotCLIP").out

    options = {"TEMPLATES": [templates]}
    Classifier(CLASSES[1:], "toy", "ZeroshotCLIP", options=options).save(tmp_path / "mine.pt")
    templates.unlink()
    [loaded] = json.loads(cli(*command, "--classifier", tmp_path / "mine.pt").out)
    assert loaded["top"] == json.loads(worded)[0]["top"]
    assert cli("export", tmp_path / "mine.pt", "--output", tmp_path / "a.safetensors").code == 0


@pytest.mark.slow
def test_precision_is_a_number_format_everywhere_and_nothing_else(
    cli, own_folder, tmp_path, capsys
):
    flags = ("--backbone", "toy", "--precision", "bf16", "--device", "cpu")
    cli(
        "fit",
        own_folder["root"],
        *flags,
        "--min-precision",
        "circle=0.5",
        "--output",
        tmp_path / "fit",
    )
    assert read_results(tmp_path / "fit")["approximate"]
    assert read_config(tmp_path / "fit").goals.precision == {"circle": 0.5}
    with pytest.raises(SystemExit):
        cli("fit", own_folder["root"], "--precision", "circle=0.5")
    assert "give --min-precision circle=0.5" in capsys.readouterr().err
    run = ("--trainer", "ZeroshotCLIP", "--dataset-config-file", "toy", "TEST.MAX_SAMPLES", 2)
    cli("train", *run, *flags, "--output-dir", tmp_path / "run")
    assert read_results(tmp_path / "run")["options"]["PREC"] == "bf16"
    assert "MODEL.PREC bf16" in cli("reproduce", "siglip", *flags[2:], "--dry-run").out


def test_a_mistyped_path_is_reported_without_importing_torch(tmp_path):
    commands = [
        *([name, "nowhere"] for name in ("fit", "label", "suggest", "predict", "export")),
        ["predict", ".", "--classifier", "nowhere"],
        ["predict", ".", "--checked", "nowhere"],
        ["fit", ".", "--pool", ".", "--pool", "nowhere"],
        ["compare", ".", "nowhere"],
        ["report", "nowhere"],
        ["train", "--model-dir", "nowhere"],
        ["list", "--plugin", "nowhere"],
    ]
    others = [["train", "--config-file", "no.yaml"], ["fit", ".", "--classes", "no.txt"]]
    program = (
        "import sys; from cliptune.cli.main import COMMANDS, command_parser, main; "
        f"assert all(map(main, {commands + others})); [*map(command_parser, COMMANDS)]; "
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and done.stderr.count(b"nowhere does not exist") == len(commands)
