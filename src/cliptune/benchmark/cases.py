"""The benchmark's cases. Each gives seconds by path, and the fast path's peak memory."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from cliptune.adaptation.view_features import ViewEncoder, Views
from cliptune.api.method import classify
from cliptune.api.pictures import PictureDatum
from cliptune.feature_cache import FeatureCache

from .baselines import BareImageEncoder, PlainText
from .timing import medians, peak_gigabytes, seconds
from .workload import Workload

VIEWS = 64
CUT_TOKENS = 30  # The shortest context that any public implementation runs.
ALL_PATHS = ("cached", "floor", "plain")
Works = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Measurement:
    seconds: dict[str, float]
    peak_gigabytes: float
    what: str


def tpt(
    load: Workload,
    repeats: int,
    backbone: str,
    classes: int,
    beside: Sequence[str] = ALL_PATHS,
    augmix: bool = False,
) -> Measurement:
    """From a JPEG file to the prediction. On a GPU, a batch of them, and the time is for one."""
    trainer = load.method("TPT", backbone, classes, AUGMIX=augmix)
    what = f"TPT on {backbone}, {classes:,} classes, AugMix {'on' if augmix else 'off'}, one JPEG"
    clip, learner = trainer.clip, trainer.start.learner
    photos = load.photos(trainer.test_batch_size)

    def predict(encoder: ViewEncoder) -> None:
        trainer.view_encoder = encoder
        list(classify(trainer, photos))

    def original(text: PlainText) -> None:
        images(VIEWS + 1)
        text.forward_backward()
        text.forward()

    # What is done once in a run, and not for each image: the text pass that every image reuses.
    trainer.reset(Views(torch.ones(len(photos), 1, clip.feature_width, device=clip.device)))
    works: Works = {"fast": partial(predict, trainer.view_encoder)}
    if not beside:
        return Measurement(medians(works, repeats), peak_gigabytes(), what)
    cache = FeatureCache(1e9, load.folder / "cache")
    through_cache = partial(predict, ViewEncoder(clip, trainer.view_maker, cache))
    through_cache()  # It misses, so this is the uncached work too.
    peak = peak_gigabytes()

    images = BareImageEncoder(clip)
    if "cached" in beside:
        works["cached"] = through_cache
    if "floor" in beside:
        works["floor"] = partial(images, VIEWS)
    if "plain" in beside:
        cut_clip = load.random_clip(backbone, trainer.precision, CUT_TOKENS)
        for name, model in (("plain", clip), (f"plain at {CUT_TOKENS} tokens", cut_clip)):
            works[name] = partial(original, PlainText(model, learner.tokens, learner.vectors()))
    times = medians(works, repeats)
    for name in {"fast", "cached"} & set(times):
        times[name] /= len(photos)
    return Measurement(times, peak, what)


def training_step(
    load: Workload, repeats: int, method: str, classes: int, batch: int, baselines: bool = True
) -> Measurement:
    """One optimiser step on ViT-B/16, from images that are ready in memory."""
    trainer = load.method(method, "ViT-B/16", classes)
    clip, learner = trainer.clip, trainer.prompt_learner
    inputs = {
        "img": torch.randn(batch, 3, *clip.preprocess.size, device=clip.device),
        "label": torch.zeros(batch, dtype=torch.long, device=clip.device),
    }
    works: Works = {"fast": partial(trainer.forward_backward, inputs)}
    works["fast"]()
    peak = peak_gigabytes()
    if baselines:
        images = BareImageEncoder(clip)
        text = PlainText(
            clip, learner.tokens, learner.vectors(trainer.image_features(inputs["img"]))
        )

        def original() -> None:
            images(batch)
            text.forward_backward()

        works["plain"] = original
    what = f"{method} step on ViT-B/16, {classes:,} classes, batch {batch}"
    return Measurement(medians(works, repeats), peak, what)


def cocoop_text(load: Workload, repeats: int, classes: int) -> Measurement:
    """The text side alone of a CoCoOp step on one image."""
    trainer = load.method("CoCoOp", "ViT-B/16", classes)
    clip, learner = trainer.clip, trainer.prompt_learner
    features = torch.randn(1, clip.feature_width, device=clip.device)
    works: Works = {"fast": lambda: learner(features).sum().backward()}
    works["fast"]()
    peak = peak_gigabytes()
    works["plain"] = PlainText(clip, learner.tokens, learner.vectors(features)).forward_backward
    return Measurement(medians(works, repeats), peak, f"CoCoOp's text side, {classes} classes")


def whole_run(load: Workload, _repeats: int, images: int) -> Measurement:
    """A TPT evaluation on RN50 with its run folder. Few views and classes, so many images fit."""
    trainer = load.method("TPT", "RN50", 10, N_VIEWS=4, AUGMIX=False)
    photos = load.photos(images)
    trainer.dataset.test = [PictureDatum.of(path) for path in photos]
    # The work that is done once would flatter the longer run.
    trainer.identity()
    list(classify(trainer, photos[:1]))
    what = f"a TPT run on RN50 with its folder: {images} images, 4 views, 10 classes, timed once"
    return Measurement({"fast": seconds(trainer.test)}, peak_gigabytes(), what)


CASES: dict[str, Callable[[Workload, int], Measurement]] = {
    "tpt-rn50-200": partial(tpt, backbone="RN50", classes=200),
    "tpt-rn50-200-augmix": partial(
        tpt, backbone="RN50", classes=200, beside=["floor"], augmix=True
    ),
    "tpt-vit-200": partial(tpt, backbone="ViT-B/16", classes=200),
    "tpt-rn50-1000": partial(tpt, backbone="RN50", classes=1000),
    "tpt-vit-1000": partial(tpt, backbone="ViT-B/16", classes=1000, beside=["cached", "floor"]),
    "coop-1000": partial(training_step, method="CoOp", classes=1000, batch=32),
    "cocoop-1000": partial(training_step, method="CoCoOp", classes=1000, batch=1),
    "cocoop-1000-batch4": partial(
        training_step, method="CoCoOp", classes=1000, batch=4, baselines=False
    ),
    "cocoop-text-100": partial(cocoop_text, classes=100),
    "tpt-rn50-2000": partial(tpt, backbone="RN50", classes=2000, beside=[]),
    "tpt-rn50-21000": partial(tpt, backbone="RN50", classes=21_000, beside=[]),
    "run-20-images": partial(whole_run, images=20),
    "run-200-images": partial(whole_run, images=200),
}


def measure(case: str, repeats: int, prec: str, toy: bool) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        return CASES[case](Workload(Path(folder), prec, toy), repeats)
