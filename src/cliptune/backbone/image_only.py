"""Models that see pictures and read no text, from timm or transformers, as a second encoder."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cliptune.errors import CliptuneError
from cliptune.progress import only_errors_from

from .dinov2 import Dinov2, Dinov2Patches
from .hub import create_timm_model, folder_of, pinned, raise_hub_refusal
from .image_model import ImageModel
from .linear import linear
from .precision import Precision
from .preprocessing import Preprocess, ResizeAndCrop
from .quick_loading import Network, load_dinov2
from .transformers_format import normalization

NO_ENCODER, DEFAULT_ENCODER = "none", "facebook/dinov2-small"
MIN_PIXELS_FOR_DEFAULT = 100  # A second encoder gets only the backbone's pixels, and needs some.
ROUNDING = 1e-3
TILE = (336, 336)


@torch.inference_mode(False)
def load_image_only(name: str, beside: ImageModel, with_registers: bool = False) -> ImageModel:
    """`timm/NAME`, or the Hub name or folder of a model of transformers'.

    It gets the pixels that `beside` gets, at its own size and with its own mean and spread. So it
    sees as much of the picture as the backbone does, and an export still has one input.
    `with_registers` averages a transformer's registers with its patches.
    """
    try:
        with torch.random.fork_rng(devices=[]):
            network, pinned_name = (
                _from_timm(name)
                if name.startswith("timm/")
                else _from_transformers(name, with_registers)
            )
        for layer in network.model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = _Linear
        preprocess = replace(beside.preprocess, mean=network.mean, std=network.std)
        pooled = _Pooled(network.model, network.size)
        model = _SecondModel(name, pooled, preprocess, beside.precision)
        model.pinned_name = pinned_name
        if not isinstance(network.model, Dinov2):
            _check_is_plain(model)
    except CliptuneError:
        raise
    except Exception as error:  # Neither library has an error of its own.
        raise_hub_refusal(name, error)
        reason = str(error).strip().partition("\n")[0]
        raise CliptuneError(
            f"Cannot use {name} as an image encoder: {reason} Give timm/NAME, or an image model "
            "of transformers' such as facebook/dinov2-small."
        ) from error
    return model


@torch.inference_mode(False)
def load_patch_model(name: str, precision: Precision) -> ImageModel:
    """A DINOv2 of transformers', by its Hub name or its folder, which gives a tile's patches."""
    if not (network := load_dinov2(folder := folder_of(name), TILE)):
        raise CliptuneError(f"With --normal the backbone is a DINOv2, such as {DEFAULT_ENCODER}.")
    squeezed = ResizeAndCrop(TILE, "bicubic", TILE)
    preprocess = Preprocess(TILE, network.mean, network.std, "bicubic", squeezed)
    model = ImageModel(name, Dinov2Patches(cast(Dinov2, network.model)), preprocess, precision)
    model.pinned_name = pinned(name, folder)
    return model


class _SecondModel(ImageModel):
    @property
    def preprocessing_record(self) -> dict[str, Any]:
        return super().preprocessing_record | {"network_size": list(self.model.size)}


def _check_is_plain(model: ImageModel) -> None:
    """A text model fails here too."""
    with torch.random.fork_rng(devices=[]):
        pixels = torch.randint(256, (3, *model.preprocess.size))
        first, second = (model.encode_pixels([pixels]) for _ in range(2))
    if (first - second).norm() > ROUNDING * first.norm():
        raise CliptuneError(
            f"{model.name} gives other features each time that it sees a picture, so it cannot be "
            "an encoder. Choose a model such as facebook/dinov2-small."
        )


def _from_timm(name: str) -> tuple[Network, str]:
    import timm

    model, pinned_name = create_timm_model(name, num_classes=0)
    own = timm.data.resolve_model_data_config(model)
    return Network(model, own["input_size"][1:], tuple(own["mean"]), tuple(own["std"])), pinned_name


def _from_transformers(name: str, with_registers: bool) -> tuple[Network, str]:
    if network := load_dinov2(folder := folder_of(name), None):
        return network, pinned(name, folder)

    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    with only_errors_from("transformers"):  # It lists the weights of heads that are not used.
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        model, loaded = AutoModel.from_pretrained(
            folder, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    if missing := [key for key in loaded["missing_keys"] if "pooler" not in key]:
        raise CliptuneError(f"{name} lacks some of its weights, such as {missing[0]}.")
    model = getattr(model, "vision_model", model)
    if hasattr(model, "pooler"):  # It is not read, and is random where the file has none.
        for weight in model.pooler.parameters() if model.pooler else ():
            weight.data.zero_()
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    height, width = (size.get(side) or size["shortest_edge"] for side in ("height", "width"))
    return Network(
        _Tokens(model, with_registers), (height, width), *normalization(processor)
    ), pinned(name, folder)


class _Tokens(nn.Module):
    """The mean token, after the class token if there is one, as DINOv2's own probe has them."""

    def __init__(self, model: Any, with_registers: bool) -> None:
        super().__init__()
        self.model = model
        names = [name for name, _ in model.named_parameters()]
        self._has_class_token = any(one.endswith(("cls_token", "class_embedding")) for one in names)
        # Registers and DeiT's distillation token stand between the class token and the patches.
        others = getattr(model.config, "num_register_tokens", 0)
        others += any(one.endswith("distillation_token") for one in names)
        self._other_tokens = 0 if with_registers else others
        self._masks = model.config.model_type == "vit_mae"
        if self._masks:  # It would hide most patches, also in evaluation.
            model.config.mask_ratio = 0.0
        # It goes into the fingerprint, which keeps out features that were cached otherwise.
        self.pool_type = "all patches" if self._other_tokens or self._masks else ""

    def forward(self, images: Tensor) -> Tensor:
        inputs = {"pixel_values": images}
        if self._masks:  # It sorts the patches by this, which is otherwise drawn at random.
            patches = torch.arange(self.model.embeddings.position_embeddings.shape[1] - 1).to(
                images
            )
            inputs["noise"] = patches.expand(images.shape[0], -1)
        tokens = self.model(**inputs).last_hidden_state
        if tokens.ndim == 4:  # A convolutional network's [N, W, rows, columns].
            return tokens.mean((2, 3))
        if self._has_class_token:
            return torch.cat([tokens[:, 0], tokens[:, 1 + self._other_tokens :].mean(1)], 1)
        return tokens.mean(1)


class _Pooled(nn.Module):
    def __init__(self, model: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.model, self.size = model, tuple(size)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        return self.model(images)


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
