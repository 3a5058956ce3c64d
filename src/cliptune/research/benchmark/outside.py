"""What a user could time from outside: a whole command, and transformers beside us."""

import os
import shutil
import subprocess
import sys
from functools import partial
from typing import Any

import torch
from PIL import Image
from safetensors.torch import save_file

from cliptune.backbone import Precision
from cliptune.classifier.model.method import classify
from cliptune.errors import CliptuneError
from cliptune.peak_memory import peak_gigabytes
from cliptune.ranks import own_device

from .baselines import BareImageEncoder
from .timing import Measurement, samples, seconds
from .workload import SIGLIP, Workload, classnames

FEWER_IMAGES, MORE_IMAGES = 1, 7
PEER_PICTURES, PEER_CLASSES = 16, 100


def users_run(load: Workload, _repeats: int) -> Measurement:
    """What one more image adds to `cliptune train`, timed from outside, with an empty cache."""
    clip = load.random_clip("RN50", Precision.choose(load.prec, own_device(use_cuda=True)))
    weights = load.folder / "weights.safetensors"
    save_file({key: value.cpu() for key, value in clip.model.state_dict().items()}, weights)
    for name, photo in zip(dict.fromkeys(classnames(200)), load.photos(200), strict=False):
        (folder := load.folder / "photos" / name.replace("/", " ")).mkdir(parents=True)
        shutil.move(photo, folder)

    def command(images: int) -> None:
        scratch = load.folder / f"{images} images"
        words = [
            *("train", "--trainer", "TPT", "--dataset-config-file", "folder"),
            *("--root", load.folder / "photos", "--output-dir", scratch / "run"),
            *("--backbone", "toy" if load.toy else f"RN50:{weights}", "TEST.MAX_SAMPLES", images),
            *("TRAINER.TPT.AUGMIX", False, "TRAINER.TPT.PREC", load.prec),
        ]
        environment = os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")}
        line = [sys.executable, "-m", "cliptune", *map(str, words)]
        done = subprocess.run(line, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise CliptuneError(f"`cliptune train` failed: {done.stderr.strip()}")

    floor, floors, runs = partial(BareImageEncoder(clip), 64), [], []
    for images in (FEWER_IMAGES, MORE_IMAGES):
        runs.append(seconds(partial(command, images)))
        floors.append(seconds(floor))
    one_more = (runs[1] - runs[0]) / (MORE_IMAGES - FEWER_IMAGES)
    what = f"one more image in a TPT command on RN50, 200 classes ({runs[0]:.0f} s with one)"
    return Measurement({"fast": [one_more], "floor": floors}, None, what)


@torch.no_grad()
def siglip_peers(load: Workload, repeats: int) -> Measurement:
    """From a JPEG file, on the real model. transformers runs in fp32, whatever --prec is."""
    import transformers

    if load.toy:
        raise CliptuneError("It needs the real SigLIP.")
    trainer, photos = load.method("ZeroshotCLIP", SIGLIP, PEER_CLASSES), load.photos(PEER_PICTURES)
    list(classify(trainer, photos[:1]))  # The names are encoded once.
    peak = peak_gigabytes()
    peer: Any = transformers.pipeline(
        "zero-shot-image-classification", SIGLIP, device=trainer.device
    )
    pictures = [Image.open(photo) for photo in photos]
    pixels = peer.image_processor(pictures, return_tensors="pt").pixel_values.to(trainer.device)
    works: dict[str, Any] = {
        "fast": lambda: list(classify(trainer, photos)),
        "transformers' image tower": lambda: list(map(peer.model.vision_model, pixels.split(8))),
        "transformers' pipeline": partial(peer, str(photos[0]), classnames(PEER_CLASSES)),
    }
    times = samples(works, repeats)
    for path in list(works)[:2]:
        times[path] = [time / len(photos) for time in times[path]]
    return Measurement(times, peak, f"zero-shot on {SIGLIP}, {PEER_CLASSES} classes, one JPEG")
