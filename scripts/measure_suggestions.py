"""Measures suggestions, and the estimate that follows them. It prints a CSV row for each figure.

python scripts/measure_suggestions.py sittings 10 trashnet eurosat coffee grocery
python scripts/measure_suggestions.py shots 3 ucf101 caltech101

The number is that of the seeds. fit_data.py says where the datasets lie.
"""

import csv
import sys
from collections.abc import Iterator
from random import Random
from typing import Any

import torch
from fit_data import MAX_POOL, PART, labelled_draws, read_data

from cliptune.classifier.fitting.estimate import MIN_RANDOM
from cliptune.classifier.fitting.fitter import FitResult
from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.head_model import HeadModel
from cliptune.classifier.model.runtime import Networks, Runtime
from cliptune.classifier.project import Project
from cliptune.data.classes import Classes
from cliptune.data.collection import Collection, Item
from cliptune.data.labels.cells import RANDOM
from cliptune.labelling.queue import ROUND
from cliptune.labelling.session import LONGEST_FIRST_ROUND

BACKBONE = "google/siglip-base-patch16-224"
FOLDERS, STOPS, SHOTS, TESTED = (200, 1000), (24, 48, 96), 4, 1000
POOL_BETWEEN_FITS = 200  # Less than the page's, to save time.

Row = dict[str, Any]


class Bench:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self.data = read_data(name)
        self._model = HeadModel(ModelConfig(self.data.classes, BACKBONE, AUTO), runtime)
        train = self.data.train if len(self.data.train) < PART else self.data.part
        self.items = [*train, *self.data.test[:TESTED]]
        self._all = self.project(self.items, 0)

    def project(self, items: Collection, seed: int) -> Project:
        return Project.encoded(self._model.with_config(seed=seed), [one.picture for one in items])

    def fit(self, labelled: Collection, folder: Collection, seed: int) -> FitResult:
        return self._all.with_config(seed=seed).fit(labelled, [Item(one.picture) for one in folder])

    def accuracy(self, result: FitResult, items: Collection) -> float:
        gallery = self._all.gallery
        logits = result.fit.head(gallery.features[[gallery.index_of(one.picture) for one in items]])
        labels = torch.tensor([one.labels[0] for one in items])
        return 100 * float((logits.argmax(1) == labels).float().mean())


def sittings(bench: Bench, seed: int) -> Iterator[Row]:
    """The truth is the accuracy on the pictures that are not in the folder."""
    items = list(bench.items)
    for size in FOLDERS:
        Random(seed).shuffle(items)
        yield from ({"folder": size} | row for row in _sitting(bench, items, size, seed))


def _sitting(bench: Bench, items: Collection, size: int, seed: int) -> Iterator[Row]:
    """The page's rounds, with the right answers."""
    folder, classes = items[:size], len(bench.data.classes.labels)
    project, labelled, earlier = bench.project(folder, seed), dict[int, Item[int]](), None
    pool, count = [Item[int](one.picture) for one in folder], max(ROUND, 2 * classes)
    for stop in STOPS:
        while (left := stop - len(labelled)) > 0:
            logits, count = None, min(ROUND if labelled else count, LONGEST_FIRST_ROUND, left)
            if labelled and (len(labelled) >= min(2 * classes, LONGEST_FIRST_ROUND)):
                head = project.refit([*labelled.values()], pool[:POOL_BETWEEN_FITS], earlier)
                logits = head(project.gallery.features)
            elif labelled:  # The first round goes on.
                count = min(2 * classes - len(labelled), left)
            taken = torch.tensor([at in labelled for at in range(size)])
            for at, reason in project.next_round(taken, count, logits).items():
                labelled[at] = folder[at]._replace(is_picked=reason != RANDOM)
        if stop > STOPS[0]:
            _make_up_the_sample(labelled, folder, seed)
        row: Row = {"labels": stop, "classes": len({one.labels for one in labelled.values()})}
        if stop > STOPS[0]:
            result = bench.fit([*labelled.values()], folder, seed)
            earlier, summary = result.fit, result.model.config.summary
            row["accuracy"] = bench.accuracy(result, items[size:])
            if summary and (own := summary.estimate) and own.interval:
                row |= {"estimate": own.accuracy, "low": own.interval[0], "high": own.interval[1]}
            row["chosen"] = earlier.name
        yield row


def _make_up_the_sample(labelled: dict[int, Item[int]], folder: Collection, seed: int) -> None:
    """Random pictures take the place of the last picked ones, until there are enough."""
    picked = [at for at, one in labelled.items() if one.is_picked]
    short = max(MIN_RANDOM - len(labelled) + len(picked), 0)
    for at in picked[len(picked) - short :]:
        del labelled[at]
    free = [at for at in range(len(folder)) if at not in labelled]
    labelled |= {at: folder[at] for at in Random(seed).sample(free, short)}


def shots(bench: Bench, seed: int) -> Iterator[Row]:
    """Four labels a class: random ones of each, suggested ones, and those without the names."""
    data, count = bench.data, SHOTS * len(bench.data.classes.labels)
    folder = Random(seed).sample(data.part, MAX_POOL)
    named, taken = bench.project(folder, seed), torch.zeros(MAX_POOL, dtype=torch.bool)
    draws = {"random": labelled_draws(data, seed)[f"{SHOTS} a class"]}
    nameless = named.with_config(classes=Classes([], []))
    for draw, project in (("suggested", named), ("without names", nameless)):
        found = project.next_round(taken, count, None)
        draws[draw] = [folder[at]._replace(is_picked=True) for at in found]
    for draw, items in draws.items():
        result = bench.fit(items, folder, seed)
        row = {"draw": draw, "labels": count, "classes": len({one.labels for one in items})}
        accuracy = bench.accuracy(result, data.test[:TESTED])
        yield row | {"accuracy": accuracy, "chosen": result.fit.name}


if __name__ == "__main__":
    measure, seeds, *names = sys.argv[1:]
    loaded = Runtime(Networks(BACKBONE), uses_cache=True)
    benches = {name: Bench(loaded, name) for name in names}
    columns = "dataset seed draw folder labels classes accuracy estimate low high chosen"
    writer = csv.DictWriter(sys.stdout, columns.split())
    writer.writeheader()
    for seed in range(1, int(seeds) + 1):
        for name, bench in benches.items():
            rows = {"sittings": sittings, "shots": shots}[measure](bench, seed)
            writer.writerows({"dataset": name, "seed": seed} | row for row in rows)
            sys.stdout.flush()
