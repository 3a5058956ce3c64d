"""In which form a classifier leaves cliptune."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cliptune.errors import CliptuneError
from cliptune.files import check_replaceable, write_atomically

from ..model.base import Model
from .matrix import as_matrix

# Endings that promise a format which is not written here.
OTHER_FORMATS = (
    *(".pt", ".pth", ".ckpt", ".pkl", ".npy", ".npz", ".h5", ".pb", ".tflite", ".gguf"),
    *(".mlmodel", ".mlpackage", ".engine", ".mat", ".json", ".csv", ".txt", ".zip", ".tar"),
)
FORMAT_KEY = "cliptune_format"


def check_output(path: Path) -> None:
    if path.is_dir():
        raise CliptuneError(f"{path} is a folder. Give --output a file, such as mine.onnx.")
    if path.suffix.lower() in OTHER_FORMATS:
        raise CliptuneError(
            f"`export` writes ONNX and safetensors, and cannot write {path.suffix}. Give --output "
            f"{path.with_suffix('.onnx')} or {path.with_suffix('.safetensors')}."
        )
    check_replaceable(path, is_export)


def export(model: Model, path: Path) -> None:
    check_output(path)
    if names_onnx(path):
        from .graph import as_onnx  # Its libraries take seconds to import.

        content = as_onnx(model)
    else:
        instead = f"Export all of it: --output {path.with_suffix('.onnx')}."
        content = as_matrix(model, instead)
    write_atomically(path, content, replaces=is_export)


def names_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def is_export(path: Path) -> bool:
    if not names_onnx(path):
        with suppress(SafetensorError), safe_open(path, "pt") as file:
            return FORMAT_KEY in (file.metadata() or {})
        return False
    import onnx
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        described = onnx.load(path, "protobuf", load_external_data=False).metadata_props
        return any(entry.key == FORMAT_KEY for entry in described)
    return False
