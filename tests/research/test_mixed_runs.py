"""A folder of runs on several datasets, as trying one thing after another leaves it."""

import pytest

from runs import run_toy


@pytest.mark.slow
def test_each_dataset_keeps_its_baseline_and_its_notes(cli, tmp_path, own_folder):
    runs = tmp_path / "output"
    for name, samples, flags in (("toy", 6, {}), ("own", 4, own_folder)):
        words = "TRAINER.ZEROSHOTCLIP.TEMPLATES", f"a {name} {{}}"
        run_toy("ZeroshotCLIP", runs / name / "a", *words, "TEST.MAX_SAMPLES", samples, **flags)
        run_toy("TDA", runs / name / "b", "TEST.MAX_SAMPLES", samples, **flags)
    done = cli("report", runs, "--paired")
    assert "No paired gains" not in done.err and "max_samples" not in done.out
    assert "\nToy: These are generated toy pictures" in done.out
