"""Which classifiers can leave cliptune, and in which form."""

from pathlib import Path
from typing import Any

from cliptune.engine import AdaptiveTrainer, Trainer
from cliptune.errors import CliptuneError

from .linear_export import export_linear
from .readout import Readout

# Endings that promise a format which is not written here.
OTHER_FORMATS = (
    *(".pt", ".pth", ".ckpt", ".pkl", ".npy", ".npz", ".h5", ".pb", ".tflite", ".gguf"),
    *(".mlmodel", ".mlpackage", ".engine", ".mat", ".json", ".csv", ".txt", ".zip", ".tar"),
)


def check_ending(path: Path) -> None:
    if path.is_dir():
        raise CliptuneError(f"{path} is a folder. Give --output a file, such as mine.onnx.")
    if path.suffix.lower() in OTHER_FORMATS:
        raise CliptuneError(
            f"`export` writes ONNX and safetensors, and cannot write {path.suffix}. Give --output "
            f"{path.with_suffix('.onnx')} or {path.with_suffix('.safetensors')}."
        )


def export(trainer: Trainer, readout: Readout, path: Path) -> None:
    check_ending(path)
    if reason := _why_it_is_not_fixed(trainer):
        raise CliptuneError(
            f"{type(trainer).__name__} {reason}, so it is no fixed classifier, and cannot be "
            "exported. Use it through `cliptune predict --classifier`, or export one of `fit`'s."
        )
    if path.suffix.lower() == ".onnx":
        from .onnx_export import export_onnx  # Its libraries take seconds to import.

        export_onnx(trainer, readout, path)
    else:
        export_linear(trainer, readout, path)


def _why_it_is_not_fixed(trainer: Any) -> str:
    if trainer.evaluation != "independent":
        return "learns from the other pictures that it classifies"
    if isinstance(trainer, AdaptiveTrainer) or trainer._overrides("infer"):
        return "adapts to each picture, from many views of it"
    models = [getattr(trainer, "learned", None), *getattr(trainer, "members", ())]
    if any(getattr(model, "meta_net", None) for model in models):
        return "has a prompt that depends on the image"
    return ""
