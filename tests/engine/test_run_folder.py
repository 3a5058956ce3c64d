import json
import shutil

import pytest
import torch
from filelock import FileLock

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.evaluation.journal import Journal
from cliptune.engine.run.identity import SOURCE, of_trainer
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import find_checkpoint
from cliptune.report.runs import read_predictions
from runs import answers, run_toy, toy_trainer

FOUR_WORDS = ("TRAINER.COOP.CTX_INIT", "a photo of a", "OPTIM.MAX_EPOCH", 5)


def test_what_a_run_leaves(coop_run):
    results = json.loads((coop_run / "results.json").read_text())
    rows = read_predictions(coop_run)
    assert (results["format"], results["max_samples"], results["shots"]) == (1, 20, 2)
    assert results["correct"] == sum(row.label == row.prediction for row in rows)
    assert rows[0].path.startswith("test/")
    assert len(json.loads((coop_run / "shots.json").read_text())["train"]) == 20
    assert sorted(path.name for path in (coop_run / "prompt_learner").iterdir()) == [
        "checkpoint",
        "model.pth.tar-5",
    ]
    assert not (coop_run / "progress").exists()


def test_tensorboard_scalars(coop_run):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = reader.EventAccumulator(str(coop_run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4, 5]


def test_a_finished_run_is_not_repeated_even_after_moving(tmp_path, coop_run):
    moved = shutil.copytree(coop_run, tmp_path / "moved")
    stored = json.loads((moved / "results.json").read_text())
    assert run_toy("CoOp", moved, *FOUR_WORDS, "DATALOADER.NUM_WORKERS", 1) == stored
    assert run_toy("CoOp", moved, *FOUR_WORDS, model_dir=str(moved), eval_only=True) == stored


@pytest.mark.slow
def test_another_configuration_is_refused_until_overwritten(tmp_path):
    run_toy("TPT", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CliptuneError, match=r"TRAINER.TPT.STEPS was 1 and is now 2.*--overwrite"):
        run_toy("TPT", tmp_path, "TRAINER.TPT.STEPS", 2)
    assert run_toy("TPT", tmp_path, "TRAINER.TPT.STEPS", 2, overwrite=True)["options"]["STEPS"] == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_overwrite_never_deletes_the_checkpoint_that_the_run_reads(tmp_path, coop_run):
    folder = shutil.copytree(coop_run, tmp_path / "run")
    for trainer, overrides in (("TPT", ()), ("CoOp", FOUR_WORDS)):
        with pytest.raises(CliptuneError, match="would delete the checkpoint"):
            run_toy(
                trainer, folder, *overrides, model_dir=str(folder), eval_only=True, overwrite=True
            )
    assert (folder / "prompt_learner/model.pth.tar-5").exists()


def test_another_programs_run_is_refused(tmp_path, coop_run):
    shutil.copytree(coop_run / "prompt_learner", tmp_path / "prompt_learner")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text("SEED: 1 # my notes")
    for folder in (tmp_path, tmp_path / "mine"):
        with pytest.raises(CliptuneError, match="another program's run, or a file of yours"):
            run_toy("CoOp", folder, overwrite=True)


def test_training_is_kept_when_only_the_test_changes(tmp_path):
    run_toy("CoOp", tmp_path, "TEST.NO_TEST", True)
    checkpoint = tmp_path / "prompt_learner/model.pth.tar-2"
    written = checkpoint.stat().st_mtime_ns
    assert run_toy("CoOp", tmp_path, "TEST.MAX_SAMPLES", 5)["total"] == 5
    assert checkpoint.stat().st_mtime_ns == written
    with pytest.raises(CliptuneError, match=r"MAX_SAMPLES was 5.*--eval-only --model-dir"):
        run_toy("CoOp", tmp_path)


def test_predictions_that_never_reach_the_folder_are_noticed(tmp_path, monkeypatch):
    append = Journal.append
    monkeypatch.setattr(Journal, "append", lambda s, at, logits: append(s, at[1:], logits[1:]))
    with pytest.raises(CliptuneError, match="Only 19 of 20 predictions"):
        run_toy("ZeroshotCLIP", tmp_path)


def test_a_folder_in_use_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(CliptuneError, match="in use by another run"):
        run_toy("ZeroshotCLIP", tmp_path, overwrite=True)


def test_an_edited_trainer_is_refused(tmp_path, plugin_folders):
    source = plugin_folders / "trainers/mine.py"
    source.write_text(
        "from cliptune.engine import TRAINER_REGISTRY\n"
        "from cliptune.trainers.zeroshot_clip import ZeroshotCLIP\n"
        "@TRAINER_REGISTRY.register()\n"
        "class Mine(ZeroshotCLIP): pass\n"
    )
    run_toy("Mine", tmp_path / "run")
    source.write_text(source.read_text() + "EDITED = True\n")
    with pytest.raises(CliptuneError, match=r"the trainer's source.*--overwrite"):
        run_toy("Mine", tmp_path / "run")


@pytest.mark.slow
def test_best_val_and_checkpoint_frequency(tmp_path):
    settings = ("OPTIM.MAX_EPOCH", 5, "TEST.FINAL_MODEL", "best_val", "TRAIN.CHECKPOINT_FREQ", 1)
    trainer = toy_trainer("CoOp", *settings, folder=tmp_path)
    trainer.train()
    epochs = [torch.load(tmp_path / f"prompt_learner/model.pth.tar-{n}") for n in range(1, 6)]
    best = max(epochs, key=lambda stored: stored["val_result"])
    assert torch.equal(trainer.prompt_learner.ctx, best["state_dict"]["ctx"])
    assert trainer.test("val") == best["val_result"]


@pytest.mark.slow
def test_resume_from_another_folder(tmp_path):
    run_toy("CoOp", tmp_path / "whole", "OPTIM.MAX_EPOCH", 4, "TRAIN.CHECKPOINT_FREQ", 2)
    (tmp_path / "whole/prompt_learner/model.pth.tar-4").rename(tmp_path / "final")
    run_toy("CoOp", tmp_path / "rest", "OPTIM.MAX_EPOCH", 4, resume=str(tmp_path / "whole"))
    ours, theirs = (
        torch.load(tmp_path / name) for name in ("rest/prompt_learner/model.pth.tar-4", "final")
    )
    assert torch.equal(ours["state_dict"]["ctx"], theirs["state_dict"]["ctx"])


@pytest.mark.slow
def test_a_prompt_is_never_tested_on_the_folder_images_it_was_trained_on(
    tmp_path, own_folder, coop_run
):
    run_toy("CoOp", tmp_path / "coop", **own_folder)
    shots = json.loads((tmp_path / "coop/shots.json").read_text())["train"]
    (tmp_path / "mine" / answers(tmp_path / "coop")[0][0]).unlink()
    results = run_toy("TPT", tmp_path / "tpt", model_dir=str(tmp_path / "coop"), **own_folder)
    tested = {path for path, _ in answers(tmp_path / "tpt")}
    left = {str(path.relative_to(tmp_path / "mine")) for path in (tmp_path / "mine").glob("*/*")}
    assert tested == left - set(shots) and results["max_samples"] is None
    assert run_toy("TPT", tmp_path / "other", model_dir=str(coop_run), **own_folder)["total"] == 9


@pytest.mark.parametrize("trainer", ["ZeroshotCLIP", "CoOp"])
def test_an_unreadable_file_stops_the_run_or_is_counted(tmp_path, own_folder, trainer):
    for name in "abcd":
        (tmp_path / f"mine/circle/{name}.png").write_text("not a picture")
    settings = ("DATASET.NUM_SHOTS", -1)
    with pytest.raises(CliptuneError, match=r"circle/[a-d]\.png.*SKIP_UNREADABLE"):
        run_toy(trainer, tmp_path / "run", *settings, **own_folder)
    results = run_toy(
        trainer, tmp_path / "run", *settings, "DATASET.SKIP_UNREADABLE", True, **own_folder
    )
    reported = " ".join(results["skipped"] + results["notes"])
    assert all(f"circle/{name}.png" in reported for name in "abcd")


def rewrite_identity(folder, change):
    run = json.loads((folder / "run.json").read_text())
    change(run["identity"])
    (folder / "run.json").write_text(json.dumps(run))


@pytest.mark.parametrize(
    ("key", "value"),
    [("TRAINER.TPT.STEPS", 2), ("TRAINER.TPT.LR", 0.1), ("MODEL.FAST_PATH", False)],
)
def test_a_key_that_the_folder_lacks_had_its_default(tmp_path, key, value):
    stored = run_toy("TPT", tmp_path, "TEST.MAX_SAMPLES", 2)
    rewrite_identity(tmp_path, lambda identity: identity.pop(key))
    assert run_toy("TPT", tmp_path, "TEST.MAX_SAMPLES", 2) == stored
    with pytest.raises(CliptuneError, match=f"{key} was .* and is now {value}"):
        run_toy("TPT", tmp_path, "TEST.MAX_SAMPLES", 2, key, value)


@pytest.mark.slow
def test_our_trainers_go_by_their_revision_and_not_by_their_text(tmp_path, monkeypatch, caplog):
    for name in TRAINER_REGISTRY.registered_names():
        assert of_trainer(TRAINER_REGISTRY.get(name))[SOURCE] is None, f"{name} has no revision"
    run_toy("KgCoOp", tmp_path / "trained", "TEST.NO_TEST", True)
    stored = run_toy("KgCoOp", tmp_path / "finished")
    monkeypatch.setattr(TRAINER_REGISTRY.get("CoOp"), "revision", 2)
    with pytest.raises(CliptuneError, match=r"revision was \{} and is now \{'CoOp': 2}"):
        run_toy("KgCoOp", tmp_path / "trained")
    assert run_toy("KgCoOp", tmp_path / "finished") == stored
    assert "The method has changed" in caplog.text


def test_overwrite_removes_only_what_a_run_wrote(tmp_path):
    run_toy("LinearProbe", tmp_path, "TRAINER.LINEARPROBE.C", 1)
    copies = [
        "backup/model.pth.tar-1",
        "probe/model.pth.tar-1.bak",
        "progress/test/a",
        "tensorboard/a",
    ]
    for name in copies:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "probe/model.pth.tar-1", tmp_path / name)
    assert find_checkpoint(tmp_path) == tmp_path / "probe/model.pth.tar-1"
    run_toy("ZeroshotCLIP", tmp_path, overwrite=True)
    assert all((tmp_path / name).exists() for name in copies)
    assert not (tmp_path / "probe/model.pth.tar-1").exists()


@pytest.mark.parametrize("trainer", ["ZeroshotCLIP", "CoOp"])
def test_other_pictures_of_the_same_names_and_sizes_are_another_run(tmp_path, own_folder, trainer):
    files = sorted((tmp_path / "mine").glob("*/*"))
    contents = [file.read_bytes().ljust(50_000) for file in files]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    run_toy(trainer, tmp_path / "run", **own_folder)
    for file, content in zip(files, reversed(contents), strict=True):
        file.write_bytes(content)
    with pytest.raises(CliptuneError, match="digest of the test images"):
        run_toy(trainer, tmp_path / "run", **own_folder)


def test_the_time_of_an_image_is_given_only_without_cache_hits(tmp_path, sketches, monkeypatch):
    folder = shutil.copytree(sketches[0].parents[1], tmp_path / "mine")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = {"dataset_config_file": "folder", "root": str(folder)}
    first, second = (run_toy(n, tmp_path / n, **flags) for n in ("ZeroshotCLIP", "ZeroshotCLIP2"))
    assert first["cached"] == 0
    assert first["seconds_per_image"] == pytest.approx(first["seconds"] / 20, abs=1e-3)
    assert (second["cached"], second["seconds_per_image"]) == (20, None)


def test_the_journal_drops_only_what_is_damaged(tmp_path):
    logits = torch.arange(12.0).view(4, 3).numpy()
    Journal(tmp_path, 3, "abcdefgh").append([5, 1, 7, 2], logits)
    (file,) = tmp_path.iterdir()
    content = bytearray(file.read_bytes()[:-1])
    content[24:48] = bytes(24)
    file.write_bytes(content)
    assert [(at, row.tolist()) for at, row in Journal(tmp_path, 3, "abcdefgh").records()] == [
        (5, [0, 1, 2]),
        (7, [6, 7, 8]),
    ]
