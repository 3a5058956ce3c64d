"""What must not change under a run: the settings, the data, the weights, the method's revision."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cliptune import files
from cliptune.data import DatasetBase, Datum
from cliptune.engine.config.defaults import INCIDENTAL
from cliptune.engine.config.settings import Settings, own_settings
from cliptune.files import content_digest, digest

BACKBONE = "the digest of the backbone's weights"
TEST_IMAGES = "the digest of the test images"
TRAINING_IMAGES = "the digest of the training images"
REVISIONS = "the trainer's revision"
SOURCE = "the digest of the trainer's source"


def of_settings(cfg: CfgNode, options: Any) -> Settings:
    """With the automatic options as they turned out."""
    section = f"TRAINER.{cfg.TRAINER.NAME.upper()}"
    # The names and the images count by their digests, however they were read.
    left_out = (*INCIDENTAL, "DATASET.NAMES", "DATASET.LAYOUT", "DATASET.HELD_OUT")
    own = {key: value for key, value in own_settings(cfg).items() if not key.startswith(left_out)}
    return own | {f"{section}.{name}": value for name, value in asdict(options).items()}


def of_trainer(trainer: type) -> dict[str, Any]:
    """Ours declare a revision. People edit a plugin between runs, so its text counts too."""
    revisions, sources = {}, []
    for cls in trainer.__mro__:
        revision = vars(cls).get("revision")
        if revision not in (None, 1):
            revisions[cls.__name__] = revision
        package = cls.__module__.split(".")[:2]
        if package != ["cliptune", "engine"] and not (package[0] == "cliptune" and revision):
            with suppress(OSError, TypeError):  # Built in, or typed at a prompt.
                sources.append(Path(inspect.getfile(cls)).read_text(encoding="utf-8"))
    return {REVISIONS: revisions, SOURCE: digest(sources) if sources else None}


def images_digest(dataset: DatasetBase, items: Sequence[Datum], by_size: bool = False) -> str:
    return digest(image_marks(dataset, items, by_size))


def image_marks(dataset: DatasetBase, items: Sequence[Datum], by_size: bool = False) -> list[str]:
    """Names and labels; for users' own files, which get replaced, their contents too.

    Format 1 of a run folder went by their sizes.
    """

    def mark(datum: Datum) -> str:
        path, contents = Path(datum.impath), None
        if not dataset.is_benchmark and path.is_file():
            contents = str(path.stat().st_size) if by_size else content_digest(path)
        return f"{relative_path(dataset, datum)} {datum.label} {datum.group} {contents}"

    return [mark(datum) for datum in items]


def relative_path(dataset: DatasetBase, datum: Datum) -> str:
    return files.relative_path(datum.impath, dataset.root)
