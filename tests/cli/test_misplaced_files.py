"""A file that is given to the wrong flag is refused by name, and never read as something else."""

import json
from pathlib import Path

import pytest

from cliptune import CliptuneError
from cliptune.backbone.names import TOY_FOLDER
from cliptune.files import configs_dir
from cliptune.prompts.templates import expand_templates
from support import REPO

RELEASE = REPO / "tests/release/v2"
RUN = RELEASE / "finished/coop"
PICTURE = RELEASE / "pictures/test/star/0.png"
PREDICT = f"predict {PICTURE} --method ZeroshotCLIP --backbone toy"
TRAIN = "train --trainer CoOp --backbone toy --dataset-config-file toy"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(name, text):
        Path(name).write_text(text)
        return Path(name)

    split = {name: [["a/1.jpg", 0, "a"]] for name in ("train", "val", "test")}
    return {
        "export": RELEASE / "exported.safetensors",
        "checkpoint": RUN / "prompt_learner/model.pth.tar-6",
        "run": RUN,
        "results": RUN / "results.json",
        "log": RUN / "log.txt",
        "config": written("flat.yaml", "SEED: 1\nOPTIM.LR: 0.1\n"),
        "protocol": configs_dir() / "protocols/prompt_wording.yaml",
        "backbone": TOY_FOLDER,
        "weights": TOY_FOLDER / "open_clip_model.safetensors",
        "backbone_config": TOY_FOLDER / "open_clip_config.json",
        "split": written("split.json", json.dumps(split)),
        "picture": PICTURE,
        "classes": written("classes.txt", "cat\ndog\n"),
        "names": written("names.json", '{"cat": "a cat"}'),
        "templates": written("templates.txt", "a {}.\nthe {}.\n"),
    }


@pytest.mark.parametrize(
    ("command", "takes"),
    [
        (f"{TRAIN} --config-file FILE", "config"),
        ("reproduce FILE", "protocol"),
        ("report FILE", "run"),
        ("compare FILE FILE", "run"),
        ("explain FILE --classes cat dog --backbone toy", "picture"),
        (f"{PREDICT} --classes FILE", "classes"),
        (f"{PREDICT} --classes cat dog --names FILE", "names"),
        (f"{PREDICT} --classes cat dog --backbone FILE", "backbone weights"),
        (f"predict {PICTURE} --backbone toy --prompt FILE", "run checkpoint"),
    ],
    ids=lambda value: value.replace(str(PICTURE), "PICTURE"),
)
def test_a_misplaced_file_is_refused_by_name(cli, files, command, takes):
    for kind in sorted(files.keys() - takes.split()):
        done = cli(*(files[kind] if word == "FILE" else word for word in command.split()))
        is_named = str(files[kind]) in done.err or "Unknown config key" in done.err
        assert done.code == 1 and is_named, kind


def test_predict_names_each_file_that_is_no_picture(cli, files):
    done = cli("predict", *files.values(), *PREDICT.split()[2:], "--classes", "cat", "dog")
    assert done.code == 1 and str(files.pop("picture")) in done.out
    assert all(str(path) in done.err for path in files.values())


def test_only_a_list_of_templates_is_read_as_one(files):
    assert expand_templates([files.pop("templates")]) == ["a {}.", "the {}."]
    for path in files.values():
        with pytest.raises(CliptuneError, match=path.name):
            expand_templates([path])


def test_the_message_says_what_the_flag_takes(cli, files):
    for flag in ("--backbone", "--prompt", "--names"):
        done = cli(*PREDICT.split(), "--classes", "cat", "dog", flag, PICTURE)
        assert flag in done.err and " take" in done.err


def test_a_folder_with_a_bundled_name_is_no_obstacle(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("toy", "prompt_wording"):
        Path(name).symlink_to(RUN)
    assert cli("reproduce", "prompt_wording", "--dataset", "toy", "--dry-run").code == 0
