"""Agreement with what the original CoOp and TPT code gave on the stand-in model."""

import csv
import json
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.testing import assert_close

from cliptune.adaptation import Views, most_confident
from cliptune.backbone import Clip
from cliptune.engine.run.job import Job, build_config, run_job
from cliptune.engine.training.optimization import learning_rate
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import find_checkpoint, read_checkpoint
from cliptune.prompts.encoder import PlainEncoder, text_encoder
from cliptune.prompts.layout import context_prompts, label_token_prompts
from cliptune.prompts.packing import PackedEncoder
from cliptune.report.runs import read_predictions
from runs import build
from support import SHARED, STANDIN, needs_shared

pytestmark = needs_shared

REFERENCE = SHARED / "reference"
COOP_RUN, COCOOP_RUN = str(REFERENCE / "coop_run"), str(REFERENCE / "cocoop_run")
UNTUNED = {"atol": 1e-4, "rtol": 0}
TUNED = {"atol": 2e-2, "rtol": 0}


def caltech(trainer, *overrides, **flags):
    job = Job(trainer, "caltech101", root=str(SHARED / "data"), backbone=str(STANDIN))
    return replace(job, overrides=overrides, **flags)


def relative_error(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


@pytest.fixture(scope="module")
def original():
    return load_file(REFERENCE / "tpt.safetensors")


@pytest.fixture(scope="module")
def views(original):
    return Views(original["view_features"])


@pytest.fixture(scope="module")
def expected():
    with (REFERENCE / "caltech101_predictions.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("encoder", [PackedEncoder, PlainEncoder])
@pytest.mark.parametrize("position", ["end", "middle", "front"])
@pytest.mark.parametrize("kind", ["shared", "csc"])
def test_coop_text_features_and_gradients(standin, kind, position, encoder):
    with safe_open(REFERENCE / "coop.safetensors", "pt") as file:
        names, probe = json.loads(file.metadata()["classnames"]), file.get_tensor("probe")
        context, features, gradient = (
            file.get_tensor(f"{kind}_{position}.{part}")
            for part in ("ctx", "text_features", "grad")
        )
    context.requires_grad_()
    encode = encoder(standin, context_prompts(standin, names, 5, position, kind == "csc"))
    ours = encode(context.flatten(0, -2)[None])[0]
    (ours * probe).sum().backward()
    assert_close(ours, features, **UNTUNED)
    assert relative_error(context.grad, gradient) < 1e-4


def test_label_token_prompts(standin, original):
    vectors = torch.cat([original["label_tokens.ctx"], original["label_tokens.tokens"][:, 0]])
    ours = text_encoder(standin, label_token_prompts(standin, 4, 2))(vectors[None])[0]
    assert_close(ours, original["label_tokens.text_features"], **UNTUNED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "share", "start"),
    [("tpt", 0.1, ""), ("tpt_all_views", 1, ""), ("tpt_coop", 0.1, COOP_RUN)],
)
def test_tpt_step_by_step(original, views, run, share, start):
    tpt = build(caltech("TPT", "TRAINER.TPT.SELECTION_P", share, model_dir=start))
    episode = tpt.reset(views)
    kept = most_confident(episode.untuned_logits, share)
    losses = tpt.loss(episode, kept)
    episode.step(losses)

    assert_close(episode.untuned_logits[:, 0], original[f"{run}.before"], **UNTUNED)
    assert kept.sort().values.tolist() == original[f"{run}.selected"].sort().values.tolist()
    assert_close(losses, original[f"{run}.loss"], **UNTUNED)
    assert max(map(relative_error, episode.context.grad, original[f"{run}.grad"])) < 1e-4
    with torch.no_grad():
        assert_close(tpt.adapt(views), original[f"{run}.logits"], **TUNED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "overrides", "start", "tolerance"),
    [
        ("tpt_2steps", ("TRAINER.TPT.STEPS", 2), "", TUNED),
        ("cocoop", ("TRAINER.TPT.STEPS", 0), COCOOP_RUN, UNTUNED),
        ("tpt_cocoop", (), COCOOP_RUN, TUNED),
        ("tpt_cocoop_raw", ("TRAINER.TPT.RAW_META_INPUT", True), COCOOP_RUN, TUNED),
    ],
)
def test_tpt_variants(original, views, run, overrides, start, tolerance):
    tpt = build(caltech("TPT", *overrides, model_dir=start))
    with torch.no_grad():
        assert_close(tpt.adapt(views), original[f"{run}.logits"], **tolerance)


@pytest.mark.slow
def test_cocoop_logits(original, views):
    cocoop = build(caltech("CoCoOp", model_dir=COCOOP_RUN))
    ours = cocoop.prompt_learner.logits(views.features[:, 0])
    assert_close(ours, original["cocoop.logits"], **UNTUNED)


def test_shots_and_learning_rates():
    theirs = json.loads((REFERENCE / "coop_training.json").read_text())
    job = caltech("CoOp", "DATASET.NUM_SHOTS", 4, "OPTIM.MAX_EPOCH", 10)
    drawn = ["/".join(Path(item.impath).parts[-2:]) for item in build(job).train_loader_x.items]
    assert drawn == theirs["caltech101_4_shots_seed_1"]
    optim = build_config(job).OPTIM
    rates = [learning_rate(optim, epoch, optim.LR) for epoch in range(10)]
    assert rates == pytest.approx(theirs["lr_by_epoch_of_10"], rel=1e-9)


@pytest.fixture(scope="module")
def remembered():
    return {}


@pytest.fixture
def encode_each_photograph_once(monkeypatch, remembered):
    """Four runs give the image tower the same 600 inputs, which is nearly all of their time."""
    encode = Clip.encode_images

    def encode_new(clip, images):
        keys = [zlib.crc32(image.contiguous().numpy()) for image in images]
        if not all(key in remembered for key in keys):
            remembered.update(zip(keys, encode(clip, images), strict=True))
        return torch.stack([remembered[key] for key in keys])

    monkeypatch.setattr(Clip, "encode_images", encode_new)


ONE_VIEW = caltech("TPT", "TRAINER.TPT.N_VIEWS", 1, "TEST.TUNING_BATCH", 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "column", "correct"),
    [
        (caltech("ZeroshotCLIP"), "zero_shot", 254),
        (caltech("CoOp", "TRAINER.COOP.N_CTX", 4, model_dir=COOP_RUN, eval_only=True), "coop", 265),
        (caltech("CoCoOp", model_dir=COCOOP_RUN, eval_only=True), None, 259),
        (ONE_VIEW, "tpt_one_view", 257),
    ],
    ids=lambda value: getattr(value, "trainer", ""),
)
@pytest.mark.usefixtures("encode_each_photograph_once")
def test_whole_runs_on_caltech101(tmp_path, expected, job, column, correct):
    results = run_job(replace(job, output_dir=str(tmp_path)))
    assert (results["correct"], results["total"], results["official_data"]) == (correct, 600, False)
    ours = read_predictions(tmp_path)
    assert [row.path for row in ours] == [
        f"caltech-101/101_ObjectCategories/{row['path']}" for row in expected
    ]
    if column:
        same = sum(a.prediction == int(b[column]) for a, b in zip(ours, expected, strict=True))
        assert same >= 0.99 * len(expected)
    if column == "zero_shot":
        theirs = [float(row["zero_shot_confidence"]) for row in expected]
        assert [row.confidence for row in ours] == pytest.approx(theirs, abs=1e-4)


@pytest.mark.slow
def test_zero_shot_on_imagenet_a(tmp_path):
    job = caltech("ZeroshotCLIP", dataset_config_file="imagenet_a", output_dir=str(tmp_path))
    assert run_job(job)["correct"] == 163


def test_an_original_checkpoint_names_the_wrong_backbone():
    with pytest.raises(CliptuneError, match="not those of the backbone toy"):
        build(caltech("TPT", model_dir=COOP_RUN, backbone="toy"))


def test_an_original_checkpoint_in_fp16(tmp_path, original, views):
    weights = read_checkpoint(find_checkpoint(COOP_RUN)).weights
    half = {key: value.half() for key, value in weights.items()}
    torch.save({"state_dict": half, "epoch": 10}, tmp_path / "half")
    tpt = build(caltech("TPT", model_dir=str(tmp_path / "half")))
    assert torch.equal(tpt.start.learner.ctx, half["ctx"].float())
    assert_close(tpt.untuned_logits(views)[:, 0], original["tpt_coop.before"], **TUNED)
