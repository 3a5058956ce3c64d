"""Small runs on the toy backbone, and the inputs that tests build for them."""

import importlib
import json
import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import replace
from multiprocessing import forkserver
from unittest import mock

import torch

from cliptune.cli.main import main
from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.config.options import default_options, section_name
from cliptune.engine.run.job import Job, build_config, run_job
from cliptune.report.runs import read_predictions
from support import REPO

NEED_A_VIT = ("VPT", "IVLP", "MaPLe", "PromptSRC", "MMRL", "CLIPLoRA", "PromptAlign")
# For runs that are only compared with each other: fewer shots and steps, and no search.
BRIEF = {
    "BongardTPT": ("TRAINER.BONGARDTPT.STEPS", 3),
    "CoCoOp": ("DATASET.NUM_SHOTS", 1, "DATALOADER.TRAIN_X.BATCH_SIZE", 5),
    "LinearProbe": ("TRAINER.LINEARPROBE.C", 1),
    **dict.fromkeys(("VPT", "IVLP", "MaPLe", "PromptSRC", "MMRL"), ("DATASET.NUM_SHOTS", 1)),
}


def needed_options(trainer, whole_keys=False):
    """Those without which it would not run on the toy data, or would fetch a model."""
    options = {
        "AWT": {"DESCRIPTIONS": str(REPO / "tests/trainers/toy_descriptions.csv")},
        "SOTA": {"ENCODER": "none"},
    }.get(trainer, {})
    section = f"TRAINER.{trainer.upper()}." * whole_keys
    return {section + key: value for key, value in options.items()}


def toy_job(trainer, folder, *overrides, **flags):
    """20 test pictures, 2 shots, 2 epochs and 12 views, unless `overrides` say otherwise."""
    kind = TRAINER_REGISTRY.get(trainer)
    small = ["TEST.MAX_SAMPLES", 20, "VERBOSE", False]
    if kind.trains:
        small += ["DATASET.NUM_SHOTS", 2, "OPTIM.MAX_EPOCH", 2]
    if "N_VIEWS" in default_options(kind):
        small += [f"TRAINER.{section_name(kind)}.N_VIEWS", 12]
    if trainer == "CLIPLoRA":  # Its epoch is ten steps a shot.
        small += ["DATASET.NUM_SHOTS", 1, "OPTIM.MAX_EPOCH", 1]
    if trainer.startswith("TipAdapter"):
        small += [f"TRAINER.{section_name(kind)}.KEY_VIEWS", 2]
    if trainer == "TipAdapterF":
        small += ["TRAINER.TIPADAPTERF.EPOCHS", 3]
    if trainer == "ProKeR":
        small += ["TRAINER.PROKER.KEY_VIEWS", 2]
    small += [word for pair in needed_options(trainer, whole_keys=True).items() for word in pair]
    job = Job(trainer, "toy", backbone="toy", output_dir=str(folder))
    return replace(job, overrides=(*small, *overrides), **flags)


def run_toy(trainer, folder, *overrides, **flags):
    return run_job(toy_job(trainer, folder, *overrides, **flags))


def build(job):
    trainer = TRAINER_REGISTRY.get(job.trainer)(build_config(job))
    trainer.load_model(job.model_dir)
    return trainer


def toy_trainer(trainer, *overrides, folder="unused", **flags):
    return build(toy_job(trainer, folder, *overrides, **flags))


def aligned_start(folder, backbone):
    """The overrides and the flags for PromptAlign: a MaPLe run, and statistics made from it."""
    run_toy("MaPLe", folder, "TEST.NO_TEST", True, backbone=backbone)
    command = ["statistics", folder, "--dataset-config-file", "toy", "--shots", 2]
    assert main([str(word) for word in (*command, "--output-dir", folder)]) == 0
    overrides = ()
    for name in ("means", "vars"):
        file = folder / f"ImgNetpre_vis_{name}.pt"
        overrides += (f"TRAINER.PROMPTALIGN.VIS_{name.upper()}", file)
    return overrides, {"model_dir": str(folder)}


def logits_of(trainer, items):
    return torch.cat([scored.logits for scored in trainer.score(items)])


def answers(folder):
    return [(row.path, row.prediction) for row in read_predictions(folder)]


def confidences(folder):
    return torch.tensor([row.confidence for row in read_predictions(folder)])


def write_bongard_tasks(root, splits):
    """`splits` maps a name such as "seen_obj_seen_act" to pairs of seven picture paths."""

    def records(paths):
        return [{"im_path": str(path), "crop_bbox": [0, 0, 9999, 9999]} for path in paths]

    folder = root / "bongard_hoi"
    folder.mkdir(parents=True, exist_ok=True)
    for name, pairs in splits.items():
        tasks = [[records(yes), records(no), "show++thing"] for yes, no in pairs]
        (folder / f"bongard_hoi_test_{name}.json").write_text(json.dumps(tasks))


def start_command(arguments, log, environment=(), largest_file=None, plugin=None):
    """`cliptune ARGUMENTS` in a process of its own, forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded"])
    # Python 3.11 does not give the server this process's path.
    paths = filter(None, [str(REPO / "tests"), os.environ.get("PYTHONPATH")])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
        forkserver.ensure_running()
    settings = {**os.environ, **dict(environment)}
    process = context.Process(
        target=_command, args=(arguments, log, settings, largest_file, plugin)
    )
    process.start()
    return process


def _command(arguments, log, environment, largest_file, plugin):
    os.environ.update(environment)
    if plugin:
        importlib.import_module(plugin)
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with log.open("w") as sys.stderr, log.with_suffix(".out").open("w") as sys.stdout:
        code = main([str(argument) for argument in arguments])
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.exit(code)
