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
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import requests
import tifffile
import torch
import transformers

import cliptune
from cliptune.cli.main import INTERRUPTED, main
from cliptune.data.toy_pictures import COLOURS, draw
from cliptune.engine import TRAINER_REGISTRY
from manual import browsing, examples, fill_in_classes, pages, paint_patches, tiny_students
from pages import change, wait_for
from release import surface
from release.frozen import exported_answers, python_answers

# The toy takes these for one another in a "photo", so what a method learns shows in its answers.
SHAPES = ("circle", "house", "square", "star")
PICTURES_PER_CLASS = {"train": 3, "test": 2}
PHOTOS_PER_CLASS = 8
# It is fitted with as a downloaded model, whose name holds no path. The folder of that name in the
# frozen release then stands in for it.
ENCODER = "tiny/dino"
FEATURES = {"circle": "none", "house": "pointed|boxy", "square": "boxy", "star": "pointed"}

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
FIT_PHOTOS = "fit photos --backbone toy"
TWO_ENCODERS = "Zero-shot + Gaussian, two encoders"
# The candidate that is made to win, and the command.
FITS = {
    "linear": ("Zero-shot + probe", f"{FIT_PHOTOS} --reject 0.2"),
    "trained": ("CoOp", f"{FIT} --methods CoOp --epochs 2"),
    "unlabelled": (None, f"{FIT} --unlabelled --classes {' '.join(SHAPES)}"),
    "two_encoders": (TWO_ENCODERS, f"{FIT} --encoder {ENCODER} --pool photos"),
    "proker": ("Zero-shot + ProKeR", FIT_PHOTOS),
    "several": (None, "fit several.csv --backbone toy --multi-label --recall boxy=0.8"),
    "prior": (None, f"{FIT} --prior shares.csv --templates 'a drawing of a {{}}.'"),
    "thresholds": (
        TWO_ENCODERS,
        f"{FIT_PHOTOS} --encoder {ENCODER} --recall house=0.85 --reject 0.2",
    ),
    "suggested": (None, "fit suggested.csv --backbone toy --pool photos"),
    "deep12": ("Zero-shot + probe", "fit deep12/train --backbone toy"),
    "deep16": ("Zero-shot + Gaussian", "fit deep16/train --backbone toy"),
}
SUGGEST = "suggest photos --backbone toy --output suggested.csv"
LABEL = "label photos --backbone toy"
LABELLED = {
    "one_each": f"{LABEL} --classes {' '.join(SHAPES)}",
    "several": f"{LABEL} --classes pointed boxy --multi-label",
}
# These hold the whole backbone, so only their answers are kept.
WHOLE_EXPORTS = ("export fitted/thresholds", "export fitted/several")
SMALL_EXPORT = "export fitted/thresholds --small --max-loss 100"
EXPORTS = {
    "exported.safetensors": "export finished/coop",
    "linear.safetensors": "export fitted/linear --reject 0",
}
# Each labelled half of the test pictures, and is to be continued.
LABEL_FILES = {
    "linear.csv": "--classifier fitted/linear",
    "trained.csv": "--classifier fitted/trained",
    "auto_run.csv": "--classifier finished/auto",
    "tpt.csv": f"--backbone toy --classes {' '.join(SHAPES)} --set N_VIEWS 10",
    **{
        f"answers_{name}.csv": f"--classifier fitted/{name}"
        for name in ("two_encoders", "proker", "several", "prior", "thresholds")
    },
    "zero.csv": f"--backbone toy --classes {' '.join(SHAPES)} --method ZERO --set N_VIEWS 10",
    "answers_labelled.csv": "--classifier labelled/one_each",
    "answers_rejecting.csv": "--classifier fitted/proker --reject 0.3",
    "answers_zero_shot.csv": f"--backbone toy --classes {' '.join(SHAPES)}",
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
    *(f"{PREDICT} --classifier fitted/{name}" for name in FITS if "deep" not in name),
    *(f"{PREDICT} --classifier labelled/{name}" for name in LABELLED),
    *(f"{PREDICT} --classifier {path}" for path in ("chosen.pt", "finished/auto")),
    f"{PREDICT} --classifier saved.pt --set N_VIEWS 10",
    *(
        f"predict --format json --top-k 4 {name}/test --classifier fitted/{name}"
        for name in ("deep12", "deep16")
    ),
    "predict --format json --top-k 4 wide --classifier fitted/two_encoders",
)
# What Python loads, and the pictures that it is asked about.
LOADED = {
    **{f"fitted/{name}": f"{name if 'deep' in name else 'pictures'}/test" for name in FITS},
    **{f"labelled/{name}": "pictures/test" for name in LABELLED},
    **dict.fromkeys(("chosen.pt", "coop.pt", "numbers.pt"), "pictures/test"),
}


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


def sketches(folder, each, seed, suffix=".png"):
    """Pictures of each shape, and the paths to save them at."""
    rng = Random(seed)
    for shape in SHAPES:
        Path(folder, shape).mkdir(parents=True)
        for number in range(each):
            picture = draw(shape, "sketch", rng.choice(list(COLOURS)), rng)
            yield picture, Path(folder, shape, f"{shape}-{number}{suffix}")


def draw_other_pictures():
    for picture, path in sketches("photos", PHOTOS_PER_CLASS, 1):
        picture.resize((28, 28)).save(path)
    for picture, path in sketches("wide", 1, 2):
        picture.resize((48, 20)).save(path)
    for bits in (12, 16):
        for split, each in PICTURES_PER_CLASS.items():
            for at, (picture, path) in enumerate(
                sketches(f"deep{bits}/{split}", each, each, ".tif")
            ):
                # Every other one is dim, so it matters whether each has a scale of its own.
                white = (2**bits - 1) * (0.2 if at % 2 else 1)
                mode = "L" if at % 4 == 3 else "RGB"
                values = np.array(picture.resize((24, 24)).convert(mode)) / 255 * white
                tifffile.imwrite(path, values.astype(np.uint16), compression="zlib")


def write_tables():
    rows = (f"{path},{FEATURES[path.parent.name]}\n" for path in sorted(Path("photos").glob("*/*")))
    Path("several.csv").write_text("path,class\n" + "".join(rows))
    Path("shares.csv").write_text("class,share\ncircle,0.1\nhouse,0.6\nsquare,0.2\nstar,0.1\n")


def save_encoder(hub):
    repository, commit = Path(hub, f"models--{ENCODER.replace('/', '--')}"), "1" * 40
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.Dinov2Model(
        transformers.Dinov2Config(**sizes, image_size=32, patch_size=8)
    )
    for part in (model, transformers.BitImageProcessorPil(size=28, crop_size=24)):
        part.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return repository / "snapshots" / commit


def suggest_and_fill_in(scratch):
    """Two rounds, of which the last two rows are left empty."""
    for flags, left in (
        (f"--count 12 --classes {' '.join(SHAPES)}", 0),
        (f"--count 12 --classifier {scratch}", 2),
    ):
        run(f"{SUGGEST} {flags}")
        fill_in_classes(Path("suggested.csv"), left)
        run(f"{FITS['suggested'][1]} --output {scratch} --overwrite")


def label_on_the_page(name, address):
    """Twenty labels, a skipped picture, one of no class, and a label that is confirmed."""
    http = requests.Session()
    http.trust_env = False
    address = http.get(address).url

    def state():
        return http.get(f"{address}state").json()

    def answer(card, given):
        http.post(f"{address}labels", json=[change(card, given)]).raise_for_status()
        return card | {"answer": given}

    def truth(card):
        shape = card["name"].partition("-")[0]
        return [shape] if name == "one_each" else sorted({*FEATURES[shape].split("|")} - {"none"})

    def next_card():
        return wait_for(lambda: state()["queue"])[0]

    for number in range(20):
        if number == 10:
            http.post(f"{address}random", json={}).raise_for_status()
        card = answer(card := next_card(), truth(card))
    answer(card, card["answer"])
    answer(next_card(), "skipped")
    answer(next_card(), [])
    wait_for(lambda: state()["is_saved"])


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
    draw_other_pictures()
    write_tables()
    for name, command in RUNS.items():
        run(f"{command} --output-dir finished/{name}")
    for name, stop in STOPPED.items():
        command = f"{RUNS[name]} --output-dir stopped/{name}"
        run_until_stopped(command, stop["trainer"], stop["hook"], stop["done"])
    for name, (winner, command) in FITS.items():
        if name == "suggested":
            with TemporaryDirectory() as scratch:
                suggest_and_fill_in(scratch)
        with mock.patch("cliptune.heads.choice.winner", partial(pick, winner)):
            assert f"Chosen: {winner or ''}" in run(f"{command} --output fitted/{name}"), name
    for name, command in LABELLED.items():
        with browsing(partial(label_on_the_page, name)):
            run(f"{command} --output labelled/{name}")
    for name, command in EXPORTS.items():
        run(f"{command} --output {name}")
    for name, flags in LABEL_FILES.items():
        run(f"predict pictures/test/circle pictures/test/star {flags} --output {name}")

    pictures = sorted(Path("pictures/train").glob("*/*.png"))
    labels = [path.parent.name for path in pictures]
    cliptune.Classifier(SHAPES, "toy").fit(pictures, labels, epochs=5).save("saved.pt")
    cliptune.Classifier(SHAPES, "toy", "Auto").fit(pictures, labels).save("chosen.pt")
    cliptune.Classifier(SHAPES, "toy", "CoOp").fit(pictures, labels, epochs=3).save("coop.pt")
    numbers = [10 * SHAPES.index(label) for label in labels]
    names = dict(zip(sorted({*numbers}), SHAPES, strict=True))
    cliptune.ImageClassifier(backbone="toy", names=names).fit(pictures, numbers).save("numbers.pt")

    predictions = {command: json.loads(run(command)) for command in PREDICTIONS}
    commands = {"runs": RUNS, "stopped": STOPPED, "predictions": predictions, "exports": EXPORTS}
    fits = {name: command for name, (_, command) in FITS.items()}
    commands |= {"fits": fits, "label_files": LABEL_FILES, "labelled": LABELLED}
    commands["suggestions"] = {"suggested.csv": SUGGEST}
    commands["loaded"] = {
        path: {"pictures": folder, "answers": python_answers(path, folder)}
        for path, folder in LOADED.items()
    }
    write_json("commands.json", commands | store_graphs())


def store_graphs():
    whole = {}
    with TemporaryDirectory() as scratch, tiny_students():
        for command in WHOLE_EXPORTS:
            run(f"{command} --output {scratch}/whole.onnx")
            whole[command] = exported_answers(f"{scratch}/whole.onnx")
        paint_patches(Path(scratch, "pool"))
        run(f"{SMALL_EXPORT} --pool {scratch}/pool --output small.onnx")
    small = {"command": SMALL_EXPORT, "answers": exported_answers("small.onnx")}
    return {"whole_exports": whole, "small_exports": {"small.onnx": small}}


def remove_traces_of_this_machine():
    for curves in list(Path().rglob("tensorboard")):
        shutil.rmtree(curves)
    for lock in list(Path().rglob("*.lock")):
        lock.unlink()
    for report in sorted(Path().rglob("report.html"))[1:]:  # They are large, and nothing reads one.
        report.unlink()
    for results in Path().rglob("results.json"):  # Its `root` is the pictures' absolute path.
        text = results.read_text().replace(f"{Path.cwd()}/", "")
        results.write_text(text.replace(str(Path.cwd()), "."))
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
    with chdir(args.folder), TemporaryDirectory() as hub:
        encoder = save_encoder(hub)
        with mock.patch("huggingface_hub.constants.HF_HUB_CACHE", hub):
            store_files()
        shutil.copytree(encoder, ENCODER)
        store_surface()
        write_json("manual.json", {page.name: examples(page) for page in pages(checkout)})
        remove_traces_of_this_machine()
