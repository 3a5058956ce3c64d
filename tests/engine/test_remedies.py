"""Each message about a run folder offers a remedy. Following it works, and keeps finished work."""

import json
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from filelock import FileLock

from cliptune.engine import TRAINER_REGISTRY
from cliptune.errors import CliptuneError
from runs import answers, run_toy, toy_trainer

ALL_SHOTS = ("DATASET.NUM_SHOTS", -1)
SKIP = ("DATASET.SKIP_UNREADABLE", True)


def refused(message, *arguments, **flags):
    with pytest.raises(CliptuneError, match=message):
        run_toy(*arguments, **flags)


def counting(trainer, hook):
    kind = TRAINER_REGISTRY.get(trainer)
    return mock.patch.object(kind, hook, autospec=True, side_effect=getattr(kind, hook))


def follow(remedy, file, sound):
    """Returns the overrides to add."""
    if remedy == "replace":
        shutil.copy(sound, file)
    elif remedy == "remove":
        file.unlink()
    return SKIP if remedy == "skip" else ()


@pytest.mark.parametrize("remedy", ["replace", "remove", "skip"])
def test_an_unreadable_test_image(tmp_path, own_folder, sketches, remedy):
    bad = sorted((tmp_path / "mine").glob("*/*"))[7]
    bad.write_bytes(bad.read_bytes()[:100])
    refused("Replace or remove it.*SKIP_UNREADABLE", "ZERO", tmp_path / "run", **own_folder)
    added = follow(remedy, bad, sketches[30])
    with counting("ZERO", "adapt") as adapt:
        results = run_toy("ZERO", tmp_path / "run", *added, **own_folder)
    assert results["resumed"] == 7 and adapt.call_count == 2 + (remedy == "replace")
    run_toy("ZERO", tmp_path / "afresh", *added, **own_folder)
    assert answers(tmp_path / "run") == answers(tmp_path / "afresh")


def test_a_record_never_passes_to_another_picture(tmp_path, own_folder, sketches):
    first, *_, last = sorted((tmp_path / "mine").glob("*/*"))
    last.write_text("not a picture")
    refused("damaged", "ZERO", tmp_path / "run", **own_folder)
    shutil.copy(sketches[30], last)
    shutil.copy(sketches[31], first)
    assert run_toy("ZERO", tmp_path / "run", **own_folder)["resumed"] == 8
    run_toy("ZERO", tmp_path / "afresh", **own_folder)
    assert answers(tmp_path / "run") == answers(tmp_path / "afresh")


@pytest.mark.parametrize("remedy", ["replace", "remove", "skip"])
@pytest.mark.parametrize("at", range(5))
def test_an_unreadable_image_is_met_before_any_training(tmp_path, own_folder, sketches, at, remedy):
    bad = sorted((tmp_path / "mine").glob("*/*"))[at]
    bad.write_bytes(bad.read_bytes()[:100])
    settings = (*ALL_SHOTS, "DATALOADER.TRAIN_X.BATCH_SIZE", 5, "OPTIM.MAX_EPOCH", 1)
    with counting("CoOp", "forward_backward") as step:
        refused("Replace or remove it", "CoOp", tmp_path / "run", *settings, **own_folder)
    assert step.call_count == 0
    added = follow(remedy, bad, sketches[10])
    assert run_toy("CoOp", tmp_path / "run", *settings, *added, **own_folder)["total"]


@pytest.mark.parametrize("remedy", ["put it back", "start again"])
@pytest.mark.parametrize("flags", [(), SKIP], ids=["stopping", "skipping"])
def test_an_image_that_is_damaged_in_the_middle_of_training(tmp_path, own_folder, flags, remedy):
    sound, run = {}, tmp_path / "run"

    def damage(trainer):
        file = Path(trainer.train_loader_x.items[0].impath)
        sound[file] = file.read_bytes()
        file.write_bytes(sound[file][:100])

    with (
        mock.patch.object(TRAINER_REGISTRY.get("CoOp"), "after_epoch", damage),
        pytest.raises(CliptuneError, match=r"Put it back as it was.*add: --overwrite") as raised,
    ):
        run_toy("CoOp", run, *flags, **own_folder)
    advised = str(raised.value).partition("add: --overwrite")[2].split()
    assert bool(advised) != bool(flags)

    ((file, content),) = sound.items()
    if remedy == "put it back":
        file.write_bytes(content)
        with counting("CoOp", "forward_backward") as step:
            run_toy("CoOp", run, *flags, **own_folder)
        assert step.call_count == 1
    else:
        results = run_toy("CoOp", run, *flags, *advised, overwrite=True, **own_folder)
        assert any(file.name in note for note in results["notes"])


def test_without_a_run_folder_no_flag_is_advised(own_folder):
    trainer = toy_trainer("CoOp", *SKIP, **own_folder)
    Path(trainer.train_loader_x.items[0].impath).write_text("not a picture")
    too_fast = toy_trainer("CoOp", "OPTIM.LR", 1e38, "OPTIM.MAX_EPOCH", 4)
    for failing, cause in ((trainer, "damaged"), (too_fast, "Lower OPTIM.LR")):
        with pytest.raises(CliptuneError, match=cause) as raised:
            failing.fit()
        assert not re.search("--overwrite|SKIP_UNREADABLE|fp32", str(raised.value))


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    run_toy("CoOp", folder := tmp_path_factory.mktemp("trained"))
    return folder


@pytest.fixture
def trained(tmp_path, trained_once):
    return shutil.copytree(trained_once, tmp_path / "run")


@pytest.mark.slow
def test_a_different_run(trained, tmp_path):
    fewer = ("TEST.MAX_SAMPLES", 3)
    remedies = f"another --output-dir, or .*--overwrite.*--eval-only --model-dir {trained}"
    refused(remedies, "CoOp", trained, *fewer)
    loaded = {"eval_only": True, "model_dir": str(trained)}
    assert run_toy("CoOp", tmp_path / "other", *fewer, **loaded)["total"] == 3
    assert run_toy("CoOp", trained, *fewer, overwrite=True)["total"] == 3


@pytest.mark.slow
def test_a_folder_that_holds_the_input(trained, tmp_path):
    refused(
        "would delete.*another --output-dir", "ZERO", trained, model_dir=trained, overwrite=True
    )
    refused(r"another --output-dir\.$", "ZERO", trained, model_dir=trained)
    assert run_toy("ZERO", tmp_path / "other", model_dir=trained)


@pytest.mark.parametrize("content", ["{", "[]", '{"format": 99, "identity": {}}'])
def test_a_damaged_or_newer_run_file(trained, content):
    (trained / "run.json").write_text(content)
    refused("(damaged|newer).*--overwrite", "CoOp", trained)
    assert run_toy("CoOp", trained, overwrite=True)


def test_damaged_results(trained):
    before = answers(trained)
    (trained / "results.json").write_text("{")
    refused("Delete its results.json and give the run's command again", "CoOp", trained)
    (trained / "results.json").unlink()
    with counting("CoOp", "forward_backward") as step:
        run_toy("CoOp", trained)
    assert step.call_count == 0 and answers(trained) == before


def test_a_damaged_checkpoint(tmp_path):
    settings = ("TRAIN.CHECKPOINT_FREQ", 1, "TEST.NO_TEST", True)
    run_toy("CoOp", tmp_path, *settings)
    last = tmp_path / "prompt_learner/model.pth.tar-2"
    context = torch.load(last)["state_dict"]["ctx"]
    last.write_bytes(last.read_bytes()[:100])
    refused("delete it, and the run goes on from", "CoOp", tmp_path, *settings)
    last.unlink()
    with counting("CoOp", "forward_backward") as step:
        run_toy("CoOp", tmp_path, *settings)
    assert step.call_count == 1 and torch.equal(torch.load(last)["state_dict"]["ctx"], context)


def test_a_folder_in_use_anothers_or_unusable(tmp_path):
    with FileLock(tmp_path / "run/.lock"):
        refused("Wait for it", "ZeroshotCLIP", tmp_path / "run")
    assert run_toy("ZeroshotCLIP", tmp_path / "run")
    (tmp_path / "results.json").write_text("mine")
    refused("another program's.*another --output-dir", "ZeroshotCLIP", tmp_path)
    refused("Cannot use.*another --output-dir", "ZeroshotCLIP", tmp_path / "results.json/run")
    assert run_toy("ZeroshotCLIP", tmp_path / "other")


@pytest.mark.slow
def test_a_training_that_diverges(tmp_path):
    refused("Lower OPTIM.LR.*--overwrite", "CoOp", tmp_path, "OPTIM.LR", 1e38, "OPTIM.MAX_EPOCH", 4)
    assert run_toy("CoOp", tmp_path, overwrite=True)


def test_a_tuning_that_diverges(tmp_path):
    too_fast = ("TRAINER.TPT.LR", 1e37, "TRAINER.TPT.STEPS", 2)
    refused("Lower the trainer's LR.*another --output-dir", "TPT", tmp_path / "run", *too_fast)
    assert run_toy("TPT", tmp_path / "other", "TEST.MAX_SAMPLES", 2)


@pytest.mark.slow
def test_a_run_that_stopped_early_or_was_never_trained(tmp_path):
    run, settings = tmp_path / "run", ("TRAIN.CHECKPOINT_FREQ", 1, "TEST.NO_TEST", True)
    refused("Give --model-dir a finished run, or leave out", "CoOp", run, eval_only=True)
    run_toy("CoOp", run, *settings)
    refused("raise OPTIM.MAX_EPOCH", "CoOp", tmp_path / "longer", resume=str(run))
    assert run_toy("CoOp", tmp_path / "longer", "OPTIM.MAX_EPOCH", 3, resume=str(run))

    (run / "prompt_learner/model.pth.tar-2").unlink()
    refused("giving its command again.*--load-epoch 1", "ZERO", tmp_path / "a", model_dir=run)
    refused(r"--load-epoch one of \[1\]", "ZERO", tmp_path / "a", model_dir=run, load_epoch=2)
    assert run_toy("ZERO", tmp_path / "a", model_dir=run, load_epoch=1)
    run_toy("CoOp", run, *settings)
    assert run_toy("ZERO", tmp_path / "b", model_dir=run)


def test_a_file_in_the_wrong_place_is_refused_by_name(trained, tmp_path, cli):
    exported = tmp_path / "classifier.safetensors"
    assert cli("export", trained, "--output", exported).code == 0
    refused("--model-dir .* take a run", "ZERO", tmp_path / "a", model_dir=str(exported))
    refused("Cannot load the weights of", "ZERO", tmp_path / "a", backbone=str(trained))
    refused(
        "safetensors has no prompt_learner checkpoint", "CoOp", tmp_path / "a", resume=str(exported)
    )
    assert json.loads((trained / "run.json").read_text())["format"] == 2
