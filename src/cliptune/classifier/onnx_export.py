"""A classifier as one ONNX graph, from pixels to calibrated probabilities and scores."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from cliptune.backbone.quiet import only_errors_from
from cliptune.backbone.resizing import describe_resizing
from cliptune.engine import Trainer
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically

from .readout import Readout

logger = logging.getLogger(__name__)

ONNX_FORMAT = 1
OPSET = 18
TOLERANCE = 1e-3  # Of a probability or a score.
MOST_BYTES = 2**31 - 1  # Protocol Buffers'.


class _Graph(nn.Module):
    def __init__(self, trainer: Trainer, readout: Readout) -> None:
        super().__init__()
        self._trainer, self._readout = trainer, readout
        # Registered, so that their weights are the graph's and not traced as loose constants.
        self.parts = nn.ModuleList(
            [trainer.clip.model.visual, getattr(trainer, "learned", nn.Module())]
        )

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """uint8 [N, H, W, 3] -> probabilities and logits [N, C], and scores [N]."""
        trainer, features = self._trainer, None
        images = trainer.clip.normalize(pixels.permute(0, 3, 1, 2).float())
        if trainer.reads_features_alone:
            features = (trainer.learned_encoder() or trainer.clip.encode_images)(images)
            logits = trainer.classify_features(features)
        else:
            logits = trainer.model_inference(images)
        outputs = self._readout.outputs(logits.cpu(), features)
        return {"probabilities": outputs["logits"].softmax(1), **outputs}


@torch.no_grad()
def export_onnx(trainer: Trainer, readout: Readout, path: Path) -> None:
    clip, graph = trainer.clip, _Graph(trainer, readout).eval()
    if trainer.precision.approximate:
        raise CliptuneError(
            f"It ran in {trainer.precision.name}. To export it, add --set PREC fp32."
        )
    if 4 * sum(weight.numel() for weight in graph.parameters()) > MOST_BYTES:
        raise CliptuneError(f"{clip.name} is too large for one ONNX file, which holds 2 GB.")
    # The check has other pictures than the trace, and another number of them.
    traced, checked = _trial_pictures(5, clip.preprocess.size).split([2, 3])
    expected = graph(checked)
    logger.info("Tracing the classifier...")
    with _plain_and_quiet(trainer):
        try:
            program: Any = torch.onnx.export(
                graph,
                (traced,),
                input_names=["pixels"],
                output_names=list(expected),
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise CliptuneError(
                f"PyTorch cannot export {type(trainer).__name__}: {cause}"
            ) from error
    model = program.model_proto
    for node in model.graph.node:  # Each has a stack trace, with this computer's paths.
        del node.metadata_props[:]
    onnx.helper.set_model_props(model, _metadata(trainer, readout))
    content = model.SerializeToString()
    difference = _check(content, checked, expected)
    write_atomically(path, content)
    logger.info("On trial pictures it is within %.0e of the original.", difference)


def _metadata(trainer: Trainer, readout: Readout) -> dict[str, str]:
    name = trainer.clip.name
    described: dict[str, Any] = {
        "cliptune_format": ONNX_FORMAT,
        "labels": list(readout.labels),
        "resize": describe_resizing(trainer.clip.preprocess),
        "unknown_below": readout.threshold if np.isfinite(readout.threshold) else None,
        "method": type(trainer).__name__,
        "backbone": Path(name).name if Path(name).is_absolute() else name,
    }
    return {key: json.dumps(value) for key, value in described.items()}


def _trial_pictures(count: int, size: tuple[int, int]) -> Tensor:
    """Smooth patches of colour, which differ in their features more than noise does."""
    patches = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    pictures = nn.functional.interpolate(patches, size, mode="bilinear")
    return (255 * pictures).byte().permute(0, 2, 3, 1).contiguous()


def _check(content: bytes, pixels: Tensor, expected: dict[str, Tensor]) -> float:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    found = dict(zip(expected, session.run(None, {"pixels": pixels.numpy()}), strict=True))
    # Logits count against their own size: a saturated softmax would hide any fault in them.
    differences = [
        float(np.abs(found[name] - values.numpy()).max() / max(1, values.abs().max()))
        for name, values in expected.items()
    ]
    if not np.max(differences) <= TOLERANCE:
        raise CliptuneError(
            f"The exported graph differs from the classifier by {np.max(differences):.2g}, so it "
            "was not written. Use the classifier through `cliptune predict --classifier`."
        )
    return max(differences)


@contextmanager
def _plain_and_quiet(trainer: Trainer) -> Iterator[None]:
    """The fast path works in place and in chunks, which a graph with a free batch size cannot."""
    fast, trainer.clip.fast = trainer.clip.fast, False
    try:
        with (
            only_errors_from("torch.onnx"),
            only_errors_from("onnxscript"),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        trainer.clip.fast = fast
