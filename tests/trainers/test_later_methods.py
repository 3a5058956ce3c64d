"""Deep prompts, adapters and the methods that see other test images, from end to end."""

import csv
import io
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from cliptune import Classifier, CliptuneError
from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.evaluation.journal import stream_order
from cliptune.engine.run.job import Job, build_config
from cliptune.heads import mixture
from cliptune.report.runs import read_results
from runs import NEED_A_VIT, answers, confidences, logits_of, run_toy, toy_trainer

DEEP = [name for name in NEED_A_VIT if name != "PromptAlign"]
TRAINED = [*DEEP, "ProGrad", "CLIPAdapter", "TipAdapterF"]
UNLABELLED = ["TDA", "ADAPT", "TransductiveADAPT", "TransCLIP"]
FEW_IMAGES = ("TEST.MAX_SAMPLES", 4)


@pytest.fixture
def on_vit(tiny_vit):
    return {"backbone": str(tiny_vit)}


def accuracy(name, *overrides):
    section = f"TRAINER.{name.upper()}"
    overrides += (f"{section}.TEMPLATES", ["a photo of a {}."])
    if name in UNLABELLED:
        overrides += (f"{section}.N_VIEWS", 1)
    trainer = toy_trainer(name, "TEST.MAX_SAMPLES", 200, *overrides)
    if trainer.trains:
        trainer.fit()
    items = [trainer.dataset.test[at] for at in stream_order(200, seed=1)]
    labels = torch.tensor([item.label for item in items])
    return float((logits_of(trainer, items).argmax(1) == labels).float().mean())


@pytest.mark.parametrize("name", [*UNLABELLED, "TipAdapter"])
def test_it_beats_the_prompt_that_it_starts_from(name):
    assert accuracy(name) > accuracy("ZeroshotCLIP")


def test_trained_keys_fit_the_shots_better_than_the_first_ones():
    def loss(rate):
        options = {"KEY_LR": rate, "VALIDATION": "none", "EPOCHS": 10}
        overrides = [p for key, v in options.items() for p in (f"TRAINER.TIPADAPTERF.{key}", v)]
        trainer = toy_trainer("TipAdapterF", "INPUT.TRANSFORMS", (), *overrides)
        trainer.fit()
        shots = trainer.dataset.train_x
        labels = torch.tensor([item.label for item in shots])
        return torch.nn.functional.cross_entropy(logits_of(trainer, shots), labels)

    assert loss(0.02) < 0.95 * loss(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_a_saved_run_answers_as_it_did_and_can_start_other_methods(name, on_vit, tmp_path):
    run_toy(name, tmp_path / "run", *FEW_IMAGES, **on_vit)
    start = on_vit | {"model_dir": str(tmp_path / "run")}
    run_toy(name, tmp_path / "again", *FEW_IMAGES, eval_only=True, **start)
    idle = ("TRAINER.TDA.N_VIEWS", 1, "TRAINER.TDA.ALPHA", 0, "TRAINER.TDA.NEGATIVE_ALPHA", 0)
    run_toy("TDA", tmp_path / "online", *FEW_IMAGES, *idle, **start)
    for other in ("again", "online"):
        assert answers(tmp_path / other) == answers(tmp_path / "run")
        assert_close(confidences(tmp_path / other), confidences(tmp_path / "run"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PromptSRC", "MMRL", "CLIPLoRA"])
def test_a_stopped_training_ends_with_the_same_weights(name, on_vit, tmp_path, monkeypatch):
    def weights(folder):
        run_toy(name, tmp_path / folder, "OPTIM.MAX_EPOCH", 2, "TEST.NO_TEST", True, **on_vit)
        return torch.load(next((tmp_path / folder).glob("*/model.pth.tar-2")))["state_dict"]

    def stop(trainer):
        if trainer.epoch == 1:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(TRAINER_REGISTRY.get(name), "before_epoch", stop)
        weights("stopped")
    assert_close(weights("stopped"), weights("whole"), atol=0, rtol=0)


@pytest.mark.parametrize("name", DEEP)
def test_a_classifier_fits_saves_and_loads(name, tiny_vit, sketches, tmp_path):
    classes, pictures = ["circle", "cross"], [sketches[0], sketches[40]]
    fitted = Classifier(classes, str(tiny_vit), name).fit(pictures, classes, epochs=2)
    fitted.save(tmp_path / "learned")
    loaded = Classifier(classes, str(tiny_vit), name, tmp_path / "learned")
    ours, theirs = ([p.probability for p in one.predict(pictures)] for one in (fitted, loaded))
    assert ours == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("name", DEEP)
def test_a_resnet_is_refused_before_any_work(name):
    with pytest.raises(CliptuneError, match="transformer"):
        toy_trainer(name)


def test_a_step_of_prompt_align_lowers_its_loss(on_vit, alignment):
    trainer = toy_trainer("PromptAlign", *alignment[0], **on_vit, **alignment[1])
    trainer.source_statistics[0] += torch.linspace(-1, 1, 48)  # A shift to make up for.
    losses = []

    def conclude(episode):
        losses.append(trainer.loss(episode, kept))
        return episode.untuned_logits[:, 0]

    kept = torch.arange(12)[None]
    for rate in (0, 0.04):
        trainer.options = replace(trainer.options, LR=rate, SELECTION_P=1, ALIGN_THRESHOLD=1)
        trainer.conclude = conclude
        logits_of(trainer, trainer.dataset.test[:1])
    assert losses[1] < 0.99 * losses[0]


def test_prompt_align_says_what_it_lacks(on_vit, alignment, tmp_path):
    with pytest.raises(CliptuneError, match="from a MaPLe run"):
        run_toy("PromptAlign", tmp_path / "one", **on_vit)
    with pytest.raises(CliptuneError, match="cliptune statistics"):
        run_toy("PromptAlign", tmp_path / "other", **on_vit, **alignment[1])


def test_neighbours_found_a_part_at_a_time_are_the_whole_matrixs(monkeypatch):
    monkeypatch.setattr(mixture, "SIMILARITIES_AT_ONCE", 200)
    features = torch.randn(50, 8, generator=torch.Generator().manual_seed(0))
    assert_close(mixture.nearest(features, features, 4), tuple((features @ features.T).topk(4)))


def test_the_report_marks_a_method_that_saw_other_images(cli, tmp_path):
    for name in ("ZeroshotCLIP", "TDA", "TransCLIP"):
        run_toy(name, tmp_path / name, *FEW_IMAGES)
    assert sorted(read_results(tmp_path / "TDA")["stream_order"]) == [0, 1, 2, 3]
    lines = cli("report", tmp_path).out.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("+")] == ["TDA", "TransCLIP"]
    rows = csv.DictReader(io.StringIO(cli("report", tmp_path, "--format", "csv").out))
    assert [row["saw_other_images"] for row in rows] == ["False", "True", "True"]


def test_prograd_keeps_the_word_that_it_was_trained_beside(tmp_path):
    run_toy("ProGrad", tmp_path, "TRAINER.PROGRAD.TEMPLATE", "a shape, a photo of a {}.")
    loaded = toy_trainer("ProGrad", model_dir=str(tmp_path))
    ours = logits_of(loaded, loaded.test_items()).softmax(1).amax(1)
    assert loaded.prompt_learner.frozen
    assert_close(ours, confidences(tmp_path), atol=1e-5, rtol=0)


def test_prograds_recipe_for_base_classes():
    cfg = build_config(Job("ProGrad", "dtd", overrides=("DATASET.SUBSAMPLE_CLASSES", "base")))
    assert (cfg.DATASET.NUM_SHOTS, cfg.OPTIM.MAX_EPOCH) == (4, 100)


@pytest.mark.parametrize("name", ["CLIPAdapter", "MMRL", "CLIPLoRA"])
def test_a_runs_template_stays_with_its_classes(name, on_vit, tiny_vit, tmp_path, sketches):
    key = f"TRAINER.{name.upper()}.TEMPLATE"
    with pytest.raises(CliptuneError, match="for the class name"):
        toy_trainer(name, key, "a drawing", **on_vit)
    run_toy(name, tmp_path, key, "a drawing of {}.", *FEW_IMAGES, **on_vit)
    with pytest.raises(CliptuneError, match=f"Set {key}"):
        toy_trainer(name, model_dir=str(tmp_path), **on_vit)

    names = toy_trainer("ZeroshotCLIP").dataset.classnames
    answers = [
        Classifier(order, str(tiny_vit), "ViewAverage", tmp_path, options={"N_VIEWS": 1})
        .predict(sketches[0])
        .probability
        for order in (names, names[::-1])
    ]
    assert answers[0] == pytest.approx(answers[1], abs=1e-5)


@pytest.mark.parametrize("method", ["TPT", "TPS"])
def test_with_no_step_it_gives_mmrls_logits(method, on_vit, tmp_path):
    run_toy("MMRL", tmp_path, *FEW_IMAGES, **on_vit)
    start = on_vit | {"model_dir": str(tmp_path)}
    own, idle = (
        toy_trainer("MMRL", **start),
        toy_trainer(method, f"TRAINER.{method}.LR", 0, **start),
    )
    items = own.dataset.test[:2]
    assert_close(logits_of(idle, items), logits_of(own, items), atol=1e-4, rtol=0)


def test_the_order_of_a_stream_counts_only_the_rows_that_there_are(own_folder, tmp_path):
    next((tmp_path / "mine").glob("*/*.png")).write_bytes(b"not a picture")
    run_toy("TDA", tmp_path / "run", "DATASET.SKIP_UNREADABLE", True, **own_folder)
    results = read_results(tmp_path / "run")
    assert results["skipped"] and sorted(results["stream_order"]) == [*range(results["total"])]


@pytest.mark.slow
def test_fitting_forgets_the_updates_of_an_earlier_start(on_vit, tiny_vit, tmp_path, sketches):
    run_toy("CLIPLoRA", tmp_path, "OPTIM.LR", 0.01, *FEW_IMAGES, **on_vit)
    classes, pictures = ["circle", "cross"], [sketches[0], sketches[40]]
    answers = [
        Classifier(classes, str(tiny_vit), "ViewAverage", prompt, options={"N_VIEWS": 1})
        .fit(pictures, classes, epochs=1)
        .predict(pictures[0])
        .probability
        for prompt in (tmp_path, None)
    ]
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("TransCLIP", "TRAINER.TRANSCLIP.GAMMAS", []), ("PromptSRC", "TEST.FINAL_MODEL", "best_val")],
)
def test_a_setting_without_a_meaning_is_refused(name, key, value, on_vit):
    with pytest.raises(CliptuneError, match=key.rpartition(".")[2]):
        toy_trainer(name, key, value, **on_vit)
