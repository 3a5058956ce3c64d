from dataclasses import replace

import pytest

from cliptune.config_files import bundled_names
from cliptune.errors import CliptuneError
from cliptune.research.protocols.planning import plan_cells, wanted_steps
from cliptune.research.protocols.reading import read_protocol


def steps_of(name, methods=(), overrides=None, **narrowed):
    protocol = replace(read_protocol(name), **narrowed)
    return wanted_steps(plan_cells(protocol, overrides or {}), methods, protocol.seeds[0])


@pytest.mark.parametrize("name", bundled_names("protocols"))
def test_each_cell_has_its_own_run_and_each_run_follows_what_it_needs(name):
    cells = plan_cells(read_protocol(name), {})
    assert len({cell.step.folder for cell in cells}) == len(cells)
    made = set()
    for step in steps_of(name):
        assert {need.folder for need in step.needs} <= made
        made.add(step.folder)


def test_a_row_brings_the_training_it_depends_on_and_nothing_else():
    training, tuning = steps_of(
        "distribution_shift", ["tpt+coop"], backbones=["RN50"], datasets=["imagenet_a"], seeds=[2]
    )
    assert (training.trainer, training.dataset, training.seed) == ("CoOp", "imagenet", 2)
    assert (tuning.trainer, tuning.dataset, tuning.model) == ("TPT", "imagenet_a", training)


def test_protocols_and_trials_share_a_trained_model():
    trial = {"TEST.MAX_SAMPLES": "10", "TRAINER.TPT.N_VIEWS": "8"}
    first_runs = [
        steps_of("domain_generalization", ["CoOp (M = 4)"])[0],
        steps_of("ensembles", ["CoOp (ensemble 3 seeds)"])[0],
        steps_of("distribution_shift", ["TPT + CoOp"], trial)[0],
    ]
    assert len({step.folder for step in first_runs}) == 1


def test_an_ensemble_of_seeds_keeps_them_when_seeds_are_narrowed():
    *members, ensemble = steps_of(
        "ensembles", ["CoOp (ensemble 3 seeds)"], datasets=["imagenet_r"], seeds=[1]
    )
    assert [member.seed for member in members] == [1, 2, 3]
    assert list(ensemble.members) == members


def test_most_views_come_first_so_that_the_rest_reuse_them():
    views = [step.settings["TRAINER.TPT.N_VIEWS"] for step in steps_of("ablation_views", ["TPT"])]
    assert views == [128, 64, 32, 16, 8, 4, 2]


def test_an_override_of_the_swept_key_picks_that_point():
    cells = plan_cells(read_protocol("few_shot"), {"DATASET.NUM_SHOTS": "3"})
    assert {cell.row.label for cell in cells if cell.method.name == "CoOp"} == {
        "CoOp (NUM_SHOTS 3)"
    }


def test_methods_are_chosen_by_row_then_by_trainer():
    def trainers(*methods):
        steps = steps_of("confidence_selection", methods, datasets=["imagenet_a"])
        return [step.trainer for step in steps]

    assert trainers("TPT") == ["TPT"]
    assert trainers("ViewVote,clip") == ["ZeroshotCLIP", "ViewVote", "ViewVote"]
    with pytest.raises(CliptuneError, match="Did you mean 'TPT'"):
        trainers("TTPT")


def test_a_sweep_of_two_keys_has_every_pair_and_a_curve_for_each_second_value(tmp_path):
    sweep = "{trainer: TPT, sweep: {N_VIEWS: [4, 8], STEPS: [1, 2]}}"
    (tmp_path / "p.yaml").write_text(f"datasets: [toy]\nmethods:\n  TPT: {sweep}")
    cells = plan_cells(read_protocol(str(tmp_path / "p.yaml")), {})
    found = {(cell.row.series, cell.row.x, *cell.step.settings.values()) for cell in cells}
    assert {(series, x, int(v), int(s)) for series, x, v, s in found} == {
        (f"TPT (STEPS {steps})", views, views, steps) for views in (4, 8) for steps in (1, 2)
    }


def test_a_run_has_the_folder_that_earlier_releases_gave_it():
    *_, step = steps_of("distribution_shift", ["TPT + CoOp"], seeds=[1], datasets=["imagenet_a"])
    assert step.folder.as_posix() == "runs/ViT-B-16/imagenet_a/TPT-ab4a575d09/seed1"
