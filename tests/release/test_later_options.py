"""What was stored before the episodic methods had MIN_AREA and KEEP_SHAPE."""

import shlex
import shutil

from release.frozen import RELEASES, stored

RELEASE = RELEASES[1]
COMMANDS = stored(RELEASE, "commands.json")


def test_a_label_file_is_continued_unless_they_are_set(cli, tmp_path, monkeypatch):
    shutil.copytree(RELEASE / "pictures", tmp_path / "pictures")
    shutil.copy(RELEASE / "tpt.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    command = f"predict pictures/test {COMMANDS['label_files']['tpt.csv']} --output tpt.csv"
    assert "other settings" in cli(*shlex.split(f"{command} --set MIN_AREA 0.085")).err
    assert cli(*shlex.split(f"{command} --set MIN_AREA 0.08")).code == 0


def test_a_released_run_had_their_defaults(cli, tmp_path, monkeypatch):
    shutil.copytree(RELEASE / "pictures", tmp_path / "pictures")
    shutil.copytree(RELEASE / "finished/tpt", tmp_path / "runs/old")
    monkeypatch.chdir(tmp_path)
    command = f"{COMMANDS['runs']['tpt']} TRAINER.TPT.MIN_AREA 0.7 --seed 2 --output-dir runs/new"
    assert cli(*shlex.split(command)).code == 0
    assert "MIN_AREA 0.08" in cli("report", "runs").out
