"""One battery over the registry. A new trainer is tested by being there."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from cliptune.api.method import build_method
from cliptune.backbone import Precision
from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.options import default_options
from runs import answers, confidences, logits_of, toy_trainer, write_bongard_tasks

TRAINERS = TRAINER_REGISTRY.registered_names()
WITH_VIEWS = [name for name in TRAINERS if "N_VIEWS" in default_options(TRAINER_REGISTRY.get(name))]
TEST_TIME = [
    *((name, ()) for name in WITH_VIEWS),
    *(
        ("TPT", ("TRAINER.TPT.PARAMS", group))
        for group in ("text_encoder", "image_encoder", "model")
    ),
    ("TPT", ("TRAINER.TPT.STEPS", 3)),
]


@pytest.fixture
def make(tmp_path, coop_run, cocoop_run, sketches):
    def make(name, *overrides, **flags):
        if TRAINER_REGISTRY.get(name).solves_tasks:
            pairs = [
                (sketches[at : at + 7], sketches[at + 20 : at + 27]) for at in range(0, 180, 18)
            ]
            write_bongard_tasks(tmp_path, {"seen_obj_seen_act": pairs})
            flags |= {"dataset_config_file": "bongard_hoi", "root": str(tmp_path)}
        if name == "Ensemble":
            overrides += ("TRAINER.ENSEMBLE.MODELS", [coop_run, cocoop_run])
        return toy_trainer(name, "CACHE.ENABLED", False, *overrides, **flags)

    return make


@pytest.mark.parametrize("name", TRAINERS)
def test_it_runs_repeats_and_leaves_the_backbone_alone(name, make, tmp_path, toy):
    for folder, workers in (("first", 2), ("again", 0)):
        torch.rand(workers + 1)  # The global generator must not matter.
        trainer = make(name, "DATALOADER.NUM_WORKERS", workers, folder=tmp_path / folder)
        trainer.train()
        assert_close(trainer.clip.model.state_dict(), toy.model.state_dict(), atol=0, rtol=0)
        assert all(parameter.grad is None for parameter in trainer.clip.model.parameters())

    first = tmp_path / "first"
    assert answers(first) == answers(tmp_path / "again")
    assert torch.equal(confidences(first), confidences(tmp_path / "again"))
    results = json.loads((first / "results.json").read_text())
    assert results["total"] == 20 and results["accuracy"] > 30 and not results["approximate"]
    assert f"* accuracy: {results['accuracy']:.1f}%" in (first / "log.txt").read_text()
    assert yaml.safe_load((first / "config.yaml").read_text())["TRAINER"]["NAME"] == name


@pytest.mark.parametrize(("name", "overrides"), TEST_TIME)
def test_nothing_carries_from_one_image_to_the_next(name, overrides, make):
    trainer = make(name, *overrides)
    items = trainer.dataset.test[::50]
    alone = [logits_of(make(name, *overrides), [item]) for item in items]

    @settings(max_examples=3)
    @given(st.permutations(range(len(items))))
    def check(order):
        together = logits_of(trainer, [items[at] for at in order])
        assert torch.equal(together, torch.cat([alone[at] for at in order]))

    check()


@pytest.mark.parametrize("name", WITH_VIEWS)
def test_a_batch_of_images_equals_one_at_a_time(name, make):
    single, batched = make(name), make(name, "TEST.TUNING_BATCH", 3)
    items = single.dataset.test[::25]
    ours, theirs = logits_of(batched, items), logits_of(single, items)
    assert torch.equal(ours.argmax(1), theirs.argmax(1))
    assert_close(ours, theirs, atol=2e-2, rtol=0)


@pytest.mark.parametrize("views", [1, 2, 9])
@pytest.mark.parametrize("name", WITH_VIEWS)
def test_few_views_and_few_classes(name, views, make):
    trainer = make(
        name, f"TRAINER.{name.upper()}.N_VIEWS", views, "DATASET.SUBSAMPLE_CLASSES", "new"
    )
    logits = logits_of(trainer, trainer.dataset.test[:2])
    assert logits.shape == (2, 5) and logits.isfinite().all()


@pytest.mark.parametrize("name", ["ZeroshotCLIP", "CoOp", "CoCoOp", "TPT"])
def test_the_fast_path_equals_the_plain_one(name, make, tmp_path):
    for fast in (True, False):
        make(name, "MODEL.FAST_PATH", fast, folder=tmp_path / str(fast)).train()
    assert answers(tmp_path / "True") == answers(tmp_path / "False")
    assert_close(confidences(tmp_path / "True"), confidences(tmp_path / "False"), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["CoOp", "TPT"])
def test_bf16_says_so_and_keeps_the_prompt_in_fp32(name, make, tmp_path):
    trainer = make(name, f"TRAINER.{name.upper()}.PREC", "bf16", folder=tmp_path)
    trainer.train()
    learner = trainer.prompt_learner if trainer.trains else trainer.start.learner
    assert learner.ctx.dtype == learner().dtype == torch.float32
    assert trainer.results["approximate"] and "bf16" in trainer.results["notes"][-1]


@pytest.mark.parametrize("name", [name for name in WITH_VIEWS if name != "MEMO"])
def test_on_another_device_no_value_is_read_back(name, toy, sketches, monkeypatch):
    """The meta device stands in for a GPU: it refuses to mix with the CPU, and has no values."""
    clip = toy.scratch_copy()
    clip.precision, clip.device = Precision("meta"), torch.device("meta")
    clip.model.to("meta")
    clip._mean, clip._std = clip._mean.to("meta"), clip._std.to("meta")
    monkeypatch.setattr(Precision, "autocast", lambda _: nullcontext())
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=1e10)
    )
    trainer = build_method(name, ["cat", "dog"], {"N_VIEWS": 8}, {}, lambda *_: clip)
    with torch.no_grad():
        logits = trainer.infer([trainer.prepare(Image.open(path)) for path in sketches[:2]])
    assert logits.is_meta and logits.shape == (2, 2)
