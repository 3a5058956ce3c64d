"""A damaged file is refused with a message, or keeps every row that the damage did not touch."""

import json
from contextlib import suppress
from random import Random

import pytest
from data.helpers import put

from cliptune import CliptuneError
from cliptune.data import read_bongard_image
from cliptune.data.benchmarks.bongard import PROTOCOLS, ImageFinder, read_queries
from cliptune.data.benchmarks.split_file import read_split_file
from cliptune.data.tables.manifest import Manifest, Reading

INSERTED = ["", *'"",;#\n\r\0[]{}\\-.~ 9', "\xff", "e999", "null", "x" * 300]
SENSELESS = [None, True, -1, 1.5, float("nan"), float("inf"), 10**400, "", ".", "1234", "\0"]
SENSELESS += ["x" * 300, "pic/image/val/" + "x" * 300, "\ud800", [], [[]], {}, {"a": 1}]
NAMES = [f"{index}.png" for index in range(5)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return put(tmp_path_factory.mktemp("damage"), *NAMES, "pic/image/val/a.png")


def damage(random, head, rows, between, tail):
    """The bytes after a few edits, and the indices of the rows that no edit came near."""
    pieces = [head, *(row + between for row in rows[:-1]), rows[-1] + tail]
    owners = [index for index, piece in enumerate(pieces, start=-1) for _ in piece]
    characters, touched = list("".join(pieces)), set()
    cell_starts = [at + 1 for at, character in enumerate(characters[:-1]) if character in ",\n]"]
    for _ in range(random.randint(1, 3)):
        start = random.choice(random.choice([cell_starts, range(len(owners))]))
        end = start + random.choice([0, 0, 1, 4])
        touched |= set(owners[max(start - 1, 0) : end + 1])
        characters[start:end] = [""] * len(characters[start:end])
        characters[start] = random.choice(INSERTED) + characters[start]
    return "".join(characters).encode("latin-1"), set(range(len(rows))) - touched


def test_a_csv_file(folder):
    table = [("path", "class", "note"), *((name, "cat", "ok") for name in NAMES)]
    for random in map(Random, range(500)):
        order = random.sample(range(3), 3)
        header, *rows = (",".join(row[column] for column in order) for row in table)
        content, whole = damage(random, header + "\n", rows, "\n", "\n")
        with suppress(CliptuneError):
            examples = Manifest(
                put(folder, "list.csv", content=content) / "list.csv", Reading()
            ).listed()
            assert {NAMES[row] for row in whole} <= {i.picture.name for _, i in examples}, content


def test_a_split_file(folder):
    rows = [(name, label, f"class {label}") for label, name in enumerate(NAMES)]
    head = '{"train": [], "val": [], "test": ['
    for random in map(Random, range(300)):
        content, whole = damage(random, head, [json.dumps(row) for row in rows], ", ", "]}")
        with suppress(CliptuneError):
            test = read_split_file(put(folder, "s.json", content=content) / "s.json")["test"]
            assert len(test) == len(rows) and {rows[row] for row in whole} <= set(test), content


def task():
    sides = [[{"im_path": "0.png", "crop_bbox": [0, 0, 4, 4]} for _ in range(7)] for _ in "pn"]
    return [*sides, "ride++horse"]


def count_queries(folder, content):
    file = put(folder, "tasks.json", content=content) / "tasks.json"
    queries = read_queries(file, "", PROTOCOLS["official"], ImageFinder(folder))
    for query in queries:
        read_bongard_image(query.image)
    return len(queries)


def test_a_bongard_file(folder):
    for random in map(Random, range(300)):
        content, _ = damage(random, "[", [json.dumps(task())] * 2, ", ", "]")
        with suppress(CliptuneError):
            assert count_queries(folder, content) == 4, content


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
