"""Ordinary ImageNet classifiers, from torchvision or timm."""

from collections.abc import Sequence

from torch import nn

from cliptune.errors import CliptuneError, unknown_name

from .hub import create_timm_model, raise_hub_refusal, split_revision
from .image_model import ImageModel
from .precision import Precision
from .preprocessing import Preprocess

ORIGINAL_WEIGHTS = "IMAGENET1K_V1"
IMAGENET_CLASSES = 1000


def is_imagenet_classifier(name: str) -> bool:
    """Whether a backbone's name is one of torchvision's or timm's."""
    return name.startswith(("torchvision/", "timm/"))


def load_imagenet_classifier(name: str, precision: Precision) -> ImageModel:
    """`torchvision/NAME` or `timm/NAME`, with `.TAG` for other weights than the usual ones.

    It has its weights' own test transform. Its "features" are the 1,000 logits.
    """
    library, _, model_name = name.partition("/")
    load = _from_timm if library == "timm" else _from_torchvision
    try:
        model, preprocess, pinned_name = load(model_name)
    except (OSError, RuntimeError, ValueError) as error:
        raise_hub_refusal(name, error)
        raise CliptuneError(
            f"Cannot load the weights of {name}: {error}\nConnect to the internet once, or copy "
            f"them into {library}'s cache (~/.cache/torch or ~/.cache/huggingface)."
        ) from error
    classifier = ImageModel(name, model, preprocess, precision)
    classifier.pinned_name = pinned_name
    return classifier


def _from_torchvision(name: str) -> tuple[nn.Module, Preprocess, str]:
    import torchvision
    from torchvision.transforms import CenterCrop, Compose, Resize

    architecture, _, tag = name.partition(".")
    if architecture not in (known := torchvision.models.list_models(torchvision.models)):
        raise unknown_name("torchvision model", architecture, known)
    tags = torchvision.models.get_model_weights(architecture).__members__
    # The largest models, such as vit_h_14, were never trained on ImageNet alone.
    tag = tag or (ORIGINAL_WEIGHTS if ORIGINAL_WEIGHTS in tags else "DEFAULT")
    if tag not in tags:
        raise unknown_name(f"{architecture} tag", tag, tags)
    own = tags[tag].transforms()
    (resized,), (side,) = own.resize_size, own.crop_size
    centre_view = Compose([Resize(resized, own.interpolation), CenterCrop(side)])
    preprocess = Preprocess(
        (side, side), tuple(own.mean), tuple(own.std), own.interpolation.value, centre_view
    )
    model = torchvision.models.get_model(architecture, weights=tags[tag])
    return model, preprocess, f"torchvision/{name}"


def _from_timm(name: str) -> tuple[nn.Module, Preprocess, str]:
    import timm
    from timm.data import create_transform, resolve_model_data_config
    from torchvision.transforms import Compose

    name, revision = split_revision(name)
    architecture = name.partition(".")[0]
    if architecture not in (known := timm.list_models()):
        raise unknown_name("timm model", architecture, known)
    if not timm.is_model_pretrained(name):
        raise unknown_name("pretrained timm model", name, timm.list_pretrained())
    model, pinned_name = create_timm_model(f"timm/{name}{revision}")
    if model.num_classes != IMAGENET_CLASSES:
        raise CliptuneError(
            f"timm/{name} has {model.num_classes} outputs, not ImageNet's 1,000. "
            "Choose weights whose tag ends in in1k."
        )
    own = resolve_model_data_config(model)
    *resize_and_crop, _to_tensor = create_transform(**own, normalize=False).transforms
    _, height, width = own["input_size"]
    mean, std, centre_view = tuple(own["mean"]), tuple(own["std"]), Compose(resize_and_crop)
    return (
        model,
        Preprocess((height, width), mean, std, own["interpolation"], centre_view),
        pinned_name,
    )


def imagenet_indices_of(classnames: Sequence[str]) -> list[int]:
    """The output of an ImageNet classifier that belongs to each name."""
    from open_clip import IMAGENET_CLASSNAMES

    known = [name.lower() for name in IMAGENET_CLASSNAMES]
    advice = "An ImageNet classifier knows only ImageNet's classes; a CLIP backbone takes any."
    wanted = [name.replace("_", " ").lower() for name in classnames]
    for name in wanted:
        if name not in known:
            raise unknown_name("ImageNet class", name, known, advice)
        if known.count(name) > 1:
            raise CliptuneError(f"Two ImageNet classes are called {name!r}. {advice}")
    return [known.index(name) for name in wanted]
