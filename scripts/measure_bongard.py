"""Measures the Bongard solvers, for docs/results.md.

python scripts/measure_bongard.py google/siglip-base-patch16-224 bongard-rwr grocery ucf101

Beside what fit_data.py names, $DATA holds Bongard-RWR's `dataset` as `bongard-rwr`.
"""

import csv
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.svm  # noqa: F401  Its import is not a solver's time.
from fit_data import read_data

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.run.job import Job, build_config
from cliptune.files import data_root
from cliptune.grouping import grouped
from cliptune.report.runs import read_predictions
from cliptune.research.estimates import bootstrap
from cliptune.research.paired import Answers, Comparison

OUTPUT = Path("output/bongard")
DRAWN, TUNED = 400, 60  # Tasks. BongardTPT gets the first, which is one of each RWR problem.
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "SVM, middle blocks too": ("BongardSVM", {"MIDDLE_BLOCKS": True}),
    "SVM, embedding alone": ("BongardSVM", {"ENCODER": "none"}),
    "Mean": ("BongardMean", {}),
    "SVM": ("BongardSVM", {}),
}


def data_flags(dataset: str) -> dict[str, Any]:
    if dataset == "bongard-rwr":
        return {"dataset_config_file": "bongard_folders", "root": str(data_root() / dataset)}
    if dataset != "grocery":
        return {"dataset_config_file": dataset}
    data = read_data(dataset)
    rows = [(one.picture, data.classes.labels[one.labels[0]]) for one in (*data.train, *data.test)]
    OUTPUT.mkdir(parents=True, exist_ok=True)
    with (table := OUTPUT / "grocery.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "class"), *rows])
    return {"dataset_config_file": "folder", "root": str(table)}


def measure(
    backbone: str, dataset: str, row: str, name: str, options: dict, tasks: int
) -> tuple[Answers, float]:
    """Prints the row. Returns its answers, and a task's processor seconds beyond encoding."""
    own = [word for key in options for word in (f"TRAINER.{name.upper()}.{key}", options[key])]
    overrides = "DATASET.BONGARD_TASKS", tasks, "VERBOSE", False, *own
    folder = OUTPUT / dataset / row
    job = Job(
        name, backbone=backbone, output_dir=str(folder), overrides=overrides, **data_flags(dataset)
    )
    trainer, spent = TRAINER_REGISTRY.get(name)(build_config(job)), []
    solve = trainer.solve

    def timed(batch: Any) -> Any:
        started = time.process_time()
        logits = solve(batch)
        spent.append(time.process_time() - started)
        return logits

    trainer.solve, trainer.overwrite = timed, True
    trainer.test()
    answers, names = Answers(read_predictions(folder)), [q.task.name for q in trainer.test_items()]
    # The queries of one problem, or of one positive class, are resampled together.
    alike = grouped(range(len(names)), lambda at: names[at].split("[")[0].split(", ")[-1])
    right, asked = np.array([(answers.hits[own].sum(), len(own)) for own in alike.values()]).T
    accuracy = bootstrap(lambda some: 100 * right[some].sum() / asked[some].sum(), len(asked))
    seconds, sure = sum(spent) / len(set(names)), 100 * answers.column("confidence").mean()
    print(
        f"{dataset}, {row}: {accuracy} of {len(names)} queries, {sure:.1f} sure, calibration "
        f"error {trainer.results['ece']:.1f}, {1000 * seconds:.1f} ms a task",
        flush=True,
    )
    return answers, seconds


if __name__ == "__main__":
    backbone, *datasets = sys.argv[1:]
    for dataset in datasets:
        for row, solver in ROWS.items():
            tasks = 0 if dataset == "bongard-rwr" else DRAWN
            measure(backbone, dataset, row, *solver, tasks)
        svm, quick = measure(backbone, dataset, "SVM, first tasks", *ROWS["SVM"], TUNED)
        tpt, slow = measure(backbone, dataset, "TPT", "BongardTPT", {"PREC": "bf16"}, TUNED)
        gain = Comparison(tpt, svm).gain.points
        print(f"{dataset}, SVM against TPT: {gain:+.1f}, {slow / quick:.0f} times faster")
