"""A sweep's choice, which is made on the validation split. Only that point is ever tested."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cliptune.grouping import grouped
from cliptune.report.finished import readable_run

from .planning import CLASSES, CORRUPTION, TARGETS, Cell


def settle(cell: Cell, output: Path) -> Cell:
    """The cell with its first best trial's test, once all of its trials have finished."""
    runs = [readable_run(output / trial.validation.folder) for trial in cell.trials]
    accuracies = [run.results["accuracy"] for run in runs if run]
    if cell.is_settled or len(accuracies) < len(runs):
        return cell
    return cell._replace(step=cell.trials[accuracies.index(max(accuracies))].test, is_settled=True)


def choices_in_words(cells: Iterable[Cell]) -> Iterator[str]:
    def place(cell: Cell) -> str:
        step = cell.step
        shift = [*step.settings.get(TARGETS, ())] + [
            step.settings.get(key) for key in (CORRUPTION, CLASSES)
        ]
        data = ", ".join(filter(None, [Path(step.dataset).stem, *shift]))
        return f"{cell.row.label} on {data} with {step.backbone}"

    for where, seeds in grouped((cell for cell in cells if cell.trials), place).items():
        chosen = (
            f"{trial.point} at seed {cell.step.seed}"
            for cell in seeds
            for trial in cell.trials
            if trial.test == cell.step
        )
        count = len(seeds[0].trials)
        yield f"{where} chose on the validation split, of {count} settings: {'; '.join(chosen)}."
