"""Measures small exports, and `predict` on one picture and on many, for docs/performance.md.

python scripts/measure_deployment.py WORK small trashnet   # or coffee, eurosat; see fit_data.py
python scripts/measure_deployment.py WORK start trashnet   # this and the next two follow `small`
python scripts/measure_deployment.py WORK store trashnet
python scripts/measure_deployment.py WORK large trashnet
python scripts/measure_deployment.py WORK many 1000000
"""

import csv
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from fit_data import MAX_POOL, labelled_draws, read_data
from PIL import Image

from cliptune import Classifier
from cliptune.classifier.model.loading import build_model, read_config
from cliptune.classifier.model.onnx_file import session_of
from cliptune.data import read_image
from cliptune.research.benchmark.timing import seconds
from cliptune.spreadsheet import to_csv

MAX_TESTED, TURNS = 1000, 5


def cliptune(*arguments: object) -> float:
    command = [sys.executable, "-m", "cliptune", *map(str, arguments)]
    quiet = subprocess.DEVNULL if arguments[0] == "predict" or "--help" in arguments else None
    return seconds(lambda: subprocess.run(command, stdout=quiet, stderr=quiet, check=False))


def small(work: Path, name: str) -> None:
    data = read_data(name)
    labelled, labels = labelled_draws(data, seed=1)["8 a class"], data.classes.labels
    pool = [item for item in data.train if item not in labelled][:MAX_POOL]
    rows = [(item.picture, labels[item.labels[0]]) for item in labelled]
    (table := work / f"{name}.csv").write_text(
        to_csv([("path", "class"), *rows, *((item.picture, "") for item in pool)])
    )
    cliptune("fit", table, "--templates", data.classes.template, "--output", work / name)
    took = cliptune("export", work / name, "--small", "--output", graph := work / f"{name}.onnx")

    test, session = data.test[:MAX_TESTED], session_of(graph.read_bytes())
    answers = work / f"{name}-test.csv"
    cliptune(
        "predict", *(one.picture for one in test), "--classifier", work / name, "--output", answers
    )
    whole = np.array([row["class"] for row in csv.DictReader(answers.read_text().splitlines())])
    names = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    size = session.get_inputs()[0].shape[1:3]
    pixels = (np.array(read_image(str(item.picture)).resize(size))[None] for item in test)
    ours = np.array([names[session.run(["logits"], {"pixels": x})[0].argmax()] for x in pixels])
    truth = np.array([labels[item.labels[0]] for item in test])
    lost = 100.0 * (whole == truth) - 100.0 * (ours == truth)
    print(
        f"Made in {took:.0f} s. Of {len(test)} test pictures the whole gets "
        f"{np.mean(whole == truth):.1%} and the small {np.mean(ours == truth):.1%}: a loss of "
        f"{lost.mean():.1f} ± {1.96 * lost.std() / len(lost) ** 0.5:.1f}. "
        f"They agree on {np.mean(whole == ours):.1%}."
    )


def bare_towers(classifier: Path, batch: int) -> Callable[[], float]:
    """It times one pass of the classifier's encoders, on pixels that are in memory."""
    encoders = build_model(read_config(classifier)).encoders
    pixels = [encoders[0].preprocess(Image.new("RGB", (224, 224)))] * batch
    encode = torch.no_grad()(lambda: [encoder(pixels) for encoder in encoders])
    encode()
    return lambda: seconds(encode)


def start(work: Path, name: str) -> None:
    forward, pictures = bare_towers(work / name, 1), iter(read_data(name).test)

    def predict() -> float:
        os.environ["XDG_CACHE_HOME"] = str(work / "empty cache")
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        return cliptune("predict", next(pictures).picture, "--classifier", work / name)

    paths = {
        "import torch": lambda: seconds(
            lambda: subprocess.run([sys.executable, "-c", "import torch"])
        ),
        "one forward pass": forward,
        "predict": predict,
        "--help": lambda: cliptune("predict", "--help"),
        "a missing file": lambda: cliptune("predict", "nowhere.jpg"),
        "a wrong flag": lambda: cliptune("predict", ".", "--nothing"),
    }
    turns = [[path() for path in paths.values()] for _ in range(TURNS)]
    print({path: round(median(times), 3) for path, *times in zip(paths, *turns, strict=True)})


def store(work: Path, name: str) -> None:
    """Encoding is timed on 96 and on 32 of the pictures, and carried on to all of them."""
    tables = (work / f"{name}{ending}.csv" for ending in ("", "-test"))
    rows = [row for table in tables for row in csv.DictReader(table.read_text().splitlines())]
    paths, flags = [row["path"] for row in rows][:2000], ("--classifier", work / name)
    stored = cliptune("predict", *paths, *flags)
    few, more = (
        cliptune("predict", *paths[:n], *flags, "--set", "CACHE.ENABLED", False) for n in (32, 96)
    )
    encoded = few + (more - few) / 64 * (len(paths) - 32)
    print(f"{len(paths)} pictures: {stored:.1f} s from the store, {encoded:.0f} s encoded.")


def large(work: Path, name: str) -> None:
    """Each photograph is a mosaic of 64 of the dataset's, so that it has detail at every scale."""
    tiles = [
        np.array(read_image(str(item.picture)).resize((500, 375)))
        for item in read_data(name).test[:127]
    ]
    (folder := work / "large").mkdir(exist_ok=True)
    for number in range(64):
        grid = np.stack(tiles[number : number + 64]).reshape(8, 8, 375, 500, 3)
        mosaic = Image.fromarray(grid.swapaxes(1, 2).reshape(3000, 4000, 3))
        mosaic.save(folder / f"{number}.jpg", quality=95)
    model, files = build_model(read_config(work / name)), sorted(folder.iterdir())
    bare, turns = bare_towers(work / name, 32), []
    for _ in range(TURNS):
        before, predicting = bare(), seconds(lambda: list(model.predict(files)))
        turns.append(predicting / (before + bare()))
    size = files[0].stat().st_size / 1e6
    print(f"Files of {size:.1f} MB, over the bare towers:", np.sort(turns).round(3))

    classifier = Classifier.load(work / name)
    reduced, whole = (
        classifier.predict(files),
        [classifier.predict(read_image(one)) for one in files],
    )
    ours, theirs = (np.stack([one.probabilities for one in own]) for own in (reduced, whole))
    same, moved = (ours.argmax(1) == theirs.argmax(1)).sum(), abs(ours - theirs).max()
    print(f"Decoded in full, {same} of {len(files)} answers are the same, within {moved:.4f}.")


def many(work: Path, count: str) -> None:
    """Prints the memory and the processor time as the rows arrive, and then for a second run."""
    rng, folder, output = np.random.default_rng(0), work / "many", work / "many.csv"
    for block in range(int(count) // 1000):
        (own := folder / f"{block:04}").mkdir(parents=True, exist_ok=True)
        for number, patches in enumerate(rng.integers(256, size=(1000, 8, 8, 3), dtype=np.uint8)):
            Image.fromarray(patches).save(content := io.BytesIO(), "BMP")
            (own / f"{number:03}.bmp").write_bytes(content.getvalue())
    flags = ["--classes", "circle", "cross", "--backbone", "toy", "--output", str(output)]
    for _ in range(2):
        command = [sys.executable, "-m", "cliptune", "predict", str(folder), *flags]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while time.sleep(20) or process.poll() is None:  # type: ignore[func-returns-value]
            status = Path(f"/proc/{process.pid}/status").read_text()
            ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
            rows = output.read_bytes().count(b"\n") if output.exists() else 0
            peak = status.partition("VmHWM:")[2].split()[0]
            print(f"{rows} rows, {sum(map(int, ticks)) / 100:.0f} s, peak {peak} kB", flush=True)


if __name__ == "__main__":
    folder, job, argument = sys.argv[1:]
    Path(folder).mkdir(exist_ok=True)
    jobs = {one.__name__: one for one in (small, start, store, large, many)}
    jobs[job](Path(folder).absolute(), argument)
