import csv
import json
import re
import shlex
from dataclasses import replace

import pytest

from cliptune.config_files import bundled_names
from cliptune.research import plots
from cliptune.research.protocols.planning import plan_cells
from cliptune.research.protocols.reading import read_protocol
from runs import NEED_A_VIT
from support import REPO

EXAMPLE = re.search(r"```yaml\n(.*?)```", (REPO / "docs/runs.md").read_text("utf-8"), re.S)[1]
# The others are tested on Caltech101.
OWN_DATASETS = {
    "bongard_hoi": ["bongard_hoi"],
    "cocoop_ablation": ["caltech101", "imagenet"],
    "cross_dataset_matrix": ["caltech101", "dtd"],
    "distribution_shift": ["imagenet_a"],
    "domain_generalization": ["imagenet_a"],
    "prompt_wording": ["caltech101", "dtd"],
}
FEW_VIEWS = ("TPT", "CTPT", "RTPT", "TPS", "ZERO", "MTA", "MEMO", "ViewAverage", "ViewVote")
FEW_VIEWS += ("PromptAlign", "TDA", "ADAPT", "TransductiveADAPT")
QUICKER = {
    "PromptAlign": {"DISTR_ALIGN": False},
    "SOTA": {"ENCODER": "none"},
    "PromptSRC": {"N_TEMPLATES": 2},
    "TipAdapter": {"KEY_VIEWS": 1},
    "TipAdapterF": {"KEY_VIEWS": 1, "EPOCHS": 1},
}


def figures(folder):
    with (folder / "report.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/**/results.json")}


@pytest.fixture(scope="module")
def shared_output(tmp_path_factory):
    return tmp_path_factory.mktemp("reproduce")


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_names("protocols"))
def test_every_protocol_runs_to_a_finished_report(
    cli, small_root, small_imagenet, shared_output, name, monkeypatch, tiny_vit
):
    # The plots are drawn, but not turned into pixels, which would double this test's time.
    monkeypatch.setattr(plots, "save", lambda figure, path: path.touch())
    # Glass blur is compiled on first use, for seconds. The corruptions have tests of their own.
    monkeypatch.setattr(
        "cliptune.data.benchmarks.corruptions.Corruption.__call__", lambda _, image: image
    )
    protocol = read_protocol(name)
    if protocol.leave_one_domain_out:
        pytest.skip("test_domains.py runs it")
    datasets = OWN_DATASETS.get(name, ["caltech101"])
    quick = {"OPTIM.MAX_EPOCH": 1, "DATALOADER.NUM_WORKERS": 0}
    for method in protocol.methods.values():
        if method.datasets and not {*method.datasets} & {*datasets}:
            continue
        key = f"TRAINER.{method.trainer.upper()}.N_VIEWS"
        if method.trainer in FEW_VIEWS and key not in method.sweep:
            quick[key] = 4
        for option, value in QUICKER.get(method.trainer, {}).items():
            quick[f"TRAINER.{method.trainer.upper()}.{option}"] = value
    on_a_vit = any(method.trainer in NEED_A_VIT for method in protocol.methods.values())
    if name.startswith("few_shot_"):
        quick["DATASET.NUM_SHOTS"] = 1
    if name == "realistic":
        quick |= {"TASKS.BATCHES": 2, "TASKS.STREAM_BATCH_SIZE": 2, "TASKS.LONG_TAILS": 1}
    before = set(shared_output.iterdir())

    result = cli(
        *("reproduce", name, "--root", small_root, "--output-dir", shared_output),
        *("--backbone", tiny_vit if on_a_vit else "toy", "--seed", 1, "--datasets", *datasets),
        *(word for pair in quick.items() for word in pair),
    )

    assert result.code == 0, result.err
    (folder,) = set(shared_output.iterdir()) - before - {shared_output / "runs"}
    expected = {
        cell.row.label
        for cell in plan_cells(replace(protocol, datasets=datasets), quick)
        if cell.row.source in ("", "imagenet", *datasets)
    }
    rows = figures(folder)
    assert {row["method"] for row in rows} == expected
    assert all(0 <= float(row["mean"]) <= 100 and not row["published"] for row in rows)
    assert all(label in result.out for label in expected)
    assert any(folder.glob("*.png"))


@pytest.fixture
def example(cli, tmp_path, monkeypatch):
    """Runs the protocol of the docs on a few pictures."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text(EXAMPLE)
    return lambda *more: cli(
        "reproduce", "mine.yaml", "--output-dir", "out", "--max-samples", 10, *more
    )


@pytest.mark.slow
def test_a_table_fills_a_part_at_a_time_and_finished_runs_are_kept(cli, example, tmp_path):
    assert example("--methods", "TPT + CoOp", "--seeds", 2).code == 0
    first = written(tmp_path / "out")
    assert len(first) == 3

    result = example("--seeds", 1, "DATALOADER.NUM_WORKERS", 0)
    assert example("--methods", "CoOp", "--seeds", 2).out == result.out

    assert first.items() <= written(tmp_path / "out").items()
    (folder,) = (tmp_path / "out").glob("mine-*")
    rows = {row["method"]: row for row in figures(folder)}
    assert [row["seeds"] for row in rows.values()] == ["1", "2", "2", "2"]
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("out/**/CoOp-*/*/results.json")]
    assert float(rows["CoOp"]["mean"]) == sum(run["accuracy"] for run in runs) / 2
    assert cli("report", "out").out == result.out


@pytest.mark.slow
def test_a_subset_is_paired_with_the_baselines_whole_test_set(cli, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "{backbones: toy, datasets: toy, baseline: All, methods: {All: {trainer: ZeroshotCLIP}, "
        "Some: {trainer: ZeroshotCLIP, options: {TEST.MAX_SAMPLES: 12}}}}"
    )
    out = cli("reproduce", tmp_path / "mine.yaml", "--output-dir", tmp_path, "--paired").out
    _, some, gain = figures(tmp_path / "mine")
    assert (gain["images"], gain["fixed"], gain["broken"]) == ("12", "0", "0")
    assert gain["baseline_accuracy"] == gain["accuracy"] == some["mean"]
    assert "paired gain over All" in out


@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_its_commands_make_the_same_runs(cli, example, tmp_path):
    commands = example("--dry-run", "--seeds", 1).out.splitlines()
    assert len(commands) == 4
    assert not (tmp_path / "out").exists()

    for command in commands:
        assert cli(*shlex.split(command)[1:]).code == 0
    made = written(tmp_path / "out")

    assert example("--dry-run", "--seeds", 1).out.count("# finished") == 4
    assert example("--seeds", 1).code == 0
    assert written(tmp_path / "out") == made


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "CoOpp"], "Did you mean 'CoOp'"),
        (["--datasets", "caltech"], "Did you mean 'caltech101'"),
        (["--seeds", "one"], "whole number"),
        (["OPTIM.MAX_EPOCHS", "1"], "Did you mean 'OPTIM.MAX_EPOCH'"),
        (["OPTIM.LR"], "pairs"),
        (["SEED", "3"], "Use `seeds`"),
        (["TRAINER.TPT.SELECTION_P", "10"], "at most 1"),
        (["TRAINER.MEMO.STEPS", "2"], "none of these runs"),
    ],
)
def test_a_mistake_is_refused_before_any_run(example, tmp_path, arguments, message):
    result = example(*arguments)
    assert result.code == 1
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_a_run_that_fails_is_named_with_its_command(example, tmp_path):
    result = example("--datasets", "imagenet", "--root", tmp_path / "typo")
    assert result.code == 1
    assert "Cannot find ImageNet" in result.err
    assert "cliptune train --trainer ZeroshotCLIP --dataset-config-file imagenet" in result.err
