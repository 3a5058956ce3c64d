"""Measures the corrected counts' intervals, from 100 checked answers, for docs/results.md.

python scripts/measure_counts.py google/siglip-base-patch16-224 trashnet eurosat coffee

The archive is the test split. The sample's own interval is Wilson's, which the reports use, and
Jeffreys'; both allow for the checked share of the archive.
"""

import sys

import numpy as np
from fit_data import read_data
from scipy.stats import beta

from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.loading import build_model
from cliptune.classifier.project import fit
from cliptune.report.counts import adding_up, corrected_count
from cliptune.report.metrics import accuracy_interval
from cliptune.report.table import table

CHECKED, SAMPLES, SHOTS = 100, 100, (0, 8)
HEADER = (
    *("Data", "Labels a class", "Pictures", "Accuracy", "Held (%)", "In the worst class"),
    *("Narrower than Wilson's (%)", "Than Jeffreys'", "Raw error", "Corrected error"),
)


def figures(given: np.ndarray, true: np.ndarray) -> list[str]:
    """Of answers and truth, bool [N, C]. An error is the classes' mean, in pictures."""
    rng, total, answered, truth = np.random.default_rng(0), len(true), given.sum(0), true.sum(0)
    held, widths, errors = [], [], []
    for _ in range(SAMPLES):
        drawn = rng.choice(total, CHECKED, replace=False)
        columns = zip(answered, given[drawn].T, true[drawn].T, strict=True)
        counts = adding_up([corrected_count(count, total, *rest) for count, *rest in columns])
        (low, high), found = np.array([one.interval for one in counts]).T, true[drawn].sum(0)
        wilson = np.array([np.ptp(accuracy_interval(one, CHECKED)) for one in found]) / 100
        jeffreys = np.subtract(*beta.ppf([[0.975], [0.025]], found + 0.5, CHECKED - found + 0.5))
        scale = total * (1 - CHECKED / total) ** 0.5
        held.append((low <= truth) & (truth <= high))
        widths.append([high - low, scale * wilson, scale * jeffreys])
        errors.append(np.abs([one.estimate for one in counts] - truth))
    ours, *alone = np.mean(widths, (0, 2))
    shares = (given == true).all(1).mean(), np.mean(held), np.mean(held, 0).min()
    percents = (f"{100 * one:.1f}" for one in (*shares, *(1 - ours / other for other in alone)))
    return [*percents, f"{np.abs(answered - truth).mean():.1f}", f"{np.mean(errors):.1f}"]


def measure(backbone: str, *datasets: str) -> None:
    rows = []
    for name in datasets:
        data = read_data(name)
        model = build_model(ModelConfig(data.classes, backbone, AUTO), uses_cache=True)
        one_hot, test = np.eye(len(data.classes.labels), dtype=bool), data.test
        for shots in SHOTS:
            fitted = fit(model, [one for own in data.by_class(data.part) for one in own[:shots]])
            outcomes = fitted.model.predict([item.picture for item in test])
            answers = dict(one for one in outcomes if isinstance(one, tuple))
            given = one_hot[[answer.label for answer in answers.values()]]
            true = one_hot[[test[at].labels[0] for at in answers]]
            rows.append([name, shots, len(true), *figures(given, true)])
    print(table(HEADER, rows))


if __name__ == "__main__":
    measure(*sys.argv[1:])
