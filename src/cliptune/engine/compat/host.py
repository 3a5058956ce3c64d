"""Runs a trainer that was written for Dassl as one of ours."""

import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import torch
from yacs.config import CfgNode

from cliptune.data import Datum
from cliptune.dotted import flatten
from cliptune.engine.bases.few_shot import FewShotTrainer
from cliptune.engine.bases.trainer import Trainer
from cliptune.engine.config.options import section_name
from cliptune.engine.config.repository import Repository, repository_of
from cliptune.engine.config.settings import Settings, frozen_config
from cliptune.engine.evaluation import scoring
from cliptune.engine.run import identity
from cliptune.engine.training.batches import check_transforms, make_batch
from cliptune.engine.training.epochs import Metrics
from cliptune.engine.training.optimization import Stepper
from cliptune.errors import CliptuneError, some_of
from cliptune.features.loop import batches, prefetch
from cliptune.files import digest
from cliptune.prompts import Checkpoint, open_checkpoint
from cliptune.prompts.checkpoints import HOST_STATE, epoch_file, write_checkpoint

from .backbones import Backbones
from .state import TrainerState
from .trainer_x import DataManager, FreshBatches, TrainerX

logger = logging.getLogger(__name__)

REFUSED_HOOKS = ("train", "save_model", "resume_model_if_exist")  # They are the engine's work.


def hosted(theirs: type) -> type | CliptuneError:
    """Our trainer for their class, or why there is none."""
    name = theirs.__name__
    if not issubclass(theirs, TrainerX):
        base = theirs.__mro__[-2].__name__
        return CliptuneError(f"{name} is built on {base}. Without Dassl, only a TrainerX runs.")
    if refused := [hook for hook in REFUSED_HOOKS if _defines(theirs, hook)]:
        return CliptuneError(
            f"{name} has its own {some_of(refused)}, which cliptune's engine would never call. "
            "Move that work into before_train, after_epoch or after_train."
        )
    trains = _defines(theirs, "forward_backward") or _defines(theirs, "run_epoch")
    members = {"written_as": theirs, "__doc__": theirs.__doc__, "__module__": __name__}
    return type(name, (LearningHost if trains else Host,), members)


def _defines(theirs: type, hook: str) -> bool:
    return getattr(theirs, hook, None) is not getattr(TrainerX, hook, None)


@dataclass(frozen=True)
class NoOptions:
    """Theirs are `added_settings`."""

    PREC: ClassVar[str] = "fp32"


class _Loader:
    def __init__(self, host: "Host", items: Sequence[Datum]) -> None:
        self._host, self.dataset, self.batch_size = host, items, host.test_batch_size

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        host, items, size = self._host, self.dataset, self.batch_size
        workers = host.cfg.DATALOADER.NUM_WORKERS
        pixels = prefetch(lambda one: host.prepare(host.dataset.read(one)), items, workers, size)
        for part in batches(range(len(items)), size):
            yield make_batch(host.clip, items, part, [next(pixels) for _ in part])


class Host(Trainer):
    options: NoOptions  # type: ignore[assignment]
    written_as: ClassVar[type[TrainerX]]

    @classmethod
    def repository(cls) -> Repository:
        return repository_of(cls.written_as)

    @classmethod
    def added_settings(cls) -> Settings:
        return cls.repository().added_settings(cls.written_as)

    @classmethod
    def recipe(cls, settings: Settings) -> Settings:
        return super().recipe(settings) | cls.repository().recipe(cls, settings)

    @classmethod
    def as_its_script_has(cls, settings: Settings, filed: Settings, typed: Settings) -> Settings:
        return settings | cls.repository().configure(settings, filed, typed) | typed

    def check_cfg(self, cfg: CfgNode) -> None:
        given = flatten(cfg)
        if not self.repository().extend_cfg(self.written_as) and (
            unset := [key for key in self.added_settings() if given[key] is None]
        ):
            raise CliptuneError(
                f"{type(self).__name__} reads {', '.join(unset)}. Give each a value, or copy the "
                "extend_cfg of its train.py into its file."
            )
        if self.trains and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise CliptuneError(f"{type(self).__name__} steps its own optimiser. Use one process.")
        check_transforms(cfg)

    def build_model(self) -> None:
        self._backbones = Backbones(self.clip)
        self.theirs = self.written_as.__new__(self.written_as)
        self.theirs._host = self
        actual = {"INPUT.SIZE": self.clip.preprocess.size, "DEVICE": str(self.device)}
        with self._backbones.in_use():
            self.written_as.__init__(self.theirs, frozen_config(flatten(self.cfg) | actual))
        if self._has_other_data():
            raise CliptuneError(
                f"{type(self).__name__} has a build_data_loader or a test_loader of its own, which "
                "cliptune's engine cannot use. Register a dataset in its place."
            )

    def _has_other_data(self) -> bool:
        own = vars(self.theirs)
        return not isinstance(own.get("dm"), DataManager) or "test_loader" in own

    @contextmanager
    def seeded(self, offset: int = 0) -> Iterator[None]:
        """Dassl seeds Python's and NumPy's generators too."""
        python, numpy = random.getstate(), np.random.get_state()
        random.seed(self.cfg.SEED + 1_000_003 * offset)
        np.random.seed([self.cfg.SEED, offset])
        try:
            with super().seeded(offset):
                yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)

    def make_loader(self, name: str) -> Any:
        if name == "train_loader_x":
            return self.train_loader_x
        if name == "train_loader_u":
            return None
        items = self.dataset.val if name == "val_loader" else self.dataset.test
        return _Loader(self, items) if items else None

    @cached_property
    def train_loader_x(self) -> FreshBatches:
        readable = getattr(self, "readable", list)
        return FreshBatches(self.cfg, self.dataset, readable(self.dataset.train_x), self.clip)

    def method_of_fork(self, name: str) -> Callable[..., Any] | None:
        return self.repository().methods_of_fork.get(name)

    def score(self, items: Sequence[Datum]) -> Iterator[scoring.Scored | scoring.Skipped]:
        theirs = self.theirs
        theirs.set_model_mode("eval")
        if _defines(self.written_as, "test"):
            yield from self._score_by_their_test(items)
            return
        for skipped, ready in scoring.read_batches(self, items, self.prepare, self.test_batch_size):
            yield from skipped
            if ready:
                batch = make_batch(self.clip, items, list(ready), list(ready.values()))
                with torch.no_grad(), self._backbones.in_use():
                    logits = theirs.model_inference(theirs.parse_batch_test(batch)[0])
                yield scoring.Scored(list(ready), logits.float())

    def _score_by_their_test(self, items: Sequence[Datum]) -> Iterator[scoring.Scored]:
        if not items:
            return
        theirs, loaders = self.theirs, dict(vars(self.theirs.dm))
        theirs.dm.test_loader = theirs.dm.val_loader = _Loader(self, items)
        with self._backbones.in_use():
            theirs.test()
        theirs.dm = type(theirs.dm)(**loaders)
        if theirs.evaluator.labels != [datum.label for datum in items]:
            raise CliptuneError(
                f"{type(self).__name__}.test does not give self.evaluator each test image once, "
                "so the run has no results. Move its work into model_inference."
            )
        yield scoring.Scored(range(len(items)), torch.cat(theirs.evaluator.logits))

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        """Their `build_model` has read MODEL.INIT_WEIGHTS."""
        if directory != self.cfg.MODEL.INIT_WEIGHTS:
            super().load_model(directory, epoch)

    def identity(self) -> dict[str, Any]:
        files = self.repository().sources(self.written_as)
        texts = (file.read_text(encoding="utf-8", errors="replace") for file in files)
        return super().identity() | {identity.SOURCE: digest(texts)}

    @property
    def _their_settings(self) -> Settings:
        given = flatten(self.cfg)
        return {key: given[key] for key in self.added_settings()}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        options = {key.removeprefix("TRAINER."): one for key, one in self._their_settings.items()}
        in_half = {"precision": "fp16", "approximate": True} if self._backbones.in_half else {}
        return super().describe(skipped) | {"options": options} | in_half


class LearningHost(Host, FewShotTrainer):
    def build_model(self) -> None:
        super().build_model()
        if not self.theirs._models:
            raise CliptuneError(f"{type(self).__name__}.build_model must call register_model.")
        self.model_name, self.learned = next(iter(self.theirs._models.items()))
        self.sched = self.theirs._scheds[self.model_name]
        # Without a scheduler the engine would impose its own on the optimiser.
        self.optim = self.sched and self.theirs._optims[self.model_name]
        self.stepper = Stepper(self.precision)
        self._state = TrainerState(self.theirs)

    def _call(self, hook: str) -> Any:
        self.theirs.epoch = self.epoch
        with self._backbones.in_use():
            return getattr(self.theirs, hook)()

    def before_train(self) -> None:
        self._call("before_train")

    def before_epoch(self) -> None:
        self.theirs.dm.train_loader_x.start_epoch()
        self._call("before_epoch")

    def run_epoch(self) -> Metrics:
        rate = {"lr": self.optim.param_groups[0]["lr"]} if self.optim else {}
        metrics = self._call("run_epoch")
        return (metrics if isinstance(metrics, dict) else {}) | rate

    def after_epoch(self) -> None:
        self._call("after_epoch")

    def after_train(self) -> None:
        self._call("after_train")

    def checkpoint_metadata(self) -> dict[str, Any]:
        others = {
            name: {key: weight.cpu() for key, weight in model.state_dict().items()}
            for name, model in list(self.theirs._models.items())[1:]
        }
        settings = self._their_settings | {"DATASET.NAME": self.cfg.DATASET.NAME}
        own = {HOST_STATE: self._state.changes(), "models": others, "settings": settings}
        # Our TPT may start from its context.
        if position := settings.get(f"TRAINER.{section_name(type(self))}.CLASS_TOKEN_POSITION"):
            own["position"] = position
        return super().checkpoint_metadata() | own

    @classmethod
    def options_of(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        return {k: v for k, v in checkpoint.metadata.get("settings", {}).items() if "." in k}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """Of this run, or of one that it resumes."""
        super().load_weights(checkpoint)
        goes_on = checkpoint.path != self._final_checkpoint and (
            (checkpoint.epoch or 0) < self.cfg.OPTIM.MAX_EPOCH
        )
        with warnings.catch_warnings(action="ignore"):  # That the optimiser has not stepped.
            self._state.restore(checkpoint.metadata.get(HOST_STATE, {}), must_be_whole=goes_on)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        """Their `load_model` is given a copy in Dassl's layout that holds nothing but weights."""
        if not directory:
            return
        folder = Path(directory).expanduser()
        own = folder / self.model_name
        checkpoint = open_checkpoint(own if own.is_dir() else folder, epoch)
        self._note_start(checkpoint)
        if directory == self.cfg.MODEL.INIT_WEIGHTS:
            return
        checkpoint.check_backbone(self.clip)
        if checkpoint.weights.keys().isdisjoint(self.learned.state_dict()):  # Theirs would not say.
            raise checkpoint.mismatch(f"it holds no weight of {type(self).__name__}'s.")
        number, stored = checkpoint.epoch or 0, checkpoint.metadata.get("models", {})
        with TemporaryDirectory() as copy, self._backbones.in_use():
            for name in self.theirs._models:
                weights = checkpoint.weights if name == self.model_name else stored.get(name)
                if weights is None:
                    weights = open_checkpoint(folder / name, epoch).weights
                path = Path(copy, name, epoch_file(number))
                write_checkpoint(replace(checkpoint, path=path, weights=weights, metadata={}))
            self.theirs.load_model(copy, epoch=number)
