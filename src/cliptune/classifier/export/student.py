"""A small network as an int8 ONNX graph, from pixels to features."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from PIL import Image
from torch import Tensor, nn

from cliptune.backbone.preprocessing import Preprocess, ResizeAndCrop, centre_pixels
from cliptune.backbone.quick_loading import Network
from cliptune.backbone.students import load_student
from cliptune.data.pictures import Picture
from cliptune.data.viewing import Viewed
from cliptune.features.encoders import DECODING_MARGIN, Encoder, Source
from cliptune.progress import only_errors_from

from .graph import session_of, traced

FEATURES = "features"


class Student(NamedTuple):
    network: str
    side: int  # In pixels.

    def __str__(self) -> str:
        return f"{self.network.rpartition('/')[2].partition('.')[0]}, {self.side} pixels"


class StudentEncoder(Encoder):
    """It runs the very graph that is exported, so its head learns around the rounding to int8.

    It sees as much of a picture as its teacher does, which `resizing` describes.
    """

    names = (FEATURES,)

    def __init__(
        self, student: Student, resizing: dict[str, Any], calibration: Sequence[Viewed]
    ) -> None:
        self.student, network, side = student, load_student(*student), student.side
        shorter = resizing["shorter_side"] and side * resizing["shorter_side"] // resizing["width"]
        view = ResizeAndCrop((shorter,) if shorter else (side, side), "bicubic", (side, side))
        self.preprocessing = Preprocess(network.size, network.mean, network.std, "bicubic", view)
        pixels = [self.preprocess(self.source_of(picture).image) for picture in calibration]
        graph = traced(_OnPixels(network).eval(), "pixels", torch.stack(pixels[:2]), [FEATURES])
        self.graph = _quantized(graph, pixels if student.network.startswith("timm/") else None)
        self._content = self.graph.SerializeToString()
        self._session = session_of(self._content)

    @cached_property
    def fingerprint(self) -> str:
        return f"{hashlib.sha256(self._content).hexdigest()} {self.preprocessing.centre_view}"

    def source_of(self, picture: Picture | Viewed) -> Source:
        return Source.of(picture, DECODING_MARGIN * self.preprocessing.size[0], crops=False)

    def preprocess(self, image: Image.Image) -> Tensor:
        return centre_pixels(image, self.preprocessing).permute(1, 2, 0)

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        """One at a time, as dynamic quantization takes its ranges from the whole batch."""
        rows = [self._session.run(None, {"pixels": one[None].numpy()})[0] for one in inputs]
        return {FEATURES: torch.from_numpy(np.concatenate(rows))}


class _OnPixels(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = network.model.float().requires_grad_(False)
        self._mean, self._std = (255 * torch.tensor(one).view(3, 1, 1) for one in network[2:])

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [N, H, W, 3] -> [N, D]."""
        return self.model((pixels.permute(0, 3, 1, 2).float() - self._mean) / self._std)


def _quantized(graph: onnx.ModelProto, calibration: list[Tensor] | None) -> onnx.ModelProto:
    """A transformer's activations have outliers, so their ranges are left to each picture.

    Weights get 7 bits. With 8, processors without VNNI overflow, and give other answers.
    """
    settings = {"per_channel": True, "reduce_range": True}
    del graph.graph.value_info[:]  # The quantizer transposes weights, and not their stated shapes.
    with TemporaryDirectory() as folder, only_errors_from(logging.root.name):
        file = Path(folder, "int8.onnx")
        if calibration is None:
            quantization.quantize_dynamic(graph, file, ["MatMul"], **settings)
        else:
            feeds = ({"pixels": one[None].numpy()} for one in calibration)
            reader = SimpleNamespace(get_next=lambda: next(feeds, None))
            quantization.quantize_static(
                graph,
                file,
                reader,
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                activation_type=quantization.QuantType.QUInt8,
                **settings,
            )
        return onnx.load(file)
