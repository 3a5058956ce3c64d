import numpy as np
import pytest

from cliptune import CliptuneError
from cliptune.data.classes import Classes, label_indices
from cliptune.data.names import COMPLEMENT


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        ("cat dog", [1, "cat", np.int64(0)], [1, 0, 0]),
        ("0 1 2", [2, 0], [2, 0]),
        ("1 2 3", [1, 2, 3], [0, 1, 2]),  # 3 is no index.
        ("1 2 3", [0, 1, 2], [0, 1, 2]),  # 0 is no name.
        ("1 2 3", ["1", "2"], [0, 1]),
        ("017 054", np.array([54, 17]), [1, 0]),
        ("017 054", ["17", "054"], [0, 1]),
    ],
)
def test_integer_labels_are_names_or_indices(classes, labels, expected):
    assert label_indices(labels, classes.split()) == expected


@pytest.mark.parametrize(
    ("classes", "labels", "message"),
    [
        ("1 2 3", [1, 2], "class called '1', or the index of '2'"),
        ("1 0", [0, 1], "class called '0', or the index of '1'"),
        ("1 2 3", [0, 3], "Unknown label '0'"),
        ("cat dog", [0, 2], "Unknown label '2'"),
    ],
)
def test_integer_labels_that_could_be_either_or_neither_are_refused(classes, labels, message):
    with pytest.raises(CliptuneError, match=message):
        label_indices(labels, classes.split())


def test_labels_that_a_names_file_lacks_keep_their_stored_names():
    stored = {"classnames": [], "labels": ["a", "017"], "names": [["ant"], ["bee", "drone"]]}
    classes = Classes.for_prompt(["17", "a", "cat"], {"a": "wasp"}, stored)
    assert classes.names == [("bee", "drone"), ("wasp",), ("cat",)]
    with pytest.raises(CliptuneError, match="no name for"):
        Classes.for_prompt(["a", "017"], {"wasp": "a"}, stored)


@pytest.mark.parametrize(
    ("labels", "is_complement"),
    [
        (["dog", "not a dog"], True),
        (["Dogs", "non-dog"], True),
        (["hot_dog", "not_hot_dog"], True),
        (["with mask", "without mask"], True),
        (["crack", "no crack"], True),
        (["cat", "dog", "neither"], True),
        (["stop", "parking", "no parking"], False),
        (["pen", "notebook"], False),
        (["not a cat", "not a dog"], False),
    ],
)
def test_a_negated_class_is_the_complement_of_the_others(labels, is_complement):
    *others, last = Classes.named(labels).names
    assert (last == COMPLEMENT) == is_complement and COMPLEMENT not in others
