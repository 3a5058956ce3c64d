import csv
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cliptune.errors import CliptuneError
from cliptune.report.runs import (
    PredictionRow,
    read_predictions,
    read_results,
    write_predictions,
    write_results,
)

# Reading text turns a carriage return into a newline.
TEXT = st.text(st.sampled_from("'=+-@\t\n,\" aé"), max_size=6)


@given(text=TEXT)
@example(text="=HYPERLINK(1)")
def test_names_come_back_as_written_and_never_start_a_formula(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("run")
    rows = [PredictionRow(text, 3, 4, 0.25, text, text, text)] * 2
    write_predictions(folder, iter(rows))
    assert read_predictions(folder) == rows
    with (folder / "predictions.csv").open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(tuple("=+-@\t")) for row in csv.reader(file) for cell in row)


def test_a_file_name_that_is_not_utf8_leaves_the_table_readable(tmp_path):
    write_predictions(tmp_path, [PredictionRow(os.fsdecode(b"caf\xe9.jpg"), 0, 0, 1, "a", "a", "")])
    assert read_predictions(tmp_path)[0].path.startswith("caf")


def test_results_carry_their_format(tmp_path):
    write_results(tmp_path, {"accuracy": 50.0})
    assert read_results(tmp_path) == {"format": 1, "accuracy": 50.0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format": 2}', "Upgrade"), ('{"format": 1, "acc', "damaged"), ("[1]", "not written by")],
)
def test_unusable_results_are_refused(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(CliptuneError, match=cause):
        read_results(tmp_path)


def test_edited_predictions_are_refused_by_line(tmp_path):
    write_predictions(tmp_path, [PredictionRow("a.jpg", 0, 0, 1.0, "a", "a", "")])
    with (tmp_path / "predictions.csv").open("a") as file:
        file.write("b.jpg,cat,0,1.0,a,a,\n")
    with pytest.raises(CliptuneError, match="line 3"):
        read_predictions(tmp_path)
