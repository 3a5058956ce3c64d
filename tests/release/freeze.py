"""Writes what a release must go on honouring into a new folder. See README.md."""

import argparse
import io
import json
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from unittest import mock

import cliptune
from cliptune.cli.main import INTERRUPTED, main
from cliptune.data.toy_pictures import COLOURS, draw
from cliptune.engine import TRAINER_REGISTRY
from manual import examples, pages
from release import surface

# The toy takes these for one another in a "photo", so what a method learns shows in its answers.
SHAPES = ("circle", "house", "square", "star")
PICTURES_PER_CLASS = {"train": 3, "test": 2}

TRAIN = "train --dataset-config-file folder --root pictures --backbone toy --trainer"
RUNS = {
    "zero_shot": f"{TRAIN} ZeroshotCLIP",
    "coop": f"{TRAIN} CoOp TRAINER.COOP.CTX_INIT 'a photo of a' OPTIM.MAX_EPOCH 6 "
    "DATALOADER.TRAIN_X.BATCH_SIZE 6",
    "cocoop": f"{TRAIN} CoCoOp OPTIM.MAX_EPOCH 2",
    "linear_probe": f"{TRAIN} LinearProbe",
    "tpt": f"{TRAIN} TPT TRAINER.TPT.N_VIEWS 10",
    "tpt_from_coop": f"{TRAIN} TPT --model-dir finished/coop TRAINER.TPT.N_VIEWS 10",
    "coop_evaluated": f"{TRAIN} CoOp --eval-only --model-dir finished/coop TRAINER.COOP.N_CTX 4",
    "tip_adapter": f"{TRAIN} TipAdapter TRAINER.TIPADAPTER.KEY_VIEWS 2",
    "auto": f"{TRAIN} Auto",
}
FIT = "fit pictures/train --backbone toy"
# The candidate that is made to win, and the command.
FITS = {
    "linear": ("Zero-shot + probe", f"{FIT} --reject 0.2"),
    "tip_adapter": ("Tip-Adapter", f"{FIT} --templates 'a drawing of a {{}}.'"),
    "trained": ("CoOp", f"{FIT} --methods CoOp --epochs 2"),
    "unlabelled": (None, f"{FIT} --unlabelled --classes {' '.join(SHAPES)}"),
}
EXPORTS = {
    "exported.safetensors": "export finished/coop",
    "linear.safetensors": "export fitted/linear --reject 0",
    "exported.onnx": "export fitted/linear",
}
# Each labelled half of the test pictures, and is to be continued.
LABEL_FILES = {
    "linear.csv": "--classifier fitted/linear",
    "trained.csv": "--classifier fitted/trained",
    "auto_run.csv": "--classifier finished/auto",
    "tpt.csv": f"--backbone toy --classes {' '.join(SHAPES)} --set N_VIEWS 10",
}
# Each is the run of that name, stopped when its trainer's `hook` had been called `done` times.
STOPPED = {
    "coop": {"trainer": "CoOp", "hook": "forward_backward", "done": 6, "left": 6},
    "tpt": {"trainer": "TPT", "hook": "infer", "done": 5, "left": 3},
}
PREDICT = "predict pictures/test --format json --top-k 4"
PREDICTIONS = (
    f"{PREDICT} --prompt finished/coop --method CoOp",
    f"{PREDICT} --prompt finished/cocoop --method CoCoOp",
    f"{PREDICT} --prompt finished/linear_probe --method LinearProbe",
    f"{PREDICT} --prompt finished/cocoop --method TPT --set N_VIEWS 10",
    f"{PREDICT} --prompt stopped/coop --load-epoch 3 --method CoOp",
    f"{PREDICT} --prompt saved.pt --method CoOp",
    *(f"{PREDICT} --classifier fitted/{name}" for name in FITS),
    *(f"{PREDICT} --classifier {path}" for path in ("chosen.pt", "finished/auto")),
    f"{PREDICT} --classifier saved.pt --set N_VIEWS 10",
)


def run(command, expected_code=0):
    with redirect_stdout(io.StringIO()) as printed:
        code = main(shlex.split(command))
    assert code == expected_code, command
    return printed.getvalue()


def write_json(name, content):
    Path(name).write_text(json.dumps(content, indent=1) + "\n")


def draw_pictures():
    rng = Random(0)
    for split, pictures in PICTURES_PER_CLASS.items():
        for shape in SHAPES:
            folder = Path("pictures", split, shape)
            folder.mkdir(parents=True)
            for number in range(pictures):
                picture = draw(shape, "sketch", rng.choice(list(COLOURS)), rng)
                picture.resize((40, 40)).save(folder / f"{number}.png")


def run_until_stopped(command, trainer, hook, done):
    kind, calls = TRAINER_REGISTRY.get(trainer), count()
    original = getattr(kind, hook)

    def interrupt_in_time(*arguments):
        if next(calls) == done:
            raise KeyboardInterrupt
        return original(*arguments)

    with mock.patch.object(kind, hook, interrupt_in_time):
        run(command, INTERRUPTED)


def pick(winner, losses):
    return winner if winner in losses else min(losses, key=losses.get)


def store_files():
    draw_pictures()
    for name, command in RUNS.items():
        run(f"{command} --output-dir finished/{name}")
    for name, stop in STOPPED.items():
        command = f"{RUNS[name]} --output-dir stopped/{name}"
        run_until_stopped(command, stop["trainer"], stop["hook"], stop["done"])
    for name, (winner, command) in FITS.items():
        with mock.patch("cliptune.heads.choice.winner", partial(pick, winner)):
            run(f"{command} --output fitted/{name}")
    for name, command in EXPORTS.items():
        run(f"{command} --output {name}")
    for name, flags in LABEL_FILES.items():
        run(f"predict pictures/test/circle pictures/test/star {flags} --output {name}")

    pictures = sorted(Path("pictures/train").glob("*/*.png"))
    labels = [path.parent.name for path in pictures]
    cliptune.Classifier(SHAPES, "toy").fit(pictures, labels, epochs=5).save("saved.pt")
    cliptune.Classifier(SHAPES, "toy", "Auto").fit(pictures, labels).save("chosen.pt")

    predictions = {command: json.loads(run(command)) for command in PREDICTIONS}
    commands = {"runs": RUNS, "stopped": STOPPED, "predictions": predictions, "exports": EXPORTS}
    fits = {name: command for name, (_, command) in FITS.items()}
    write_json("commands.json", commands | {"fits": fits, "label_files": LABEL_FILES})


def remove_traces_of_this_machine():
    for curves in list(Path().rglob("tensorboard")):
        shutil.rmtree(curves)
    for lock in list(Path().rglob(".lock")):
        lock.unlink()
    for results in Path().rglob("results.json"):  # Its `root` is the pictures' absolute path.
        results.write_text(results.read_text().replace(f"{Path.cwd()}/", ""))
    for file in filter(Path.is_file, Path().rglob("*")):
        assert bytes(Path.cwd()) not in file.read_bytes(), f"{file} holds an absolute path"


def store_surface():
    public = {
        "registered": surface.registered(),
        "config_keys": surface.config_keys(),
        "flags": {command: surface.flags(command) for command in surface.commands()},
    }
    write_json("public.json", public)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "checkout", type=Path, help="the release's, which must be the one installed"
    )
    parser.add_argument("folder", type=Path, help="a new folder, such as tests/release/v2")
    args = parser.parse_args()
    checkout = args.checkout.resolve()
    if not Path(cliptune.__file__).resolve().is_relative_to(checkout):
        parser.error(f"This Python imports {cliptune.__file__}, which is not in {checkout}.")
    args.folder.mkdir()
    with chdir(args.folder):
        store_files()
        store_surface()
        write_json("manual.json", {page.name: examples(page) for page in pages(checkout)})
        remove_traces_of_this_machine()
