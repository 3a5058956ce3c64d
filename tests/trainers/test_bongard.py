import random
import shutil

import open_clip
import pytest
import torch
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune import solve_bongard
from cliptune.adaptation import Sides, linear_svm, nearest_mean
from cliptune.adaptation.bongard import calibrated, held_out_margins
from cliptune.backbone import Clip, load_clip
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
    overrides = "CACHE.ENABLED", False, *overrides
    return toy_trainer("BongardTPT", *overrides, dataset_config_file="bongard_hoi", root=str(root))


def test_a_task_is_solved_as_defined(tmp_path, pairs):
    trainer = trainer_for(tmp_path, pairs[:1], "TRAINER.BONGARDTPT.STEPS", 5)
    model, scale = trainer.clip.model, trainer.clip.logit_scale
    yes, no = (image_features(model, side) for side in pairs[0])
    centre = torch.cat([yes[:6], no[:6]]).mean(0)
    supports, labels = torch.cat([yes[:6], no[:6]]) - centre, torch.tensor([0] * 6 + [1] * 6)

    def classes(vectors):
        """Four vectors of context, then each side's own in place of a name."""
        words = torch.stack([vectors[[0, 1, 2, 3, own]] for own in (4, 5)])
        return encode_tokens(model, open_clip.tokenize(["x x x x x."] * 2), words)

    def loss(vectors):
        return F.cross_entropy(scale / 4 * supports @ classes(vectors).T, labels)

    start = 0.02 * torch.randn(6, 32, generator=torch.Generator().manual_seed(1))
    positive, negative = classes(adamw(start, loss, 0.02, 5))
    yes_leads, no_leads = ((side - centre) @ (positive - negative) for side in (yes, no))
    half_gap = (yes_leads[:6].mean() - no_leads[:6].mean()) / 2
    (margins,) = trainer.margins([Sides(yes[:6], no[:6], torch.stack([yes[6], no[6]]))])
    assert_close(margins, torch.stack([yes_leads[6], no_leads[6]]) / half_gap, atol=1e-3, rtol=0)


def random_sides(positives, negatives, distance, seed, width=40):
    """With ten positive queries, and then ten negative ones. Features differ in scale and mean."""
    generator = torch.Generator().manual_seed(seed)
    yes, no = (torch.randn(n + 10, width, generator=generator) for n in (positives, negatives))
    scales = torch.arange(1, width + 1)
    yes, no = (yes + distance / width**0.5 + 3) * scales, (no + 3) * scales
    return Sides(yes[10:], no[10:], torch.cat([yes[:10], no[:10]]))


@pytest.mark.parametrize("rule", [nearest_mean, linear_svm])
def test_the_rules_are_scikit_learns_on_standardised_features(rule):
    sides = random_sides(6, 6, distance=2, seed=0)
    plain = SVC(kernel="linear") if rule is linear_svm else NearestCentroid()
    model = make_pipeline(StandardScaler(), plain).fit(torch.cat(sides[:2]), [1] * 6 + [0] * 6)

    def score(features):
        if rule is linear_svm:
            return torch.tensor(model.decision_function(features))
        distances = torch.cdist(
            *map(torch.tensor, (model[0].transform(features), plain.centroids_))
        )
        return distances[:, 0] ** 2 - distances[:, 1] ** 2

    yes, no, expected = map(score, sides)
    assert_close(rule(sides), (2 * expected / (yes.mean() - no.mean())).float(), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("rule", "sizes", "distance"),
    [(nearest_mean, (6, 6), 0), (nearest_mean, (6, 6), 4), (linear_svm, (3, 12), 4)],
)
def test_it_is_as_sure_as_it_is_right_and_favours_no_side(rule, sizes, distance):
    tasks = [random_sides(*sizes, distance, seed) for seed in range(60)]
    logits = torch.stack([calibrated(rule(one), *held_out_margins(rule, one)) for one in tasks])
    hits = (logits.argmax(2) == (torch.arange(20) >= 10)).float()
    assert hits.mean() > 0.8 if distance else abs(hits.mean() - 0.5) < 0.05
    assert abs(logits.softmax(2).amax(2).mean() - hits.mean()) < 0.1
    assert abs(hits[:, :10].mean() - hits[:, 10:].mean()) < 0.1


def test_held_out_margins_of_noise_are_not_below_chance():
    found = [held_out_margins(linear_svm, random_sides(6, 6, 0, seed, 400)) for seed in range(25)]
    yes, no = map(torch.cat, zip(*found, strict=True))
    assert len(yes) == len(no) == 6 * 25
    assert 0.4 < torch.cat([yes > 0, no < 0]).float().mean() < 0.6


@pytest.mark.parametrize("method", ["BongardSVM", "BongardMean", "BongardTPT"])
def test_one_picture_a_side_or_the_same_on_both(method, sketches):
    def solve(positives, negatives):
        options = {"STEPS": 5} if method == "BongardTPT" else {}
        return solve_bongard(
            positives, negatives, sketches[0], "toy", method=method, options=options
        )[0]

    answer = solve(sketches[:1], sketches[20:21])
    assert answer.name == "positive" and 0.5 < answer.probabilities[0] <= 0.75
    assert solve(sketches[:3], sketches[:3]).probabilities == pytest.approx([0.5, 0.5])


def test_solve_bongard_names_what_is_wrong(sketches):
    with pytest.raises(CliptuneError, match="TPT does not solve Bongard tasks"):
        solve_bongard(sketches[:2], sketches[2:4], sketches[4:5], "toy", method="TPT")
    with pytest.raises(CliptuneError, match=r"gone\.jpg"):
        solve_bongard(sketches[:2], ["gone.jpg"], sketches[4:5], "toy")


@pytest.mark.slow
def test_middle_blocks_and_a_second_encoder_are_read(tmp_path, pairs, tiny_vit, monkeypatch):
    monkeypatch.setattr(
        "cliptune.engine.bases.bongard.load_image_only", lambda *_: load_clip("toy")
    )
    monkeypatch.setattr("cliptune.engine.bases.bongard.MIN_PIXELS_FOR_DEFAULT", 1)
    write_bongard_tasks(tmp_path, {SPLITS[0]: pairs[:1]})
    flags = {"dataset_config_file": "bongard_hoi", "root": str(tmp_path), "backbone": str(tiny_vit)}

    def supports(*overrides):
        trainer, seen = toy_trainer("BongardSVM", *overrides, **flags), []
        monkeypatch.setattr(trainer, "rule", lambda one: seen.append(one) or linear_svm(one))
        logits_of(trainer, trainer.dataset.test)
        return seen[0].positives

    alone, second = supports("TRAINER.BONGARDSVM.ENCODER", "none"), supports()
    assert supports("TRAINER.BONGARDSVM.MIDDLE_BLOCKS", True).shape[1] > second.shape[1]
    expected = image_features(load_clip("toy").model, pairs[0][0][:6])
    assert_close(F.normalize(second[:, alone.shape[1] :]), expected, atol=1e-4, rtol=0)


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

    from_lists = solve_bongard(yes[:6], no[:6], [yes[6], no[6]], "toy", method="BongardTPT")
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
