"""The benchmark's cases. Each gives seconds by path, and the fast path's peak memory."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from cliptune.adaptation.view_features import ViewEncoder, Views
from cliptune.backbone.image_passes import PromptWriter, plain_prompted
from cliptune.classifier.model.method import PictureDatum, classify
from cliptune.features.store import FeatureStore
from cliptune.peak_memory import peak_gigabytes
from cliptune.prompts import unit

from .baselines import BareImageEncoder, PlainText
from .outside import siglip_peers, users_run
from .timing import Measurement, samples, seconds
from .workload import SIGLIP, Workload

VIEWS = 64
CUT_TOKENS = 30  # The shortest context that any public implementation runs.
ALL_PATHS = ("cached", "floor", "plain")
Works = dict[str, Callable[[], object]]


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
        return Measurement(samples(works, repeats), peak_gigabytes(), what)
    cache = FeatureStore(1e9, load.folder / "cache")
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
    times = samples(works, repeats)
    for name in {"fast", "cached"} & set(times):
        times[name] = [time / len(photos) for time in times[name]]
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
    return Measurement(samples(works, repeats), peak, what)


def deep_step(load: Workload, repeats: int, method: str, classes: int) -> Measurement:
    """One step of a method with prompts in both towers, at its published batch of four."""
    # The templates' features are made once in a run, so their number does not bear on a step.
    is_regulated = method == "PromptSRC"
    trainer = load.method(method, "ViT-B/16", classes, **{"N_TEMPLATES": 1} if is_regulated else {})
    clip, model = trainer.clip, trainer.model
    images = torch.randn(4, 3, *clip.preprocess.size, device=clip.device)
    labels = torch.zeros(len(images), dtype=torch.long, device=clip.device)
    works: Works = {"fast": partial(trainer.forward_backward, {"img": images, "label": labels})}
    works["fast"]()
    peak = peak_gigabytes()
    text = PlainText(clip, model.tokens, model.prompts().text)

    def original() -> None:
        with clip.precision.autocast():
            writer = PromptWriter(clip.model.visual, model.image_prompts(), None)
            plain_prompted(clip.model, images, writer).sum().backward()
            if is_regulated:
                clip.model.encode_image(images)
        text.forward_backward()

    what = f"{method} step on ViT-B/16, {classes:,} classes, batch {len(images)}"
    return Measurement(samples(works | {"plain": original}, repeats), peak, what)


@torch.no_grad()
def unlabelled(load: Workload, repeats: int, method: str, images: int) -> Measurement:
    """What a method adds to zero-shot, on made-up features that lie about their classes' own."""
    trainer = load.method(method, "ViT-B/16", 1000)
    clip, classes = trainer.clip, trainer.prototypes()
    noise = unit(torch.randn(images, clip.feature_width, device=clip.device))
    views = Views((classes[torch.arange(images) % len(classes)] + 3 * noise)[:, None])

    def adapt() -> None:
        if trainer.evaluation == "whole_set":
            trainer.transduce(views)
        else:
            state = trainer.initial_state()
            for features in views.raw_features.split(1):
                trainer.step(state, Views(features))

    added, peak = seconds(adapt), peak_gigabytes()
    batch = torch.randn(16, 3, *clip.preprocess.size, device=clip.device)
    encoding = samples({"batch": partial(clip.encode_images, batch)}, repeats)["batch"]
    what = f"{method} on ViT-B/16's features of {images:,} images, 1,000 classes, timed once"
    return Measurement(
        {"fast": [added], "zero-shot": [time * images / len(batch) for time in encoding]},
        peak,
        what,
    )


def cocoop_text(load: Workload, repeats: int, classes: int) -> Measurement:
    """The text side alone of a CoCoOp step on one image."""
    trainer = load.method("CoCoOp", "ViT-B/16", classes)
    clip, learner = trainer.clip, trainer.prompt_learner
    features = torch.randn(1, clip.feature_width, device=clip.device)
    works: Works = {"fast": lambda: learner(features).sum().backward()}
    works["fast"]()
    peak = peak_gigabytes()
    works["plain"] = PlainText(clip, learner.tokens, learner.vectors(features)).forward_backward
    return Measurement(samples(works, repeats), peak, f"CoCoOp's text side, {classes} classes")


def whole_run(load: Workload, _repeats: int, images: int) -> Measurement:
    """A TPT evaluation on RN50 with its run folder. Few views and classes, so many images fit."""
    trainer = load.method("TPT", "RN50", 10, N_VIEWS=4, AUGMIX=False)
    photos = load.photos(images)
    trainer.dataset.test = [PictureDatum.of(path) for path in photos]
    # The work that is done once would flatter the longer run.
    trainer.identity()
    list(classify(trainer, photos[:1]))
    what = f"a TPT run on RN50 with its folder: {images} images, 4 views, 10 classes, timed once"
    return Measurement({"fast": [seconds(trainer.test)]}, peak_gigabytes(), what)


CASES: dict[str, Callable[[Workload, int], Measurement]] = {
    "tpt-rn50-200": partial(tpt, backbone="RN50", classes=200),
    "tpt-rn50-200-augmix": partial(
        tpt, backbone="RN50", classes=200, beside=["floor"], augmix=True
    ),
    "tpt-vit-200": partial(tpt, backbone="ViT-B/16", classes=200),
    "tpt-rn50-1000": partial(tpt, backbone="RN50", classes=1000),
    "tpt-vit-1000": partial(tpt, backbone="ViT-B/16", classes=1000),
    "tpt-siglip-101": partial(tpt, backbone=SIGLIP, classes=101, beside=["cached", "floor"]),
    "tpt-users-run": users_run,
    "zero-shot-siglip": siglip_peers,
    "coop-1000": partial(training_step, method="CoOp", classes=1000, batch=32),
    "cocoop-1000": partial(training_step, method="CoCoOp", classes=1000, batch=1),
    "cocoop-1000-batch4": partial(
        training_step, method="CoCoOp", classes=1000, batch=4, baselines=False
    ),
    "cocoop-text-100": partial(cocoop_text, classes=100),
    "maple-1000": partial(deep_step, method="MaPLe", classes=1000),
    "promptsrc-1000": partial(deep_step, method="PromptSRC", classes=1000),
    **{
        f"{method.lower()}-{images}": partial(unlabelled, method=method, images=images)
        for method in ("TDA", "ADAPT", "TransductiveADAPT", "TransCLIP")
        for images in (5000, 50_000)
    },
    "tpt-rn50-2000": partial(tpt, backbone="RN50", classes=2000, beside=[]),
    "tpt-rn50-21000": partial(tpt, backbone="RN50", classes=21_000, beside=[]),
    "run-20-images": partial(whole_run, images=20),
    "run-200-images": partial(whole_run, images=200),
}
QUICK_CASES = ("tpt-rn50-200", "tpt-users-run", "zero-shot-siglip", "cocoop-text-100")
GPU_CASES = ("tpt-vit-1000", "tpt-rn50-1000", "coop-1000", "cocoop-1000", "maple-1000")


def measure(case: str, repeats: int, prec: str, toy: bool) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        return CASES[case](Workload(Path(folder), prec, toy), repeats)
