"""What a trainer keeps outside its registered models, such as a counter or an average of weights.

Dassl forgets it, so a run that resumed there ends elsewhere than one that never stopped.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from cliptune.errors import CliptuneError, some_of

from .trainer_x import TrainerX

# By name, since a checkpoint holds no classes.
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set)}
_ENGINES = {"_host", "cfg", "dm", "evaluator", "_models", "_optims", "_scheds", "output_dir"}
_TORCHS = {*vars(nn.Module()), "attn_mask"}
_UNSAVED = ("unsaved", None)


class TrainerState:
    """Whatever has changed since `build_model`, by its path from the trainer."""

    def __init__(self, trainer: TrainerX) -> None:
        self._trainer = trainer
        self._built = {path: _mark(owner[name]) for path, owner, name in self._places()}

    def changes(self) -> dict[str, Any]:
        changed = {}
        for path, owner, name in self._places():
            if self._built.get(path) != _mark(owner[name]):
                try:
                    changed[path] = _packed(owner[name])
                except TypeError:
                    changed[path] = _UNSAVED
        return changed

    def restore(self, changes: dict[str, Any], must_be_whole: bool) -> None:
        owners = {path.rpartition("/")[0]: owner for path, owner, _ in self._places()}
        lost = []
        for path, packed in changes.items():
            parent, _, name = path.rpartition("/")
            if parent not in owners or packed[0] == _UNSAVED[0]:
                lost.append(path.strip("/").replace("/", "."))
            else:
                _put(owners[parent], name, _unpacked(packed, self._trainer.device), packed[0])
        if lost and must_be_whole:
            raise CliptuneError(
                f"{type(self._trainer).__name__} cannot resume: a checkpoint cannot hold its "
                f"{some_of(lost)}. Start again with --overwrite."
            )

    def _places(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        """Each value's path, with the dictionary that holds it and its key there."""
        trainer = self._trainer
        saved = next(iter(trainer._models.values())).state_dict(keep_vars=True)
        seen = {id(one) for one in (trainer, *saved.values())}

        def visit(path: str, owner: dict[str, Any], skipped: Any = ()) -> Iterator[Any]:
            for name, value in list(owner.items()):
                if name in skipped or id(value) in seen:
                    continue
                at = f"{path}/{name}"
                if isinstance(value, nn.Module):
                    seen.add(id(value))
                    yield from visit(at, vars(value), _TORCHS)
                    for part in ("_parameters", "_buffers", "_modules"):
                        yield from visit(f"{at}/{part}", getattr(value, part))
                    yield f"{at}/training", vars(value), "training"
                elif type(value).__module__.startswith("cliptune_plugin") and not _steps(value):
                    seen.add(id(value))
                    yield from visit(at, getattr(value, "__dict__", {}))
                else:
                    yield at, owner, name

        for part in ("_models", "_scheds", "_optims"):
            yield from visit(f"/{part}", getattr(trainer, part))
        yield from visit("", vars(trainer), _ENGINES)


def _steps(value: Any) -> bool:
    return isinstance(value, torch.optim.Optimizer | LRScheduler | torch.GradScaler)


def _mark(value: Any) -> Any:
    """Equal for as long as the value is."""
    if isinstance(value, Tensor):
        flat = value.detach().flatten().float()
        return int(flat.view(torch.int32).sum()), len(flat)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict | list | tuple | set | deque):
        return list(map(_mark, value.items() if isinstance(value, dict) else value))
    if isinstance(value, LRScheduler):
        return value.last_epoch
    if _steps(value):
        return _mark(value.state_dict())
    return value if isinstance(value, int | float | str | np.generic | None) else id(value)


def _packed(value: Any) -> tuple[str, Any]:
    if isinstance(value, np.ndarray | np.generic):
        return "numpy", torch.tensor(np.array(value))
    if isinstance(value, Tensor):
        return "cpu" if value.is_cpu else "device", value.detach().cpu()
    if isinstance(value, LRScheduler):
        return "steps", value.last_epoch
    if _steps(value):
        return "state", _packed(value.state_dict())[1]
    if isinstance(value, dict):
        return "dict", [(_packed(key), _packed(item)) for key, item in value.items()]
    if type(value) in (*_SEQUENCES.values(), deque):
        return type(value).__name__, list(map(_packed, value))
    if isinstance(value, int | float | str | None):
        return "plain", value
    raise TypeError(type(value))


def _unpacked(packed: Any, device: torch.device) -> Any:
    kind, value = packed
    if kind in ("dict", "state"):
        return {_unpacked(key, device): _unpacked(item, device) for key, item in value}
    if kind in (*_SEQUENCES, "deque"):
        return _SEQUENCES.get(kind, deque)(_unpacked(item, device) for item in value)
    if kind == "numpy":
        return value.numpy()[()]
    return value.to(device) if kind == "device" else value


def _put(owner: dict[str, Any], name: str, value: Any, kind: str) -> None:
    """Into the object that is there, where others may hold it too."""
    present: Any = owner.get(name)
    if kind == "steps":  # Stepped again, as its state would be a pickled object.
        for _ in range(value - present.last_epoch):
            present.step()
    elif kind == "state":
        present.load_state_dict(value)
    elif isinstance(present, Tensor) and isinstance(value, Tensor):
        present.data = value
    elif isinstance(present, dict | deque) and isinstance(value, dict | deque):
        present.clear()  # It keeps its default or its longest length.
        getattr(present, "update" if isinstance(present, dict) else "extend")(value)
    else:
        owner[name] = value
