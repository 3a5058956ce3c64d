import pytest

from cliptune import CliptuneError
from cliptune.data.names import names_for
from cliptune.data.tables.names_file import read_names

LABELS = ["001", "002"]
EXPECTED = [("pink primrose",), ("sweet pea", "lathyrus, a climber")]


def names_in(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    return names_for(LABELS, read_names(tmp_path / name, LABELS))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.json", '{"001": "pink primrose", "002": ["sweet pea", "lathyrus, a climber"]}'),
        ("n.txt", '\ufeff{"2": ["sweet pea", "lathyrus, a climber"], "1": [" pink  primrose"]}'),
        ("n.csv", 'label,name\n1,pink primrose\n2,sweet pea\n2,"lathyrus, a climber"\n'),
        ("n.csv", "1;pink primrose\r\n\r\n2.0;sweet pea\r\n2;lathyrus, a climber"),
        (
            "n.tsv",
            "Flowers\n\nName 1\tID\tName 2\tnote\n"
            "pink primrose\t1\t\tx\nsweet pea\t2\tlathyrus, a climber",
        ),
        (
            "n.csv",
            "label|name\n# wild\n1|pink primrose\nLABEL|NAME\n2|sweet pea|\n2|lathyrus, a climber",
        ),
    ],
)
def test_every_form_gives_the_same_names(tmp_path, name, text):
    assert names_in(tmp_path, name, text) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n.json", '["pink primrose", "sweet pea"]', "which label each name is for"),
        ("n.json", '{"0": "pink primrose", "1": "sweet pea"}', "no name for 002"),
        ("n.json", '{"pink primrose": "1", "sweet pea": "2"}', "label on the left"),
        ("n.json", '{"1": "pink primrose", "2": 7}', "needs a name"),
        ("n.json", '{"1": "a", "01": "b", "2": "c"}', "one label with two names"),
        ("n.json", "{}", "has no names"),
        ("n.csv", "label,name\n1,pink primrose\n2,lathyrus, a climber", "line 3.*more cells"),
        ("n.csv", 'label,name\n1,"pink primrose\n2,sweet pea', "runs on"),
        ("n.csv", "label,name\n1,pink primrose\n2,", "line 3 needs a label and a name"),
        ("n.csv", "number,flower\n1,pink primrose\n2,sweet pea", "no header row"),
    ],
)
def test_what_is_ambiguous_names_its_cause(tmp_path, name, text, message):
    with pytest.raises(CliptuneError, match=message):
        names_in(tmp_path, name, text)


def test_wordnet_ids_need_no_file_and_words_stay():
    labels = ["n01440764", "n02085620-Chihuahua", "n00000001", "cat"]
    assert names_for(labels, {}) == [("tench",), ("Chihuahua",), ("n00000001",), ("cat",)]
    assert names_for(labels[:1], {"N01440764": ("fish",)}) == [("fish",)]
