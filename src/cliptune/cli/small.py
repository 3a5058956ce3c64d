"""`export --small`: gathers its pictures, and sets what it tried beside the whole classifier."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from cliptune.classifier.export import is_export
from cliptune.classifier.fit_folder import pictures_of
from cliptune.classifier.loading import read_summary
from cliptune.classifier.model import Model
from cliptune.classifier.onnx_export import as_onnx
from cliptune.classifier.small_export import Trial, lessons_of, seconds_a_picture, trials
from cliptune.data.collection import pictures_in
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically
from cliptune.report.table import table

logger = logging.getLogger(__name__)

HEADER = "Model", "MB", "ms", "Times faster", "Same answer (%)", "Loss (points)", "Accuracy (%)"


def export_small(
    teacher: Model, whole: Model, place: str, pools: Sequence[Path], max_loss: float, output: Path
) -> None:
    teacher.check()
    lessons, tried = lessons_of(teacher, _pictures(place, pools)), []
    for trial in trials(teacher, lessons):
        tried.append(trial)
        if is_good_enough := trial.loss.points <= max_loss:
            write_atomically(output, trial.content, replaces=is_export)
            break
    summary = read_summary(teacher.config)
    estimate = summary.estimate if summary else None
    print(_table(tried, _whole_graph(whole), estimate.accuracy if estimate else None))
    print(
        f"\nThe loss and its 95% interval are estimated from {len(lessons.pictures):,} pictures, "
        "each held out from the small model."
    )
    if estimate and estimate.interval:
        print(
            "The accuracies start from the classifier's own estimate, whose interval is "
            "{:.1f} to {:.1f}.".format(*estimate.interval)
        )
    if not is_good_enough:
        best = min(tried, key=lambda one: one.loss.points)
        raise CliptuneError(
            f"No small model stays within {max_loss:g} points, so nothing was written. To take "
            f"{best.student}, add --max-loss {math.ceil(10 * best.loss.points) / 10:g}. More "
            "pictures as --pool may lower the loss."
        )
    print(f"Chosen: {tried[-1].student}. Its answers are approximate.")


def _pictures(place: str, pools: Sequence[Path]) -> list[Path]:
    seen = pictures_of(Path(place).expanduser()) if place else []
    if missing := [picture for picture in seen if not picture.is_file()]:
        logger.warning(
            f"{len(missing):,} of the classifier's pictures are gone, such as %s. If they have "
            "moved, give their folder as --pool.",
            missing[0],
        )
    given = [picture for folder in pools for picture in pictures_in(folder.expanduser())]
    return [*filter(Path.is_file, seen), *given]


def _whole_graph(whole: Model) -> bytes | None:
    logger.info("Timing the whole classifier, to compare...")
    try:
        return as_onnx(whole)
    except CliptuneError as error:
        logger.info("There is no whole export to compare with. %s", error)
        return None


def _table(tried: Sequence[Trial], whole: bytes | None, accuracy: float | None) -> str:
    graphs = [one.content for one in tried] + ([whole] if whole else [])
    seconds = dict(zip(graphs, seconds_a_picture(graphs), strict=True))

    def row(name: str, graph: bytes | None, agreement: float, loss: float, text: str) -> list[str]:
        cost = [f"{len(graph) / 1e6:.0f}", f"{1000 * seconds[graph]:.1f}"] if graph else ["", ""]
        speed = f"{seconds[whole] / seconds[graph]:.1f}" if whole and graph else ""
        left = "not known" if accuracy is None else f"{min(accuracy - loss, 100):.1f}"
        return [name, *cost, speed, f"{agreement:.1f}", text, left]

    rows = [row("whole", whole, 100, 0, "")]
    for student, graph, agreement, (points, (low, high)) in tried:
        text = f"{points:.1f} ({low:.1f} to {high:.1f})"
        rows.append(row(str(student), graph, agreement, points, text))
    return table(HEADER, rows)
