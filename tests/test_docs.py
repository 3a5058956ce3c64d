"""The README and the docs: their examples run, their links work, and no key is missing."""

import re

import pytest

from cliptune.engine.config.settings import default_settings
from manual import examples, pages
from support import REPO

PAGES = pages(REPO)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, reader):
    reader.follow(page.name, examples(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def names_in_code(text):
    """The whole upper-case names, dotted or not, in a text's inline code."""
    spans = re.findall(r"`([^`\n]+)`", text)
    return re.findall(r"(?<![\w.])[A-Z][A-Z\d_]*(?:\.[A-Z\d_]+)*(?![\w.])", " ".join(spans))


def keys_named(text):
    """In one table row or paragraph, `OPTIM.NAME` and then `LR` also names OPTIM.LR."""
    keys = set()
    for passage in re.split(r"\n(?=\n|\|)", text):
        section = ""
        for name in names_in_code(passage):
            keys |= {name, f"{section}.{name}"}
            section = name.rpartition(".")[0] or section
    return keys


def options_named(text):
    """An option counts for the trainers that its section names, and in the preamble for all."""
    preamble, *sections = text.split("\n## ")
    return {
        f"TRAINER.{trainer.upper()}.{option}"
        for section in sections
        for trainer in re.findall(r"`(\w+)`", section)
        for option in names_in_code(preamble + section)
    }


def test_only_a_whole_key_counts():
    text = "| `OPTIM.WARMUP_CONS_LR` | With `GAMMA` |\n| `TEST.SPLIT` | `MAX_EPOCH`; OPTIM.NAME |"
    asked = {f"OPTIM.{name}" for name in ("LR", "WARMUP_CONS_LR", "GAMMA", "MAX_EPOCH", "NAME")}
    assert keys_named(text) & asked == {"OPTIM.WARMUP_CONS_LR", "OPTIM.GAMMA"}
    options = options_named("\n## One\n`TPT` has `LR`.\n## Another\n`MEMO` has `BN_PRIOR`.")
    assert "TRAINER.TPT.LR" in options and "TRAINER.MEMO.LR" not in options


def test_every_option_and_key_is_documented():
    documented = keys_named("\n\n".join(page.read_text() for page in PAGES))
    documented |= options_named((REPO / "docs/methods.md").read_text())
    assert default_settings().keys() - documented == set()
