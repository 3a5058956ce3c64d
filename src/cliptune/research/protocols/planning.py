"""Turns a protocol into table cells, and cells into runs in the order they should be made."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.engine import DATASET_REGISTRY, TRAINER_REGISTRY
from cliptune.engine.run.job import Job
from cliptune.errors import CliptuneError, unknown_name
from cliptune.research.jobs import folder_name, in_full, meant_for, slug, with_settings
from cliptune.research.sheet import Row

from .datasets import Data
from .reading import Method, Protocol, names, plain

CLASSES = "DATASET.SUBSAMPLE_CLASSES"
NO_TEST, SPLIT, CORRUPTION = "TEST.NO_TEST", "TEST.SPLIT", "DATASET.CORRUPTION"
ONLY_FOR_TESTING = ("TEST.MAX_SAMPLES", SPLIT, CORRUPTION, "TASKS.")
TARGETS, HELD_OUT = "DATASET.TARGET_DOMAINS", "DATASET.HELD_OUT"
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
        identity: tuple[Any, ...] = (
            *(self.trainer, self.dataset, self.backbone, self.eval_only),
            sorted((key, str(value)) for key, value in self.settings.items()),
            [(str(need.folder.parent), self._seed_of(need)) for need in self.needs],
        )
        theirs = [TRAINER_REGISTRY.overriding_file(self.trainer)]  # They may have names of ours.
        if DATASET_REGISTRY.overrides:
            theirs.append(DATASET_REGISTRY.overriding_file(Data.of(self.dataset).name))
        identity += tuple(Path(file).parts[-3:] for file in theirs if file)
        dataset, backbone = slug(Path(self.dataset).stem), slug(Path(self.backbone).as_posix())
        name = folder_name(self.trainer, identity)
        return Path("runs", backbone, dataset, name, f"seed{self.seed}")

    def job(self, output: Path = Path(), root: str = "", overwrite: bool = False) -> Job:
        data = Data.of(self.dataset)
        job = Job(
            trainer=self.trainer,
            dataset_config_file=data.config_file,
            root=data.root or root,
            overrides=data.overrides,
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


class Trial(NamedTuple):
    """One point of a sweep that is chosen from."""

    point: str
    validation: Step
    test: Step


class Cell(NamedTuple):
    """If it has `trials`, its `step` is the first one's until it is settled."""

    row: Row
    method: Method
    step: Step
    trials: tuple[Trial, ...] = ()
    is_settled: bool = True

    @property
    def steps(self) -> list[Step]:
        return [*(trial.validation for trial in self.trials), *[self.step] * self.is_settled]


def plan_cells(protocol: Protocol, overrides: Mapping[str, Any], root: str = "") -> list[Cell]:
    """Every cell of the protocol's tables, at every seed, in reading order."""
    planner = _Planner(protocol, overrides, root)
    cells, runs = [], 0
    for cell in planner.cells():
        cells.append(cell)
        if (runs := runs + len(cell.trials) + 1) > MAX_CELLS:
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
        dataset = datasets.get(step.dataset, -1)  # A choice may be made on another one.
        return backbones[step.backbone], dataset, step.seed, -(views or math.inf)

    ordered: dict[Path, Step] = {}

    def add(step: Step) -> None:
        for need in step.needs:
            add(need)
        ordered.setdefault(step.folder, step)

    for step in sorted((step for cell in cells for step in cell.steps), key=reusing_features):
        add(step)
    return list(ordered.values())


@dataclass
class _Planner:
    protocol: Protocol
    overrides: Mapping[str, Any]
    root: str
    target: tuple[str, str] = ("", "")  # A dataset, and the domain of it that is left out.

    def cells(self) -> Iterator[Cell]:
        protocol = self.protocol
        for backbone, method in itertools.product(protocol.backbones, protocol.methods.values()):
            datasets = [d for d in protocol.datasets if d in (method.datasets or [d])]
            tests = [(dataset, domain) for dataset in datasets for domain in self._domains(dataset)]
            axes = tests, protocol.corruptions, protocol.classes, protocol.seeds
            for row, points in self._rows(method):
                for target, corruption, *rest in itertools.product(*axes):
                    shift = {CORRUPTION: corruption} if corruption else {}
                    variants = {name: _with(one, shift) for name, one in points.items()}
                    self.target = target
                    yield self._cell(row, method, variants, backbone, target[0], *rest)

    def _domains(self, dataset: str) -> list[str]:
        return Data.of(dataset).domains(self.root) if self.protocol.leave_one_domain_out else [""]

    @cached_property
    def _learned_folders(self) -> set[str]:
        """Those of which some method learns a part, so that every row is tested on the rest."""
        protocol = self.protocol
        learned = {
            dataset
            for method in protocol.methods.values()
            if _trains(method)
            for dataset in method.train_on or method.datasets or protocol.datasets
        }
        return {dataset for dataset in learned if Data.of(dataset).name == "Folder"}

    def _of_data(self, dataset: str, learns_here: bool) -> dict[str, Any]:
        if self.target[0] == dataset and self.target[1]:
            return {TARGETS: [self.target[1]]}
        return {HELD_OUT: "fifth"} if not learns_here and dataset in self._learned_folders else {}

    def _cell(self, row: Row, method: Method, variants: dict[str, Method], *test: Any) -> Cell:
        if not method.choose:
            return Cell(row, method, self._step(variants[""], *test))
        trials = tuple(self._trial(*variant, *test) for variant in variants.items())
        return Cell(row, method, trials[0].test, trials, is_settled=False)

    def _trial(
        self, point: str, method: Method, backbone: str, dataset: str, classes: str, seed: int
    ) -> Trial:
        """It is chosen on the dataset and the classes that it trains on, so no label leaks."""
        trained = method
        while first := trained.start_from or next(iter(trained.members), ""):
            trained = self.protocol.methods[first]
        known = next(iter(trained.train_on), dataset), trained.train_classes or classes
        validation = self._step(_with(method, {SPLIT: "val"}), backbone, *known, seed)
        return Trial(point, validation, self._step(method, backbone, dataset, classes, seed))

    def _rows(self, method: Method) -> Iterator[tuple[Row, dict[str, Method]]]:
        """A row for each training set and each swept point, with the method narrowed to it.

        A row that chooses has all the points, by their description.
        """
        values = [
            [self.overrides[k]] if k in self.overrides else v for k, v in method.sweep.items()
        ]
        if math.prod(map(len, values)) > MAX_CELLS:
            raise CliptuneError(f"{method.name} has more than {MAX_CELLS:,} runs. Split it.")
        points = [dict(zip(method.sweep, one, strict=True)) for one in itertools.product(*values)]
        for source in method.train_on or [""]:
            label = method.name + (f" from {source}" if len(method.train_on) > 1 else "")
            narrowed = replace(method, train_on=[source] if source else [])
            if method.choose or not method.sweep:
                variants = {", ".join(_details(one)): _with(narrowed, one) for one in points}
                yield Row(label, source=source), variants
            else:
                for point in points:
                    yield _swept_row(label, point, source), {"": _with(narrowed, point)}

    def _step(self, method: Method, backbone: str, dataset: str, classes: str, seed: int) -> Step:
        def trained(name: str, seed: int) -> Step:
            return self._training(self.protocol.methods[name], backbone, dataset, classes, seed)

        learns_here = _trains(method) and dataset in (method.train_on or [dataset])
        settings = self._of_data(dataset, learns_here) | self._settings(method, classes)
        step = Step(method.trainer, dataset, backbone, seed, settings)
        if self._trains_apart(method):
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
        if not self._trains_apart(method):
            return self._step(method, backbone, dataset, classes, seed)
        # Without a test of its own, one model serves a trial on few samples and the full table.
        trained_on = method.train_classes or ("all" if method.train_on else classes)
        settings = {
            key: value
            for key, value in self._settings(method, trained_on).items()
            if not key.startswith(ONLY_FOR_TESTING)
        }
        source = method.train_on[0] if method.train_on else dataset
        settings |= self._of_data(source, learns_here=True) | {NO_TEST: True}
        return Step(method.trainer, source, backbone, seed, settings)

    def _trains_apart(self, method: Method) -> bool:
        """Whether one training serves several tests."""
        is_tested_again = method.choose or self.protocol.corruptions != [""]
        has_own_start = _trains(method) and not method.start_from
        return bool(method.train_on or method.train_classes or (has_own_start and is_tested_again))

    def _settings(self, method: Method, classes: str) -> dict[str, Any]:
        approximates = getattr(TRAINER_REGISTRY.get(method.trainer), "can_approximate", False)
        shared = {**self.protocol.options, **self.overrides}
        overrides = meant_for(method.trainer, shared, approximates)
        return overrides | method.options | ({} if classes == "all" else {CLASSES: classes})


def _trains(method: Method) -> bool:
    return getattr(TRAINER_REGISTRY.get(method.trainer), "trains", False)


def _with(method: Method, options: Mapping[str, Any]) -> Method:
    return replace(method, options={**method.options, **options})


def _details(point: Mapping[str, Any]) -> list[str]:
    return [f"{key.rpartition('.')[2]} {value}" for key, value in point.items()]


def _swept_row(label: str, point: Mapping[str, Any], source: str) -> Row:
    """The first key is the curves' axis, and each setting of the others has a curve."""
    key, value = next(iter(point.items()))
    axis, details, x = key.rpartition(".")[2], _details(point), _as_number(value)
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
