"""The tokenizer and the image preprocessing that a folder in transformers' format describes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cliptune.errors import CliptuneError

from .image_model import Preprocess

logger = logging.getLogger(__name__)

# Without one of these, AutoTokenizer builds a tokenizer that knows no words, and says nothing.
VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model")
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


class TransformersTokenizer:
    """The calls of an open_clip tokenizer, on one of transformers'."""

    def __init__(self, tokenizer: Any, context_length: int, lower_case: bool) -> None:
        self._tokenizer = tokenizer
        self._length = context_length
        self._clean = str.lower if lower_case else str
        self.eot_token_id: int = tokenizer.eos_token_id

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """-> [N, context length]."""
        cleaned = [self._clean(text) for text in texts]
        padding = {"padding": "max_length", "max_length": self._length, "padding_side": "right"}
        return torch.tensor(self._tokenizer(cleaned, **padding)["input_ids"])

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(self._clean(text), add_special_tokens=False, verbose=False)

    def decode(self, tokens: Tensor, stop_at_eos: bool = False) -> str:
        return self._tokenizer.decode(tokens.tolist())


@dataclass(frozen=True)
class ResizeAndCrop:
    """transformers' own, whose crop can lie a pixel from torchvision's."""

    size: tuple[int, ...]  # The shorter side alone, or the height and the width.
    interpolation: str
    crop: tuple[int, int]

    def __call__(self, image: Image.Image) -> Image.Image:
        image = F.resize(image, list(self.size), F.InterpolationMode[self.interpolation.upper()])
        height, width = self.crop
        top, left = (image.height - height) // 2, (image.width - width) // 2
        return image.crop((left, top, left + width, top + height))


def read_tokenizer(folder: Path | None, config: Any, source: object) -> Any:
    from transformers import AutoTokenizer

    text = config.text_config
    if folder and any((folder / name).is_file() for name in VOCABULARY_FILES):
        tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
        if len(tokenizer) > text.vocab_size:
            raise CliptuneError(
                f"The tokenizer of {source} has {len(tokenizer):,} tokens, and its model "
                f"{text.vocab_size:,}. Save the model's own processor there."
            )
        # SigLIP 2 was trained on lower case, which its tokenizer leaves to the caller.
        lower_case = config.model_type == "siglip"
        return TransformersTokenizer(tokenizer, text.max_position_embeddings, lower_case)
    standard = open_clip.SimpleTokenizer(context_length=text.max_position_embeddings)
    if config.model_type != "clip" or text.vocab_size != standard.vocab_size:
        raise _no_processor(source, "tokenizer")
    logger.info("%s comes with no tokenizer; taking CLIP's.", source)
    return standard


def read_preprocess(folder: Path | None, config: Any, source: object) -> Preprocess:
    import transformers

    side = config.vision_config.image_size
    kind: Any = getattr(
        transformers,
        "CLIPImageProcessor" if config.model_type == "clip" else "SiglipImageProcessor",
    )
    if folder and any((folder / name).is_file() for name in PREPROCESSOR_FILES):
        processor = kind.from_pretrained(folder)
    elif config.model_type == "clip":
        logger.info("%s comes with no image processor; taking CLIP's.", source)
        processor = kind(size=side, crop_size=side)
    else:  # SigLIP and SigLIP 2 resize in different ways, and have the same config.
        raise _no_processor(source, "image processor")

    shorter = processor.size.get("shortest_edge")
    size = (shorter,) if shorter else (processor.size["height"], processor.size["width"])
    crop = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    if not processor.do_resize or (crop.get("height"), crop.get("width")) != (side, side):
        raise CliptuneError(
            f"The image processor of {source} does not make pictures of {side} by {side}, which "
            "its model takes. Save the model's own processor there."
        )
    # Our pixels come divided by 255, so another factor goes into the mean and the spread.
    factor = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (
        tuple((torch.tensor(values, dtype=torch.float64).expand(3) / factor).tolist())
        for values in (mean, std)
    )
    interpolation = Image.Resampling(processor.resample).name.lower()
    centre_view = ResizeAndCrop(size, interpolation, (side, side))
    return Preprocess((side, side), mean, std, interpolation, centre_view)


def _no_processor(source: object, what: str) -> CliptuneError:
    return CliptuneError(
        f"{source} comes with no {what}. Save the model and the processor of the model that it "
        "began as into one folder, and give that folder: model.save_pretrained(FOLDER) and "
        "AutoProcessor.from_pretrained(NAME).save_pretrained(FOLDER)."
    )
