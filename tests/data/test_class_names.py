import json
from contextlib import suppress

import pytest
from data.helpers import put
from hypothesis import given, settings
from hypothesis import strategies as st

from cliptune import CliptuneError
from cliptune.data import read_class_names
from cliptune.data.names import likely_slips, warn_of_doubtful_names
from cliptune.prompts.templates import expand_templates


def read(tmp_path, content):
    return read_class_names(put(tmp_path, "classes.txt", content=content) / "classes.txt")


def read_templates(tmp_path, content):
    return expand_templates([str(put(tmp_path, "list.txt", content=content) / "list.txt")])


@pytest.mark.parametrize(
    "content",
    [
        "café\nhot dog",
        "\ufeffcafé\r\n\r\n  hot\xa0 dog \r\n",
        "cafe\u0301\rhot dog\r",
        '# lunch\n"café",\n"hot dog",\n,\n',
        "- café\n- hot dog\n",
        "1. café\n2. hot dog\n",
        "0 - café\n1 - hot dog\n",
        "1\tcafé\n2\thot dog\n",
        "0: 'café',\n1: 'hot dog',\n",
        "0 café\n1 hot dog\n",
        "n07920052 café\nn07697537 hot dog\n",
        '["café", "hot dog"]',
        '\ufeff[\r\n  "cafe\\u0301",\r\n  " hot dog"\r\n]',
    ],
)
def test_ways_of_typing_a_list_of_names_or_of_templates(tmp_path, content):
    assert read(tmp_path, content) == ["café", "hot dog"]
    templates = content.replace("caf", "a {} caf").replace("dog", "dog {}")
    assert read_templates(tmp_path, templates) == ["a {} café", "hot dog {}"]


@pytest.mark.parametrize(
    "names",
    [
        ["2012 Audi", "2007 Ford"],
        ["1 dollar", "2 dollars"],
        ["tench, a fish", "7"],
        ["1.5 litres", "2.0 litres"],
        ["1:1 scale", "2:1 scale"],
        ["0 - 9 years", "1 - 2 years"],
        ["0 % fat", "1 % fat"],
        ["-1", "+1"],
        ["1. FC Köln", "Hertha"],
        ['"Weird Al" Yankovic', "'57 Chevy", '12" single', "C#"],
    ],
)
def test_numbers_and_punctuation_within_names_stay(tmp_path, names):
    assert read(tmp_path, "\n".join(names)) == names


def test_what_may_have_been_a_name_is_dropped_with_a_warning_that_quotes_answer(tmp_path, caplog):
    assert read(tmp_path, "0 cars\n1 car\n#bus") == ["cars", "car"]
    assert "line 3: '#bus' is left out" in caplog.text and "numbers are dropped" in caplog.text
    caplog.clear()
    assert read(tmp_path, '"0 cars"\n"1 car"\n"#bus"\n# van') == ["0 cars", "1 car", "#bus"]
    assert caplog.messages == []


def test_a_column_saved_by_a_spreadsheet(tmp_path):
    assert read(tmp_path, '"12"" single"\r\n"tench,a fish"') == ['12" single', "tench,a fish"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat, dog, bird", "line 1.*several entries"),
        ("cat\t3\ndog\t4", "line 1.*several entries"),
        ("Classes\ncat\ndog", "line 1.*heading"),
        ("My pets:\ncat\ndog", "line 1.*heading"),
        ("cat\n\ndog\nCat", "line 4.*twice"),
        ("cat\ndog\n#1 fan", "line 3.*could be a comment"),
        ("Pets\n- cat\n- dog", "line 2.*not marked"),
        ("1. cat\n3. dog", "line 1.*not marked or counted"),
        ('"cat\ndog', "line 1.*quotes"),
        ('"cat", "dog"\n"ant", "bee"', "line 1.*quotes"),
        ("['cat', 'dog']", "not JSON"),
        ('{"0": "cat", "1": "dog"}', "not a list"),
        ('["cat", ["n02084071", "dog"]]', "entry 2"),
        ('["cat", "dog", "Cat"]', "entry 3.*twice"),
        ("cat\n", "fewer than two"),
        ("cat\ndog".encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_lists_are_refused(tmp_path, content, message):
    with pytest.raises(CliptuneError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        "a {}., the {}.",
        "a {}.\tthe {}.",
        'templates = ["a {}."]',
        "My templates\na {}.",
        "lambda c: f'a {c}.',",
        '"a {}.",  # the first',
    ],
)
def test_ambiguous_templates_are_refused(tmp_path, content):
    with pytest.raises(CliptuneError, match="line 1"):
        read_templates(tmp_path, content)


def is_meant_as_markup(name):
    """By the manual: a comment, bullet, number, enclosing quotes or a comma after the name."""
    first = name.split()[0]
    counted = first[:-1].isdecimal() and first[-1] in ".):,;"
    return first in ("-", "*") or counted or name[0] == name[-1] in "\"'" or name[-1] in ",;"


ODD_WORDS = st.text("abé12.,;:|-#'\"[]{}()%", min_size=1, max_size=4)
NAMES = st.lists(st.lists(ODD_WORDS, min_size=1, max_size=2).map(" ".join), min_size=2, max_size=3)


@settings(max_examples=150)
@given(names=NAMES, first=st.integers(0, 1), glue=st.sampled_from([None, "", "-", ".5 ", " % "]))
def test_any_plain_list_comes_back_unchanged_or_is_refused(tmp_path_factory, names, first, glue):
    names = [f"x{name}" if name[0] == "#" or is_meant_as_markup(name) else name for name in names]
    names = [name.rstrip(",; ") for name in names]
    if glue is not None:  # Names that happen to count the lines.
        names = [f"{count}{glue}x{name}" for count, name in enumerate(names, first)]
    with suppress(CliptuneError):
        assert read(tmp_path_factory.getbasetemp(), "\n".join(names)) == names


@pytest.mark.slow
@settings(max_examples=100)
@given(names=NAMES, indent=st.sampled_from([None, 2]))
def test_any_json_list_comes_back_unchanged_or_has_a_name_twice(tmp_path_factory, names, indent):
    try:
        assert read(tmp_path_factory.getbasetemp(), json.dumps(names, indent=indent)) == names
    except CliptuneError as error:
        assert "twice" in str(error)


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        (["cross", "heart", "Cross"], "cannot tell them apart: cross, Cross"),
        (["camera", "chair", "camera|chair"], "one class: 'camera|chair'"),
        (["cat", "dog", "cat, dog", "dog cat"], "one class: 'cat, dog', 'dog cat'"),
        (["['cat']", "['cat', 'dog']"], "several labels"),
        (["n01440764", "n02085620-Chihuahua"], "WordNet ids: n01440764, n02085620-Chihuahua"),
        (["0", "1"], "numbers"),
        (["class_0", "class_1"], "numbers"),
        (["hot dog", "dog", "tench, a fish", "AC/DC", "1,000 dollars", "747"], None),
    ],
)
def test_doubtful_names_are_warned_of(caplog, names, warning):
    warn_of_doubtful_names(names)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_a_lone_label_that_is_nearly_a_larger_class_is_a_likely_slip():
    counts = {"paper": 6, "papr": 1, "cat": 9, "car": 1, "grade 1": 5, "grade 2": 1, "pepper": 4}
    assert likely_slips(list(counts), list(counts.values())) == ["'papr' for 'paper'"]
