"""The first release read a folder named by a WordNet id as that id, and its runs still do."""

import shlex
import shutil
from pathlib import Path

import pytest

from release.frozen import RELEASES, stored
from release.test_stored_files import assert_same_answers, results_of

WNIDS = {"circle": "n01440764", "house": "n01443537", "square": "n01484850", "star": "n01491361"}
COOP = stored(RELEASES[0], "commands.json")["runs"]["coop"]


@pytest.fixture
def coop(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "wordnet_ids_v1", tmp_path / "copy"))
    for folder in (RELEASES[0] / "pictures").glob("*/*"):
        shutil.copytree(folder, Path("pictures", folder.parent.name, WNIDS[folder.name]))

    def coop(flags):
        done = cli(*shlex.split(f"{COOP} {flags}"))
        assert done.code == 0, done.err

    return coop


@pytest.mark.parametrize(
    "flags",
    [
        "--output-dir stopped",
        "--resume stopped --output-dir again",
        "--eval-only --model-dir finished --output-dir again",
    ],
)
def test_its_runs_go_on_to_the_answers_of_that_release(coop, flags):
    coop(flags)
    assert_same_answers(flags.split()[-1], "finished")


def test_its_finished_run_is_kept_until_it_is_started_afresh(coop):
    before = results_of("finished")
    coop("--output-dir finished")
    assert results_of("finished") == before
    coop("--output-dir finished --overwrite")
    assert results_of("finished")["names"][0] == ["tench"]
