"""Tuning or ensembling? The method beside every cheaper way to use more views or more prompts."""

import logging
from collections.abc import Iterator
from pathlib import Path

from cliptune.engine.run.job import Job
from cliptune.errors import CliptuneError
from cliptune.prompts import open_checkpoint
from cliptune.report.drawing import GAIN_COLOUR

from .answers import Answers, Difference, on_shared_images
from .plan import ZERO_SHOT, Study
from .section import Chart, Section, Table, error_bars, new_chart

logger = logging.getLogger(__name__)

QUESTION = "Tuning or ensembling?"
CONTROLS = ("ViewAverage", "ViewVote")


def ask(study: Study) -> Section:
    section = Section(QUESTION, "")
    jobs = {ZERO_SHOT: study.zero_shot(), **ensembles(study), study.method: study.job(study.method)}
    _add(section, {name: study.answers(job) for name, job in jobs.items()}, "tuning")
    if study.model_dirs:
        _add(section, dict(_from_a_learned_prompt(study)), "tuning_learned")
    return section


def ensembles(study: Study) -> dict[str, Job]:
    controls = {name: study.control(name) for name in _controls(study)}
    templates = study.job("ZeroshotCLIP", {"TEMPLATES": [study.ensemble]})
    return {"Template ensemble": templates, **controls}


def _controls(study: Study) -> list[str]:
    has_views = study.options.get("N_VIEWS", 1) > 1
    return [name for name in CONTROLS if has_views and name != study.method]


def _from_a_learned_prompt(study: Study) -> Iterator[tuple[str, Answers]]:
    start = study.model_dirs[0]
    learned = open_checkpoint(Path(start)).metadata.get("trainer", "CoOp")
    yield learned, study.answers(study.control("ViewAverage", start, N_VIEWS=1))
    if len(members := study.learned_prompts()) > 1:
        try:
            yield (
                f"Ensemble of {len(members)}",
                study.answers(study.job("Ensemble", {"MODELS": members})),
            )
        except CliptuneError as error:
            logger.warning("There is no ensemble of these: %s", error)
    for name in (*_controls(study), study.method):
        job = study.job(name, start=start) if name == study.method else study.control(name, start)
        yield f"{name} + {learned}", study.answers(job)


def _add(section: Section, runs: dict[str, Answers], file: str) -> None:
    """The first of `runs` is the start, and the last the method."""
    runs = dict(zip(runs, on_shared_images(*runs.values()), strict=True))
    start, *others, method = runs
    gains = {name: Difference(runs[start], runs[name]) for name in (*others, method)}
    against = {name: Difference(runs[name], runs[method]) for name in others}
    sentences = [gains[method].in_words(method, start)]
    if others:
        best = max(others, key=lambda name: gains[name].gain.value)
        sentences.append(
            against[best].in_words(method, f"the ensemble that did best here ({best})")
        )
    section.finding = " ".join([section.finding, *sentences]).strip()

    rows: dict[str, dict] = {start: {"Accuracy (%)": runs[start].accuracy}}
    for name, difference in gains.items():
        rows[name] = {
            "Accuracy (%)": runs[name].accuracy,
            f"Gain over {start}": difference.gain,
            "Fixed": difference.comparison.fixed,
            "Broken": difference.comparison.broken,
            "Images to tell": difference.images_to_tell,
            f"{method}'s gain over it": against[name].gain if name in against else None,
        }
    section.tables.append(Table(f"From {start}, on {len(runs[method].rows):,} images", rows))

    figure, axes = new_chart(height=1 + 0.45 * len(gains), xlabel=f"gain over {start} (points)")
    estimates = [difference.gain for difference in gains.values()]
    axes.errorbar(
        [one.value for one in estimates],
        list(gains),
        xerr=error_bars(estimates),
        fmt="o",
        color=GAIN_COLOUR,
    )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_ylim(len(gains) - 0.5, -0.5)
    section.charts.append(Chart(file, "Paired differences, with 95% intervals.", figure))
