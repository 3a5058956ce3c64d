"""`export --small`: gathers its pictures, and sets what it tried beside the whole classifier."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

from cliptune.classifier.export.graph import as_onnx
from cliptune.classifier.export.small import TooMuchLoss, Trial, export_small, least_loss
from cliptune.classifier.export.timing import seconds_a_picture
from cliptune.classifier.fitting.folder import pictures_of
from cliptune.classifier.model.base import Model
from cliptune.data.collection import pictures_in
from cliptune.errors import CliptuneError
from cliptune.report.table import table

logger = logging.getLogger(__name__)

HEADER = "Model", "MB", "ms", "Times faster", "Same answer (%)", "Loss (points)", "Accuracy (%)"


def export_and_print(
    teacher: Model, whole: Model, place: str, pools: Sequence[Path], max_loss: float, output: Path
) -> None:
    try:
        tried = export_small(teacher, _pictures(place, pools), max_loss, output)
    except TooMuchLoss as error:
        _print(error.tried, whole, "Closest")
        raise
    _print(tried, whole, "Chosen")


def _print(tried: Sequence[Trial], whole: Model, verdict: str) -> None:
    estimate = whole.config.summary.estimate if whole.config.summary else None
    print(_table(tried, _whole_graph(whole), estimate.accuracy if estimate else None))
    print(
        f"\nThe loss and its 95% interval are estimated from {tried[0].pictures:,} pictures, each "
        "held out from the small model."
    )
    if estimate and estimate.interval:
        print(
            "The accuracies start from the classifier's own estimate, whose interval is "
            "{:.1f} to {:.1f}.".format(*estimate.interval)
        )
    written = least_loss(tried)
    print(f"{verdict}: {written.student}. Its answers are approximate.")
    for threshold in written.thresholds:
        print(threshold)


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
        with warnings.catch_warnings(action="ignore"):  # It is not written.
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
    for student, graph, agreement, (points, (low, high)), *_ in tried:
        text = f"{points:.1f} ({low:.1f} to {high:.1f})"
        rows.append(row(str(student), graph, agreement, points, text))
    return table(HEADER, rows)
