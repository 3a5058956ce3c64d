"""Ordinary ImageNet classifiers, from torchvision or timm."""

from collections.abc import Sequence
from typing import Any

import timm
import torchvision
from torchvision.transforms import CenterCrop, Compose, Resize

from cliptune.errors import CliptuneError, unknown_name

from .image_model import ImageModel, Preprocess
from .precision import Precision
from .vocabulary import IMAGENET_CLASSNAMES

CROP_SHARE = 224 / 256


def is_imagenet_classifier(name: str) -> bool:
    return name.startswith(("torchvision/", "timm/"))


def load_imagenet_classifier(name: str, precision: Precision) -> ImageModel:
    """`torchvision/NAME` (its V1 weights) or `timm/NAME`. Its "features" are the 1,000 logits."""
    library, _, architecture = name.partition("/")
    known = (
        timm.list_models()
        if library == "timm"
        else torchvision.models.list_models(torchvision.models)
    )
    if architecture.partition(".")[0] not in known:
        raise unknown_name(f"{library} model", architecture, known)
    try:
        load = _from_timm if library == "timm" else _from_torchvision
        model, size, mean, std = load(architecture)
    except (OSError, RuntimeError, ValueError) as error:
        raise CliptuneError(
            f"Cannot load the weights of {name}: {error}\nConnect to the internet once, or copy "
            f"them into {library}'s cache (~/.cache/torch or ~/.cache/huggingface)."
        ) from error
    centre_view = Compose([Resize(round(size / CROP_SHARE)), CenterCrop(size)])
    preprocess = Preprocess((size, size), tuple(mean), tuple(std), "bilinear", centre_view)
    return ImageModel(name, model, preprocess, precision)


def _from_torchvision(architecture: str) -> tuple[Any, int, Any, Any]:
    weights = torchvision.models.get_model_weights(architecture)["IMAGENET1K_V1"]
    transform = weights.transforms()
    model = torchvision.models.get_model(architecture, weights=weights)
    return model, transform.crop_size[0], transform.mean, transform.std


def _from_timm(architecture: str) -> tuple[Any, int, Any, Any]:
    model: Any = timm.create_model(architecture, pretrained=True)
    if model.num_classes != len(IMAGENET_CLASSNAMES):
        raise CliptuneError(
            f"timm/{architecture} has {model.num_classes} outputs, not ImageNet's 1,000. "
            "Choose weights whose tag ends in in1k."
        )
    settings = model.pretrained_cfg
    return model, settings["input_size"][-1], settings["mean"], settings["std"]


def imagenet_indices_of(classnames: Sequence[str]) -> list[int]:
    """The output of an ImageNet classifier that belongs to each name."""
    known = [name.lower() for name in IMAGENET_CLASSNAMES]
    advice = "An ImageNet classifier knows only ImageNet's classes; a CLIP backbone takes any."
    wanted = [name.replace("_", " ").lower() for name in classnames]
    for name in wanted:
        if name not in known:
            raise unknown_name("ImageNet class", name, known, advice)
        if known.count(name) > 1:
            raise CliptuneError(f"Two ImageNet classes are called {name!r}. {advice}")
    return [known.index(name) for name in wanted]
