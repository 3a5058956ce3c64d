"""A small network as an int8 ONNX graph, from pixels to features."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from cliptune.backbone.preprocessing import described_preprocess
from cliptune.backbone.quick_loading import Network
from cliptune.backbone.students import load_student
from cliptune.data.pictures import Picture
from cliptune.data.viewing import Viewed
from cliptune.features.encoders import DECODING_MARGIN, Source
from cliptune.progress import only_errors_from

from ..model.exported import GraphEncoder, graph_pixels
from .graph import traced
from .smoothing import smooth

FEATURES = "features"


class Student(NamedTuple):
    network: str
    side: int  # In pixels.

    def __str__(self) -> str:
        return f"{self.network.rpartition('/')[2].partition('.')[0]}, {self.side} pixels"


class StudentEncoder(GraphEncoder):
    """It runs the very graph that is exported, so its head learns around the rounding to int8.

    It sees as much of a picture as its teacher does, which `resizing` describes.
    """

    def __init__(
        self, student: Student, resizing: dict[str, Any], calibration: Sequence[Viewed]
    ) -> None:
        self.student, side = student, student.side
        shorter = resizing["shorter_side"] and side * resizing["shorter_side"] // resizing["width"]
        sides = {"height": side, "width": side, "shorter_side": shorter}
        self.resizing = sides | {"filter": "BICUBIC", "crop_rounding": "down"}
        view = described_preprocess(self.resizing)
        pixels = torch.stack([graph_pixels(self.source_of(one).image, view) for one in calibration])
        network = _OnPixels(load_student(*student)).eval()
        if dino := getattr(network.model, "dino", None):
            smooth(dino, network.normalized(pixels))
        self.graph = _quantized(traced(network, "pixels", pixels[:2], [FEATURES]), pixels, not dino)
        super().__init__(self.graph.SerializeToString(), view)

    def source_of(self, picture: Picture | Viewed) -> Source:
        return Source.of(picture, DECODING_MARGIN * self.student.side, crops=False)


class _OnPixels(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = network.model.float().requires_grad_(False)
        self._mean, self._std = (255 * torch.tensor(one).view(3, 1, 1) for one in network[2:])

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [N, H, W, 3] -> [N, D]."""
        return self.model(self.normalized(pixels))

    def normalized(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self._mean) / self._std


def _quantized(graph: onnx.ModelProto, pixels: Tensor, is_convolutional: bool) -> onnx.ModelProto:
    """With the fixed ranges of these pictures, so that no picture's answer depends on its batch.

    In a transformer, only the inputs of products with weights are rounded: the rest has outliers.
    Weights get 7 bits. With 8, processors without VNNI overflow, and give other answers.
    """
    kinds = ["Conv", "Add", "Relu", "MaxPool"] if is_convolutional else ["MatMul"]
    weights = {one.name for one in graph.graph.initializer}
    products = (node for node in graph.graph.node if node.op_type == "MatMul")
    feeds = ({"pixels": one[None].numpy()} for one in pixels)
    del graph.graph.value_info[:]  # The quantizer transposes weights, and not their stated shapes.
    with TemporaryDirectory() as folder, only_errors_from(logging.root.name):
        quantization.quantize_static(
            graph,
            file := Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=kinds,
            nodes_to_exclude=[node.name for node in products if node.input[1] not in weights],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
        return onnx.load(file)
