"""A classifier's file. It is a checkpoint, so that what it has learned also serves as a prompt."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cliptune.data.classes import Classes
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError
from cliptune.heads import Confidence
from cliptune.heads.decision import Decision, HeldOut
from cliptune.heads.task import task_named
from cliptune.migrations import ANOMALY_FORMAT, CLASSIFIER_FORMAT
from cliptune.prompts.checkpoints import Checkpoint, read_checkpoint

from .config import EncoderRecord, ModelConfig
from .examples import KeptExamples
from .goals import Goals
from .summary import FitSummary

MAX_LOGITS_KEPT = 5_000_000


def as_checkpoint(config: ModelConfig, path: Path) -> Checkpoint:
    learned = config.learned or Checkpoint(path, {}, None, None, None, {})
    held_out, decision = config.held_out, config.decision
    is_kept = held_out and held_out.logits.numel() <= MAX_LOGITS_KEPT
    own = {
        "format": ANOMALY_FORMAT if config.normal else CLASSIFIER_FORMAT,
        **{key: getattr(config.classes, key) for key in ("labels", "names", "template", "family")},
        "backbone": config.encoders[0].name,
        "method": config.method,
        "options": config.options,
        "seed": config.seed,
        "task": config.task.name,
        "goals": asdict(config.goals),
        "encoders": list(map(asdict, config.encoders)),
        "decision": {key: getattr(decision, key) for key in ("shares", "offsets", "floors")},
        "held_out": held_out._asdict() if held_out and is_kept else None,
        "examples": config.examples and config.examples.state(),
        "summary": config.summary and config.summary.record(),
    }
    confidence = config.confidence and config.confidence.state()
    metadata = learned.metadata | {"classifier": _plain(own), "confidence": confidence}
    metadata |= config.viewing.state()
    return replace(learned, path=path, optimizer=None, metadata=metadata)


def of_checkpoint(checkpoint: Checkpoint) -> ModelConfig:
    """A plain checkpoint is the classifier of the method that trained it."""
    metadata = checkpoint.metadata
    confidence: Any = metadata.get("confidence") and Confidence.from_state(metadata["confidence"])
    viewing = Viewing.recorded(metadata)
    if not (own := metadata.get("classifier")):
        if not {"trainer", "backbone", "classnames"} <= metadata.keys():
            raise CliptuneError(
                f"{checkpoint.path} does not say what its method and its classes are. Give it as "
                "--prompt, with --method and --classes."
            )
        asked = Classes.recorded(metadata), metadata["backbone"], metadata["trainer"]
        return ModelConfig(*asked, learned=checkpoint, viewing=viewing, confidence=confidence)
    task, goals = task_named(own["task"]), Goals(**own["goals"])
    decision = Decision(task, **own["decision"])
    if goals.reject:
        decision = replace(decision, unknown_below=confidence.familiarity.threshold(goals.reject))
    return ModelConfig(
        Classes.recorded(own, template=own["template"], family=own["family"]),
        **{key: own[key] for key in ("backbone", "method", "options", "seed")},
        learned=checkpoint if checkpoint.weights else None,
        task=task,
        goals=goals,
        viewing=viewing,
        encoders=[EncoderRecord(**record) for record in own["encoders"]],
        confidence=confidence,
        decided=decision,
        held_out=own["held_out"] and HeldOut(**own["held_out"]),
        examples=own["examples"] and KeptExamples.from_state(own["examples"]),
        summary=own["summary"] and FitSummary.from_record(own["summary"]),
    )


def is_saved_classifier(path: Path) -> bool:
    """The first release's have no `classifier` entry, but say that no dataset was trained on."""
    with suppress(CliptuneError):
        metadata = read_checkpoint(path).metadata
        return "classifier" in metadata or metadata.get("dataset") == "PictureDataset"
    return False


def _plain(value: Any) -> Any:
    """Paths and numpy's numbers would be pickled as objects, which no reader here rebuilds."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.number):
        return value.item()
    return value if type(value) in (bool, int, float, type(None), Tensor) else str(value)
