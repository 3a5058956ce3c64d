"""An ONNX export's description, in its metadata and beside it, and a session that runs it.

ONNX's libraries take long to import, so each function imports its own.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

FORMAT_KEY = "cliptune_format"
ONNX_FORMAT, LABEL_SETS_FORMAT, ANOMALY_FORMAT = 1, 2, 3

Description = dict[str, Any]  # docs/deploying.md has the keys.


def names_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def json_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def description_in(content: bytes) -> Description:
    """Of a graph's bytes; empty if it is no export."""
    import onnx
    from google.protobuf.message import DecodeError

    described = {}
    with suppress(DecodeError):
        for entry in onnx.load_from_string(content).metadata_props:
            with suppress(ValueError):  # Other tools add entries of their own.
                described[entry.key] = json.loads(entry.value)
    return described if FORMAT_KEY in described else {}


def description_beside(file: Path) -> Description:
    """Of a JSON file; empty if it is no export's."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(file.read_bytes()), Mapping) and FORMAT_KEY in found:
            return dict(found)
    return {}


def session_of(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its default counts the computer's cores, of which this process may have only some.
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
