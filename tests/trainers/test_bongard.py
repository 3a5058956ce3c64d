import random
import shutil

import open_clip
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune import solve_bongard
from cliptune.backbone import Clip
from cliptune.engine.run.job import Job, run_job
from cliptune.errors import CliptuneError
from plain import adamw, encode_tokens, image_features
from runs import logits_of, run_toy, toy_trainer, write_bongard_tasks
from support import SHARED, STANDIN, needs_shared

SPLITS = [f"{obj}_obj_{act}_act" for obj in ("seen", "unseen") for act in ("seen", "unseen")]


@pytest.fixture
def pairs(sketches):
    return [(sketches[at : at + 7], sketches[at + 20 : at + 27]) for at in (0, 20, 40, 60)]


def trainer_for(root, pairs, *overrides):
    write_bongard_tasks(root, {SPLITS[0]: pairs})
    return toy_trainer("BongardTPT", *overrides, dataset_config_file="bongard_hoi", root=str(root))


def test_a_task_is_solved_as_defined(tmp_path, pairs):
    trainer = trainer_for(tmp_path, pairs[:1], "TRAINER.BONGARDTPT.STEPS", 5)
    model, scale = trainer.clip.model, trainer.clip.logit_scale
    yes, no = (image_features(model, side) for side in pairs[0])
    supports, labels = torch.cat([yes[:6], no[:6]]), torch.tensor([0] * 6 + [1] * 6)

    def classes(vectors):
        """Four vectors of context, then each side's own in place of a name."""
        words = torch.stack([vectors[[0, 1, 2, 3, own]] for own in (4, 5)])
        return encode_tokens(model, open_clip.tokenize(["x x x x x."] * 2), words)

    def loss(vectors):
        return F.cross_entropy(scale * supports @ classes(vectors).T, labels)

    start = 0.02 * torch.randn(6, 32, generator=torch.Generator().manual_seed(1))
    expected = scale * torch.stack([yes[6], no[6]]) @ classes(adamw(start, loss, 0.005, 5)).T
    assert_close(logits_of(trainer, trainer.dataset.test), expected, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_batch_equals_one_task_at_a_time_and_each_image_is_encoded_once(
    tmp_path, pairs, monkeypatch
):
    counts, encode = [], Clip.encode_images
    monkeypatch.setattr(Clip, "encode_images", lambda s, x: counts.append(len(x)) or encode(s, x))
    single = trainer_for(tmp_path, pairs, "DATALOADER.TEST.BATCH_SIZE", 1)
    alone = logits_of(single, single.dataset.test)
    assert sum(counts) == 5 * 7
    assert_close(
        logits_of(trainer_for(tmp_path, pairs), single.dataset.test), alone, atol=2e-2, rtol=0
    )


@pytest.mark.slow
def test_no_query_influences_the_tuning(tmp_path, pairs, sketches):
    yes, no = pairs[0]
    logits = []
    for other_query in (no[6], sketches[-1]):
        trainer = trainer_for(tmp_path, [(yes, [*no[:6], other_query])])
        logits.append(logits_of(trainer, trainer.dataset.test))
    assert torch.equal(logits[0][0], logits[1][0]) and not torch.equal(logits[0][1], logits[1][1])

    from_lists = solve_bongard(yes[:6], no[:6], [yes[6], no[6]], "toy")
    assert [prediction.name for prediction in from_lists] == ["positive", "negative"]
    assert from_lists[0].probabilities == pytest.approx(logits[0][0].softmax(0).numpy(), abs=1e-3)


@pytest.mark.slow
def test_four_splits_their_mean_and_a_missing_image(tmp_path, pairs):
    broken = ([tmp_path / "gone.jpg", *pairs[0][0][1:]], pairs[0][1])
    splits = {name: [pair] for name, pair in zip(SPLITS, pairs, strict=True)}
    write_bongard_tasks(tmp_path, splits | {SPLITS[0]: [pairs[0], broken]})
    flags = {"dataset_config_file": "bongard_hoi", "root": str(tmp_path)}
    results = run_toy("BongardTPT", tmp_path / "run", "DATASET.BONGARD_PROTOCOL", "tpt", **flags)
    assert results["total"] == 8 and results["bongard_protocol"] == "tpt"
    assert results["skipped"] == [f"bongard_hoi_test_{SPLITS[0]}[1] show++thing"]
    assert set(results["per_group"]) == set(SPLITS)
    assert "gone.jpg" in (tmp_path / "run/log.txt").read_text()
    with pytest.raises(CliptuneError, match="TPT cannot run on BongardHOI"):
        run_toy("TPT", tmp_path / "other", **flags)


@needs_shared
def test_the_real_tasks_are_read_and_named_when_their_images_are_absent(tmp_path):
    (tmp_path / "bongard_hoi").mkdir()
    shutil.copy(SHARED / "lists/bongard_hoi_val_seen_obj_unseen_act.json", tmp_path / "bongard_hoi")
    flags = {"dataset_config_file": "bongard_hoi", "root": str(tmp_path)}
    trainer = toy_trainer("BongardTPT", "TEST.SPLIT", "val", **flags)
    assert len({outcome.name for outcome in trainer.score(trainer.dataset.val)}) == 40


@pytest.mark.slow
@needs_shared
def test_photographs_of_one_class_against_another(tmp_path):
    rng = random.Random(0)
    folders = sorted((SHARED / "data/caltech-101/101_ObjectCategories").iterdir())
    classes = [sorted(folder.iterdir())[:7] for folder in rng.sample(folders, 12)]
    pairs = [rng.sample(classes, 2) for _ in range(30)]
    shuffled = []
    for yes, no in pairs:
        supports = rng.sample(yes[:6] + no[:6], 12)
        shuffled.append(([*supports[:6], yes[6]], [*supports[6:], no[6]]))
    write_bongard_tasks(tmp_path, {SPLITS[0]: pairs, SPLITS[1]: shuffled})
    job = Job(
        "BongardTPT",
        "bongard_hoi",
        root=str(tmp_path),
        backbone=str(STANDIN),
        output_dir=str(tmp_path / "run"),
    )
    scores = run_job(job)["per_group"]
    assert scores[SPLITS[0]]["accuracy"] > 80
    assert 35 < scores[SPLITS[1]]["accuracy"] < 65
