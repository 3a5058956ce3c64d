import json
from math import comb

import pytest
from matplotlib.figure import Figure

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


def labelled(folder, **names_by_path):
    rows = (PredictionRow(path, 0, 0, 0.9, name, name, "") for path, name in names_by_path.items())
    write_predictions(folder, rows)
    return folder


@pytest.mark.parametrize(
    ("second", "images", "notes"),
    [
        ({"a": "kitty", "b": "kitty", "c": "dog", "d": "ant"}, 4, ["'cat' is 'kitty'"]),
        ({"a": "cat", "b": "dog", "c": "dog", "d": "ant"}, 3, ["1 images whose true class"]),
        ({"a": "dog", "b": "dog", "c": "cat", "d": "ant"}, 1, ["3 images whose true class"]),
        ({"a": "pet", "b": "pet", "c": "pet", "d": "ant"}, 1, ["3 images whose true class"]),
        (
            {"x": "kitty", "y": "kitty", "c": "dog", "d": "ant"},
            2,
            ["2 images that only A has, among them all of 'cat'", "2 images that only B has"],
        ),
    ],
    ids=["renamed", "relabelled", "swapped", "merged", "moved"],
)
def test_a_renamed_class_is_paired_and_what_is_left_out_is_counted_once(
    cli, tmp_path, second, images, notes
):
    first = labelled(tmp_path / "a", a="cat", b="cat", c="dog", d="ant")
    result = cli("compare", first, labelled(tmp_path / "b", **second), "--json")
    assert json.loads(result.out)["images"] == images
    assert all(note in line for note, line in zip(notes, result.err.splitlines(), strict=True))


def test_an_image_of_several_tasks_is_not_paired_with_another_task(cli, tmp_path):
    whole = write(tmp_path / "a", [0, 1, 1], paths=["x", "x", "y"])
    subset = write(tmp_path / "b", [1, 1], paths=["x", "y"])
    result = cli("compare", whole, subset, "--json")
    assert json.loads(result.out)["fixed"] == 0
    assert "1 images that one run tested more often" in result.err


def test_the_table_has_a_row_for_each_group_and_a_plot_is_drawn(cli, tmp_path):
    groups = ["land", "land", "water", "water"]
    first = write(tmp_path / "a", [1, 1, 0, 0], groups=groups)
    second = write(tmp_path / "b", [1, 1, 1, 0], groups=groups)
    out = cli("compare", first, second, "--plot", tmp_path / "gain.png").out
    rows = {words[0]: words[1:] for words in map(str.split, out.splitlines()) if words}
    assert rows["water"][:6] == ["2", "0.00", "50.00", "1", "0", "+50.00"]
    assert rows["land"][-1] == "1"
    assert (tmp_path / "gain.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_plot_is_in_the_format_that_its_name_promises(cli, tmp_path):
    run = write(tmp_path / "a", [1])
    cli("compare", run, run, "--plot", tmp_path / "gain.pdf")
    assert (tmp_path / "gain.pdf").read_bytes().startswith(b"%PDF")
    assert "should end in" in cli("compare", run, run, "--plot", tmp_path / "gain.xlsx").err


@pytest.mark.parametrize("ending", ["png", "jpg", "pdf", "svg"])
def test_a_plot_replaces_only_one_of_ours(cli, tmp_path, ending):
    run, plot = write(tmp_path / "a", [1]), tmp_path / f"gain.{ending}"
    command = ("compare", run, run, "--plot", plot)
    assert cli(*command).code == cli(*command).code == 0
    Figure().savefig(plot)
    theirs = plot.read_bytes()
    assert "exists" in cli(*command).err and plot.read_bytes() == theirs
    if ending == "png":
        Figure().savefig(plot, dpi=120)  # As earlier releases did.
        assert cli(*command).code == 0


@pytest.mark.filterwarnings("error")
def test_letters_that_no_font_has_get_one_plain_warning(cli, tmp_path):
    run = labelled(tmp_path / "a", a="\U00010450", b="\U00010451")  # Shavian, which few fonts have
    (warning,) = cli("compare", run, run, "--plot", tmp_path / "gain.png").err.splitlines()
    assert "lack \U00010450, \U00010451, which show as boxes" in warning


def test_runs_that_cannot_be_paired_are_refused(cli, tmp_path):
    first, second = write(tmp_path / "a", [1], paths=["x"]), write(tmp_path / "b", [1], paths=["y"])
    assert "no image of the same class in common" in cli("compare", first, second).err
    assert "holds no predictions.csv" in cli("compare", first, tmp_path).err


def test_pictures_without_labels_are_neither_right_nor_wrong(cli, tmp_path):
    rows = [
        PredictionRow("x", -1, 0, 0.9, "", "cat", ""),
        PredictionRow("y", 0, 0, 0.9, "cat", "cat", ""),
    ]
    write_predictions(none := tmp_path / "none", rows[:1])
    write_predictions(some := tmp_path / "some", rows)
    for pair in ((none, none), (some, none)):
        done = cli("compare", *pair)
        assert (done.code, done.out) == (1, "") and f"{none} have no labels" in done.err
    done = cli("compare", some, some, "--json")
    assert json.loads(done.out)["accuracy_a"] == 100 and "1 pictures that have no label" in done.err
