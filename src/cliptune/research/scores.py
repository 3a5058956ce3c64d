"""A sheet's scores: means over seeds, averages, harmonic means and groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, harmonic_mean, stdev
from typing import NamedTuple

from cliptune.grouping import grouped
from cliptune.report.metrics import accuracy_interval

from .sheet import Entry, Published, ResultsTable

IMAGENET = "ImageNet"
IMAGENET_SHIFTS = ("ImageNetA", "ImageNetV2", "ImageNetR", "ImageNetSketch")
AVERAGE = "Average"
COSTS = {"seconds_per_image": "s", "peak_gigabytes": "GB"}  # With their units.
LOWER_IS_BETTER = (*COSTS, "ece")


@dataclass(frozen=True)
class Score:
    """One number of a table, in percent unless it is a cost."""

    mean: float
    # Empty for a summary of cells that were run with different seeds.
    by_seed: dict[int, float]
    official: bool
    interval: tuple[float, float] | None = None
    published: float | None = None
    source: str = ""
    paper: Published | None = None
    saw_other_images: bool = False

    @property
    def spread(self) -> float | None:
        return stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    @property
    def difference(self) -> float | None:
        return None if self.published is None else self.mean - self.published


class Place(NamedTuple):
    method: str
    dataset: str
    # "Base", "New", "H" or a group; empty for the whole dataset.
    part: str = ""


class Block(NamedTuple):
    """The scores of one table. Its columns are the parts where it has them, else the datasets."""

    backbone: str
    subject: str
    scores: dict[Place, Score]
    columns: list[str]


def score_blocks(sheet: ResultsTable, metric: str = "accuracy") -> list[Block]:
    blocks = []
    measured = (entry for entry in sheet.entries if entry.run.results.get(metric) is not None)
    for backbone, entries in grouped(measured, lambda entry: entry.backbone).items():
        whole = [entry for entry in entries if not entry.half]
        halves = [entry for entry in entries if entry.half]
        blocks += [
            Block(backbone, "", *_by_dataset(whole, metric)),
            Block(backbone, "base and new classes", *_base_and_new(halves, metric)),
        ]
        if metric == "accuracy":
            blocks.append(Block(backbone, "realistic tasks", *_by_task(whole)))
        with_groups = (e for e in whole if metric == "accuracy" and "per_group" in e.run.results)
        for dataset, members in grouped(with_groups, lambda entry: entry.heading).items():
            blocks.append(Block(backbone, f"groups of {dataset}", *_by_group(members, dataset)))
    return [block for block in blocks if block.scores]


def measure(seeds: Sequence[Entry], metric: str = "accuracy", group: str = "") -> Score:
    """The score for runs that differ only in their seed."""
    results = {entry.seed: entry.run.results for entry in seeds}
    if group:
        results = {seed: whole["per_group"][group] for seed, whole in results.items()}
    by_seed = {seed: result[metric] for seed, result in results.items()}
    official = all(entry.run.official for entry in seeds)
    saw_others = any(entry.run.saw_other_images for entry in seeds)
    score = Score(fmean(by_seed.values()), by_seed, official, saw_other_images=saw_others)
    if metric != "accuracy":
        return score
    # Every seed sees the same images, so more seeds do not narrow the interval.
    images = fmean(result["total"] for result in results.values())
    score = replace(score, interval=accuracy_interval(score.mean / 100 * images, images))
    paper = seeds[0].published
    if paper is None or any(entry.published != paper for entry in seeds):
        return score
    if group not in paper.accuracies:
        return replace(score, paper=paper)
    return replace(score, published=paper.accuracies[group], source=paper.source)


def summarize(scores: Sequence[Score], how: Callable[[list[float]], float] = fmean) -> Score:
    """Applies `how` to the means, as the papers do, and to each seed for the spread."""
    seeds = scores[0].by_seed.keys()
    same_seeds = all(score.by_seed.keys() == seeds for score in scores)
    published, source = _published_summary(scores, how)
    return Score(
        mean=how([score.mean for score in scores]),
        by_seed={s: how([f.by_seed[s] for f in scores]) for s in seeds} if same_seeds else {},
        official=all(score.official for score in scores),
        published=published,
        source=source,
        saw_other_images=any(score.saw_other_images for score in scores),
    )


def _published_summary(
    scores: Sequence[Score], how: Callable[[list[float]], float]
) -> tuple[float | None, str]:
    figures = [score.published for score in scores if score.published is not None]
    if len(figures) == len(scores) and len({score.source for score in scores}) == 1:
        return how(figures), scores[0].source
    paper = scores[0].paper
    if paper and paper.average and [score.paper for score in scores] == [paper] * paper.average[0]:
        return paper.average[1], paper.source
    return None, ""


def _measured(entries: list[Entry], metric: str) -> dict[Place, Score]:
    cells = grouped(entries, lambda entry: Place(entry.row.label, entry.heading, entry.half))
    return {place: measure(seeds, metric) for place, seeds in cells.items()}


def _by_dataset(entries: list[Entry], metric: str) -> tuple[dict[Place, Score], list[str]]:
    scores = _measured(entries, metric)
    datasets = list(dict.fromkeys(place.dataset for place in scores))
    datasets.sort(key=lambda dataset: dataset != IMAGENET)
    averages = dict(_averages(datasets, transfers=any(entry.row.source for entry in entries)))
    if any(entry.pictures for entry in entries):  # One dataset would count twice.
        averages = {}
    of_domains = (entry for entry in entries if "domains" in entry.run.results and averages)
    by_set = grouped(of_domains, lambda entry: entry.dataset.removesuffix(entry.run.shift))
    for name, own in by_set.items() if len(by_set) > 1 else ():
        averages[f"{name} average"] = list(dict.fromkeys(entry.heading for entry in own))
    for method in dict.fromkeys(place.method for place in scores):
        for name, members in averages.items():
            places = [Place(method, dataset) for dataset in members]
            _add_summary(scores, Place(method, name), places)
    return scores, [*datasets, *averages]


def _averages(datasets: list[str], transfers: bool) -> Iterator[tuple[str, list[str]]]:
    shifts = [dataset for dataset in datasets if dataset in IMAGENET_SHIFTS]
    targets = [dataset for dataset in datasets if dataset != IMAGENET]
    if len(datasets) > 1:
        yield AVERAGE, datasets
    if 1 < len(shifts) < len(datasets):
        yield "OOD average", shifts
    elif transfers and 1 < len(targets) < len(datasets):
        yield "Target average", targets


def _base_and_new(entries: list[Entry], metric: str) -> tuple[dict[Place, Score], list[str]]:
    scores = _measured(entries, metric)
    datasets = list(dict.fromkeys(place.dataset for place in scores))
    is_split = any(entry.pictures for entry in entries)
    for method in dict.fromkeys(place.method for place in scores):
        for half in ("Base", "New") if len(datasets) > 1 and not is_split else ():
            places = [Place(method, dataset, half) for dataset in datasets]
            _add_summary(scores, Place(method, AVERAGE, half), places)
        for dataset in (*datasets, AVERAGE):
            places = [Place(method, dataset, half) for half in ("Base", "New")]
            _add_summary(scores, Place(method, dataset, "H"), places, harmonic_mean)
    return scores, ["Base", "New", "H"]


def _by_group(entries: list[Entry], dataset: str) -> tuple[dict[Place, Score], list[str]]:
    groups = list(dict.fromkeys(g for entry in entries for g in entry.run.results["per_group"]))
    scores = {}
    for method, seeds in grouped(entries, lambda entry: entry.row.label).items():
        for group in groups:
            if having := [entry for entry in seeds if group in entry.run.results["per_group"]]:
                scores[Place(method, dataset, group)] = measure(having, group=group)
        places = [Place(method, dataset, group) for group in groups]
        _add_summary(scores, Place(method, dataset, "Group average"), places)
        _add_summary(scores, Place(method, dataset, "Worst group"), places, min)
    return scores, [*groups, "Group average", "Worst group"]


def _by_task(entries: list[Entry]) -> tuple[dict[Place, Score], list[str]]:
    """The mean over each kind of task, and beside it the mean of the worst tenth."""
    scores = {}
    with_tasks = (entry for entry in entries if "tasks" in entry.run.results)
    for cell, seeds in grouped(with_tasks, lambda entry: (entry.row.label, entry.heading)).items():
        for kind in seeds[0].run.results["tasks"]:
            for figure, suffix in (("mean", ""), ("worst_tenth", ", worst")):
                by_seed = {e.seed: e.run.results["tasks"][kind][figure] for e in seeds}
                score = Score(fmean(by_seed.values()), by_seed, measure(seeds).official)
                place = Place(*cell, kind.capitalize() + suffix)
                scores[place] = replace(score, saw_other_images=seeds[0].run.saw_other_images)
    return scores, list(dict.fromkeys(place.part for place in scores))


def _add_summary(
    scores: dict[Place, Score],
    place: Place,
    members: list[Place],
    how: Callable[[list[float]], float] = fmean,
) -> None:
    # An average over fewer cells than its neighbours' would look comparable and not be.
    if all(member in scores for member in members):
        scores[place] = summarize([scores[member] for member in members], how)
