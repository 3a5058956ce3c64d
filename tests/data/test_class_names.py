import pytest
from data.helpers import put

from cliptune import CliptuneError
from cliptune.data import read_class_names


def read(tmp_path, content):
    return read_class_names(put(tmp_path, "classes.txt", content=content) / "classes.txt")


@pytest.mark.parametrize(
    "content",
    [
        "café\nhot dog",
        "\ufeffcafé\r\n\r\n  hot\xa0 dog \r\n",
        "cafe\u0301\rhot dog\r",
        '# lunch\n"café",\n"hot dog",\n,\n',
        "- café\n- hot dog\n",
        "1. café\n2. hot dog\n",
        "0 café\n1 hot dog\n",
        "n07920052 café\nn07697537 hot dog\n",
    ],
)
def test_ways_of_typing_a_list(tmp_path, content):
    assert read(tmp_path, content) == ["café", "hot dog"]


@pytest.mark.parametrize(
    "names", [["2012 Audi", "2007 Ford"], ["1 dollar", "2 dollars"], ["tench, a fish", "7"]]
)
def test_numbers_and_commas_within_names_stay(tmp_path, names):
    assert read(tmp_path, "\n".join(names)) == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat, dog, bird", "line 1.*several entries"),
        ("cat\t3\ndog\t4", "line 1.*several entries"),
        ("Classes\ncat\ndog", "line 1.*heading"),
        ("My pets:\ncat\ndog", "line 1.*heading"),
        ("cat\n\ndog\nCat", "line 4.*twice"),
        ("cat\n", "fewer than two"),
        ("cat\ndog".encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_lists_are_refused(tmp_path, content, message):
    with pytest.raises(CliptuneError, match=message):
        read(tmp_path, content)
