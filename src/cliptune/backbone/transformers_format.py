"""Models in transformers' format, with their processors: on the Hub, in a folder, or in hand."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.progress import only_errors_from

from . import hub
from .clip import Parts
from .hub import CONFIG_FILE, PREPROCESSOR_FILES, VOCABULARY_FILES, has_any
from .preprocessing import Preprocess, ResizeAndCrop
from .transformers_model import check_model_type, from_transformers
from .weights import Weights, unwrapped

logger = logging.getLogger(__name__)


def fetch_model(name: str) -> Path:
    """The folder of a Hub model in the local cache. Another architecture's weights stay away."""
    if folder := hub.cached_folder(name, VOCABULARY_FILES):
        return folder
    if not ((folder := hub.fetch(name)) / CONFIG_FILE).is_file():
        raise CliptuneError(
            f"{name} has no {CONFIG_FILE}, so it is not in transformers' format. "
            f"If it is an open_clip model, give it as hf-hub:{name}."
        )
    _read_settings(folder, name)
    return hub.fetch_files(name)


def load_transformers(folder: Path, weights: Weights, source: object) -> Parts:
    settings = _read_settings(folder, source)

    from transformers import CLIPConfig, SiglipConfig  # It takes seconds.

    kind: Any = CLIPConfig if settings["model_type"] == "clip" else SiglipConfig
    try:
        with only_errors_from("transformers"):  # It warns of token ids that no model here reads.
            return _parts(kind.from_dict(settings), weights, folder, source)
    except CliptuneError:
        raise
    except Exception as error:  # transformers and tokenizers have no error of their own.
        raise CliptuneError(
            f"Cannot use the config, tokenizer or image processor in {folder}: {error}"
        ) from error


def adopt_transformers(model: Any) -> Parts:
    """A copy of a model in hand, with the processor of the place that it was loaded from."""
    source, origin = f"The given {type(model).__name__}", model.name_or_path
    check_model_type(model.config.model_type, source)
    folder = Path(origin) if origin else None
    if folder and not folder.is_dir():
        folder = hub.cached_folder(origin, VOCABULARY_FILES) or hub.fetch(origin)
    weights = unwrapped(model.state_dict(), source)
    copies = {key: tensor.to("cpu", copy=True) for key, tensor in weights.items()}
    return _parts(model.config, copies, folder, source)


def _parts(config: Any, weights: Weights, folder: Path | None, source: object) -> Parts:
    tokenizer = read_tokenizer(folder, config, source)
    model = from_transformers(config, weights, tokenizer.eot_token_id, source)
    return Parts(model, tokenizer, read_preprocess(folder, config, source))


def _read_settings(folder: Path, source: object) -> dict[str, Any]:
    try:
        settings = dict(json.loads(read_text(folder / CONFIG_FILE)))
    except (ValueError, TypeError) as error:
        raise CliptuneError(f"{folder / CONFIG_FILE} is not a JSON object: {error}") from error
    check_model_type(settings.get("model_type") or settings.get("architecture"), source)
    return settings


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


def read_tokenizer(folder: Path | None, config: Any, source: object) -> Any:
    import open_clip
    from transformers import AutoTokenizer

    text = config.text_config
    if folder and has_any(folder, VOCABULARY_FILES):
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
    is_clip = config.model_type == "clip"
    kind: Any = transformers.CLIPImageProcessor if is_clip else transformers.SiglipImageProcessor
    if folder and has_any(folder, PREPROCESSOR_FILES):
        processor = kind.from_pretrained(folder)
    elif is_clip:
        logger.info("%s comes with no image processor; taking CLIP's.", source)
        processor = kind(size=side, crop_size=side)
    else:  # SigLIP and SigLIP 2 resize in different ways, and have the same config.
        raise _no_processor(source, "image processor")
    return preprocess_of(processor, side, source)


def preprocess_of(processor: Any, side: int, source: object) -> Preprocess:
    shorter = processor.size.get("shortest_edge")
    size = (shorter,) if shorter else (processor.size["height"], processor.size["width"])
    crop = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    if not processor.do_resize or (crop.get("height"), crop.get("width")) != (side, side):
        raise CliptuneError(
            f"The image processor of {source} does not make pictures of {side} by {side}, which "
            "its model takes. Save the model's own processor there."
        )
    interpolation = Image.Resampling(processor.resample).name.lower()
    centre_view = ResizeAndCrop(size, interpolation, (side, side))
    return Preprocess((side, side), *normalization(processor), interpolation, centre_view)


def normalization(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the spread. Our pixels come divided by 255: another factor goes into these."""
    factor = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (
        tuple((torch.tensor(values, dtype=torch.float64).expand(3) / factor).tolist())
        for values in (mean, std)
    )
    return mean, std


def _no_processor(source: object, what: str) -> CliptuneError:
    return CliptuneError(
        f"{source} comes with no {what}. Save the model and the processor of the model that it "
        "began as into one folder, and give that folder: model.save_pretrained(FOLDER) and "
        "AutoProcessor.from_pretrained(NAME).save_pretrained(FOLDER)."
    )
