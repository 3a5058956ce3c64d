"""The README and the docs: their examples run, their links work, and the reference is current."""

import re
import runpy

import pytest

from manual import examples, pages
from support import REPO

PAGES = pages(REPO)


@pytest.mark.slow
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


def test_the_reference_is_what_the_code_gives():
    """If this fails, run: python scripts/write_reference.py"""
    for path, text in runpy.run_path(REPO / "scripts/write_reference.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text
