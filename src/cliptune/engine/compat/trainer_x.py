"""The base of a trainer that was written for Dassl.

It has Dassl's names alone, so no attribute of a subclass can collide with one of our engine's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cliptune.engine.training.batches import TrainingBatches
from cliptune.engine.training.epochs import Diverged
from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar
from cliptune.prompts import open_checkpoint
from cliptune.report.evaluator import Classification

Names = str | Iterable[str] | None


class AverageMeter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.val = self.avg = self.sum = self.count = 0.0

    def update(self, val: Any, n: int = 1) -> None:
        self.val = val = val.item() if isinstance(val, Tensor) else val
        self.sum, self.count = self.sum + val * n, self.count + n
        self.avg = self.sum / self.count


class MetricMeter:
    def __init__(self) -> None:
        self.meters: dict[str, AverageMeter] = defaultdict(AverageMeter)

    def update(self, input_dict: dict[str, Any] | None) -> None:
        for name, value in (input_dict or {}).items():
            self.meters[name].update(value)

    def __str__(self) -> str:
        return " ".join(f"{name} {meter.avg:.4f}" for name, meter in self.meters.items())


class Evaluator(Classification):
    """Keeps what a trainer's `test` gives it, for the run's own results."""

    def reset(self) -> None:
        super().reset()
        self.logits: list[Tensor] = []

    def process(self, logits: Tensor, labels: Tensor) -> None:
        self.logits.append(logits.detach().float().cpu())
        super().process(self.logits[-1], labels.cpu())

    def evaluate(self) -> dict[str, Any]:
        found = super().evaluate()
        return {name: found[name] for name in ("accuracy", "error_rate", "macro_f1")}


class FreshBatches(TrainingBatches):
    """Each pass within one epoch has its own order and crops, as a DataLoader's has."""

    _passes = 0

    def start_epoch(self) -> None:
        self._passes = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._passes += 1
        return self.of_epoch(self.epoch + 1_000_003 * (self._passes - 1))


class DataManager(SimpleNamespace):
    """Its loaders are made when they are first asked for."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("train_loader_x", "train_loader_u", "val_loader", "test_loader"):
            raise AttributeError(f"cliptune's stand-in for Dassl's DataManager has no {name}")
        return vars(self).setdefault(name, self.make_loader(name))


class TrainerX:
    _host: Any  # The run. It is set before `__init__` is called.
    model: Any

    def __init__(self, cfg: CfgNode) -> None:
        self._models: dict[str, nn.Module] = {}
        self._optims: dict[str, Any] = {}
        self._scheds: dict[str, Any] = {}
        self.check_cfg(cfg)
        self.cfg, self.device, self.output_dir = cfg, self._host.device, cfg.OUTPUT_DIR
        self.start_epoch = self.epoch = 0
        self.max_epoch, self.best_result = cfg.OPTIM.MAX_EPOCH, -torch.inf
        self.build_data_loader()
        self.build_model()
        self.evaluator = Evaluator(cfg, self.lab2cname)

    def __getattr__(self, name: str) -> Any:
        if name.endswith(("_loader", "_loader_x", "_loader_u")):
            return getattr(self.dm, name)
        if method := self._host.method_of_fork(name):
            return partial(method, self)
        raise AttributeError(f"Neither {type(self).__name__} nor cliptune's TrainerX has {name!r}")

    def build_data_loader(self) -> None:
        dataset = self._host.dataset
        self.num_classes, self.lab2cname = dataset.num_classes, dataset.lab2cname
        self.num_source_domains = len(dataset.source_domains)
        self.dm = DataManager(dataset=dataset, make_loader=self._host.make_loader)
        for name in ("num_classes", "lab2cname", "num_source_domains"):
            setattr(self.dm, name, getattr(self, name))

    def build_model(self) -> None:
        raise CliptuneError(f"{type(self).__name__} needs a build_model: SimpleNet is Dassl's.")

    def register_model(
        self, name: str = "model", model: Any = None, optim: Any = None, sched: Any = None
    ) -> None:
        self._models[name], self._optims[name], self._scheds[name] = model, optim, sched

    def get_model_names(self, names: Names = None) -> list[str]:
        return [names] if isinstance(names, str) else list(names or self._models)

    def _each(self, registered: dict[str, Any], names: Names) -> list[Any]:
        found = (registered[name] for name in self.get_model_names(names))
        return [one for one in found if one is not None]

    def set_model_mode(self, mode: str = "train", names: Names = None) -> None:
        for model in self._each(self._models, names):
            model.train(mode == "train")

    def update_lr(self, names: Names = None) -> None:
        for scheduler in self._each(self._scheds, names):
            scheduler.step()

    def get_current_lr(self, names: Names = None) -> float:
        return self._each(self._optims, names)[0].param_groups[0]["lr"]

    def model_zero_grad(self, names: Names = None) -> None:
        for optimizer in self._each(self._optims, names):
            optimizer.zero_grad()

    def detect_anomaly(self, loss: Tensor) -> None:
        if not loss.isfinite().all():
            raise Diverged(f"The loss is not finite in epoch {self.epoch + 1}. Lower OPTIM.LR.")

    def model_backward(self, loss: Tensor) -> None:
        self.detect_anomaly(loss)
        loss.backward()

    def model_update(self, names: Names = None) -> None:
        for optimizer in self._each(self._optims, names):
            optimizer.step()

    def model_backward_and_update(self, loss: Tensor, names: Names = None) -> None:
        self.model_zero_grad(names)
        self.model_backward(loss)
        self.model_update(names)

    def run_epoch(self) -> dict[str, float]:
        self.set_model_mode("train")
        self.num_batches, losses = len(self.train_loader_x), MetricMeter()
        for index, batch in enumerate(progress_bar(self.train_loader_x, unit="batch")):
            self.batch_idx = index
            losses.update(self.forward_backward(batch))
        return {name: meter.avg for name, meter in losses.meters.items()}

    def parse_batch_train(self, batch: dict[str, Any]) -> tuple[Tensor, ...]:
        return batch["img"], batch["label"], batch["domain"]

    def parse_batch_test(self, batch: dict[str, Any]) -> tuple[Tensor, ...]:
        return batch["img"], batch["label"]

    def model_inference(self, input: Tensor) -> Tensor:
        return self.model(input)

    @torch.no_grad()
    def test(self, split: str | None = None) -> float:
        self.set_model_mode("eval")
        self.evaluator.reset()
        validates = (split or self.cfg.TEST.SPLIT) == "val" and self.val_loader is not None
        for batch in self.val_loader if validates else self.test_loader:
            images, labels = self.parse_batch_test(batch)
            self.evaluator.process(self.model_inference(images), labels)
        return self.evaluator.evaluate()["accuracy"]

    def load_model(self, directory: str, epoch: int | None = None) -> None:
        for name, model in self._models.items():
            open_checkpoint(Path(directory, name), epoch).load_into(model)

    def save_model(self, epoch: int, directory: str, is_best: bool = False, **named: Any) -> None:
        """The engine saves every epoch, and the best on the validation split."""
        if (is_best or named.get("model_name")) and self.cfg.TEST.FINAL_MODEL != "best_val":
            raise CliptuneError(
                "save_model cannot keep a best model. Set TEST.FINAL_MODEL best_val."
            )

    def _left_to_the_engine(self, *_arguments: Any, **_named: Any) -> int:
        return 0

    check_cfg = before_train = before_epoch = after_epoch = after_train = _left_to_the_engine
    init_writer = write_scalar = close_writer = resume_model_if_exist = _left_to_the_engine
