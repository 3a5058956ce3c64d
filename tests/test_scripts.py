"""The shell scripts, from another folder. A stand-in for Python records the commands they give."""

import os
import subprocess

import pytest

from runs import write_bongard_tasks
from support import REPO

SMALL = ("--backbone", "toy", "DATASET.NAME", "Toy", "TEST.MAX_SAMPLES", "5")
SHORT = (*SMALL, "OPTIM.MAX_EPOCH", "1", "DATASET.NUM_SHOTS", "1")


def finished(folder):
    return {
        str(path.parent.relative_to(folder / "output")) for path in folder.rglob("results.json")
    }


@pytest.mark.slow
def test_coop(script, tmp_path):
    script("coop/main.sh", "imagenet", "rn50_ep50", "end", "16", "16", "False", *SHORT)
    script("coop/eval.sh", "imagenetv2", "rn50_ep50", *SMALL)
    script("coop/zeroshot.sh", "dtd", "rn50", *SMALL)
    run = "CoOp/rn50_ep50_16shots/nctx16_cscFalse_ctpend"
    assert finished(tmp_path) == {
        *(f"imagenet/{run}/seed{seed}" for seed in (1, 2, 3)),
        *(f"evaluation/{run}/imagenetv2/seed{seed}" for seed in (1, 2, 3)),
        "ZeroshotCLIP/rn50/dtd",
    }


@pytest.mark.slow
def test_cocoop(script, tmp_path):
    script("cocoop/base2new_train.sh", "dtd", "2", *SHORT)
    script("cocoop/base2new_test.sh", "dtd", "2", *SMALL)
    script("cocoop/xd_train.sh", "3", *SHORT)
    script("cocoop/xd_test.sh", "dtd", "3", *SMALL)
    run = "CoCoOp/vit_b16_c4_ep10_batch1_ctxv1"
    assert finished(tmp_path) == {
        *(f"base2new/{part}/dtd/shots_16/{run}/seed2" for part in ("train_base", "test_new")),
        f"imagenet/{run}_16shots/seed3",
        f"evaluation/{run}_16shots/dtd/seed3",
    }


@pytest.mark.slow
def test_tpt_and_bongard(script, tmp_path, sketches):
    script("tpt/eval.sh", "imagenet_a", "TRAINER.TPT.CTX_INIT", "a sketch of a", *SMALL)
    write_bongard_tasks(tmp_path, {"seen_obj_seen_act": [(sketches[:7], sketches[20:27])]})
    script("bongard/eval.sh", "--root", ".", "--backbone", "toy")
    assert finished(tmp_path) == {"imagenet_a/TPT/toy/seed1", "bongard_hoi/BongardTPT/toy/seed1"}


@pytest.mark.parametrize("arguments", [(), ("--help",)])
def test_missing_arguments_give_the_usage(script, arguments):
    done = script("tpt/eval.sh", *arguments)
    assert done.returncode == 2 and done.stderr.startswith("Usage: eval.sh DATASET")


@pytest.mark.parametrize(("active", "expected"), [("base", REPO / ".venv"), ("mine", "/conda")])
def test_condas_base_is_not_installed_into(active, expected):
    environment = {
        "PATH": os.environ["PATH"],
        "CONDA_PREFIX": "/conda",
        "CONDA_DEFAULT_ENV": active,
    }
    command = ["bash", "-c", 'source "$0"; echo "$ENVIRONMENT"', REPO / "scripts/common.sh"]
    assert subprocess.check_output(command, env=environment, text=True).strip() == str(expected)
