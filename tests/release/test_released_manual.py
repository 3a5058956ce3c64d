"""What was written against a release goes on working: its manual, its names, keys and flags."""

import pytest

from cliptune.engine import option
from manual import examples, pages
from release import surface
from release.frozen import RELEASES, stored
from support import REPO

# The changelog's upgrade steps: a released line, and what its reader has to make of it.
UPGRADES = {
    f"cliptune export {name}\n": f"cliptune export {name} --output classifier.safetensors\n"
    for name in ("mine", "prompt")
}


def pages_that_changed():
    """Each released page, up to its last block that test_docs.py no longer runs.

    The blocks before that one stay, because it may need what they made.
    """
    today = {block for page in pages(REPO) for block in examples(page)}
    run = []  # Two releases may have the same page.
    for release in RELEASES:
        for name, blocks in stored(release, "manual.json").items():
            gone = [at for at, block in enumerate(blocks) if tuple(block) not in today]
            if gone and (page := (name, blocks[: gone[-1] + 1])) not in run:
                run.append(page)
                yield pytest.param(*page, id=f"{release.name}-{name}")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "blocks"), list(pages_that_changed()))
def test_its_examples_run_with_only_the_upgrade_steps(name, blocks, reader):
    for old, new in UPGRADES.items():
        blocks = [(language, code.replace(old, new)) for language, code in blocks]
    reader.follow(name, blocks)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def public(request):
    return stored(request.param, "public.json")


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
