import csv
import io
import re

import pytest


def gains(cli, folder):
    result = cli("report", folder, "--paired", "--format", "csv")
    rows = csv.DictReader(io.StringIO(result.out))
    return [row for row in rows if row["metric"] == "paired_gain"], result.err


def test_each_seed_is_paired_on_the_images_that_it_saw(make_run, cli, tmp_path):
    make_run("zero", 9, total=40, trainer="ZeroshotCLIP")
    make_run("one", 16, trainer="TPT", seed=1)
    make_run("two", 7, trainer="TPT", seed=2)
    rows, _ = gains(cli, tmp_path)
    columns = ("seed", "images", "baseline_accuracy", "accuracy", "fixed", "broken", "mean")
    assert [[float(row[column]) for column in columns] for row in rows] == [
        [1, 20, 45, 80, 7, 0, 35],
        [2, 20, 45, 35, 0, 2, -10],
    ]
    # 7/22 ± 1.96 * sqrt(8 - 49/22) / 22
    interval = [float(rows[0][end]) for end in ("ci95_low", "ci95_high")]
    assert interval == pytest.approx([10.41, 53.22], abs=0.01)


def test_the_baseline_is_that_of_the_same_seed_backbone_and_classes(make_run, cli, tmp_path):
    zero = {"trainer": "ZeroshotCLIP", "shots": None}
    make_run("a", 1, **zero, seed=1, classes="new")
    make_run("b", 2, **zero, seed=2, classes="base")
    make_run("c", 3, **zero, seed=2, classes="new", backbone="another")
    make_run("d", 4, **zero, seed=2, classes="new")
    make_run("e", 10, seed=2, classes="new")
    ((row,), _) = gains(cli, tmp_path)
    assert (row["part"], row["baseline_seed"], row["fixed"]) == ("New", "2", "6")


@pytest.mark.parametrize("style", ["terminal", "markdown", "latex"])
def test_the_table_is_in_every_format_and_only_when_asked_for(
    make_run, cli, tmp_path, style, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "200")  # A narrow terminal gets the table in parts.
    make_run("zero", 9, total=40, trainer="ZeroshotCLIP")
    make_run("tuned", 16, trainer="TPT")
    out = cli("report", tmp_path, "--paired", "--format", style).out
    line = "Pets TPT 1 20 45.00 80.00 7 0 +35.00 +10.41 +53.22"
    assert line in " ".join(re.findall(r"[\w.+]+", out))
    assert "gain" not in cli("report", tmp_path, "--format", style).out


def test_what_cannot_be_paired_is_named_and_spoils_no_other(make_run, cli, tmp_path):
    make_run("zero", 9, trainer="ZeroshotCLIP")
    make_run("good", 10)
    (make_run("bare", 10, trainer="TPT") / "predictions.csv").unlink()
    make_run("alone", 10, dataset="Cars")
    rows, warnings = gains(cli, tmp_path)
    assert [(row["method"], row["dataset"]) for row in rows] == [("CoOp", "Pets")]
    assert "No paired gain for TPT" in warnings and "No paired gains on Cars" in warnings


def test_the_gains_of_several_seeds_are_tested_together(make_run, report):
    make_run("zero", 10, trainer="ZeroshotCLIP")
    for seed, correct in enumerate((12, 13, 14)):
        make_run(f"seed{seed}", correct, trainer="TPT", seed=seed)
    row = report("--paired")["TPT", "Pets", ""]
    # Gains of 10, 15 and 20 points: 15 ± 4.303 * 5 / sqrt(3).
    found = [float(row[key]) for key in ("mean", "ci95_low", "ci95_high", "p_value")]
    assert row["metric"] == "paired_gain_over_seeds"
    assert found == pytest.approx([15, 2.58, 27.42, 0.0351], abs=0.005)


@pytest.mark.parametrize(
    ("baseline_seeds", "seeds", "notes"),
    [
        ((1, 2, 3), (1, 2), ["leave out seed 3 of ZeroshotCLIP"]),
        ((1, 2), (1, 2, 3, 4), ["no finished run of seeds 3, 4 on Pets"]),
        ((1, 2), (1, 2), []),
        ((1,), (2, 3), []),
    ],
)
def test_a_seed_that_one_side_lacks_is_named(make_run, cli, tmp_path, baseline_seeds, seeds, notes):
    for seed in baseline_seeds:
        make_run(f"zero{seed}", 10, trainer="ZeroshotCLIP", seed=seed, shots=None)
    for seed in seeds:
        make_run(f"tuned{seed}", 10 + seed, trainer="TPT", seed=seed)
    done = cli("report", tmp_path, "--paired", "--format", "markdown")
    for note, warning in zip(notes, done.err.splitlines(), strict=True):
        assert note in warning and note in done.out
