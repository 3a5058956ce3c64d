"""Measures `fit` and `suggest`, for docs/results.md. It prints a CSV row for each fit.

python scripts/measure_fit.py google/siglip-base-patch16-224 eurosat trashnet leaves > fit.csv

fit_data.py says where the datasets lie.
"""

import csv
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import torch
from fit_data import MAX_POOL, SEEDS, five_times, labelled_draws, lopsided_draws, read_data
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from torch import Tensor

from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.goals import EVERY_CLASS, Goals
from cliptune.classifier.model.head_model import HeadModel
from cliptune.classifier.model.runtime import Networks, Runtime
from cliptune.classifier.project import Project, fit
from cliptune.data.collection import Collection, Item
from cliptune.data.labels.cells import RANDOM
from cliptune.heads.task import task_for
from cliptune.report.metrics import calibration

Row = dict[str, Any]

REJECTED_SHARE, RECALL, STRANGERS, LABELLED_LEAVES = 0.05, 0.95, 0.3, 100
MANY_CLASSES = 20  # With more, a pool of 1,000 is too small for the loop and the lopsided pools.
PROBE_STRENGTHS = (1, 100)  # scikit-learn's default C, and one that suits unit features.
COLUMNS = (
    *("dataset", "draw", "seed", "pictures", "chosen", "zero_shot", "fit", "ece"),
    *(f"probe_{strength}" for strength in PROBE_STRENGTHS),
    *("zero_shot_by_class", "fit_by_class", "low", "high", "covered", "covered_as_labelled"),
    *("zero_shot_on_new", "fit_on_new", "zero_shot_confidence", "fit_confidence"),
    *("auroc", "known_rejected", "unknown_rejected"),
)


class Bench:
    def __init__(self, runtime: Runtime, name: str, dataset: str) -> None:
        self.data, self._task = read_data(dataset), task_for(dataset == "leaves")
        self.model = HeadModel(ModelConfig(self.data.classes, name, AUTO, task=self._task), runtime)
        self._text = self.model.image_model.logit_scale * self.model.name_features()
        self._test = self._encode(self.data.test)

    def labelled(self, items: Collection, seed: int, pool: Collection = ()) -> Row:
        model, summary = self._fit(items, seed, pool)
        features, targets = self._test
        row = self._scores(model, features, targets)
        row |= {"pictures": len(items), "chosen": summary.chosen}
        if summary.estimate:
            hits = (self._task.answers(_logits(model, features)) == targets).all(1)
            left_out = [model.config.classes.labels.index(label) for label in summary.uncovered]
            row |= dict(zip(("low", "high"), summary.estimate.interval, strict=True))
            row["covered"] = _percent(hits[~targets[:, left_out].any(1)])
            if not self._task.flags:  # With the classes as common as they were labelled.
                counts = _labels(model.config.held_out.targets).bincount()
                recalls = (_labels(targets).bincount(hits.float()) / targets.sum(0))[: len(counts)]
                row["covered_as_labelled"] = 100 * float(recalls @ counts.float() / counts.sum())
        return row

    def accuracy(self, model: HeadModel) -> float:
        return self._scores(model, *self._test)["fit"]

    def probes(self, items: Collection) -> Row:
        """Plain logistic regression on the embedding; one against all for several labels."""
        (features, targets), (test, truth), row = self._encode(items), self._test, {}
        features, test = (one[:, : self._text.shape[1]] for one in (features, test))
        for strength in PROBE_STRENGTHS:
            probe = LogisticRegression(C=strength, max_iter=300)
            if self._task.flags:
                scores = OneVsRestClassifier(probe).fit(features, targets).decision_function(test)
                row[f"probe_{strength}"] = 100 * average_precision_score(truth, scores)
            else:
                probe.fit(features, _labels(targets))
                row[f"probe_{strength}"] = 100 * probe.score(test, _labels(truth))
        return row

    def unlabelled(self, items: Collection, new: Collection, seed: int) -> Row:
        """On the pictures themselves, and on `new` ones with the classes weighed alike."""
        model, summary = self._fit([], seed, items)
        (features, targets), (others, truth) = self._encode(items), self._encode(new)
        row = self._scores(model, features, targets)
        weights = (targets.sum(0) / truth.sum(0))[_labels(truth)] / len(items)
        for name, logits in (("zero_shot", self._by_names(others)), ("fit", model.head(others))):
            row[f"{name}_on_new"] = 100 * float(weights[logits.argmax(1) == _labels(truth)].sum())
        return row | {"pictures": len(items), "chosen": summary.chosen}

    def rejection(self, items: Collection, seed: int) -> Row:
        """A classifier of the first half of the classes, on pictures of all."""
        own, half = self.data.classes, (len(self._text) + 1) // 2
        classes = replace(own, labels=own.labels[:half], names=own.names[:half])
        model, _ = self._fit([one for one in items if one.labels[0] < half], seed, classes=classes)
        (features, targets), familiarity = self._test, model.confidence.familiarity
        is_known, scores = _labels(targets) < half, familiarity(features[:, : self._text.shape[1]])
        rejected = scores < familiarity.threshold(REJECTED_SHARE)
        return {
            "auroc": 100 * roc_auc_score(is_known, scores),
            "known_rejected": _percent(rejected[is_known]),
            "unknown_rejected": _percent(rejected[~is_known]),
        }

    def recalls(self, items: Collection, seed: int, label: str) -> Iterator[Row]:
        model, summary = self._fit(items, seed, goals=Goals(recall={label: RECALL}))
        features, targets = self._test
        answers = self._task.answers(_logits(model, features))
        for threshold in summary.thresholds:
            at, (low, high) = self.data.classes.labels.index(threshold.label), threshold.interval
            recall = _percent(answers[targets[:, at], at])
            yield {"pictures": threshold.pictures, "low": low, "high": high, "covered": recall}

    def suggested(self, earlier: Collection, pool: Collection, count: int, seed: int) -> Collection:
        """The earlier labelled pictures, and `count` more that `suggest` asks for."""
        model = self._fit(earlier, seed, pool)[0] if earlier else self.model
        by_path = {Path(str(item.picture)): item for item in pool}
        found = Project.encoded(model.with_config(seed=seed), list(by_path)).suggest(count)
        new = [by_path[one.picture]._replace(is_picked=one.reason != RANDOM) for one in found]
        return [*earlier, *new]

    def _fit(self, items: Collection, seed: int, pool: Collection = (), **changes: Any) -> Any:
        model = self.model.with_config(seed=seed, **changes)
        fitted = fit(model, items, [Item(item.picture) for item in pool]).model
        return fitted, fitted.config.summary

    def _encode(self, items: Collection) -> tuple[Tensor, Tensor]:
        features = Project.encoded(self.model, [item.picture for item in items]).gallery.features
        classes = range(len(self._text))
        return features, torch.tensor([[one in item.labels for one in classes] for item in items])

    def _by_names(self, features: Tensor) -> Tensor:
        return features[:, : self._text.shape[1]] @ self._text.T

    def _scores(self, model: HeadModel, features: Tensor, targets: Tensor) -> Row:
        both = {"zero_shot": self._by_names(features), "fit": _logits(model, features)}
        if self._task.flags:
            return {name: 100 * average_precision_score(targets, own) for name, own in both.items()}
        row, labels = {}, _labels(targets)
        for name, logits in both.items():
            hits, confidences = (logits.argmax(1) == labels).float(), logits.softmax(1).amax(1)
            row[name], row[f"{name}_confidence"] = _percent(hits), _percent(confidences)
            row[f"{name}_by_class"] = _percent(labels.bincount(hits) / labels.bincount())
        return row | {"ece": calibration(hits.numpy(), confidences.numpy()).expected_error}


def _logits(model: HeadModel, features: Tensor) -> Tensor:
    return model.outputs(model.head(features), None)["logits"]


def _labels(targets: Tensor) -> Tensor:
    return targets.byte().argmax(1)


def _percent(shares: Tensor) -> float:
    return 100 * float(shares.float().nanmean())


def random_labels(bench: Bench, seed: int) -> Iterator[Row]:
    draws = labelled_draws(bench.data, seed)
    for draw, items in draws.items():
        row = {"draw": draw} | bench.labelled(items, seed)
        row |= bench.probes(items) if draw.endswith("a class") else {}
        yield row | (bench.rejection(items, seed) if draw == "4 a class" else {})
    for draw, items in lopsided_draws(bench.data, bench.data.test, seed).items():
        yield {"draw": f"unlabelled, {draw}"} | bench.unlabelled(items, draws["16 a class"], seed)
    if len(bench.data.classes.labels) < MANY_CLASSES:
        with TemporaryDirectory() as folder:
            copies = five_times(draws["4 a class"], Path(folder))
            yield {"draw": "4 a class, each five times"} | bench.labelled(copies, seed)
        for label in bench.data.classes.labels:
            recalls = bench.recalls(draws["40 a class"], seed, label)
            yield from ({"draw": "recall"} | row for row in recalls)


def with_pools(bench: Bench, seed: int, strangers: Collection) -> Iterator[Row]:
    data, classes = bench.data, len(bench.data.classes.labels)
    pools, draws = lopsided_draws(data, data.part, seed), labelled_draws(data, seed)
    pool, count = pools["as it is"], int(STRANGERS * MAX_POOL)
    pools["30% strangers"] = [*pool[: MAX_POOL - count], *Random(seed).sample(strangers, count)]
    if classes > MANY_CLASSES:
        yield {"draw": "4 a class, pool as it is"} | bench.labelled(draws["4 a class"], seed, pool)
        items = bench.suggested([], pool, 4 * classes, seed)
        yield {"draw": "suggested, 4 a class"} | bench.labelled(items, seed, pool)
        return
    for shots in (4, 16):
        for name in ("as it is", "one 60%", "30% strangers"):
            row = bench.labelled(draws[f"{shots} a class"], seed, pools[name])
            yield {"draw": f"{shots} a class, pool {name}"} | row
    for draw in ("1 a class", "long tail", "4 for half"):
        yield {"draw": f"{draw}, pool as it is"} | bench.labelled(draws[draw], seed, pool)
    for shots in (1, 4, 2):
        items = bench.suggested([], pool, shots * classes, seed)
        yield {"draw": f"suggested, {shots} a class"} | bench.labelled(items, seed, pool)
    for shots in (4, 8, 16):
        items = bench.suggested(items, pool, shots * classes - len(items), seed)
        yield {"draw": f"suggested in rounds, {shots} a class"} | bench.labelled(items, seed, pool)


def several_labels(bench: Bench, seed: int) -> Iterator[Row]:
    items = Random(seed).sample(bench.data.train[: 4 * LABELLED_LEAVES], LABELLED_LEAVES)
    yield {"draw": "several labels"} | bench.labelled(items, seed) | bench.probes(items)
    yield from ({"draw": "recall"} | row for row in bench.recalls(items, seed, EVERY_CLASS))


def rows(backbone: str, datasets: Sequence[str]) -> Iterator[Row]:
    loaded = Runtime(Networks(backbone), uses_cache=True)
    for name in datasets:
        bench = Bench(loaded, backbone, name)
        strangers = read_data("trashnet" if name == "caltech101" else "caltech101").part
        for seed in SEEDS:
            parts = [random_labels(bench, seed), with_pools(bench, seed, strangers)]
            for part in [several_labels(bench, seed)] if name == "leaves" else parts:
                yield from ({"dataset": name, "seed": seed} | row for row in part)


if __name__ == "__main__":
    writer = csv.DictWriter(sys.stdout, COLUMNS)
    writer.writeheader()
    writer.writerows(rows(sys.argv[1], sys.argv[2:]))
