"""Checkpoints in Dassl's layout, ours and the original code's alike."""

import hashlib
import io
import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.backbone.weights import read_archive
from cliptune.dotted import flatten
from cliptune.errors import CliptuneError, advising
from cliptune.files import content_digest, write_atomically
from cliptune.migrations import upgraded

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1
PROMPT_FOLDER = "prompt_learner"
BEST_FILE = "model-best.pth.tar"
LORA_FILE = "lora_weights.pt"  # CLIP-LoRA's authors do not use Dassl's layout.
CLASSIFIER_FILE = "classifier.pt"  # What `cliptune fit` writes.
HOST_STATE = "trainer_state"  # In the metadata, if the trainer was written for Dassl.
_EPOCH_FILE = re.compile(r"model\.pth\.tar-(\d+)")
_UNUSED_BY_KGCOOP = ("bias_vectors", "meta_net.linear1.")  # Its authors' code saves them too.
_WANTED = "--prompt, --model-dir and --classifier take a run's folder or a checkpoint."
_ROUNDING = 0.01  # Far above what fp16 loses, far below the distance between two models.


@dataclass(frozen=True)
class Checkpoint:
    """A file's learned `weights`, and the `metadata` that says what they are for."""

    path: Path
    weights: dict[str, Tensor]
    epoch: int | None
    optimizer: dict[str, Any] | None
    val_result: float | None
    metadata: dict[str, Any]  # Stored as `about`. Empty for the original code's files.

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, epoch={self.epoch}, {len(self.weights)} tensors)"

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.weights.values():
            digest.update(tensor.numpy().tobytes())
        return self.metadata.get("digest", digest.hexdigest()[:16])

    @property
    def labels(self) -> list[str]:
        """Those of the classes that it was trained on, if it says."""
        return self.metadata.get("labels", self.metadata.get("classnames", []))

    @property
    def options(self) -> dict[str, Any]:
        """Its trainer's, if it says."""
        return self.metadata.get("options", {})

    def with_options(self, options: dict[str, Any]) -> Self:
        return replace(self, metadata=self.metadata | {"options": options})

    def is_for(self, classnames: Iterable[str]) -> bool:
        """Whether it says that it was trained on these classes, in whatever order."""
        return sorted(self.metadata.get("classnames", ())) == sorted(classnames)

    def mismatch(self, reason: str) -> CliptuneError:
        return CliptuneError(f"The checkpoint {self.path} does not fit: {reason}")

    @property
    def logit_offsets(self) -> Tensor | None:
        """[C], if it is a classifier with a prior or thresholds."""
        return self.metadata.get("classifier", {}).get("decision", {}).get("offsets")

    def check_has_no_decision(self, heeds_offsets: bool = False) -> None:
        """For a use that would drop a classifier's rejection, or its prior and thresholds."""
        rejects = self.metadata.get("classifier", {}).get("goals", {}).get("reject")
        if rejects or (self.logit_offsets is not None and not heeds_offsets):
            raise CliptuneError(
                f"{self.path} {'rejects pictures' if rejects else 'has a prior or thresholds'}, "
                "which this use would drop. Give it to `cliptune predict` as --classifier, or to "
                "`Classifier.load`; or fit one without."
            )

    def load_into(self, model: torch.nn.Module) -> None:
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            raise self.mismatch(str(error)) from error

    def check_backbone(self, clip: Clip) -> None:
        """Models of one width differ in their start token, which the originals store too."""
        stored = self.metadata.get("first_token")
        prefix = self.weights.get("token_prefix", self.weights.get("prompt_learner.token_prefix"))
        if stored is None and prefix is not None:
            stored = prefix[0, 0]
        if stored is not None and not same_vectors(stored, first_token(clip)):
            trained_on = self.metadata.get("backbone", "another backbone")
            raise self.mismatch(
                f"it was trained on {trained_on}, whose weights are not those of the backbone "
                f"{clip.name}. Give --backbone the model that it was trained on."
            )


def first_token(clip: Clip) -> Tensor:
    return clip.text.embed(clip.text.frame([])[:1])[0].cpu()


def same_vectors(stored: Tensor, ours: Tensor) -> bool:
    if stored.shape != ours.shape:
        return False
    return bool(((stored - ours.cpu()).norm(dim=-1) <= _ROUNDING * stored.norm(dim=-1)).all())


def training_signatures(files: Iterable[Path]) -> list[str]:
    """What a checkpoint keeps of a user's training files, to know them again wherever they lie."""
    return [f"{name_digest(file)} {content_digest(file)}" for file in files if file.is_file()]


def name_digest(file: Path) -> str:
    return hashlib.sha256(ascii(file.name).encode()).hexdigest()[:8]


def epoch_file(epoch: int) -> str:
    return f"model.pth.tar-{epoch}"


def saved_epochs(folder: Path) -> list[int]:
    matches = (_EPOCH_FILE.fullmatch(path.name) for path in folder.glob("model.pth.tar-*"))
    return sorted(int(match[1]) for match in matches if match)


def checkpoint_files(folder: Path) -> list[Path]:
    files = [folder / BEST_FILE, *(folder / epoch_file(epoch) for epoch in saved_epochs(folder))]
    return [file for file in files if file.is_file()]


def open_checkpoint(place: str | Path, epoch: int | None = None) -> Checkpoint:
    """Read what `find_checkpoint` finds. A run that stopped early has to be asked for by epoch."""
    checkpoint = read_checkpoint(find_checkpoint(place, epoch))
    if epoch is None and Path(place).expanduser().is_dir():
        planned = checkpoint.metadata.get("max_epoch", 0)
        done = max(saved_epochs(checkpoint.path.parent), default=planned)
        if done < planned:
            raise CliptuneError(
                f"The run in {place} has done {done} of its {planned} epochs. Finish it by giving "
                f"its command again, or take it as it is with --load-epoch {done} or by its file."
            )
    return checkpoint


def find_checkpoint(place: str | Path, epoch: int | None = None) -> Path:
    """In a run folder: the given epoch, else the best, else the last. A file is itself."""
    place = Path(place).expanduser()
    if place.is_file():
        return place
    for name in (CLASSIFIER_FILE, LORA_FILE):
        if (place / name).is_file():
            return place / name
    models = {file.parent for file in place.glob("*/model*.pth.tar*")}
    folder = place / _model_name(place)
    if not folder.is_dir():
        folder = models.pop() if len(models) == 1 else place
    epochs = saved_epochs(folder)
    if epoch is None and (folder / BEST_FILE).is_file():
        logger.info("Taking the best checkpoint, %s.", folder / BEST_FILE)
        return folder / BEST_FILE
    if not epochs:
        raise CliptuneError(
            f"There is no checkpoint in {place}. Give a run folder that holds "
            f"{PROMPT_FOLDER}/model.pth.tar-EPOCH, or such a file."
        )
    if epoch is None:
        logger.info("Taking the last checkpoint, %s.", folder / epoch_file(epochs[-1]))
    elif epoch not in epochs:
        raise CliptuneError(
            f"{folder} has no checkpoint of epoch {epoch}. Give --load-epoch one of {epochs}, "
            "or leave it out."
        )
    return folder / epoch_file(epochs[-1] if epoch is None else epoch)


def _model_name(run_folder: Path) -> str:
    """As run.json has it, so that a user's copy beside the checkpoints' folder does not confuse."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return Path(json.loads((run_folder / "run.json").read_bytes())["model"]).name
    return PROMPT_FOLDER


def read_checkpoint(path: Path) -> Checkpoint:
    with advising(_WANTED):
        stored = read_archive(path)
    match stored:
        case {"weights": dict(of_lora), "metadata": dict(settings)}:
            stored = {"state_dict": flatten(of_lora), "about": {"lora": settings}}
    weights = stored.get("state_dict") if isinstance(stored, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(v, Tensor) for v in weights.values()):
        raise CliptuneError(
            f"{path} is not a checkpoint: it has no state_dict of tensors. {_WANTED}"
        )
    if stored.get("format", CHECKPOINT_FORMAT) > CHECKPOINT_FORMAT:
        raise CliptuneError(f"{path} was saved by a newer cliptune. Upgrade to read it.")
    is_kgcoops = "bias_vectors" in weights and "meta_net.linear2.weight" not in weights
    if is_kgcoops and HOST_STATE not in stored.get("about", {}):
        weights = {key: weights[key] for key in weights if not key.startswith(_UNUSED_BY_KGCOOP)}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise CliptuneError(
            f"{path} holds weights that are not finite: its training diverged. Train "
            "again with a lower OPTIM.LR."
        )
    weights = {key: tensor.float() for key, tensor in weights.items()}
    weights, about = upgraded(path, weights, stored.get("about", {}))
    epoch, optimizer, val_result = map(stored.get, ("epoch", "optimizer", "val_result"))
    return Checkpoint(path, weights, epoch, optimizer, val_result, about)


def write_checkpoint(checkpoint: Checkpoint) -> None:
    write_atomically(checkpoint.path, checkpoint_bytes(checkpoint))


def checkpoint_bytes(checkpoint: Checkpoint) -> bytes:
    content = io.BytesIO()
    stored = {
        "format": CHECKPOINT_FORMAT,
        "state_dict": {key: tensor.cpu() for key, tensor in checkpoint.weights.items()},
        "epoch": checkpoint.epoch,
        "optimizer": checkpoint.optimizer,
        "scheduler": None,  # Dassl's layout has the key. The rate follows from the epoch.
        "val_result": checkpoint.val_result,
        "about": checkpoint.metadata,
    }
    torch.save(stored, content)
    return content.getvalue()
