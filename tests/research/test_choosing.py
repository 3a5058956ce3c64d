"""A sweep that chooses on the validation split, and a protocol's corruptions."""

import json

import pytest

from cliptune.research.protocols.planning import plan_cells, wanted_steps
from cliptune.research.protocols.reading import read_protocol

PROTOCOL = """
backbones: [toy]
datasets: [toy]
options: {TEST.MAX_SAMPLES: 20}
methods:
  Shifted:
    trainer: Shifted
    sweep: {LOOKS_GOOD_ON: [test, val, neither]}
    choose: true
"""
PLUGIN = """
from dataclasses import dataclass
from cliptune.engine import TRAINER_REGISTRY
from cliptune.trainers.zeroshot_clip import ZeroshotCLIP, ZeroshotOptions

@dataclass(frozen=True)
class ShiftedOptions(ZeroshotOptions):
    LOOKS_GOOD_ON: str = ""

@TRAINER_REGISTRY.register()
class Shifted(ZeroshotCLIP):
    options: ShiftedOptions

    def classify_features(self, features):
        is_good = self.options.LOOKS_GOOD_ON == self.cfg.TEST.SPLIT
        return super().classify_features(features).roll(int(not is_good), 1)
"""


@pytest.mark.slow
def test_only_the_choice_of_the_validation_split_is_tested(cli, tmp_path, plugin_folders):
    (tmp_path / "mine.yaml").write_text(PROTOCOL)
    (tmp_path / "shifted.py").write_text(PLUGIN)
    command = ["reproduce", tmp_path / "mine.yaml", "--output-dir", tmp_path / "out"]
    command += ["--plugin", tmp_path / "shifted.py"]
    planned = cli(*command, "--dry-run").out.splitlines()
    assert len(planned) == 3
    assert all("TEST.SPLIT val" in line and "shifted.py" in line for line in planned)

    for more in ([], [], ["--overwrite"]):
        done = cli(*command, *more)
        runs = [json.loads(path.read_text()) for path in tmp_path.glob("out/**/results.json")]
        [tested] = [run for run in runs if run["split"] == "test"]
        assert len(runs) == 4 and tested["options"]["LOOKS_GOOD_ON"] == "val"
        assert f"{tested['accuracy']:.2f}" in done.out and tested["accuracy"] < 30
        assert "of 3 settings: LOOKS_GOOD_ON val at seed 1" in done.out
    assert "Runs in" not in cli("report", tmp_path / "out").out


def steps_of(tmp_path, text):
    (tmp_path / "p.yaml").write_text(text)
    cells = plan_cells(read_protocol(str(tmp_path / "p.yaml")), {})
    return cells, wanted_steps(cells, [], 1)


def test_a_model_is_trained_once_for_all_its_corruptions(tmp_path):
    text = "datasets: [dtd]\ncorruptions: [none, fog-1]\nmethods: {CoOp: {trainer: CoOp}}"
    _, (trained, *tests) = steps_of(tmp_path, text)
    assert trained.settings == {"TEST.NO_TEST": True}
    assert [step.settings.get("DATASET.CORRUPTION") for step in tests] == [None, "fog-1"]
    assert all(step.model == trained for step in tests)


def test_the_choice_sees_no_label_of_another_dataset_or_of_the_new_classes(tmp_path):
    method = "{trainer: CoOp, train_on: eurosat, train_classes: base, sweep: {N_CTX: [1, 2]}"
    text = f"datasets: [dtd]\nclasses: [new]\nmethods: {{CoOp: {method}, choose: true}}}}"
    [cell], _ = steps_of(tmp_path, text)
    for _, validation, test in cell.trials:
        assert (validation.dataset, test.dataset) == ("eurosat", "dtd")
        assert validation.settings["DATASET.SUBSAMPLE_CLASSES"] == "base"
        assert validation.model == test.model


def test_nor_does_the_choice_of_a_method_that_starts_from_such_a_model(tmp_path):
    trained = "CoOp: {trainer: CoOp, train_on: eurosat, train_classes: base}"
    tuned = "TPT: {trainer: TPT, start_from: CoOp, sweep: {LR: [1, 2]}, choose: true}"
    text = f"datasets: [dtd]\nclasses: [new]\nmethods: {{{trained}, {tuned}}}"
    _, validation, test = steps_of(tmp_path, text)[0][1].trials[0]
    assert (validation.dataset, validation.model) == ("eurosat", test.model)
    assert validation.settings["DATASET.SUBSAMPLE_CLASSES"] == "base"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("methods: {A: {trainer: TPT, choose: true}}", "needs a `sweep`"),
        ("methods: {A: {trainer: TPT, sweep: {LR: [1]}, choose: val}}", "true or false"),
        ("options: {LR: 1}\nmethods: {A: {trainer: TPT}}", "whole key"),
        ("corruptions: [fog]\nmethods: {A: {trainer: TPT}}", "severity"),
    ],
)
def test_a_mistake_is_named_before_any_run(cli, tmp_path, text, said):
    (tmp_path / "p.yaml").write_text(f"datasets: [toy]\n{text}")
    assert said in cli("reproduce", tmp_path / "p.yaml", "--dry-run").err
