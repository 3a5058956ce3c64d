"""StatA, OGA, DOTA, AWT, SOTA and ProKeR against their authors' outputs.

newer_methods.safetensors has a synthetic problem of 10 classes, and under `authors.` what each
method's own code made of it on a CPU, in fp32 and at a logit scale of 100. The commits are
MaxZanella/StatA eea8637, cfuchs2023/OGA b91d449, skylineeeeen/DOTA bc67d44, MCG-NJU/AWT b2b49a8,
Afleve/self-adaptive-Optimal-Transport 4aeb7a4 and ybendou/ProKeR f2ecb3d.
"""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from cliptune import CliptuneError
from cliptune.adaptation import Views
from cliptune.adaptation.start import Start
from cliptune.engine import Examples
from cliptune.prompts import LearnedModel
from cliptune.trainers import proker
from runs import answers, logits_of, run_toy, toy_trainer

PROBLEM = load_file(Path(__file__).with_name("newer_methods.safetensors"))


def on_features(name, problem=PROBLEM, **options):
    class Given(LearnedModel):
        def class_features(self, image_features=None):
            return problem["text"][None]

    pairs = [(f"TRAINER.{name.upper()}.{key}", value) for key, value in options.items()]
    trainer = toy_trainer(name, *(word for pair in pairs for word in pair))
    trainer.clip.logit_scale, trainer.clip.feature_width = 100.0, problem["text"].shape[1]
    trainer.dataset.classnames = list(map(str, range(len(problem["text"]))))
    trainer.start = Start(Given(trainer.clip, trainer.dataset.classnames))
    return trainer


def stream(trainer, views):
    state = trainer.initial_state()
    parts = views.split(trainer.images_a_step)
    return torch.cat([trainer.step(state, Views(part)) for part in parts])


def examples(labels, features):
    return Examples(Views(features[:, None]), labels, [], [])


def our_logits(key, problem=PROBLEM):
    test, (method, _, variant) = problem["test"][:, None], key.partition(".")
    if method == "stata":
        test = test[problem["test.labels"] < 2][:32] if variant == "few_classes" else test
        return on_features("StatA", problem, SOFT_COUNTS=variant == "soft").transduce(Views(test))
    if method == "oga":  # With the large banks, it passes from the ridge to the pseudo-inverse.
        return stream(on_features("OGA", problem, WEIGHT=0.05, CAPACITY=16 if variant else 8), test)
    if method == "dota":
        trainer = on_features("DOTA", problem, RHO=0.05, ETA=0.2)
        return stream(trainer, problem["views"] if variant else test)
    if method == "awt":
        trainer, texts = on_features("AWT", problem), problem["descriptions"]
        trainer.texts = texts, texts.any(-1)
        return trainer.adapt(Views(problem["views"]))
    second = None if variant else problem["second"]
    return on_features("SOTA", problem).transduce(Views(test, second=second))


def fitted_proker(problem=PROBLEM, **options):
    trainer = on_features("ProKeR", problem, KEY_VIEWS=len(problem["shots.views"]), **options)
    trainer.encode_wordings = lambda _: problem["text"]
    trainer.augmented_features = lambda draw: problem["shots.views"][draw]
    trainer.validation_examples = lambda whole: examples(problem["val.labels"], problem["val"])
    chosen = trainer.fit_features(examples(problem["shots.labels"], problem["shots.views"][0]))
    return trainer.model.classify(problem["test"][:, None])[:, 0], chosen


def assert_same(logits, probabilities):
    assert torch.equal(logits.argmax(1), probabilities.argmax(1))
    assert_close(logits.softmax(1), probabilities, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "key",
    [
        *("stata", "stata.soft", "stata.few_classes", "oga", "oga.large"),
        *("dota", "dota.views", "awt", "sota", "sota.alone"),
    ],
)
def test_the_authors_probabilities(key):
    assert_same(our_logits(key), PROBLEM[f"authors.{key}"])


class OnMps(torch.Tensor):
    """As on Apple's GPU: what is made from it stays there until it is moved, and is no float64."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), settings=None):
        made = super().__torch_function__(function, types, arguments, settings)
        if function in (torch.Tensor.to, torch.Tensor.cpu) and made.dtype == arguments[0].dtype:
            return made.as_subclass(torch.Tensor)
        assert not isinstance(made, torch.Tensor) or made.dtype != torch.float64
        return made


def test_proker_makes_no_float64_on_apples_gpu():
    on_mps = {name: values.as_subclass(OnMps) for name, values in PROBLEM.items()}
    logits, chosen = fitted_proker(on_mps | {"test": PROBLEM["test"]})
    assert_close((logits, chosen), fitted_proker())


def test_proker_has_the_authors_scores_at_the_backbones_scale():
    logits, chosen = fitted_proker()
    assert_close(torch.tensor([*chosen.values()]), PROBLEM["authors.proker.chosen"])
    assert_same(logits, (100 * PROBLEM["authors.proker"]).softmax(1))
    logits, _ = fitted_proker(VALIDATION="none")
    assert_same(logits, (100 * PROBLEM["authors.proker.no_search"]).softmax(1))


def test_proker_searches_only_what_was_not_given_and_refuses_too_many_keys(monkeypatch):
    assert fitted_proker(BETA=7.0)[1]["BETA"] == 7
    monkeypatch.setattr(proker, "MAX_KEYS", 100)
    with pytest.raises(CliptuneError, match="these are 120"):
        fitted_proker()


def test_awt_gives_no_weight_to_the_padding_of_a_class_with_fewer_texts():
    trainer, texts = on_features("AWT"), PROBLEM["descriptions"]
    padded = torch.cat([texts, torch.zeros_like(texts[:, :2])], 1)
    trainer.texts = padded, padded.any(-1)
    assert_same(trainer.adapt(Views(PROBLEM["views"])), PROBLEM["authors.awt"])


@pytest.mark.slow
def test_awt_reads_its_descriptions_and_a_changed_file_is_another_run(tmp_path):
    labels, file = toy_trainer("ZeroshotCLIP").dataset.shown_labels, tmp_path / "words.json"
    own = ("TRAINER.AWT.DESCRIPTIONS", file, "TRAINER.AWT.N_DESCRIPTIONS", 2, "TEST.MAX_SAMPLES", 2)
    file.write_text(json.dumps({label.upper(): ["One.", "Two.", "Three."] for label in labels}))
    start = f"a photo of a {labels[0]}."
    assert toy_trainer("AWT", *own).sentences[0] == [start, f"{start} One.", f"{start} Two."]
    run_toy("AWT", tmp_path / "run", *own)
    file.write_text(json.dumps(dict.fromkeys(labels, "Too long. " * 40)))
    assert toy_trainer("AWT", *own).texts[1].all()
    with pytest.raises(CliptuneError, match="descriptions"):
        run_toy("AWT", tmp_path / "run", *own)
    file.write_text(json.dumps(dict.fromkeys(labels[1:], "Other.")))
    with pytest.raises(CliptuneError, match=f"does not describe {labels[0]}"):
        toy_trainer("AWT", *own)
    with pytest.raises(CliptuneError, match="Set its DESCRIPTIONS"):
        toy_trainer("AWT", "TRAINER.AWT.DESCRIPTIONS", "")


@pytest.mark.parametrize("name", ["StatA", "OGA", "DOTA", "SOTA"])
@pytest.mark.parametrize("images", [[0], [0, 1], [0] * 9])
def test_a_few_images_or_copies_of_one_get_finite_answers(name, images):
    trainer = toy_trainer(name)
    assert logits_of(trainer, [trainer.dataset.test[at] for at in images]).isfinite().all()


@pytest.mark.slow
def test_ogas_batches_do_not_follow_the_loaders(tmp_path):
    for size in (3, 32):
        own = ("DATALOADER.TEST.BATCH_SIZE", size, "TRAINER.OGA.BATCH_SIZE", 20)
        run_toy("OGA", tmp_path / str(size), *own, "TEST.MAX_SAMPLES", 60, "TEST.KEEP_LOGITS", True)
    assert answers(tmp_path / "3") == answers(tmp_path / "32")
    assert (tmp_path / "3/logits.npy").read_bytes() == (tmp_path / "32/logits.npy").read_bytes()
