"""What was written against a release goes on working: its manual, its names, keys and flags."""

import pytest

from cliptune.engine import option
from manual import examples, pages
from release import surface
from release.frozen import RELEASES, stored
from support import REPO


def pages_that_changed():
    """Each released page, up to its last block that test_docs.py no longer runs on that page.

    The blocks before that one stay, because it may need what they made.
    """
    today = {page.name: examples(page) for page in pages(REPO)}
    for release in RELEASES:
        for name, blocks in stored(release, "manual.json").items():
            gone = [
                at for at, block in enumerate(blocks) if tuple(block) not in today.get(name, ())
            ]
            if gone:
                yield pytest.param(name, blocks[: gone[-1] + 1], id=f"{release.name}-{name}")


@pytest.mark.parametrize(("name", "blocks"), list(pages_that_changed()))
def test_its_examples_run_unchanged(name, blocks, reader):
    reader.follow(name, blocks)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def public(request):
    return stored(request.param, "public.json")


def takes_the_same_calls(then, now):
    """Of two results of `surface.parameters`: does every call that fitted `then` fit `now`?"""
    if then is None or now is None:
        return then is None

    def names(text):
        return text.replace("=", "").replace("*", "").split()

    def required(text):
        return {word for word in text.split() if word.isidentifier()}

    by_position = names(then.partition("*")[0])
    return (
        names(now.partition("*")[0])[: len(by_position)] == by_position
        and set(names(then)) <= set(names(now))
        and required(now) <= required(then)
    )


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("a b= c= * d= e=", True),
        ("a= b= d=", True),
        ("a b * d=", False),
        ("a c= b= * d=", False),
        ("a * b= d=", False),
        ("a b=", False),
        ("a b= * d= e", False),
        (None, False),
    ],
)
def test_which_changes_of_a_signature_break_a_caller(now, fits):
    assert takes_the_same_calls("a b= * d=", now) == fits


def test_its_names_exist_and_take_the_same_calls(public):
    assert set(public["exported"]) - set(surface.public_names()) == set()
    now = {k: v for name in public["exported"] for k, v in surface.signatures(name).items()}
    assert public["signatures"].keys() - now.keys() == set()
    broken = {
        name: (then, now[name])
        for name, then in public["signatures"].items()
        if not takes_the_same_calls(then, now[name])
    }
    assert broken == {}


def test_its_objects_keep_their_attributes(public):
    specimens = surface.specimens()
    missing = [
        f"{kind}.{name}"
        for kind, names in public["attributes"].items()
        for name in names
        if not hasattr(specimens[kind], name)
    ]
    assert missing == []


def test_its_trainers_datasets_and_config_keys_exist(public):
    for kind, names in public["registered"].items():
        assert set(names) - set(surface.registered()[kind]) == set()
    assert set(public["config_keys"]) - set(surface.config_keys()) == set()


def test_its_commands_keep_their_flags(public):
    assert public["flags"].keys() - set(surface.commands()) == set()
    for command, flags in public["flags"].items():
        assert set(flags) - set(surface.flags(command)) == set(), command


def test_an_option_takes_the_rules_that_its_signature_hides():
    assert option(2, least=1, above=0, most=3).default == 2
    assert option("a", choices=("a", "b")).default == "a"
