"""Tuning or ensembling? The method beside every cheaper way to use more views or more prompts."""

import logging
from pathlib import Path

from cliptune.engine.run.job import Job
from cliptune.errors import CliptuneError
from cliptune.prompts import open_checkpoint
from cliptune.report.canvas import GAIN_COLOUR, new_chart
from cliptune.research.paired import Answers, Comparison

from .plan import ZERO_SHOT, Study
from .section import Chart, Section, error_bars, named_rows

logger = logging.getLogger(__name__)

QUESTION = "Tuning or ensembling?"
CONTROLS = ("ViewAverage", "ViewVote")


def ask(study: Study) -> Section:
    section = Section(QUESTION, "")
    jobs = {ZERO_SHOT: study.zero_shot(), **ensembles(study), study.method: study.job(study.method)}
    _add(section, study.shared_answers(jobs), "tuning")
    if study.model_dirs:
        _add(section, study.shared_answers(_from_a_learned_prompt(study)), "tuning_learned")
    return section


def ensembles(study: Study) -> dict[str, Job]:
    controls = {name: study.control(name) for name in _controls(study)}
    templates = study.job("ZeroshotCLIP", {"TEMPLATES": [study.ensemble]})
    return {"Template ensemble": templates, **controls}


def _controls(study: Study) -> list[str]:
    has_views = study.options.get("N_VIEWS", 1) > 1
    return [name for name in CONTROLS if has_views and name != study.method]


def _from_a_learned_prompt(study: Study) -> dict[str, Job]:
    start = study.model_dirs[0]
    learned = open_checkpoint(Path(start)).metadata.get("trainer", "CoOp")
    jobs = {learned: study.control("ViewAverage", start, N_VIEWS=1)}
    if len(members := study.learned_prompts()) > 1:
        ensemble = study.job("Ensemble", {"MODELS": members})
        try:
            study.answers(ensemble)
            jobs[f"Ensemble of {len(members)}"] = ensemble
        except CliptuneError as error:
            logger.warning("The study goes on without an ensemble of these prompts. %s", error)
    jobs |= {f"{name} + {learned}": study.control(name, start) for name in _controls(study)}
    return jobs | {f"{study.method} + {learned}": study.job(study.method, start=start)}


def _add(section: Section, runs: dict[str, Answers], file: str) -> None:
    """The first of `runs` is the start, and the last the method."""
    start, *others, method = runs
    gains = {name: Comparison(runs[start], runs[name]) for name in (*others, method)}
    against = {name: Comparison(runs[name], runs[method]) for name in others}
    sentences = [gains[method].in_words(method, start)]
    if others:
        best = max(others, key=lambda name: gains[name].gain.points.value)
        sentences.append(
            against[best].in_words(method, f"the ensemble that did best here ({best})")
        )
    section.finding = " ".join([section.finding, *sentences]).strip()

    rows: dict[str, dict] = {start: {"Accuracy (%)": runs[start].accuracy}}
    for name, both in gains.items():
        rows[name] = {
            "Accuracy (%)": runs[name].accuracy,
            f"Gain over {start}": both.gain.points,
            "Fixed": both.gain.fixed,
            "Broken": both.gain.broken,
            "Images to tell": both.gain.images_to_tell,
            f"{method}'s gain over it": against[name].gain.points if name in against else None,
        }
    section.tables.append(named_rows(f"From {start}, on {len(runs[method].rows):,} images", rows))

    figure, axes = new_chart(height=1 + 0.45 * len(gains), xlabel=f"gain over {start} (points)")
    estimates = [both.gain.points for both in gains.values()]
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
