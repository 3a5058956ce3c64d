"""CLIP's weights and the official data are not at hand, so these runs are written, not made."""

import csv
import io
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.config.settings import own_settings, set_keys
from cliptune.engine.run.job import Job
from cliptune.report.finished import FinishedRun
from cliptune.report.runs import write_results
from cliptune.research.jobs import config_of
from cliptune.research.protocols.planning import plan_cells
from cliptune.research.protocols.reading import read_protocol
from cliptune.research.sheet import write_index
from support import SHARED, needs_shared

BONGARD_SPLITS = [
    f"{obj}_obj_{act}_act" for obj in ("seen", "unseen") for act in ("seen", "unseen")
]


def pretend(job, sources=(), **fields):
    """Leaves what a run of `job` with 50% on the official data would leave."""
    cfg, folder = config_of(job), Path(job.output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(set_keys(type(cfg)(), own_settings(cfg)).dump())
    score = {"accuracy": 50.0, "total": 1000}
    if job.trainer == "BongardTPT":
        fields["per_group"] = dict.fromkeys(BONGARD_SPLITS, score)
    starts = [
        {"path": f"{s}/model/checkpoint", "epoch": FinishedRun(s).last_epoch} for s in sources
    ]
    results = {
        **{"trainer": job.trainer, "dataset": cfg.DATASET.NAME, "seed": cfg.SEED, **score},
        **{"backbone": cfg.MODEL.BACKBONE.NAME, "classes": cfg.DATASET.SUBSAMPLE_CLASSES},
        "shots": cfg.DATASET.NUM_SHOTS if TRAINER_REGISTRY.get(job.trainer).trains else None,
        **{"official_data": True, "started_from": starts, **fields},
    }
    if not cfg.TEST.NO_TEST:
        write_results(folder, results)
    return folder


def reported(cli, folder):
    return list(csv.DictReader(io.StringIO(cli("report", folder, "--format", "csv").out)))


@pytest.mark.parametrize(
    ("change", "fields", "published"),
    [
        ({}, {}, "54.77"),
        ({"backbone": "RN50", "seed": 7}, {}, "26.67"),
        ({"overrides": ("TRAINER.TPT.PREC", "fp16", "DATALOADER.NUM_WORKERS", 1)}, {}, "54.77"),
        ({"overrides": ("TRAINER.TPT.N_VIEWS", 32)}, {}, ""),
        ({"overrides": ("DATASET.SUBSAMPLE_CLASSES", "base")}, {}, ""),
        ({"backbone": "toy"}, {}, ""),
        ({}, {"official_data": False}, ""),
        ({}, {"max_samples": 500}, ""),
        ({}, {"split": "val"}, ""),
        ({}, {"started_from": [{"path": "downloaded.pth", "epoch": 50}]}, ""),
    ],
)
def test_a_plain_run_gets_the_figure_only_if_it_is_the_papers(
    cli, tmp_path, change, fields, published
):
    pretend(replace(Job("TPT", "imagenet_a", output_dir=str(tmp_path)), **change), **fields)
    (row,) = reported(cli, tmp_path)
    assert row["published"] == published
    if published:
        assert f"50.00 ({published}, {50 - float(published):+.2f})" in cli("report", tmp_path).out


@pytest.mark.parametrize(
    ("training", "start", "published"),
    [
        ((), {}, "57.95"),
        (("DATASET.NUM_SHOTS", 8), {}, ""),
        (("OPTIM.LR", 0.02), {}, ""),
        (("DATASET.NAME", "Food101", "OPTIM.MAX_EPOCH", 50), {}, ""),
        ((), {"epoch": 20}, ""),
        ((), {"official_data": False}, ""),
    ],
)
def test_the_run_it_started_from_must_be_the_papers_too(cli, tmp_path, training, start, published):
    overrides = ("TRAINER.COOP.N_CTX", 4, *training)
    coop = pretend(Job("CoOp", "imagenet", output_dir=str(tmp_path / "coop"), overrides=overrides))
    starts = [{"path": str(coop), "epoch": 50, **start}]
    pretend(Job("TPT", "imagenet_a", output_dir=str(tmp_path / "tpt")), started_from=starts)
    (row,) = reported(cli, tmp_path / "tpt")
    assert row["published"] == published


@cache
def papers_figures():
    with (SHARED / "reference/published.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["backbone"]]


@cache
def class_of(dataset):
    return config_of(Job("TPT", dataset)).DATASET.NAME


def pretended_reports(cli, folder, names):
    """The rows of each protocol's report, by protocol, backbone, method, dataset and part."""

    def make(step):
        if not (folder / step.folder).exists():
            pretend(step.job(folder), [make(need) for need in step.needs])
        return folder / step.folder

    found = {}
    for name in names:
        cells = plan_cells(replace(read_protocol(name), seeds=[1]), {})
        listed = [(cell.row, cell.step.dataset, str(make(cell.step))) for cell in cells]
        write_index(folder / name, listed, name=name, title=name, baseline="")
        for row in reported(cli, folder / name):
            found[name, row["backbone"], row["method"], row["dataset"], row["part"]] = row
    return found


@pytest.mark.slow
def test_a_published_average_appears_only_over_all_its_datasets(cli, tmp_path):
    name = "unlabelled_cross_dataset"
    found = pretended_reports(cli, tmp_path, [name])
    assert found[name, "ViT-B/16", "TransCLIP", "Average", ""]["published"] == "70.3"
    assert found[name, "ViT-B/16", "TransCLIP", "EuroSAT", ""]["published"] == ""
    for results in tmp_path.glob("**/eurosat/**/results.json"):
        results.unlink()
    averages = [row for row in reported(cli, tmp_path / name) if row["dataset"] == "Average"]
    assert {row["published"] for row in averages if row["method"] == "TransCLIP"} == {""}


@pytest.mark.slow
@needs_shared
def test_every_figure_of_the_papers_appears_in_its_protocols_report(cli, tmp_path):
    found = pretended_reports(cli, tmp_path, {row["protocol"] for row in papers_figures()})
    backbones = {"ResNet-50": "RN50", "ResNet-101": "RN101"}
    methods = {
        "Linear Probe CLIP": "Linear probe",
        "ResNet-50": "Unadapted",
        "MEMO": "MEMO (rho=1.0)",
    }
    parts = {"accuracy": "", "base": "Base", "new": "New", "harmonic_mean": "H"}
    for paper in papers_figures():
        name, dataset, part = paper["protocol"], paper["dataset"], parts[paper["metric"]]
        backbone = backbones.get(paper["backbone"], paper["backbone"])
        method = methods.get(paper["method"], paper["method"]).replace("rho=", "SELECTION_P ")
        if name == "bongard_hoi":
            dataset, part = name, dataset
        column = "Average" if dataset == "average" else class_of(dataset)
        row = found[
            name, "torchvision/resnet50" if name == "memo" else backbone, method, column, part
        ]
        # Ours are computed from the paper's rounded cells.
        rounding = 0.011 if part == "H" or column == "Average" else 0
        assert float(row["published"]) == pytest.approx(float(paper["value"]), abs=rounding), paper
        assert row["source"] == paper["source"]
