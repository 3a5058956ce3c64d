"""A damaged file is refused with a message, or keeps every row that the damage did not touch."""

import json
from contextlib import suppress

import pytest
from data.helpers import put
from hypothesis import given, settings
from hypothesis import strategies as st

from cliptune import CliptuneError
from cliptune.data import read_bongard_image
from cliptune.data.bongard import PROTOCOLS, ImageFinder, read_queries
from cliptune.data.manifest import read_manifest
from cliptune.data.split_file import read_split_file

INSERTED = ["", *'"",;#\n\r\0[]{}\\-.~ 9', "\xff", "e999", "null", "x" * 300]
SENSELESS = [None, True, -1, 1.5, float("nan"), float("inf"), 10**400, "", ".", "1234", "\0"]
SENSELESS += ["x" * 300, "pic/image/val/" + "x" * 300, "\ud800", [], [[]], {}, {"a": 1}]
NAMES = [f"{index}.png" for index in range(5)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return put(tmp_path_factory.mktemp("damage"), *NAMES, "pic/image/val/a.png")


def damage(data, head, rows, between, tail):
    """The bytes after a few edits, and the indices of the rows that no edit came near."""
    pieces = [head, *(row + between for row in rows[:-1]), rows[-1] + tail]
    owners = [index for index, piece in enumerate(pieces, start=-1) for _ in piece]
    characters, touched = list("".join(pieces)), set()
    edges = [at for at, character in enumerate(characters) if character in ",\n]"]
    after_an_edge = st.sampled_from(edges).map(lambda at: at + 1)
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(after_an_edge | st.integers(0, len(owners))) % len(owners)
        end = start + data.draw(st.sampled_from([0, 0, 1, 4]))
        touched |= set(owners[max(start - 1, 0) : end + 1])
        characters[start:end] = [""] * len(characters[start:end])
        characters[start] = data.draw(st.sampled_from(INSERTED)) + characters[start]
    return "".join(characters).encode("latin-1"), set(range(len(rows))) - touched


@settings(max_examples=200)
@given(data=st.data(), order=st.permutations(range(3)))
def test_a_csv_file(folder, data, order):
    table = [("path", "class", "note"), *((name, "cat", "ok") for name in NAMES)]
    header, *rows = (",".join(row[column] for column in order) for row in table)
    content, whole = damage(data, header + "\n", rows, "\n", "\n")
    with suppress(CliptuneError):
        examples = read_manifest(put(folder, "list.csv", content=content) / "list.csv")
        assert {NAMES[row] for row in whole} <= {example.path.name for example in examples}


@settings(max_examples=100)
@given(data=st.data())
def test_a_split_file(folder, data):
    rows = [(name, label, f"class {label}") for label, name in enumerate(NAMES)]
    head = '{"train": [], "val": [], "test": ['
    content, whole = damage(data, head, [json.dumps(row) for row in rows], ", ", "]}")
    with suppress(CliptuneError):
        test = read_split_file(put(folder, "split.json", content=content) / "split.json")["test"]
        assert len(test) == len(rows) and {rows[row] for row in whole} <= set(test)


def task():
    sides = [[{"im_path": "0.png", "crop_bbox": [0, 0, 4, 4]} for _ in range(7)] for _ in "pn"]
    return [*sides, "ride++horse"]


def count_queries(folder, content):
    file = put(folder, "tasks.json", content=content) / "tasks.json"
    queries = read_queries(file, "", PROTOCOLS["official"], ImageFinder(folder))
    for query in queries:
        read_bongard_image(query.image)
    return len(queries)


@settings(max_examples=100)
@given(data=st.data())
def test_a_bongard_file(folder, data):
    content, _ = damage(data, "[", [json.dumps(task())] * 2, ", ", "]")
    with suppress(CliptuneError):
        assert count_queries(folder, content) == 4


def test_two_bongard_tasks_run_together_are_refused(folder):
    with pytest.raises(CliptuneError, match="Task 0"):
        count_queries(folder, json.dumps([task() + task()]))


@pytest.mark.parametrize(
    "place",
    [(0,), (2,), (0, 6), (0, 6, "im_path"), (0, 6, "crop_bbox"), (0, 6, "crop_bbox", 2)],
    ids=str,
)
def test_a_senseless_value_in_a_bongard_task(folder, place):
    for value in SENSELESS:
        part = damaged = task()
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = value
        is_concept = place == (2,) and isinstance(value, str)
        if is_concept or (len(place) == 4 and value in (1.5, "1234")):
            assert count_queries(folder, json.dumps([damaged])) == 2
        else:
            with pytest.raises(CliptuneError):
                count_queries(folder, json.dumps([damaged]))
