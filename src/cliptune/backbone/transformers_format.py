"""Models in transformers' format: on the Hub, in a folder, or in hand."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm

from cliptune.errors import CliptuneError
from cliptune.files import read_text

from .clip import Parts
from .quiet import only_errors_from
from .transformers_model import check_model_type, from_transformers
from .transformers_processor import read_preprocess, read_tokenizer
from .weights import Weights, unwrapped

CONFIG_FILE = "config.json"
_PROCESSOR_FILES = ["*.json", "*.txt", "*.model"]
# A repository often has its weights in several formats. The first that it has is fetched.
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


class _SlowBar(tqdm):
    """Shows only for a real download, and not each time that the cache is checked."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2})


def fetch_model(name: str) -> Path:
    """The folder of a Hub model in the local cache. Another architecture's weights stay away."""
    folder = _fetch(name, _PROCESSOR_FILES)
    if not (folder / CONFIG_FILE).is_file():
        raise CliptuneError(
            f"{name} has no {CONFIG_FILE}, so it is not in transformers' format. "
            f"If it is an open_clip model, give it as hf-hub:{name}."
        )
    _read_settings(folder, name)
    for pattern in _WEIGHT_FILES:
        if any(_fetch(name, [pattern]).glob(pattern)):
            break
    return folder


def _fetch(name: str, patterns: list[str]) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=_SlowBar))
    except Exception as error:  # From the Hub's client, or from the HTTP library under it.
        reason = str(error).strip().partition("\n")[0]
        raise CliptuneError(
            f"Cannot load {name}: there is no such file or folder here, and huggingface.co did "
            f"not give a model of that name. {reason}"
        ) from error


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
    folder = None
    if origin:
        folder = Path(origin) if Path(origin).is_dir() else _fetch(origin, _PROCESSOR_FILES)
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
