import json
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from data.helpers import build, rows
from hypothesis import given
from hypothesis import strategies as st

from cliptune import CliptuneError
from cliptune.data import DatasetBase, Datum
from support import SHARED, needs_shared


def made_up(counts, splits=("train", "val", "test"), shots=-1, part="all", seed=1, **arguments):
    class MadeUp(DatasetBase):
        def read_classnames(self):
            return [f"class {label}" for label in range(len(counts))]

        def read_split(self, split):
            return [
                Datum(f"{split}/{label}/{index}", label)
                for label, count in enumerate(counts)
                for index in range(count * (split in splits))
            ]

    options = SimpleNamespace(ROOT="", NUM_SHOTS=shots, SUBSAMPLE_CLASSES=part)
    return MadeUp(SimpleNamespace(SEED=seed, DATASET=options), **arguments)


@needs_shared
@pytest.mark.parametrize("seed", [1, -1])
def test_the_shots_are_those_of_the_original_code(seed):
    expected = json.loads((SHARED / "reference/coop_training.json").read_text())
    dataset = build("Caltech101", SHARED / "data", True, seed, NUM_SHOTS=4)
    drawn = [path.split("/", 2)[2] for path, _ in rows(dataset, "train_x")]
    assert drawn == expected["caltech101_4_shots_seed_1"]


def test_validation_shots_continue_the_stream_whichever_is_asked_first():
    stream = random.Random(3)
    train = [f"train/{label}/{i}" for label in (0, 1) for i in stream.sample(range(20), 8)]
    val = [f"val/{label}/{i}" for label in (0, 1) for i in stream.sample(range(20), 4)]
    before = random.getstate()
    dataset = made_up([20, 20], shots=8, seed=3)
    assert [datum.impath for datum in dataset.val] == val
    assert [datum.impath for datum in dataset.train_x] == train
    assert random.getstate() == before


@given(st.lists(st.integers(1, 9), min_size=2, max_size=9), st.integers(1, 9), st.integers(0, 99))
def test_base_and_new_divide_the_same_shots(counts, shots, seed):
    whole, base, new = (
        made_up(counts, shots=shots, part=p, seed=seed) for p in ("all", "base", "new")
    )
    assert Counter(d.label for d in whole.train_x) == {
        i: min(n, shots) for i, n in enumerate(counts)
    }
    assert base.classnames + new.classnames == whole.classnames
    assert base.num_classes - new.num_classes in (0, 1)
    for split in ("train_x", "val", "test"):
        assert rows(base, split) + rows(new, split) == rows(whole, split)
    assert all(datum.classname == new.lab2cname[datum.label] for datum in new.test)


@pytest.mark.parametrize(
    ("classes", "part", "noted"),
    [(1, "all", True), (2, "base", True), (3, "new", True), (3, "base", False), (4, "new", False)],
)
def test_a_single_class_is_warned_of_and_noted_in_the_results(caplog, classes, part, noted):
    notes = made_up([2] * classes, part=part).notes
    assert ["only one class" in note for note in notes] == [True] * noted
    assert caplog.messages == notes


def test_a_test_only_set_cannot_be_trained_on():
    with pytest.raises(CliptuneError, match=r"no training images.*--eval-only"):
        _ = made_up([2, 2], ["test"], training=True).train_x
    for_dassl = made_up([2, 2], ["test"])
    assert (len(for_dassl.train_x), for_dassl.val, for_dassl.train_u) == (4, [], None)
    for use in (list, lambda data: data[0]):
        with pytest.raises(CliptuneError, match="no training images"):
            use(for_dassl.train_x)


def test_bad_options_are_named():
    with pytest.raises(CliptuneError, match="Did you mean 'base'"):
        made_up([1, 1], part="bse")
    with pytest.raises(CliptuneError, match="NUM_SHOTS is 0"):
        _ = made_up([1, 1], shots=0).train_x
