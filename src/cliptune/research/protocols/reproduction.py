"""One `cliptune reproduce`: a protocol, the part of it that was asked for, and where it goes."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from cliptune.engine.run.job import Job, run_job
from cliptune.errors import CliptuneError
from cliptune.report.finished import FinishedRun
from cliptune.report.wording import printable
from cliptune.research.gains import add_gains
from cliptune.research.jobs import (
    as_command,
    config_of,
    decisive,
    folder_name,
    section_of,
    slug,
    with_settings,
)
from cliptune.research.rendering import render, write_report
from cliptune.research.sheet import INDEX_FILE, protocol_sheet, read_index, write_index

from .choosing import choices_in_words, settle
from .planning import Step, plan_cells, wanted_steps
from .published import add_published
from .reading import Protocol, checked_key

logger = logging.getLogger(__name__)

_AXES = ("backbones", "datasets", "seeds")


@dataclass
class Reproduction:
    protocol: Protocol
    output: Path
    root: str = ""
    overwrite: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)
    # Each takes the place of the protocol's own list, unless it is empty.
    methods: Sequence[str] = ()
    backbones: Sequence[str] = ()
    datasets: Sequence[str] = ()
    seeds: Sequence[int] = ()
    # Whether the report has each row's gain over the baseline.
    paired: bool = False

    @property
    def changes(self) -> dict[str, Any]:
        return decisive(self.overrides)

    @property
    def folder(self) -> Path:
        """Where the report goes. A trial with overrides does not mix with the real table."""
        name, changes = self.protocol.name, sorted(self.changes.items())
        return self.output / (folder_name(name, changes) if changes else slug(name))

    def jobs(self, settled: bool = True) -> list[Job]:
        """What was asked for and what that needs, in order. A bad setting is refused here.

        A sweep's choice is among them once its validation runs have finished, if `settled`.
        """
        asked = replace(self.protocol, **{a: self._asked(a) for a in _AXES})
        # Narrowing a matrix of datasets narrows its rows too.
        left_out = set(self.protocol.datasets) - set(asked.datasets)
        cells = [
            settle(cell, self.output) if settled else cell
            for cell in plan_cells(asked, self.changes, self.root)
            if len(cell.method.train_on) < 2 or cell.row.source not in left_out
        ]
        steps = wanted_steps(cells, self.methods, asked.seeds[0])
        if not steps:
            raise CliptuneError(f"No method of {asked.name} runs on {', '.join(asked.datasets)}.")
        self._check_overrides(steps)
        extra = {key: value for key, value in self.overrides.items() if key not in self.changes}
        jobs = [with_settings(s.job(self.output, self.root, self.overwrite), extra) for s in steps]
        for job in jobs:
            if job.seed == asked.seeds[0]:
                config_of(job)
        return jobs

    def preview(self) -> str:
        """A shell script that makes the runs. Those already finished are comments."""
        jobs = self.jobs(settled=not self.overwrite)
        finished = [
            not job.overwrite and FinishedRun(Path(job.output_dir)).finished for job in jobs
        ]
        logger.info("%d runs, of which %d are finished.", len(jobs), sum(finished))
        if any(method.choose for method in self.protocol.methods.values()):
            logger.info("A sweep's choice is listed once its validation runs have finished.")
        return "".join(
            f"# finished: {printable(job.output_dir)}\n" if done else f"{as_command(job)}\n"
            for job, done in zip(jobs, finished, strict=True)
        )

    def run(self) -> str:
        """Makes the runs and the report's files. Returns the tables, on the first rank."""
        first_rank, made = os.environ.get("RANK", "0") == "0", set()
        for settled in (False, True):  # Validation runs come before the tests that they choose.
            jobs = [job for job in self.jobs(settled) if job.output_dir not in made]
            if first_rank:
                self._record()
            self._make(jobs)
            made |= {job.output_dir for job in jobs}
        return self._report() if first_rank else ""

    def _make(self, jobs: list[Job]) -> None:
        for number, job in enumerate(jobs, start=1):
            logger.info("Run %d of %d: %s", number, len(jobs), job.output_dir)
            try:
                run_job(with_settings(job, {"VERBOSE": False}))
            except CliptuneError as error:
                raise CliptuneError(
                    f"{error}\nThat stopped run {number} of {len(jobs)}; finished runs are kept. "
                    f"On its own, it is:\n  {as_command(job)}"
                ) from error

    def _report(self) -> str:
        sheets = [protocol_sheet(self.folder)]
        add_published(sheets)
        if self.paired:
            add_gains(sheets)
        write_report(sheets, self.folder)
        return render(sheets, "terminal")

    def _asked(self, axis: str) -> Any:
        return list(getattr(self, axis) or getattr(self.protocol, axis))

    def _check_overrides(self, steps: list[Step]) -> None:
        for key in map(checked_key, self.overrides):
            if key.startswith("TRAINER.") and not any(key in step.settings for step in steps):
                prefixes = sorted({section_of(step.trainer).rstrip(".") for step in steps})
                raise CliptuneError(
                    f"{key} would change none of these runs. Their options are under "
                    f"{', '.join(prefixes)}."
                )
            if fixed := [m.name for m in self.protocol.methods.values() if key in m.options]:
                logger.warning("The protocol's own %s stays for: %s", key, "; ".join(fixed))

    def _record(self) -> None:
        """Lists every run asked for so far, so that a table can be filled a part at a time."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f".{INDEX_FILE}.lock"):
            earlier = read_index(self.folder) if (self.folder / INDEX_FILE).exists() else {}
            axes = {axis: self._ever_asked(axis, earlier) for axis in _AXES}
            planned = plan_cells(replace(self.protocol, **axes), self.changes, self.root)
            cells = [one for cell in planned if (one := settle(cell, self.output)).is_settled]
            changes = ", ".join(f"{key} {value}" for key, value in self.changes.items())
            write_index(
                self.folder,
                ((c.row, c.step.dataset, f"../{c.step.folder.as_posix()}") for c in cells),
                name=self.protocol.name,
                title=self.protocol.title + (f" ({changes})" if changes else ""),
                baseline=self.protocol.baseline,
                notes=list(choices_in_words(cells)),
                trials=[f"../{t.validation.folder.as_posix()}" for c in planned for t in c.trials],
                **axes,
            )

    def _ever_asked(self, axis: str, earlier: dict[str, Any]) -> Any:
        asked = [*earlier.get(axis, ()), *self._asked(axis)]
        in_order = [item for item in getattr(self.protocol, axis) if item in asked]
        return list(dict.fromkeys([*in_order, *asked]))
