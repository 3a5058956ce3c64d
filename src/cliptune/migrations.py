"""What earlier releases stored in their files, in today's form. Nothing else knows of that."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .errors import CliptuneError

CLASSIFIER_FORMAT, ANOMALY_FORMAT = 3, 4  # Only a classifier with a normal class needs the second.
TIP_ADAPTERS_SHARPNESS = 5.5
FIRST_SCALE = {"version": 1, "ranges": {}}  # Each deep picture had its own.

Record = dict[str, Any]


def upgraded(path: Path, weights: dict[str, Tensor], about: Record) -> tuple[Record, Record]:
    if weights.keys() == {"weight", "bias", "keys", "key_labels", "key_weights"}:
        # Label files and runs know a checkpoint by the digest of its weights as they were.
        content = b"".join(tensor.numpy().tobytes() for tensor in weights.values())
        about = about | {"digest": hashlib.sha256(content).hexdigest()[:16]}
        weights = _with_key_values(**weights)
    if "classifier" in about or about.get("dataset") in ("Folder", "PictureDataset"):
        about = {"scale": FIRST_SCALE} | about
    version = about.get("classifier", {}).get("format", CLASSIFIER_FORMAT)
    if version > ANOMALY_FORMAT:
        raise CliptuneError(f"{path} was saved by a newer cliptune. Upgrade to read it.")
    return weights, about if version >= CLASSIFIER_FORMAT else _as_format_3(path, dict(about))


def upgraded_export(description: Record) -> Record:
    return {"scale": FIRST_SCALE} | description


def _with_key_values(key_labels: Tensor, key_weights: Tensor, **head: Tensor) -> Record:
    """In a head of format 1, each key voted for one class."""
    votes = key_labels[:, None] == torch.arange(len(head["bias"]))
    sharpness = torch.tensor(TIP_ADAPTERS_SHARPNESS)
    return head | {"key_values": key_weights[:, None] * votes, "sharpness": sharpness}


def _as_format_3(path: Path, about: Record) -> Record:
    old, offsets = about["classifier"], None
    # It held only for the method that was calibrated, on its own classes.
    confidence = about.pop("confidence", None)
    if confidence and about["trainer"] == old["method"] and _classes(about) == _classes(old):
        about["confidence"] = confidence | {"logit_offsets": None}
        offsets = confidence.get("logit_offsets")
    new = {
        "format": 3,
        "task": "several labels" if old.get("multi_label") else "one label",
        "goals": old.get("decision", {}) | {"reject": old.get("reject", 0.0)},
        "decision": {"offsets": offsets},
        "encoders": _encoders(about, old),
        "examples": about.pop("examples", None),
        "held_out": None,
        "summary": _summary(path, old),
    }
    return about | {"classifier": old | new}


def _classes(record: Record) -> list[tuple[str, ...]]:
    labels = record.get("labels") or record["classnames"]
    names = record.get("names") or [(label,) for label in labels]
    return [(label, *own) for label, own in zip(labels, names, strict=True)]


def _encoders(about: Record, old: Record) -> list[Record]:
    """It named only those that its head read, and none with its preprocessing."""
    kept = (about.get("examples") or {}).get("widths", {})
    blocks = [int(name.split()[1]) for name in kept if name.startswith("block ")]
    backbone = {"name": old["backbone"], "weights_sum": old.get("image_weights_sum")}
    encoders = [{"kind": "backbone", "blocks": about.get("blocks") or blocks, **backbone}]
    if second := about.get("encoder"):
        encoders.append({"kind": "second", "with_registers": True, **second})
    elif "second encoder" in kept:
        name = old["options"]["ENCODER"]
        name = "facebook/dinov2-small" if name.lower() == "auto" else name
        encoders.append({"kind": "second", "with_registers": True, "name": name, "is_read": False})
    return encoders


def _summary(path: Path, old: Record) -> Record | None:
    """Format 1 has it only in the results beside it, with the estimate among the metrics."""
    record = old.get("summary")
    if "summary" not in old and path.name == "classifier.pt":
        with suppress(OSError, ValueError):
            record = json.loads(path.with_name("results.json").read_bytes())
    if not (isinstance(record, dict) and "chosen" in record):
        return None
    if "estimate" not in record and "accuracy" in record:
        estimate = {"accuracy": record["accuracy"], "interval": record["accuracy_ci95"]}
        record["estimate"] = {"name": "Estimate", **estimate}
    return {"estimate": None, "uncovered": [], "thresholds": [], "remarks": []} | record
