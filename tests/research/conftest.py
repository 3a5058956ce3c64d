import csv
import io

import numpy as np
import pytest
import yaml

from cliptune.report.metrics import classification_metrics, group_metrics
from cliptune.report.runs import PredictionRow, write_predictions, write_results


@pytest.fixture
def make_run(tmp_path):
    """Writes a finished run whose first `correct` images, of `total`, are right."""

    def make(name, correct, total=20, *, options=None, config=None, groups=None, **fields):
        folder = tmp_path / name
        labels = np.arange(total) % 4
        predictions = np.where(np.arange(total) < correct, labels, (labels + 1) % 4)
        confidences = np.linspace(0.95, 0.3, total)
        names, groups = ["ant", "bee", "cat", "$d_og$"], groups or [""] * total
        results = {
            **classification_metrics(labels, predictions, confidences, labels * 0, names),
            **group_metrics(labels, predictions, groups),
            **{"trainer": "CoOp", "dataset": "Pets", "backbone": "mine", "seed": 1},
            **{"split": "test", "classes": "all", "official_data": True, "shots": 16},
            **fields,
        }
        write_results(folder, results)
        rows = zip(labels, predictions, confidences, groups, strict=True)
        write_predictions(
            folder,
            (
                PredictionRow(
                    f"{i}.jpg", label, guess, confidence, names[label], names[guess], group
                )
                for i, (label, guess, confidence, group) in enumerate(rows)
            ),
        )
        settings = {
            "OUTPUT_DIR": str(folder),
            "OPTIM": {"MAX_EPOCH": 5},
            "TRAINER": {"NAME": results["trainer"], results["trainer"].upper(): options or {}},
            "DATASET": {"NAME": results["dataset"], "SUBSAMPLE_CLASSES": results["classes"]},
            **(config or {}),
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))
        return folder

    return make


@pytest.fixture
def report(cli, tmp_path):
    """The CSV report of a folder, by method, dataset and part."""

    def read(*flags, folder=tmp_path):
        result = cli("report", folder, "--format", "csv", *flags)
        assert result.code == 0, result.err
        rows = csv.DictReader(io.StringIO(result.out))
        return {(row["method"], row["dataset"], row["part"]): row for row in rows}

    return read
