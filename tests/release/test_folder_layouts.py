"""The first releases took any folder for a class, and their runs go on with the same pictures."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from release.frozen import RELEASES, stored
from release.test_stored_files import assert_same_answers


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES[:2], ids=lambda release: release.name)
def test_a_run_goes_on_where_today_a_table_would_give_the_labels(
    release, cli, tmp_path, monkeypatch
):
    for name in ("pictures", "stopped/coop", "finished/coop"):
        shutil.copytree(release / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    pictures = Path("pictures").glob("*/*/*.png")
    rows = "".join(f"{path.relative_to('pictures')},kind {path.stem}\n" for path in pictures)
    Path("pictures/kinds.csv").write_text(f"filepaths,labels\n{rows}")
    command = shlex.split(stored(release, "commands.json")["runs"]["coop"])

    assert cli(*command, "--output-dir", "stopped/coop").code == 0
    assert_same_answers("stopped/coop", "finished/coop")
    assert cli(*command, "--output-dir", "stopped/coop", "--overwrite").code == 0
    results = json.loads(Path("stopped/coop/results.json").read_text())
    assert results["labels"] == ["kind 0", "kind 1", "kind 2"]
