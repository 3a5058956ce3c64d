"""Reads the tensors in a PyTorch file without running anything from it.

`torch.load(weights_only=True)` is not enough: it refuses CoOp's checkpoints, which hold a pickled
scheduler, and OpenAI's TorchScript archives, whose own loader runs the code inside them.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliptune.errors import CliptuneError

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
    """What `torch.save` or `torch.jit.save` stored, on the CPU, with objects made `Inert`."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _Unpickler(archive).load()
    except OSError as error:
        raise CliptuneError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged pickle can fail in almost any way.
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
