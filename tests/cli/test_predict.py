import csv
import io
import json
import signal

import pytest

from cliptune.classifier.model.base import Model

CLASSES = ("--classes", "star", "a much longer name", "--backbone", "toy")


def paths_in(out, style):
    if style == "json":
        return [record["path"] for record in json.loads(out)]
    if style == "csv":
        return [row["path"] for row in csv.DictReader(io.StringIO(out)) if row["rank"] == "1"]
    return [line.split()[0] for line in out.splitlines()[2::2]]


@pytest.mark.parametrize("style", ["table", "csv", "json"])
def test_each_result_is_printed_at_once_and_sigterm_leaves_them_readable(
    cli, capsys, monkeypatch, sketches, style
):
    predict, printed = Model.predict, []

    def stopped_after_two(model, paths):
        for outcome in predict(model, paths[:2]):
            yield outcome
            printed.append(capsys.readouterr().out)
            assert paths[outcome[0]].name in printed[-1]
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Model, "predict", stopped_after_two)
    previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with pytest.raises(SystemExit, match="143"):
            cli("predict", *sketches[:5], *CLASSES, "--method", "ZeroshotCLIP", "--format", style)
    finally:
        assert signal.signal(signal.SIGTERM, previous) == signal.SIG_IGN
    out = "".join(printed) + capsys.readouterr().out
    assert paths_in(out, style) == list(map(str, sketches[:2]))


def test_the_tables_columns_line_up_from_one_picture_to_the_next(cli, sketches):
    out = cli("predict", *sketches[::40], *CLASSES, "--method", "ZeroshotCLIP", "--top-k", 1).out
    header, _, *lines = out.splitlines()
    assert {line.rindex(" ") + 1 for line in lines} == {header.index("probability")}
