"""In which form a classifier leaves cliptune."""

import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cliptune.errors import CliptuneError
from cliptune.files import check_replaceable, write_atomically, write_files

from ..model.base import Model
from ..model.onnx_file import (
    FORMAT_KEY,
    description_beside,
    description_in,
    json_beside,
    names_onnx,
)
from .matrix import as_matrix

# Endings that promise a format which is not written here.
OTHER_FORMATS = (
    *(".pt", ".pth", ".ckpt", ".pkl", ".npy", ".npz", ".h5", ".pb", ".tflite", ".gguf"),
    *(".mlmodel", ".mlpackage", ".engine", ".mat", ".json", ".csv", ".txt", ".zip", ".tar"),
)


def check_output(path: Path) -> None:
    if path.is_dir():
        raise CliptuneError(f"{path} is a folder. Give --output a file, such as mine.onnx.")
    if path.suffix.lower() in OTHER_FORMATS:
        raise CliptuneError(
            f"`export` writes ONNX and safetensors, and cannot write {path.suffix}. Give --output "
            f"{path.with_suffix('.onnx')} or {path.with_suffix('.safetensors')}."
        )
    for file in (path, json_beside(path)) if names_onnx(path) else (path,):
        check_replaceable(file, is_export)


def export(model: Model, path: Path) -> None:
    check_output(path)
    if names_onnx(path):
        from .graph import as_onnx  # Its libraries take seconds to import.

        write_graph(path, as_onnx(model))
    else:
        instead = f"Export all of it: --output {path.with_suffix('.onnx')}."
        write_atomically(path, as_matrix(model, instead), replaces=is_export)


def write_graph(path: Path, content: bytes) -> None:
    """With its description beside it, for runtimes that cannot read a graph's metadata."""
    description = json.dumps(description_in(content), indent=2) + "\n"
    write_files({path: content, json_beside(path): description}, replaces=is_export)


def is_export(path: Path) -> bool:
    if names_onnx(path):
        return bool(description_in(path.read_bytes()))
    if path.suffix == ".json":
        return bool(description_beside(path))
    with suppress(SafetensorError), safe_open(path, "pt") as file:
        return FORMAT_KEY in (file.metadata() or {})
    return False
