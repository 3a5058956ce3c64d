"""A model's weights as people save them: in any of PyTorch's files, behind any wrapper's name."""

import json
import logging
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cliptune.dotted import flatten
from cliptune.errors import CliptuneError, advising
from cliptune.files import read_text

logger = logging.getLogger(__name__)

Weights = dict[str, Tensor]

# Both in open_clip's order of preference.
SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")
USUAL_NAMES = (
    *("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors"),
    *("open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth"),
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model.pth", "model.pth"),
)
# Shards, and what transformers' Trainer saves beside the weights.
_NOT_A_MODEL = ("*-of-*", "training_args.*", "optimizer.*", "scheduler.*", "scaler.*", "rng_state*")
# torch.compile adds the first to a key. The others appear where a whole module was pickled.
_NOT_A_NAME = {"_orig_mod", "_modules", "_parameters", "_buffers"}
_OTHER_FILES = (".onnx", ".safetensors", ".csv", ".json", ".txt", ".yaml", ".html", ".jpg", ".png")
_IMAGE_TOWERS = ("visual.", "vision_model.")

_STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def find_weights(folder: Path) -> Path:
    usual = [folder / name for name in USUAL_NAMES if (folder / name).is_file()]
    others = [
        file
        for suffix in SUFFIXES
        for file in sorted(folder.glob(f"*{suffix}"))
        if file not in usual and not any(map(file.match, _NOT_A_MODEL))
    ]
    if not usual and not others:
        raise CliptuneError(
            f"Cannot load the weights of {folder}: it holds no {', '.join(SUFFIXES)} file."
        )
    chosen = (usual or others)[0]
    if passed_over := ", ".join(file.name for file in others if file != chosen):
        advice = "Give --backbone the file that you mean."
        if chosen.suffix == ".pt":  # One for each epoch of a training run.
            raise CliptuneError(f"{folder} holds {chosen.name} and {passed_over}. {advice}")
        logger.warning("Taking %s, and not %s. %s", chosen, passed_over, advice)
    return chosen


@advising("--backbone takes a model's folder or its file of weights.")
def read_stored(file: Path) -> Any:
    """What a file holds, or all the shards that an index lists. Nothing in it is run."""
    if file.name.endswith(".index.json"):
        return {k: v for shard in _shards(file) for k, v in read_stored(shard).items()}
    if file.suffix.lower() != ".safetensors":
        return read_archive(file)
    try:
        return safetensors.torch.load_file(file)
    except (safetensors.SafetensorError, OSError) as error:
        raise CliptuneError(
            f"{file} is missing, cut short or damaged ({error}). Copy or download it again."
        ) from error


def _shards(index: Path) -> list[Path]:
    try:
        names = set(json.loads(read_text(index))["weight_map"].values())
        return [index.with_name(name) for name in sorted(names)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CliptuneError(f"{index} is damaged. Copy or download it again.") from error


def unwrapped(stored: Any, source: object) -> Weights:
    """The two-tower model's own state dict, from a checkpoint or a wrapper that holds it."""
    if isinstance(stored, Mapping) and isinstance(stored.get("state_dict"), Mapping):
        stored = stored["state_dict"]
    try:
        flat = flatten(stored) if isinstance(stored, Mapping) else {}
    except RecursionError as error:
        raise CliptuneError(f"{source} holds a whole object. Save its state_dict().") from error
    weights = {
        ".".join(part for part in key.split(".") if part not in _NOT_A_NAME): value
        for key, value in flat.items()
        if isinstance(value, Tensor) and not key.endswith("attn_mask")  # It is no weight.
    }
    prefixes = _model_prefixes(weights)
    if len(prefixes) > 1:
        raise CliptuneError(
            f"{source} holds several models, under {' and '.join(map(repr, prefixes))}. "
            "Save the state_dict() of the one that you mean."
        )
    prefix = prefixes[0] if prefixes else ""
    if beside := [key for key in weights if not key.startswith((prefix, "optimizer"))]:
        logger.warning("Not part of the model in %s, so not used: %s.", source, _some(beside))
    return {k.removeprefix(prefix): value for k, value in weights.items() if k.startswith(prefix)}


def _model_prefixes(keys: Collection[str]) -> list[str]:
    """What stands before each `logit_scale` that has an image tower beside it."""
    found = [key.removesuffix("logit_scale") for key in keys if key.endswith("logit_scale")]
    return [
        prefix
        for prefix in found
        if any(key.startswith(prefix + tower) for tower in _IMAGE_TOWERS for key in keys)
    ] or found[:1] * (len(found) == 1)


def check_keys(source: object, missing: Collection[str], unexpected: Collection[str]) -> None:
    if not missing and not unexpected:
        return
    kinds = {"missing keys": missing, "unexpected keys": unexpected}
    found = "; ".join(f"{kind} {_some(keys)}" for kind, keys in kinds.items() if keys)
    if any("lora" in key.lower() for key in unexpected):
        raise mismatch(source, found, "Merge the adapter first: peft's merge_and_unload().")
    raise mismatch(source, found)


def mismatch(
    source: object,
    cause: str,
    remedy: str = "It needs both towers' weights, and the config of the model that they are from.",
) -> CliptuneError:
    return CliptuneError(f"The weights of {source} do not fit its config: {cause}. {remedy}")


def _some(keys: Collection[str]) -> str:
    first, *rest = sorted(keys)
    return f"{first} and {len(rest):,} more" if rest else first


class Inert(dict):
    """Stands for an object that is no tensor or plain container, with its name and attributes."""

    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def extend(self, _items: Any) -> None:
        """Pickle calls this to fill a subclass of list."""


def read_archive(path: Path) -> Any:
    """What `torch.save` or `torch.jit.save` stored, on the CPU, with objects made `Inert`.

    Nothing in the file is run. `torch.load(weights_only=True)` would refuse CoOp's checkpoints,
    which hold a pickled scheduler, and OpenAI's TorchScript archives.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return _Unpickler(archive).load()
    except OSError as error:
        raise CliptuneError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged pickle can fail in almost any way.
        if path.suffix.lower() in _OTHER_FILES:
            raise CliptuneError(f"{path} is a {path.suffix} file, and not PyTorch's.") from error
        raise CliptuneError(
            f"{path} is cut short, damaged, or not a file saved by PyTorch 1.6 or later "
            f"({error}). Copy or download it again."
        ) from error


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, *_flags: Any) -> Tensor:
    return storage.as_strided(size, stride, offset)


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._folder = archive.namelist()[0].partition("/")[0]
        self._storages: dict[str, Tensor] = {}
        super().__init__(archive.open(f"{self._folder}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        # Lambdas and fresh classes, since a pickle may set attributes on whatever it is handed.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _tensor(*arguments)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_flags: tensor
            case "torch", storage if storage in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[storage]
        return type(name, (Inert,), {})

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, *_ = reference
        if key not in self._storages:
            data = bytearray(self._archive.read(f"{self._folder}/data/{key}"))
            self._storages[key] = (
                torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
            )
        return self._storages[key]
