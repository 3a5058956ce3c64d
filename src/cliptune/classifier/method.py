"""Builds any registered trainer around a list of class names, and runs it on pictures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cliptune.data.classes import Classes
from cliptune.data.pictures import Picture
from cliptune.engine import TRAINER_REGISTRY, Trainer
from cliptune.engine.config.options import section_name
from cliptune.engine.config.settings import Settings
from cliptune.engine.evaluation import Skipped, checked
from cliptune.engine.run.backbones import BackboneLoader, own_clip
from cliptune.engine.run.job import Job, build_config
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import Checkpoint

from .dataset import PictureDataset, PictureDatum
from .prediction import Prediction
from .readout import Readout


def trainer_class(method: str) -> Any:
    trainer = TRAINER_REGISTRY.get(method)
    if not issubclass(trainer, Trainer) or trainer.solves_tasks:
        raise CliptuneError(
            f"{method} does not classify single pictures. Run it with `cliptune train`; for a "
            "Bongard task in Python there is `cliptune.solve_bongard`."
        )
    return trainer


def build_method(
    method: str,
    classes: Classes | Sequence[str],
    options: Mapping[str, Any],
    settings: Settings,
    load_backbone: BackboneLoader = own_clip,
    examples: Iterable[tuple[Picture, int]] = (),
    prompt: Checkpoint | None = None,
) -> Any:
    """`options` are the trainer's own, such as N_VIEWS, or whole config keys, such as OPTIM.LR."""
    kind = trainer_class(method)
    if prompt:
        options = {**kind.options_of(prompt), **options}
    section = f"TRAINER.{section_name(kind)}"
    settings = {
        "DATASET.NUM_SHOTS": -1,
        "DATASET.SKIP_UNREADABLE": True,
        "CACHE.ENABLED": False,
        **settings,
        **{key if "." in key else f"{section}.{key}": value for key, value in options.items()},
    }
    cfg = build_config(Job(method, overrides=[part for item in settings.items() for part in item]))
    classes = classes if isinstance(classes, Classes) else Classes.named(classes)
    trainer = kind(cfg, PictureDataset(cfg, classes, examples), load_backbone)
    trainer.load_model(prompt.path if prompt else "")
    return trainer


def classify(
    trainer: Trainer, pictures: Sequence[Picture], readout: Readout | None = None
) -> Iterator[tuple[Picture, Prediction] | Skipped]:
    """Each picture with its prediction, in order. An unreadable one comes as `Skipped`."""
    items = [PictureDatum.of(picture) for picture in pictures]
    readout = readout or Readout(trainer.dataset.shown_labels)
    for outcome in trainer.score(items):
        if isinstance(outcome, Skipped):
            yield outcome
            continue
        batch = [items[position] for position in outcome.positions]
        logits = checked(outcome.logits, [item.impath for item in batch])
        predictions = readout.predictions(logits, outcome.features)
        if trainer.approximation and (used := trainer.approximation.take_views_used(len(batch))):
            predictions = (
                replace(one, views_used=n) for one, n in zip(predictions, used, strict=True)
            )
        yield from zip((item.picture for item in batch), predictions, strict=True)
