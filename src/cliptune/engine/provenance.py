"""What produced a run: the part that must not change under it, and the part that results report."""

import hashlib
import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.data import DatasetBase, Datum
from cliptune.version import __version__

from .config import own_settings
from .defaults import INCIDENTAL
from .evaluation import relative_path
from .options import section_name
from .run_folder import TEST_IMAGES
from .selection import unseen_images

if TYPE_CHECKING:
    from .trainer import Trainer


def identity(trainer: "Trainer") -> dict[str, Any]:
    settings = own_settings(trainer.cfg)
    section = f"TRAINER.{section_name(type(trainer))}"
    return {
        **{key: value for key, value in settings.items() if not key.startswith(INCIDENTAL)},
        **{f"{section}.{name}": value for name, value in asdict(trainer.options).items()},
        "the precision": trainer.precision.name,
        "the checkpoint's digest": [checkpoint.digest for checkpoint in trainer.started_from],
        "the digest of the backbone's weights": trainer.image_model.fingerprint[:16],
        "the digest of the trainer's source": _digest(_sources(type(trainer))),
        "the digest of the class names": _digest(trainer.dataset.classnames),
        TEST_IMAGES: images_digest(trainer.dataset, trainer.test_items()),
    }


def images_digest(dataset: DatasetBase, items: Sequence[Datum]) -> str:
    """Of names and labels, and for users' own files, which get replaced, of sizes too."""

    def line(datum: Datum) -> str:
        path = Path(datum.impath)
        size = path.stat().st_size if not dataset.is_benchmark and path.exists() else None
        return f"{relative_path(dataset, datum)} {datum.label} {datum.group} {size}"

    return _digest(map(line, items))


def description(trainer: "Trainer", skipped: list[str]) -> dict[str, Any]:
    """The entries of results.json that are not metrics."""
    cfg, dataset = trainer.cfg, trainer.dataset
    tested = len(trainer.test_items())
    whole = len(unseen_images(dataset, cfg.TEST.SPLIT, trainer.started_from))
    notes = list(dataset.notes)
    if tested < whole:
        notes.append(f"A random {tested:,} of the {whole:,} images were tested.")
    if skipped:
        notes.append(f"Skipped, because an image could not be read: {len(skipped):,}.")
    if trainer.precision.approximate:
        notes.append(f"Approximate: the encoders ran in {trainer.precision.name}.")
    return {
        "trainer": cfg.TRAINER.NAME,
        "dataset": cfg.DATASET.NAME,
        "backbone": cfg.MODEL.BACKBONE.NAME,
        "seed": cfg.SEED,
        "split": cfg.TEST.SPLIT,
        "classes": cfg.DATASET.SUBSAMPLE_CLASSES,
        "num_classes": dataset.num_classes,
        "shots": None,
        "epochs": None,
        "options": asdict(trainer.options),
        "precision": trainer.precision.name,
        "approximate": trainer.precision.approximate,
        "official_data": dataset.official and not skipped,
        "max_samples": tested if tested < whole else None,
        "notes": notes,
        "skipped": skipped,
        "started_from": [
            {
                "path": str(checkpoint.path),
                "trainer": checkpoint.about.get("trainer"),
                "epoch": checkpoint.epoch,
                "official_data": checkpoint.about.get("official_data"),
            }
            for checkpoint in trainer.started_from
        ],
        "device": trainer.device.type,
        "versions": {
            "cliptune": __version__,
            **{name: metadata.version(name) for name in ("torch", "open_clip_torch", "pillow")},
        },
    }


def _sources(trainer: type) -> Iterable[str]:
    """The files of the trainer and of the trainers that it builds on."""
    for cls in trainer.__mro__:
        if not cls.__module__.startswith(f"{__package__}."):
            with suppress(OSError, TypeError):  # Built in, or typed at a prompt.
                yield Path(inspect.getfile(cls)).read_text(encoding="utf-8")


def _digest(lines: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode(errors="surrogateescape"))
    return digest.hexdigest()[:16]
