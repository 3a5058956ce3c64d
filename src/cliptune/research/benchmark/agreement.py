"""Holds the GPU's results to the CPU's, on small models that need no download."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliptune.adaptation.device_views import ViewPlan
from cliptune.adaptation.views import ViewMaker
from cliptune.backbone import load_clip
from cliptune.classifier.model.method import build_method, classify
from cliptune.data import read_image
from cliptune.data.toy_pictures import SHAPES, toy_folder
from cliptune.engine.run.backbones import own_clip
from cliptune.ranks import own_device

from .workload import Workload

PICTURES = 24
# The mean difference, as a share of the spread.
TOLERANCES = {"fp32": 0.002, "fp16": 0.02, "bf16": 0.05}
TOLERANCE_WITH_VIEWS = 0.05  # Rounding now and then changes the views that are kept.
TOLERANCE_OF_PIXELS = 0.04  # The device rounds otherwise than Pillow: by up to 0.02 with AugMix.
ANSWERING: dict[str, tuple[str, dict[str, Any]]] = {
    "ZeroshotCLIP": ("ZeroshotCLIP", {}),
    "TPT": ("TPT", {"AUGMIX": False}),
    "TPT with AugMix": ("TPT", {"AUGMIX": True}),
    "TPT, approximate": ("TPT", {"APPROXIMATE.ENABLED": True, "APPROXIMATE.FASTEST_PREC": False}),
    "ViewAverage": ("ViewAverage", {}),
    "MEMO": ("MEMO", {"N_VIEWS": 8}),
    "TDA": ("TDA", {}),
    "TransCLIP": ("TransCLIP", {}),
}
LEARNING = ("CoOp", "CoCoOp", "MaPLe", "PromptSRC")


class Check(NamedTuple):
    name: str
    difference: float
    passed: bool


def agreements(prec: str) -> Iterator[Check]:
    pictures = sorted(toy_folder().glob("test/*/*.png"))
    pictures = pictures[:: len(pictures) // PICTURES]
    for augmix in (False, True):
        yield _check_views(pictures, augmix)
    for name, (method, options) in ANSWERING.items():
        on_cpu, on_gpu = (_logits(trainer, pictures) for trainer in _pair(method, options, prec))
        has_views = method not in ("ZeroshotCLIP", "TDA", "TransCLIP")
        yield _check(name, on_cpu, on_gpu, TOLERANCE_WITH_VIEWS if has_views else TOLERANCES[prec])
    for method in LEARNING:
        on_cpu, on_gpu = map(_gradient, _pair(method, {}, prec, _small_vit))
        yield _check(f"{method}'s gradient", on_cpu, on_gpu, TOLERANCES[prec])


def _check_views(pictures: list[Path], augmix: bool) -> Check:
    maker, images = ViewMaker(load_clip("toy").preprocess, 64, augmix, 1), map(read_image, pictures)
    by_pillow: list[Tensor] = []
    on_device: list[Tensor] = []
    for image in images:
        by_pillow.append(maker.pixels(image).float())
        on_device += ViewPlan(maker, image, own_device(use_cuda=True)).render()
    name = "Views with AugMix" if augmix else "Views"
    return _check(name, torch.cat(by_pillow), torch.cat(on_device).cpu(), TOLERANCE_OF_PIXELS)


def _pair(method: str, options: dict[str, Any], prec: str, load: Any = own_clip) -> Iterator[Any]:
    for use_cuda in (False, True):
        own = {"PREC": prec if use_cuda else "fp32", **options}
        settings = {"MODEL.BACKBONE.NAME": "toy", "USE_CUDA": use_cuda, "CACHE.ENABLED": False}
        yield build_method(method, list(SHAPES), own, settings, load)


def _small_vit(_cfg: Any, precision: Any) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return Workload(Path(), toy=True).random_clip("ViT-B/16", precision)


def _logits(trainer: Any, pictures: list[Path]) -> Tensor:
    """On Pillow's views. The device's round otherwise, which alone would change the answers."""
    if hasattr(trainer, "view_encoder"):
        trainer.view_encoder.preprocess = trainer.view_maker.pixels
    outcomes: Any = classify(trainer, pictures)
    return torch.cat([batch.logits for batch in outcomes])


def _gradient(trainer: Any) -> Tensor:
    images = torch.randn(
        4, 3, *trainer.clip.preprocess.size, generator=torch.Generator().manual_seed(0)
    )
    found: list[Tensor] = []
    trainer.apply_gradients = lambda gradients: found.extend(gradients.values())
    trainer.stepper.scaler = torch.GradScaler(
        trainer.device.type, trainer.precision.loss_scale, enabled=trainer.precision.name == "fp16"
    )
    trainer.forward_backward(
        {"img": images.to(trainer.device), "label": torch.arange(4, device=trainer.device)}
    )
    return torch.cat([gradient.flatten().cpu() for gradient in found])


def _check(name: str, expected: Tensor, found: Tensor, tolerance: float) -> Check:
    difference = float((found - expected).abs().mean() / expected.std())
    return Check(name, difference, difference <= tolerance)
