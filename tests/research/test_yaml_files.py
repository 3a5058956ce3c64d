"""Configs and protocols share one reader."""

import random
import re

import pytest

from cliptune.config_files import read_config
from cliptune.errors import CliptuneError
from cliptune.research.protocols.planning import plan_cells
from cliptune.research.protocols.reading import read_protocol

CONFIG = """\
OPTIM:
  NAME: "sgd"
  LR: 0.002
TRAINER:
  COOP:
    CTX_INIT: 'a photo of a'
    CSC: true
    WORDS: the dogs'
    PREC: 'fp32'
INPUT:
  TRANSFORMS: [random_flip, normalize]
  INTERPOLATION: "bicubic"
"""
PROTOCOL = """\
title: "Mine"
seeds: [1, 2]
baseline: "CoOp"
datasets:
  - dtd
methods:
  CoOp:
    trainer: CoOp
    options:
      CTX_INIT: 'a photo of a'
      CSC: true
      WORDS: the dogs'
      PREC: 'fp32'
  Tuned:
    trainer: TPT
    start_from: CoOp
    sweep: {N_VIEWS: [4, 8]}
"""
DAMAGE = [*"\"'[]{}:,-?&*!|>%@`\\\t\n\0 \u00a0\u200b\u2028", "", "\n---\n", "!!int ", "\\U9"]


@pytest.fixture
def read(tmp_path):
    def read(text, sample):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text.encode())
        return read_config(path) if sample is CONFIG else read_protocol(str(path))

    return read


both = pytest.mark.parametrize("sample", [CONFIG, PROTOCOL], ids=["config", "protocol"])


@both
@pytest.mark.parametrize("space", "\u00a0\u2009\u202f\u3000")
def test_odd_spaces_outside_values_are_spaces(read, sample, space):
    for place in (r"(?m)^ +", r"(?<=[:,-]) ", r"(?=:)|(?=\n)"):
        typed = re.sub(place, lambda found: space * max(len(found[0]), 1), sample)
        assert read(typed, sample) == read(sample, sample)


@both
def test_invisible_characters_are_nothing(read, sample):
    assert read(sample.replace("\n", "\n\u200b").replace(":", "\ufeff:"), sample) == read(
        sample, sample
    )


def test_an_odd_space_within_a_value_stays(read):
    assert read("DATASET:\n\u00a0ROOT:\u00a0at 9\u202fAM", CONFIG) == {
        "DATASET.ROOT": "at 9\u202fAM"
    }


def test_text_may_run_over_lines_but_not_over_settings(read):
    assert read("A: 'a photo\n  of a'\nB: 1", CONFIG) == {"A": "a photo of a", "B": "1"}
    with pytest.raises(CliptuneError, match="quote on line 1"):
        read("A: 'a photo\nB: 1\nC: the dogs'", CONFIG)
    with pytest.raises(CliptuneError, match="in a list, on line 2"):
        read("A: [a,\nB: 1]", CONFIG)


def count_settings(contents):
    if isinstance(contents, dict):
        return len(contents)
    plan_cells(contents, {})
    methods = contents.methods.values()
    top = [contents.title != "mine", contents.baseline, contents.seeds != [1]]
    own = sum(len(m.options) + len(m.sweep) + bool(m.start_from) + 1 for m in methods)
    return sum(map(bool, top)) + own


def damaged(sample, rng):
    """One or two characters put in or replaced, mostly at a quote, a bracket or a line's end."""
    characters = list(sample)
    marks = [found.start() for found in re.finditer(r"""["'\[\]{}\n]""", sample)]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice(marks) if rng.random() < 0.7 else rng.randrange(len(sample))
        characters[at] = rng.choice(rng.choice([DAMAGE, [""]])) + rng.choice(["", sample[at]])
    return "".join(characters)


@pytest.mark.slow
@both
def test_damage_is_refused_or_loses_no_setting(read, sample):
    rng, whole, accepted = random.Random(0), count_settings(read(sample, sample)), 0
    for _ in range(400):
        text = damaged(sample, rng)
        try:
            found = count_settings(read(text, sample))
        except CliptuneError:
            continue
        assert found >= whole, text
        accepted += 1
    assert 0 < accepted < 400
