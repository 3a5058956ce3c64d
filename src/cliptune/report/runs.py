"""The two files that a finished run leaves: results.json and predictions.csv."""

import csv
import io
import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cliptune.errors import CliptuneError
from cliptune.files import read_text, write_atomically
from cliptune.spreadsheet import to_csv, unguarded

# The version of both files.
RESULTS_FORMAT = 1
RESULTS_FILE = "results.json"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"
LABELLING = "label"  # Among the results of `label`, in place of the digest of a fit's request.
RUN_FILE = "run.json"
CONFIG_FILE = "config.yaml"
LOGITS_FILE = "logits.npy"

# Options of the episodic methods that earlier releases lacked, as those releases behaved.
LATER_OPTIONS = {"MIN_AREA": 0.08, "KEEP_SHAPE": False}

_REMEDY = f"Delete its {RESULTS_FILE} and give the run's command again; training is kept."


class PredictionRow(NamedTuple):
    path: str
    label: int
    prediction: int
    confidence: float
    label_name: str
    prediction_name: str
    group: str


def write_predictions(folder: Path, predictions: Iterable[PredictionRow]) -> None:
    write_atomically(Path(folder, PREDICTIONS_FILE), predictions_text(predictions))


def predictions_text(predictions: Iterable[PredictionRow]) -> str:
    rows = (row._replace(confidence=round(float(row.confidence), 6)) for row in predictions)
    return to_csv(chain([PredictionRow._fields], rows))


def read_predictions(folder: Path) -> list[PredictionRow]:
    path = Path(folder, PREDICTIONS_FILE)
    rows = csv.reader(io.StringIO(read_text(path)))
    try:
        if tuple(next(rows, ())) != PredictionRow._fields:
            raise ValueError(f"the header should be {','.join(PredictionRow._fields)}")
        return [_parse_prediction(row) for row in rows if any(row)]
    except (ValueError, csv.Error) as error:
        raise CliptuneError(
            f"{path}, line {rows.line_num}, is not as the run wrote it: {error}. {_REMEDY}"
        ) from error


def write_logits(folder: Path, rows: Iterable[np.ndarray], images: int, classes: int) -> None:
    """[images, classes] in fp32, in the order of the predictions."""
    content = io.BytesIO()
    np.save(content, np.fromiter((row[:classes] for row in rows), ("<f4", classes), images))
    write_atomically(Path(folder, LOGITS_FILE), content.getvalue())


def write_results(folder: Path, results: dict[str, Any]) -> None:
    write_atomically(Path(folder, RESULTS_FILE), results_text(results))


def results_text(results: dict[str, Any]) -> str:
    return json.dumps({"format": RESULTS_FORMAT, **results}, indent=2) + "\n"


def read_results(folder: Path) -> dict[str, Any]:
    path = Path(folder, RESULTS_FILE)
    try:
        results = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise CliptuneError(f"{path} is damaged: {error}. {_REMEDY}") from error
    if not isinstance(results, dict) or not isinstance(results.get("format"), int):
        raise CliptuneError(f"{path} was not written by cliptune: it has no format number.")
    if results["format"] > RESULTS_FORMAT:
        raise CliptuneError(
            f"{path} has format {results['format']}, and this cliptune reads up to "
            f"{RESULTS_FORMAT}. Upgrade cliptune."
        )
    return results


def _parse_prediction(row: list[str]) -> PredictionRow:
    path, label, prediction, confidence, label_name, prediction_name, group = map(unguarded, row)
    return PredictionRow(
        path, int(label), int(prediction), float(confidence), label_name, prediction_name, group
    )
