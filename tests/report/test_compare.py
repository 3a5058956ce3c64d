import json
from math import comb

import pytest

from cliptune.report.runs import PredictionRow, write_predictions


def write(folder, hits, paths=None, groups=None):
    paths, groups = paths or map(str, range(len(hits))), groups or [""] * len(hits)
    rows = zip(paths, hits, groups, strict=True)
    write_predictions(
        folder, (PredictionRow(p, 0, 1 - hit, 0.9, "cat", "", g) for p, hit, g in rows)
    )
    return folder


def test_fixed_broken_and_the_exact_test(cli, tmp_path):
    first = write(tmp_path / "a", [0] * 9 + [1] * 2 + [1] * 6 + [0] * 3)
    second = write(tmp_path / "b", [1] * 9 + [0] * 2 + [1] * 6 + [0] * 3)

    summary = json.loads(cli("compare", first, second, "--json").out)

    assert (summary["fixed"], summary["broken"], summary["gain"]) == (9, 2, 35)
    assert (summary["accuracy_a"], summary["accuracy_b"]) == (40, 75)
    assert summary["p_value"] == pytest.approx(2 * sum(comb(11, k) for k in range(3)) / 2**11)
    # 7/22 ± 1.96 * sqrt(12 - 49/22) / 22
    assert summary["gain_ci95"] == pytest.approx([3.97, 59.67], abs=0.01)
    assert summary["per_class"] == [{"name": "cat", "gain": 35}]


def test_images_are_paired_by_name_and_repeats_by_their_order(cli, tmp_path):
    first = write(tmp_path / "a", [1, 0, 0, 1], paths=["x", "x", "y", "only here"])
    second = write(tmp_path / "b", [0, 1, 1], paths=["y", "x", "x"])
    result = cli("compare", first, second, "--json")
    summary = json.loads(result.out)
    assert (summary["images"], summary["fixed"], summary["broken"]) == (3, 1, 0)
    assert "Left out 1 images" in result.err


def test_the_table_has_a_row_for_each_group_and_a_plot_is_drawn(cli, tmp_path):
    groups = ["land", "land", "water", "water"]
    first = write(tmp_path / "a", [1, 1, 0, 0], groups=groups)
    second = write(tmp_path / "b", [1, 1, 1, 0], groups=groups)
    out = cli("compare", first, second, "--plot", tmp_path / "gain.png").out
    rows = {words[0]: words[1:] for words in map(str.split, out.splitlines()) if words}
    assert rows["water"][:6] == ["2", "0.00", "50.00", "1", "0", "+50.00"]
    assert rows["land"][-1] == "1"
    assert (tmp_path / "gain.png").read_bytes().startswith(b"\x89PNG")


def test_runs_that_cannot_be_paired_are_refused(cli, tmp_path):
    first, second = write(tmp_path / "a", [1], paths=["x"]), write(tmp_path / "b", [1], paths=["y"])
    assert "no image of the same class in common" in cli("compare", first, second).err
    assert "holds no predictions.csv" in cli("compare", first, tmp_path).err
