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
import torch
from onnx import ModelProto
from torch import Tensor, nn

from cliptune.backbone import ImageTower
from cliptune.backbone.preprocessing import describe_resizing
from cliptune.errors import CliptuneError
from cliptune.heads.decision import Decision
from cliptune.progress import only_errors_from

from ..model.base import Model
from ..model.onnx_file import (
    ANOMALY_FORMAT,
    FORMAT_KEY,
    LABEL_SETS_FORMAT,
    ONNX_FORMAT,
    Description,
    session_of,
)

logger = logging.getLogger(__name__)

OPSET = 18
TOLERANCE = 1e-3  # Of a probability or a score.
MAX_BYTES = 2**31 - 1  # Protocol Buffers'.


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.fixed, self._outputs = model.fixed(), model.outputs
        self._task = model.config.task
        # Registered, so that their weights are the graph's and not traced as loose constants.
        network = self.fixed.clip.model
        self.parts = nn.ModuleList([getattr(network, "visual", network), self.fixed.learned])

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """uint8 [N, H, W, 3] -> probabilities and logits [N, C], and scores [N]."""
        logits, features = self.fixed.forward(pixels.permute(0, 3, 1, 2).float())
        outputs = self._outputs(logits.cpu(), features)
        return {"probabilities": self._task.probabilities(outputs["logits"]), **outputs}


@torch.no_grad()
def as_onnx(model: Model) -> bytes:
    graph = _Graph(model).eval()
    clip = graph.fixed.clip
    about = describe(model, describe_resizing(model.preprocess), model.config.decision, clip.name)
    if clip.precision.approximate:
        raise CliptuneError(f"It runs in {clip.precision.name}. To export it, set PREC to fp32.")
    _check_size(graph, model)
    # The check has other pictures than the trace, and another number of them.
    trace_pixels, checked = _trial_pictures(5, model.preprocess.size).split([2, 3])
    expected = graph(checked)
    logger.info("Tracing the classifier...")
    with _plain(clip):
        proto = traced(graph, "pixels", trace_pixels, list(expected))
    if kept := graph.fixed.kept_pictures:
        about["training_embeddings"] = kept
        warnings.warn(
            f"This export holds the features of {kept:,} training pictures, from which a likeness "
            "of each may be recovered. To keep them out, use --small, or fit with --set KERNEL "
            "False.",
            stacklevel=5,
        )
    content = serialized(proto, about)
    difference = check_graph(content, checked, expected)
    logger.info("On trial pictures it is within %.0e of the original.", difference)
    return content


def traced(module: nn.Module, input_name: str, example: Tensor, outputs: list[str]) -> ModelProto:
    """Its graph, for a batch of any size."""
    quiet = warnings.catch_warnings(action="ignore")
    with only_errors_from("torch.onnx"), only_errors_from("onnxscript"), quiet:
        try:
            program: Any = torch.onnx.export(
                module,
                (example,),
                input_names=[input_name],
                output_names=outputs,
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise CliptuneError(
                f"PyTorch cannot export this classifier: {cause} Use it through `cliptune predict "
                "--classifier`."
            ) from error
    proto = program.model_proto
    graph = proto.graph
    # PyTorch's notes need IR version 10, and have stack traces with this computer's paths.
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del part.metadata_props[:]
    _halve_last(list(graph.node))
    return proto


def _halve_last(nodes: list[onnx.NodeProto]) -> None:
    """PyTorch's GELU is x (0.5 (erf + 1)), on which OpenCV crashes. All know (x (erf + 1)) 0.5."""
    for erf, add, inner, outer in zip(nodes, nodes[1:], nodes[2:], nodes[3:], strict=False):
        kinds = [node.op_type for node in (erf, add, inner, outer)]
        is_chained = (inner.input[1:], outer.input[1:]) == (add.output[:], inner.output[:])
        if kinds == ["Erf", "Add", "Mul", "Mul"] and is_chained:
            half, inner.input[0] = inner.input[0], outer.input[0]
            outer.input[:] = [inner.output[0], half]


def _check_size(graph: _Graph, model: Model) -> None:
    tensors = [*graph.parameters(), *graph.buffers()]
    if sure := model.confidence:  # These become constants.
        tensors += [sure.name_features, sure.familiarity.anchors]
    if (size := sum(tensor.nbytes for tensor in tensors)) > MAX_BYTES:
        raise CliptuneError(
            f"This classifier takes {size / 2**30:.1f} GB, and one ONNX file holds 2 GB. Use it "
            "through `cliptune predict --classifier`, or fit it on a smaller backbone."
        )


def describe(
    model: Model, resizing: dict[str, Any], decision: Decision, backbone: str
) -> Description:
    threshold = decision.unknown_below
    described: Description = {
        FORMAT_KEY: ONNX_FORMAT,
        "labels": model.config.classes.labels,
        "resize": resizing,
        "scale": model.viewing.scale.state(),
        "unknown_below": threshold if np.isfinite(threshold) else None,
        "method": model.config.method,
        "backbone": Path(backbone).name if Path(backbone).is_absolute() else backbone,
    }
    if flags := decision.task.flags:  # A reader of the first format would miss them.
        described |= {FORMAT_KEY: LABEL_SETS_FORMAT, **flags}
    if normal := model.config.normal:
        described |= {FORMAT_KEY: ANOMALY_FORMAT, "normal": normal, "kinds": model.kinds}
    return described


def serialized(graph: ModelProto, description: Description) -> bytes:
    """With only that as its metadata, and with the lowest IR version, for older runtimes."""
    onnx.helper.set_model_props(graph, {key: json.dumps(one) for key, one in description.items()})
    graph.ir_version = onnx.helper.find_min_ir_version_for(graph.opset_import)
    return graph.SerializeToString()


def _trial_pictures(count: int, size: tuple[int, int]) -> Tensor:
    """Smooth patches of colour, which differ in their features more than noise does."""
    patches = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    pictures = nn.functional.interpolate(patches, size, mode="bilinear")
    return (255 * pictures).byte().permute(0, 2, 3, 1).contiguous()


def check_graph(content: bytes, pixels: Tensor, expected: dict[str, Tensor]) -> float:
    session = session_of(content)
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
def _plain(clip: ImageTower) -> Iterator[None]:
    """The fast path works in place and in chunks, which a graph with a free batch size cannot."""
    fast, clip.fast = getattr(clip, "fast", False), False
    try:
        yield
    finally:
        clip.fast = fast
