"""Measures `predict --fast` and `--precision int8`, for docs/performance.md. See fit_data.py.

python scripts/measure_fast.py WORK fit eurosat trashnet coffee grocery pacs
python scripts/measure_fast.py WORK time eurosat trashnet coffee grocery pacs  # on an idle machine
python scripts/measure_fast.py WORK int8 eurosat trashnet coffee ucf101 caltech101
python scripts/measure_fast.py WORK int8-speed eurosat trashnet coffee  # on an idle machine

Each timed command starts with a cache that has only the classifier's own pictures.
"""

import csv
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import numpy as np
import torch
from fit_data import SEEDS, Data, labelled_draws, read_data
from huggingface_hub.constants import HF_HOME

from cliptune.classifier.fitting.folder import pictures_of
from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.loading import build_model, read_config
from cliptune.classifier.project import fit as fit_model
from cliptune.cli.arguments import SIGLIP
from cliptune.data import find_images
from cliptune.data.classes import Classes
from cliptune.data.collection import Item
from cliptune.features.encoding import look_up
from cliptune.features.store import FeatureStore
from cliptune.files import data_root
from cliptune.research.benchmark.timing import seconds
from cliptune.spreadsheet import to_csv

NEW, OWN, INT8_TESTED = 1000, 1000, 500


def own_and_new(name: str) -> Data:
    """The new pictures are in the order of their paths, as a folder gives them."""
    if name == "pacs":  # The second half of the new ones is of another domain.
        labels = sorted(folder.name for folder in (data_root() / "pacs/photo").iterdir())
        photos, sketches = (_sample(f"pacs/{one}", labels) for one in ("photo", "sketch"))
        data = Data(Classes.named(labels), photos[NEW // 2 :][:300], photos[: NEW // 2])
        return Data(data.classes, data.train, sorted([*data.test, *sketches[: NEW // 2]]))
    data = read_data(name)
    own = data.part[:OWN]
    new = [*data.test, *(item for item in data.train[OWN:] if item not in own)]
    if name == "grocery":
        own, new = list(data.train), _sample("grocery/test", data.classes.labels)
    return Data(data.classes, own, sorted(new[:NEW]))


def _sample(folder: str, labels: list[str]) -> list[Item[int]]:
    files = find_images(data_root() / folder)
    items = [Item(file, (labels.index(file.parent.name),)) for file in files]
    return Random(0).sample(items, len(items))


def cliptune(*arguments: object, **environment: object) -> tuple[float, str]:
    """Its seconds and its messages."""
    command, started = [sys.executable, "-m", "cliptune", *map(str, arguments)], time.monotonic()
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    return time.monotonic() - started, done.stderr


def fit(work: Path, name: str) -> None:
    data = own_and_new(name)
    labelled = {item for own in data.by_class(data.train) for item in own[:8]}
    rows = [
        (item.picture, data.classes.labels[item.labels[0]] if item in labelled else "")
        for item in data.train
    ]
    (table := work / f"{name}.csv").write_text(to_csv([("path", "class"), *rows]))
    cliptune("fit", table, "--templates", data.classes.template, "--output", work / name)


def timed_predict(work: Path, name: str, data: Data, *flags: str) -> tuple[float, str, np.ndarray]:
    shutil.rmtree(cache := work / "cache", ignore_errors=True)
    model = build_model(read_config(work / name), uses_cache=True)
    store = FeatureStore(1e9, cache / "cliptune/features")
    for picture in model.viewed(pictures_of(work / name)):
        for encoder in model.encoders:
            found = look_up(model.encoders[0].source_of(picture), encoder, model.store)
            for feature, key in found.keys.items():
                store.put(key, found.features[feature][None].numpy())
    (output := work / f"{name}{''.join(flags)}-answers.csv").unlink(missing_ok=True)
    arguments = *(item.picture for item in data.test), "--classifier", work / name, *flags
    took, said = cliptune(
        "predict", *arguments, "--output", output, XDG_CACHE_HOME=cache, HF_HOME=HF_HOME
    )
    rows = csv.DictReader(output.read_text().splitlines())
    return took, said, np.array([row["class"] for row in rows])


def bare_tower() -> float:
    """The seconds of transformers' own, for a picture that is in memory."""
    from transformers import SiglipVisionModel

    tower, pixels = SiglipVisionModel.from_pretrained(SIGLIP), torch.randn(8, 3, 224, 224)
    with torch.inference_mode():
        return min(seconds(lambda: tower(pixels)) for _ in range(3)) / len(pixels)


def compare(work: Path, name: str) -> None:
    data = own_and_new(name)
    plain, _, theirs = timed_predict(work, name, data)
    whole, said, ours = timed_predict(work, name, data, "--fast")
    fast = whole - (learning := float(re.findall(r"Learning took ([\d.]+)", said)[0]))
    truth = np.array([data.classes.labels[item.labels[0]] for item in data.test])
    print(
        f"{name}, {len(truth)} pictures: transformers' tower {len(truth) * bare_tower():.0f} s, "
        f"plain {plain:.1f} s, fast {fast:.1f} s and {learning:.1f} s of learning. That is "
        f"{plain / fast:.2f} and {plain / whole:.2f} times. Same: {np.mean(ours == theirs):.1%}. "
        f"Right: {np.mean(theirs == truth):.1%} and {np.mean(ours == truth):.1%}.\n{said}",
        flush=True,
    )


def int8(_work: Path, name: str) -> None:
    data, right = read_data(name), {}
    test = data.test[:INT8_TESTED]
    for precision in ("fp32", "int8"):
        config = ModelConfig(data.classes, SIGLIP, AUTO, {"PREC": precision})
        model, shares = build_model(config, uses_cache=True), []
        for seed in SEEDS[: 1 if len(data.classes.labels) > 50 else None]:
            fitted = fit_model(model, labelled_draws(data, seed)["4 a class"]).model
            found = (
                one
                for one in fitted.predict([item.picture for item in test])
                if isinstance(one, tuple)
            )
            shares.append(np.mean([one.answer == test[at].labels for at, one in found]))
        right[precision] = round(100 * float(np.mean(shares)), 2)
    print(name, right, flush=True)


def int8_speed(work: Path, name: str) -> None:
    pictures = [item.picture for item in own_and_new(name).test[::10]]
    took = {}
    for precision in ("fp32", "int8"):
        config = read_config(work / name)
        model = build_model(config).with_config(options=config.options | {"PREC": precision})
        list(model.predict(pictures[:4]))
        took[precision] = seconds(lambda: list(model.predict(pictures)))  # noqa: B023
    print(
        f"{name}, {len(model.encoders)} encoders: {took}, {took['fp32'] / took['int8']:.2f} times"
    )


if __name__ == "__main__":
    folder, step, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for one in names:
        {"fit": fit, "time": compare, "int8": int8, "int8-speed": int8_speed}[step](
            Path(folder), one
        )
