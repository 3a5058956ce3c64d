"""The README and the docs: their examples run, their links work, and no key is missing."""

import re

import pytest
from manual import examples, pages

from cliptune.engine.config import default_settings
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


def test_every_option_and_key_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    undocumented = [
        key for key in default_settings() if not re.search(rf"{key.split('.')[-1]}\b", text)
    ]
    assert undocumented == []
