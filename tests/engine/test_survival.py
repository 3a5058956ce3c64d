"""Real processes: killed, interrupted, out of space, and two at a time."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from torch.testing import assert_close

from cliptune.data.toy_pictures import toy_folder
from runs import answers, confidences, start_command
from support import REPO

pytestmark = pytest.mark.slow

COMMON = ("train", "--dataset-config-file", "toy", "--backbone", "toy")
TPT = (
    *COMMON,
    "--trainer",
    "TPT",
    "TRAINER.TPT.N_VIEWS",
    8,
    "TEST.MAX_SAMPLES",
    101,
    "CACHE.ENABLED",
    False,
)
TRAINING = ("DATASET.NUM_SHOTS", 2, "TEST.MAX_SAMPLES", 21)
COOP = (
    *COMMON,
    "--trainer",
    "CoOp",
    *TRAINING,
    "OPTIM.MAX_EPOCH",
    30,
    "DATALOADER.TRAIN_X.BATCH_SIZE",
    7,
)
COCOOP = (*COMMON, "--trainer", "CoCoOp", *TRAINING, "OPTIM.MAX_EPOCH", 2)
PATIENCE = 120
RECORD_BYTES = 52  # In the journal, with ten classes.
PLUGIN = {"plugin": "toy_methods"}
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def start(command, folder, rank=0, **settings):
    return start_command(
        (*command, "--output-dir", folder), folder.with_suffix(f".{rank}.err"), **settings
    )


def exit_code(process):
    process.join(PATIENCE)
    process.kill()
    return process.exitcode


def run_on_two_ranks(command, folder, **settings):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        group = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(probe.getsockname()[1]),
            "WORLD_SIZE": "2",
            "GLOO_SOCKET_IFNAME": LOOPBACK,
        }
    processes = [
        start(command, folder, rank, environment=group | {"RANK": str(rank)}, **settings)
        for rank in (0, 1)
    ]
    return [exit_code(process) for process in processes]


def images_done(folder):
    return sum(file.stat().st_size // RECORD_BYTES for file in folder.glob("progress/test/*"))


def epochs_done(folder):
    return max(
        (int(path.name.split("-")[1]) for path in folder.glob("*/model.pth.tar-*")), default=0
    )


def stop_after(process, reached, how=signal.SIGKILL, delay=0.0):
    deadline = time.monotonic() + PATIENCE
    while not reached():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.005)
    time.sleep(delay)
    os.kill(process.pid, how)
    return exit_code(process)


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


def weights_of(folder):
    return torch.load(next(folder.glob("*/model.pth.tar-*")))["state_dict"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, sketches):
    folders = {command: tmp_path_factory.mktemp("whole") / "run" for command in (TPT, COOP, COCOOP)}
    processes = [start(command, folder) for command, folder in folders.items()]
    assert [exit_code(process) for process in processes] == [0, 0, 0]
    return folders


def assert_same_answers(folder, expected):
    assert answers(folder) == answers(expected)
    assert torch.equal(confidences(folder), confidences(expected))


def test_an_evaluation_killed_again_and_again_finishes_on_two_ranks(tmp_path, undisturbed):
    folder, rng = tmp_path / "run", random.Random(0)
    for goal in sorted(rng.sample(range(1, 60), 3)):
        stop_after(
            start(TPT, folder),
            lambda goal=goal: images_done(folder) >= goal,
            delay=rng.random() / 50,
        )
    done = images_done(folder)
    assert run_on_two_ranks(TPT, folder) == [0, 0]
    assert 0 < results_of(folder)["resumed"] == done < 101
    assert_same_answers(folder, undisturbed[TPT])


def test_a_training_killed_again_and_again_ends_with_the_same_prompt(tmp_path, undisturbed):
    folder, rng = tmp_path / "run", random.Random(0)
    for goal in sorted(rng.sample(range(1, 20), 3)):
        stop_after(
            start(COOP, folder),
            lambda goal=goal: epochs_done(folder) >= goal,
            delay=rng.random() / 50,
        )
    assert exit_code(start(COOP, folder)) == 0
    assert (folder / "log.txt").read_text().count("epoch [1/30]") == 1
    assert_close(weights_of(folder), weights_of(undisturbed[COOP]), atol=0, rtol=0)


@pytest.mark.parametrize("command", [COOP, COCOOP], ids=["batch of 7", "batch of 1"])
def test_two_ranks_train_as_one(tmp_path, undisturbed, command):
    assert run_on_two_ranks(command, tmp_path / "run") == [0, 0]
    assert_close(weights_of(tmp_path / "run"), weights_of(undisturbed[command]), atol=1e-5, rtol=0)
    assert answers(tmp_path / "run") == answers(undisturbed[command])


@pytest.mark.parametrize("method", ["PromptSRC", "ProGrad", "TipAdapterF"])
def test_two_ranks_train_a_later_method_as_one(tmp_path, tiny_vit, method):
    command = (*COMMON, "--backbone", tiny_vit, "--trainer", method, *TRAINING)
    command += ("OPTIM.MAX_EPOCH", 2, "TRAINER.TIPADAPTERF.EPOCHS", 2)
    assert exit_code(start(command, tmp_path / "one")) == 0
    assert run_on_two_ranks(command, tmp_path / "two") == [0, 0]
    assert_close(weights_of(tmp_path / "two"), weights_of(tmp_path / "one"), atol=1e-4, rtol=0)


def test_torchrun(tmp_path, undisturbed):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [*launcher, REPO / "train.py", *map(str, TPT[1:]), "--output-dir", "run"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout.count("* total: 101") == 1
    assert_same_answers(tmp_path / "run", undisturbed[TPT])


def test_ctrl_c_exits_cleanly(tmp_path, sketches):
    folder = tmp_path / "run"
    assert stop_after(start(TPT, folder), lambda: images_done(folder) > 0, signal.SIGINT) == 130
    assert folder.with_suffix(".0.err").read_text().endswith("Interrupted.\n")


def test_a_write_that_fails_loses_no_finished_work(tmp_path, undisturbed):
    folder = tmp_path / "run"
    assert exit_code(start(TPT, folder, largest_file=3000)) == 1
    message = folder.with_suffix(".0.err").read_text()
    assert "error: Cannot write" in message and "Traceback" not in message
    assert exit_code(start(TPT, folder)) == 0
    assert results_of(folder)["resumed"] == 3000 // RECORD_BYTES
    assert_same_answers(folder, undisturbed[TPT])


@pytest.mark.parametrize("method", ["DriftingPrototypes", "SetPrototypes"])
def test_methods_that_see_other_images_on_one_rank_on_two_and_after_a_kill(tmp_path, method):
    command = (
        *COMMON,
        "--trainer",
        method,
        "TEST.MAX_SAMPLES",
        61,
        "DATALOADER.TEST.BATCH_SIZE",
        4,
    )

    uncached = (*command, "CACHE.ENABLED", False)
    assert exit_code(start(uncached, tmp_path / "whole", **PLUGIN)) == 0
    assert run_on_two_ranks(uncached, tmp_path / "two", **PLUGIN) == [0, 0]
    assert_same_answers(tmp_path / "two", tmp_path / "whole")

    shutil.copytree(toy_folder(), tmp_path / "cache/cliptune" / toy_folder().name)
    killed, settings = tmp_path / "killed", {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    dying = start(command, killed, environment=settings | {"DIE_AFTER": "30"}, **PLUGIN)
    assert exit_code(dying) == -signal.SIGKILL
    assert exit_code(start(command, killed, environment=settings, **PLUGIN)) == 0
    assert results_of(killed)["cached"] >= 28
    assert answers(killed) == answers(tmp_path / "whole")
    assert_close(confidences(killed), confidences(tmp_path / "whole"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["FailsOnOneRank", "FailsWhileTheOtherHangs"])
def test_when_one_rank_fails_all_stop_with_the_cause(tmp_path, method):
    started = time.monotonic()
    command = (*COMMON, "--trainer", method, "TEST.MAX_SAMPLES", 4)
    assert run_on_two_ranks(command, tmp_path / "run", **PLUGIN) == [1, 1]
    assert time.monotonic() - started < 60
    assert "Process 1 failed" in (message := (tmp_path / "run.0.err").read_text())
    assert "out of memory" in message


def test_an_approximate_run_that_is_killed_finishes_alike_on_two_ranks(tmp_path):
    command, whole, killed = (*TPT, "--approximate"), tmp_path / "whole", tmp_path / "killed"
    assert exit_code(start(command, whole)) == 0
    stop_after(start(command, killed), lambda: images_done(killed) >= 10, delay=0)
    assert run_on_two_ranks(command, killed) == [0, 0]
    assert_same_answers(killed, whole)
    assert results_of(killed)["mean_views"] == results_of(whole)["mean_views"] < 8
