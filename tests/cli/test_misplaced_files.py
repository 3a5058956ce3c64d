import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from cliptune.backbone.loading import TOY_FOLDER
from cliptune.cli.main import main
from cliptune.file_kinds import Kind, kind_of
from cliptune.files import configs_dir


@pytest.fixture(scope="module")
def files(coop_run, sketches, tmp_path_factory):
    """For each kind, the flag or command that it belongs to, and then examples."""
    folder = tmp_path_factory.mktemp("kinds")

    def written(name, text):
        (folder / name).write_text(text)
        return folder / name

    main(["export", str(coop_run), "--output", str(folder / "export")])
    weights = TOY_FOLDER / "open_clip_model.safetensors"
    torch.save({"state_dict": load_file(weights)}, folder / "epoch_1.pt")
    torch.save({"state_dict": {"ctx": torch.ones(1)}, "epoch": 1}, folder / "original")
    split = {name: [["a/1.jpg", 0, "a"]] for name in ("train", "val", "test")}
    return {
        Kind.EXPORT: ("outside cliptune", folder / "export"),
        Kind.CHECKPOINT: ("--prompt", *coop_run.glob("*/model.pth.tar-*"), folder / "original"),
        Kind.RUN: ("--model-dir", coop_run),
        Kind.RUN_FILE: ("its folder", coop_run / "results.json", coop_run / "log.txt"),
        Kind.CONFIG: (
            "--config-file",
            coop_run / "config.yaml",
            *configs_dir().glob("[dt]*/**/*.yaml"),
        ),
        Kind.PROTOCOL: ("reproduce", *configs_dir().glob("protocols/*.yaml")),
        Kind.BACKBONE: ("--backbone", TOY_FOLDER, weights, folder / "epoch_1.pt"),
        Kind.BACKBONE_CONFIG: ("--backbone", TOY_FOLDER / "open_clip_config.json"),
        Kind.SPLIT: ("--root", written("split.json", json.dumps(split))),
        Kind.PICTURE: ("predict", sketches[0]),
        Kind.CLASS_LIST: (
            "--classes",
            written("a.txt", "cat\ndog\n"),
            written("a.json", '["a", "b"]'),
        ),
        Kind.NAMES: ("--names", written("n.json", '{"1": "cat"}')),
        Kind.TEMPLATES: ("TEMPLATES", written("b.txt", "a {}.\n")),
    }


@pytest.mark.parametrize("kind", Kind)
def test_each_kind_is_known(files, kind):
    assert {kind_of(path) for path in files[kind][1:]} == {kind}


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("train --trainer CoOp --config-file {}", Kind.CONFIG),
        ("train --trainer CoOp --dataset-config-file {}", Kind.CONFIG),
        ("reproduce {}", Kind.PROTOCOL),
        ("report {}", Kind.RUN),
        ("compare {} {}", Kind.RUN),
        ("predict {}", Kind.PICTURE),
        ("explain {}", Kind.PICTURE),
    ],
)
def test_a_misplaced_file_is_told_what_it_is_and_where_it_goes(cli, files, command, wanted):
    for kind, (place, path, *_) in files.items():
        if kind is not wanted:
            done = cli(*(word.format(path) for word in command.split()))
            assert done.code == 1 and "damaged" not in done.err
            assert f"{path} is {kind.value[0]}, not" in done.err and place in done.err


def test_a_folder_with_a_bundled_name_is_no_obstacle(cli, coop_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("toy", "prompt_wording"):
        Path(name).symlink_to(coop_run)
    assert cli("reproduce", "prompt_wording", "--dataset", "toy", "--dry-run").code == 0


def test_looking_runs_no_code_and_guesses_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with zipfile.ZipFile(tmp_path / "trap.pt", "w") as archive:
        archive.writestr("trap/data.pkl", pickle.dumps({"state_dict": {"ctx": Trap()}}))
    assert kind_of(tmp_path / "trap.pt") is Kind.CHECKPOINT
    assert not (tmp_path / "ran").exists()

    (tmp_path / "cut.pt").write_bytes((tmp_path / "trap.pt").read_bytes()[:50])
    (tmp_path / "config.txt").write_text("OPTIM:\n  LR: 1\n")
    (tmp_path / "empty.json").touch()
    assert not any(kind_of(tmp_path / name) for name in ("cut.pt", "config.txt", "empty.json", ""))
