"""One battery over the registry. A new trainer is tested by being there."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import yaml
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.backbone import Precision, load_clip
from cliptune.classifier.model.method import build_method
from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.config.options import default_options
from runs import (
    BRIEF,
    NEED_A_VIT,
    answers,
    confidences,
    logits_of,
    needed_options,
    toy_trainer,
    write_bongard_tasks,
)

TRAINERS = TRAINER_REGISTRY.registered_names()
ALONE = [name for name in TRAINERS if TRAINER_REGISTRY.get(name).evaluation == "independent"]
WITH_VIEWS = [name for name in ALONE if "N_VIEWS" in default_options(TRAINER_REGISTRY.get(name))]
TRAINED = [name for name in TRAINERS if TRAINER_REGISTRY.get(name).trains]
TUNED = [name for name in TRAINERS if "LR" in default_options(TRAINER_REGISTRY.get(name))]
FEW_IMAGES = ("TEST.MAX_SAMPLES", 6)
# Their published rates are for thousands of steps, on larger models.
SHORT_RECIPES = {
    "CLIPAdapter": ("OPTIM.NAME", "adamw", "OPTIM.LR", 0.03, "OPTIM.MAX_EPOCH", 10),
    "CLIPLoRA": ("OPTIM.LR", 0.01),
    "MMRL": ("OPTIM.MAX_EPOCH", 10),
    "ProGrad": ("OPTIM.LR", 0.0002, "OPTIM.MAX_EPOCH", 10),
    "PromptSRC": ("OPTIM.MAX_EPOCH", 8, "TRAINER.PROMPTSRC.TEXT_LOSS_WEIGHT", 1),
}
# They read nothing but features, so one kind of image tower is enough.
ON_FEATURES = {*TRAINERS} - {*ALONE} | {
    "TipAdapter",
    "TipAdapterF",
    "CLIPAdapter",
    "ProGrad",
    "ProKeR",
}


def towers(name):
    """The toy comes first, as it knows the shapes. The ViT was never trained."""
    if name in NEED_A_VIT:
        return ["tiny_vit"]
    return ["toy"] if name in ON_FEATURES else ["toy", "tiny_vit"]


def on_its_towers(name, *arguments, most_towers=2):
    """The quick tests take only the first."""
    return [
        pytest.param(name, *arguments, tower, marks=[pytest.mark.slow] * at)
        for at, tower in enumerate(towers(name)[:most_towers])
    ]


def each_of(names, most_towers=2):
    pairs = [case for name in names for case in on_its_towers(name, most_towers=most_towers)]
    return pytest.mark.parametrize(("name", "backbone"), pairs, indirect=["backbone"])


TEST_TIME = [
    *((name, ()) for name in WITH_VIEWS),
    *(
        ("TPT", ("TRAINER.TPT.PARAMS", group))
        for group in ("text_encoder", "image_encoder", "model")
    ),
    ("TPT", ("TRAINER.TPT.STEPS", 3)),
]


@pytest.fixture
def make(backbone, tmp_path, coop_run, cocoop_run, sketches, alignment):
    def make(name, *overrides, **flags):
        if TRAINER_REGISTRY.get(name).solves_tasks:
            pairs = [
                (sketches[at : at + 7], sketches[at + 20 : at + 27]) for at in range(0, 180, 18)
            ]
            write_bongard_tasks(tmp_path, {"seen_obj_seen_act": pairs})
            flags |= {"dataset_config_file": "bongard_hoi", "root": str(tmp_path)}
        if name == "Ensemble":
            overrides += ("TRAINER.ENSEMBLE.MODELS", [coop_run, cocoop_run])
        if name == "PromptAlign":
            overrides, flags = overrides + alignment[0], flags | alignment[1]
        return toy_trainer(name, "CACHE.ENABLED", False, *overrides, backbone=backbone, **flags)

    return make


@pytest.fixture(scope="module")
def untouched(backbone):
    return load_clip(backbone)


def labels_of(items):
    return torch.tensor([item.label for item in items])


@pytest.mark.slow
@each_of(TRAINERS)
def test_it_repeats_equals_its_plain_path_and_leaves_the_backbone_alone(
    name, make, tmp_path, untouched
):
    for folder, workers, fast in (("first", 2, True), ("again", 0, True), ("plain", 0, False)):
        torch.rand(workers + 1)  # The global generator must not matter.
        own = ("DATALOADER.NUM_WORKERS", workers, "MODEL.FAST_PATH", fast, *BRIEF.get(name, ()))
        trainer = make(name, *FEW_IMAGES, *own, folder=tmp_path / folder)
        trainer.train()
        assert_close(trainer.clip.model.state_dict(), untouched.model.state_dict(), atol=0, rtol=0)
        assert all(parameter.grad is None for parameter in trainer.clip.model.parameters())

    first = tmp_path / "first"
    assert answers(first) == answers(tmp_path / "again") == answers(tmp_path / "plain")
    assert_close(confidences(first), confidences(tmp_path / "plain"), atol=1e-3, rtol=0)
    assert torch.equal(confidences(first), confidences(tmp_path / "again"))
    results = json.loads((first / "results.json").read_text())
    assert results["total"] == 6 and not results["approximate"]
    assert f"* accuracy: {results['accuracy']:.1f}%" in (first / "log.txt").read_text()
    assert yaml.safe_load((first / "config.yaml").read_text())["TRAINER"]["NAME"] == name


@each_of(TRAINED, most_towers=1)
def test_training_lowers_the_loss_on_the_shots(name, make):
    def loss(trainer):
        shots = trainer.dataset.train_x
        return F.cross_entropy(logits_of(trainer, shots), labels_of(shots))

    trainer = make(name, "OPTIM.MAX_EPOCH", 4, "INPUT.TRANSFORMS", (), *SHORT_RECIPES.get(name, ()))
    before = loss(trainer)
    trainer.fit()
    assert loss(trainer) < 0.95 * before


@each_of([name for name in TUNED if name != "PromptAlign"], most_towers=1)
def test_tuning_makes_it_surer_than_a_rate_of_nearly_nothing(name, make):
    section = f"TRAINER.{name.upper()}"
    # Tuning on every view, so that the views which give the answer are among them.
    every_view = (f"{section}.SELECTION_P", 1) if name in WITH_VIEWS else ()

    def doubt(*overrides):
        trainer = make(name, *every_view, *overrides)
        items = trainer.test_items()[::5]
        return torch.distributions.Categorical(logits=logits_of(trainer, items)).entropy().mean()

    tuned, idle = doubt(), doubt(f"{section}.LR", 1e-12)
    assert tuned < 0.99 * idle


@each_of(sorted({*TRAINERS} - {*TRAINED, *NEED_A_VIT}), most_towers=1)
def test_with_no_training_it_knows_the_shapes(name, make):
    trainer = make(name)
    items = trainer.test_items()
    logits = logits_of(trainer, items)
    chance = 1 / logits.shape[1]
    assert (logits.argmax(1) == labels_of(items)).float().mean() > chance + 0.2


@pytest.mark.parametrize(
    ("name", "overrides", "backbone"),
    [case for name, overrides in TEST_TIME for case in on_its_towers(name, overrides)],
    indirect=["backbone"],
)
def test_nothing_carries_from_one_image_to_the_next(name, overrides, make):
    trainer = make(name, *overrides)
    items = trainer.dataset.test[::70]
    alone = [logits_of(make(name, *overrides), [item]) for item in items]
    for order in ([0, 1, 2], [0, 2, 1, 0]):  # In two calls, and after each of the others.
        together = logits_of(trainer, [items[at] for at in order])
        assert torch.equal(together, torch.cat([alone[at] for at in order]))


@each_of([name for name in WITH_VIEWS if name != "PromptAlign"])  # It takes one at a time.
def test_a_batch_of_images_equals_one_at_a_time(name, make):
    single, batched = make(name), make(name, "TEST.TUNING_BATCH", 3)
    items = single.dataset.test[::40]
    batches = [scored.logits for scored in batched.score(items)]
    assert [len(batch) for batch in batches] == [3, 2]
    # Backwards, or what leaks from an image to the next would leak alike on both sides.
    ours, theirs = torch.cat(batches), logits_of(single, items[::-1]).flip(0)
    assert torch.equal(ours.argmax(1), theirs.argmax(1))
    assert_close(ours, theirs, atol=2e-2, rtol=0)


@pytest.mark.parametrize("views", [1, 2, 9])
@each_of(WITH_VIEWS)
def test_few_views_and_few_classes(name, views, make):
    trainer = make(
        name, f"TRAINER.{name.upper()}.N_VIEWS", views, "DATASET.SUBSAMPLE_CLASSES", "new"
    )
    logits = logits_of(trainer, trainer.dataset.test[:2])
    assert logits.shape == (2, 5) and logits.isfinite().all()


@pytest.mark.parametrize("name", ["CoOp", "TPT"])
def test_bf16_says_so_and_keeps_the_prompt_in_fp32(name, make, tmp_path):
    trainer = make(name, *FEW_IMAGES, f"TRAINER.{name.upper()}.PREC", "bf16", folder=tmp_path)
    trainer.train()
    learner = trainer.prompt_learner if trainer.trains else trainer.start.learner
    assert learner.ctx.dtype == learner().dtype == torch.float32
    assert trainer.results["approximate"] and "bf16" in trainer.results["notes"][-1]


@pytest.mark.parametrize("name", sorted({*WITH_VIEWS} - {"MEMO", "PromptAlign"}))
def test_on_another_device_no_value_is_read_back(name, untouched, sketches, monkeypatch):
    """The meta device stands in for a GPU: it refuses to mix with the CPU, and has no values."""
    clip = untouched.scratch_copy()
    clip.precision, clip.device = Precision("meta"), torch.device("meta")
    clip.model.to("meta")
    clip._mean, clip._std = clip._mean.to("meta"), clip._std.to("meta")
    monkeypatch.setattr(Precision, "autocast", lambda _: nullcontext())
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=1e10)
    )
    trainer = build_method(
        name, ["circle", "cross"], {"N_VIEWS": 8, **needed_options(name)}, {}, lambda *_: clip
    )
    with torch.no_grad():
        logits = trainer.infer([trainer.prepare(Image.open(path)) for path in sketches[:2]])
    assert logits.is_meta and logits.shape == (2, 2)
