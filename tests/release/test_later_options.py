"""What was stored before the episodic methods had MIN_AREA and KEEP_SHAPE."""

import shutil
from pathlib import Path

from cliptune.classifier.config import ModelConfig
from cliptune.classifier.loading import build_model
from cliptune.data.classes import Classes
from cliptune.report.finished import FinishedRun, recipe_of
from runs import run_toy

RELEASED = Path(__file__).parent / "v2/finished/tpt"


def test_a_label_files_mark_has_them_only_if_they_were_set():
    def described(**options):
        config = ModelConfig(Classes.named(["cat", "dog"]), "toy", "ZERO", options)
        return build_model(config).options_and_weights()[0]

    assert described().endswith("RAW_META_INPUT=False, SELECTION_P=0.3)")
    assert "MIN_AREA=0.085" in described(MIN_AREA=0.085)


def test_a_released_run_had_their_defaults(cli, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "old")
    run_toy("TPT", tmp_path / "new", "TRAINER.TPT.MIN_AREA", 0.7, "TEST.MAX_SAMPLES", 1, seed=2)
    assert recipe_of(FinishedRun(RELEASED).config, False)["TRAINER.TPT.MIN_AREA"] == 0.08
    assert "MIN_AREA 0.08" in cli("report", tmp_path).out
