"""Turns a protocol into table cells, and cells into runs in the order they should be made."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.run.job import Job
from cliptune.errors import CliptuneError, unknown_name
from cliptune.research.jobs import folder_name, in_full, meant_for, slug, with_settings
from cliptune.research.sheet import Row

from .reading import Method, Protocol, names, plain

CLASSES = "DATASET.SUBSAMPLE_CLASSES"
NO_TEST = "TEST.NO_TEST"
MAX_CELLS = 100_000


@dataclass(frozen=True)
class Step:
    """One run. Its folder follows from what it is, so protocols share the runs they both need."""

    trainer: str
    dataset: str
    backbone: str
    seed: int
    settings: Mapping[str, Any]
    model: "Step | None" = None
    members: "tuple[Step, ...]" = ()
    # `model` is evaluated as it is, not taken as a starting point.
    eval_only: bool = False

    @property
    def needs(self) -> "tuple[Step, ...]":
        return (self.model, *self.members) if self.model else self.members

    @cached_property
    def folder(self) -> Path:
        """Relative to the output folder. The seed is left out of the hash: seeds lie together."""
        identity = (
            *(self.trainer, self.dataset, self.backbone, self.eval_only),
            sorted((key, str(value)) for key, value in self.settings.items()),
            [(str(need.folder.parent), self._seed_of(need)) for need in self.needs],
        )
        dataset, backbone = slug(Path(self.dataset).stem), slug(Path(self.backbone).as_posix())
        name = folder_name(self.trainer, identity)
        return Path("runs", backbone, dataset, name, f"seed{self.seed}")

    def job(self, output: Path = Path(), root: str = "", overwrite: bool = False) -> Job:
        job = Job(
            trainer=self.trainer,
            dataset_config_file=self.dataset,
            root=root,
            output_dir=str(output / self.folder),
            seed=self.seed,
            backbone=self.backbone,
            eval_only=self.eval_only,
            model_dir=str(output / self.model.folder) if self.model else "",
            overwrite=overwrite,
        )
        folders = [str(output / member.folder) for member in self.members]
        members = {in_full("MODELS", self.trainer): folders} if folders else {}
        return with_settings(job, {**self.settings, **members})

    def _seed_of(self, need: "Step") -> int | None:
        return None if {other.seed for other in self.needs} == {self.seed} else need.seed


class Cell(NamedTuple):
    row: Row
    method: Method
    step: Step


def plan_cells(protocol: Protocol, overrides: Mapping[str, Any]) -> list[Cell]:
    """Every cell of the protocol's tables, at every seed, in reading order."""
    planner = _Planner(protocol, overrides)
    cells = list(itertools.islice(planner.cells(), MAX_CELLS + 1))
    if len(cells) > MAX_CELLS:
        raise CliptuneError(f"{protocol.name} has more than {MAX_CELLS:,} runs. Split it.")
    return cells


def wanted_steps(cells: Iterable[Cell], methods: Sequence[str], first_seed: int) -> list[Step]:
    """The runs for the chosen methods (all, if none is named), each after those it needs."""
    cells = [c for c in cells if c.step.seed == first_seed or not c.method.one_seed]
    if methods:
        rows = {cell.row for name in methods for cell in _named(name, cells)}
        cells = [cell for cell in cells if cell.row in rows]
    backbones = _positions(cell.step.backbone for cell in cells)
    datasets = _positions(cell.step.dataset for cell in cells)

    def reusing_features(step: Step) -> tuple[float, ...]:
        # Runs on the same views follow one another, as fewer views reuse the features of more.
        views = _as_number(step.settings.get(in_full("N_VIEWS", step.trainer)))
        return backbones[step.backbone], datasets[step.dataset], step.seed, -(views or math.inf)

    ordered: dict[Path, Step] = {}

    def add(step: Step) -> None:
        for need in step.needs:
            add(need)
        ordered.setdefault(step.folder, step)

    for step in sorted((cell.step for cell in cells), key=reusing_features):
        add(step)
    return list(ordered.values())


@dataclass
class _Planner:
    protocol: Protocol
    overrides: Mapping[str, Any]

    def cells(self) -> Iterator[Cell]:
        protocol = self.protocol
        for backbone, method in itertools.product(protocol.backbones, protocol.methods.values()):
            datasets = [d for d in protocol.datasets if d in (method.datasets or [d])]
            for row, variant in self._rows(method):
                for test in itertools.product(datasets, protocol.classes, protocol.seeds):
                    yield Cell(row, method, self._step(variant, backbone, *test))

    def _rows(self, method: Method) -> Iterator[tuple[Row, Method]]:
        """A row for each swept point and each training set, with the method narrowed to it."""
        values = [
            [self.overrides[k]] if k in self.overrides else v for k, v in method.sweep.items()
        ]
        if math.prod(map(len, values)) > MAX_CELLS:
            raise CliptuneError(f"{method.name} has more than {MAX_CELLS:,} runs. Split it.")
        for source, *chosen in itertools.product(method.train_on or [""], *values):
            point = dict(zip(method.sweep, chosen, strict=True))
            label = method.name + (f" from {source}" if len(method.train_on) > 1 else "")
            row = _swept_row(label, point, source) if point else Row(label, source=source)
            train_on = [source] if source else []
            yield row, replace(method, options=method.options | point, train_on=train_on)

    def _step(self, method: Method, backbone: str, dataset: str, classes: str, seed: int) -> Step:
        def trained(name: str, seed: int) -> Step:
            return self._training(self.protocol.methods[name], backbone, dataset, classes, seed)

        step = Step(method.trainer, dataset, backbone, seed, self._settings(method, classes))
        if method.train_on or method.train_classes:
            model = self._training(method, backbone, dataset, classes, seed)
            return replace(step, model=model, eval_only=True)
        members = itertools.product(method.members, method.member_seeds or [seed])
        return replace(
            step,
            model=trained(method.start_from, seed) if method.start_from else None,
            members=tuple(itertools.starmap(trained, members)),
        )

    def _training(
        self, method: Method, backbone: str, dataset: str, classes: str, seed: int
    ) -> Step:
        if not (method.train_on or method.train_classes):
            return self._step(method, backbone, dataset, classes, seed)
        # Without a test of its own, one model serves a trial on few samples and the full table.
        settings = self._settings(method, method.train_classes or "all")
        settings = {
            key: value
            for key, value in settings.items()
            if key not in ("TEST.MAX_SAMPLES", "TEST.SPLIT")
        }
        source = method.train_on[0] if method.train_on else dataset
        return Step(method.trainer, source, backbone, seed, settings | {NO_TEST: True})

    def _settings(self, method: Method, classes: str) -> dict[str, Any]:
        approximates = getattr(TRAINER_REGISTRY.get(method.trainer), "can_approximate", False)
        overrides = meant_for(method.trainer, self.overrides, approximates)
        return overrides | method.options | ({} if classes == "all" else {CLASSES: classes})


def _swept_row(label: str, point: Mapping[str, Any], source: str) -> Row:
    """The first key is the curves' axis, and each setting of the others has a curve."""
    (axis, value), *_ = named = [(key.rpartition(".")[2], value) for key, value in point.items()]
    details, x = [f"{key} {value}" for key, value in named], _as_number(value)
    series = f"{label} ({', '.join(details[1:])})" if details[1:] else label
    return Row(f"{label} ({', '.join(details)})", series, axis * (x is not None), x, source)


def _as_number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None


def _positions(items: Iterable[str]) -> dict[str, int]:
    return {item: position for position, item in enumerate(dict.fromkeys(items))}


def _named(name: str, cells: list[Cell]) -> list[Cell]:
    """The cells of a method or a row; failing that, those of a trainer."""
    typed = plain(name)
    found = [c for c in cells if typed in (plain(c.method.name), plain(c.row.label))]
    found = found or [cell for cell in cells if typed == plain(cell.method.trainer)]
    if not found and len(parts := names(name)) > 1:
        found = [cell for part in parts for cell in _named(part, cells)]
    if not found:
        raise unknown_name("method", name, {cell.method.name for cell in cells})
    return found
