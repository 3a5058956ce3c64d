"""`--approximate`, held to the exact methods."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cliptune import Classifier
from cliptune.adaptation import Views, approximation
from cliptune.backbone import ImageModel, precision
from cliptune.data.toy_pictures import SHAPES
from cliptune.engine import TRAINER_REGISTRY, AdaptiveTrainer
from cliptune.report.runs import read_results
from runs import answers, logits_of, run_toy, toy_trainer

ON = ("APPROXIMATE.ENABLED", True, "APPROXIMATE.FASTEST_PREC", False)
EPISODIC = [
    n for n in TRAINER_REGISTRY.registered_names() if TRAINER_REGISTRY.get(n).can_approximate
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TPT", "ZERO"])
def test_it_keeps_the_methods_own_answers_from_far_fewer_views(name, tmp_path):
    many = ("TEST.MAX_SAMPLES", 100, f"TRAINER.{name}.N_VIEWS", 32)
    run_toy("ZeroshotCLIP", tmp_path / "plain", *many[:2])
    exact, rough = (run_toy(name, tmp_path / str(len(on)), *many, *on) for on in ((), ON))
    plain, theirs, ours = (
        np.array([a for _, a in answers(tmp_path / f)]) for f in ("plain", "0", "4")
    )
    changed = theirs != plain
    assert changed.sum() >= 5 and (ours == theirs)[changed].mean() >= 0.8
    assert (ours == theirs).mean() >= 0.96 and rough["mean_views"] < 20
    assert rough["approximate"] and not exact["approximate"] and "mean_views" not in exact


@pytest.mark.parametrize("name", sorted({*EPISODIC} - {"PromptAlign"}))
def test_with_endless_caution_it_is_the_exact_method(name):
    exact, careful = toy_trainer(name), toy_trainer(name, *ON, "APPROXIMATE.CAUTION", 1e9)
    items = exact.dataset.test[::70]
    assert_close(logits_of(careful, items), logits_of(exact, items), atol=2e-2, rtol=0)


def test_an_early_exit_is_view_0_untuned_and_encodes_no_more(sketches, monkeypatch):
    options = {"APPROXIMATE.CAUTION": 1e-9, "APPROXIMATE.FASTEST_PREC": False}
    hasty = Classifier(list(SHAPES), "toy", approximate=True, options=options)
    expected = Classifier(list(SHAPES), "toy", "ZeroshotCLIP").predict(sketches[::50])
    encoded, encode = [], ImageModel.encode_images
    monkeypatch.setattr(
        ImageModel, "encode_images", lambda s, x: encoded.append(len(x)) or encode(s, x)
    )
    for ours, theirs in zip(hasty.predict(sketches[::50]), expected, strict=True):
        assert ours.views_used == 1 and ours.logits == pytest.approx(theirs.logits, abs=1e-3)
    assert encoded == [1] * 4


def test_the_reach_is_about_the_most_that_views_take_of_a_lead():
    tpt, shares = toy_trainer("TPT"), []
    for item in tpt.dataset.test[::10]:
        views = tpt.view_encoder.encode([tpt.prepare(tpt.dataset.read(item))])
        before = tpt.untuned_logits(views)[0, 0]
        with torch.no_grad():
            reach, after = (
                tpt.answer_reach(Views(views.raw_features[:, :1]), before),
                tpt.adapt(views)[0],
            )
        first, second = before.topk(2).indices
        shares.append(float(before[first] - before[second] - after[first] + after[second]) / reach)
    assert max(shares) == pytest.approx(1, abs=0.5)


def test_the_plausible_classes_get_the_real_text_pass(toy):
    start, classes = toy_trainer("TPT").start, torch.tensor([1, 4, 7])
    learner, views = start.learner, Views(torch.ones(1, 1, toy.feature_width), plausible=classes)
    untuned, moved = learner(), learner.vectors() + 0.005 * learner.vectors().sign()
    narrowed, whole = start.encoder(views, toy)(moved), learner.encode(moved)
    assert_close(narrowed[:, classes], whole[:, classes])
    assert (narrowed - whole).norm() < (untuned - whole).norm()
    logits = -torch.arange(40.0).expand(8, -1).clone()
    logits[3, 30] = 50  # A confident view's class counts.
    assert approximation.plausible_classes(logits, 0.003).tolist() == [0, 1, 2, 3, 4, 5, 30]


@pytest.mark.slow
def test_batches_the_cache_and_a_kill_change_nothing(tmp_path, monkeypatch):
    first = run_toy(
        "TPT", tmp_path / "first", *ON, "CACHE.ENABLED", False, "TEST.KEEP_LOGITS", True
    )
    classify, calls = approximation.Approximation.classify, iter(range(9))
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(
            approximation.Approximation, "classify", lambda *a: [next(calls), classify(*a)][1]
        )
        run_toy("TPT", tmp_path / "again", *ON, "TEST.TUNING_BATCH", 4)
    again = run_toy(
        "TPT", tmp_path / "again", *ON, "TEST.TUNING_BATCH", 3, "TEST.KEEP_LOGITS", True
    )
    assert again["resumed"] == 8 and again["mean_views"] == first["mean_views"]
    ours, theirs = (np.load(tmp_path / run / "logits.npy") for run in ("first", "again"))
    assert ours.shape == (20, 10) and ours == pytest.approx(theirs, abs=1e-2)
    assert ours.argmax(1).tolist() == [answer for _, answer in answers(tmp_path / "first")]
    run_toy("TPT", tmp_path / "exact")  # The cache now holds some of the views of some images.
    run_toy("TPT", tmp_path / "uncached", "CACHE.ENABLED", False)
    assert answers(tmp_path / "exact") == answers(tmp_path / "uncached")


@pytest.mark.slow
def test_a_plugin_gets_it_and_other_methods_refuse_it(register, cli, tmp_path):
    @register
    class LastView(AdaptiveTrainer):
        def adapt(self, views):
            return self.untuned_logits(views)[:, -1]

    command = ("train", "--dataset-config-file", "toy", "--backbone", "toy", "--approximate")
    done = cli(*command, "--trainer", "LastView", "--output-dir", tmp_path, "TEST.MAX_SAMPLES", 10)
    assert "views used" in done.out and read_results(tmp_path)["mean_views"] < 64
    assert "nothing to approximate" in cli(*command, "--trainer", "CoOp").err
    plan = cli("reproduce", "later_methods", "--approximate", "--dry-run").out.splitlines()
    assert all(("APPROXIMATE" in line) != ("Zeroshot" in line) for line in plan)


@pytest.mark.parametrize(
    ("name", "bf16", "amx", "expected"),
    [
        ("AMD", True, False, "bf16"),
        ("Intel", True, True, "bf16"),
        ("Intel", True, False, "fp32"),
        ("AMD", False, False, "fp32"),
    ],
)
def test_the_fastest_precision(name, bf16, amx, expected, monkeypatch):
    monkeypatch.setattr(precision, "processor_name", lambda: name)
    monkeypatch.setattr(precision, "has_instructions", {"avx512_bf16": bf16, "amx_tile": amx}.get)
    assert toy_trainer("ZERO", *ON[:2]).precision.name == expected


def test_the_instructions_are_known_with_either_of_pytorchs_calls_or_taken_as_absent(monkeypatch):
    def with_only(**calls):
        monkeypatch.setattr(torch, "cpu", SimpleNamespace(**calls))
        return [precision.has_instructions(name) for name in ("avx512_bf16", "amx_tile")]

    assert with_only(get_capabilities=lambda: {"amx_tile": True}) == [False, True]
    assert with_only(_is_avx512_bf16_supported=lambda: True) == [True, False]
    assert with_only() == [False, False]


def test_cocoop_a_few_images_at_a_time_has_the_whole_batchs_gradient(monkeypatch):
    def gradients():
        trainer, found = toy_trainer("CoCoOp", "DATALOADER.TRAIN_X.BATCH_SIZE", 5), []
        trainer.apply_gradients = lambda of_all: found.extend(of_all.values())
        return trainer.forward_backward(next(iter(trainer.train_loader_x))), found

    whole = gradients()
    monkeypatch.setattr("cliptune.prompts.memory.MemoryBudget.contexts_at_once", lambda *_: 2)
    assert_close(gradients(), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cached", [False, True])
def test_a_plugin_that_encodes_for_itself_gets_all_the_views(cached, sketches):
    trainer = toy_trainer("ZERO", *ON, "SEED", 77)
    image = trainer.dataset.read(trainer.dataset.test[cached])
    if cached:
        trainer.view_encoder.first_views(prepared := trainer.prepare(image), 2)
        trainer.view_encoder.keep([prepared])
    assert trainer.view_encoder.encode([trainer.prepare(image)]).features.shape[1] == 12
