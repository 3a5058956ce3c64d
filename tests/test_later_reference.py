"""The later methods against their authors' outputs, on a tiny ViT and on synthetic features."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torch.testing import assert_close

from cliptune.adaptation import Views, entropy, marginal_entropy, most_confident
from cliptune.adaptation.start import Start
from cliptune.classifier.model.method import build_method
from cliptune.data.collection import Item
from cliptune.engine import Examples
from cliptune.prompts import LearnedModel, unit
from cliptune.trainers import tip_adapter
from cliptune.trainers.adapt import Gaussians
from cliptune.trainers.promptsrc import epoch_weights
from cliptune.trainers.transclip import Mixture, nearest
from support import SHARED, needs_shared

pytestmark = needs_shared
LATER = SHARED / "reference/later"
TRAINERS = {
    **{"language": "IVLP", "ivlp": "IVLP", "vpt": "VPT", "vpt_shallow": "VPT", "maple": "MaPLe"},
    **{"maple_5ctx": "MaPLe", "promptsrc": "PromptSRC", "mmrl": "MMRL"},
}


def same(ours, theirs, tolerance=1e-4):
    assert_close(
        torch.as_tensor(ours).detach().reshape(theirs.shape),
        theirs,
        atol=tolerance,
        rtol=0,
        check_dtype=False,
    )


def same_gradient(ours, theirs):
    assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


def under(prefix, tensors):
    return {
        key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
    }


def reference(name):
    """The tensors, and the metadata."""
    with safe_open(LATER / f"{name}.safetensors", "pt") as file:
        metadata = {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
    return load_file(LATER / f"{name}.safetensors"), metadata


def on_the_vit(method, fast=True, **options):
    """A trainer whose every epoch is one step on the reference's six pictures."""
    about = json.loads((LATER / "pictures/classes.json").read_text())
    pictures = [LATER / "pictures" / name for name in about["pictures"]]
    settings = {"MODEL.BACKBONE.NAME": str(LATER / "vit"), "MODEL.FAST_PATH": fast}
    settings |= {"INPUT.TRANSFORMS": (), "DATALOADER.TRAIN_X.BATCH_SIZE": 6}
    examples = [Item(path, (label,)) for path, label in zip(pictures, about["labels"], strict=True)]
    return build_method(method, about["classnames"], options, settings, examples=examples)


@pytest.fixture(scope="module")
def batch():
    plain, _ = reference("zero_shot")
    return plain["pixels"], plain["labels"]


def check_step(trainer, batch, theirs):
    images, labels = batch
    same(trainer.model_inference(images), theirs["logits"])
    loss = trainer.loss(images, labels)
    same(loss, theirs["loss"])
    gradients, named = trainer.gradients(loss), dict(trainer.model.named_parameters())
    assert named.keys() == under("grad.", theirs).keys()
    for key, gradient in under("grad.", theirs).items():
        same_gradient(gradients[named[key]], gradient)
    if "image_features" in theirs:
        encode = getattr(trainer.model, "both_features", lambda x: [trainer.model.encode_images(x)])
        same(encode(images)[0], theirs["image_features"])
        same(trainer.model.class_features(), unit(theirs["text_features"]))


def test_the_plain_model(batch):
    trainer, (theirs, _) = on_the_vit("ZeroshotCLIP"), reference("zero_shot")
    pictures = [trainer.prepare(trainer.dataset.read(item)) for item in trainer.dataset.train_x]
    same(trainer.clip.normalize(torch.stack(pictures)), theirs["pixels"])
    same(trainer.clip.encode_images(batch[0]), theirs["image_features"])
    same(trainer.model_inference(batch[0]), theirs["logits"])


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("name", TRAINERS)
def test_deep_prompts(name, fast, batch):
    theirs, about = reference(name)
    options = {key: value for key, value in about["settings"].items() if key.isupper()}
    options |= {f"OPTIM.{key}": value for key, value in about["optimiser"].items()}
    trainer = on_the_vit(TRAINERS[name], fast, **options)
    if "initial_ctx" in theirs:
        same(trainer.model.state_dict()["prompt_learner.ctx"], theirs["initial_ctx"])
    trainer.load_model(LATER / f"{name}_run")
    if name == "mmrl":
        assert not trainer.model.mixes  # These are no benchmark's classes.
        trainer.model.mixes = True
    check_step(trainer, batch, theirs)
    if name == "mmrl":
        trainer.model.mixes = False
        same(trainer.model_inference(batch[0]), theirs["logits.class_token"])
    if name == "promptsrc":
        same(trainer.anchors, theirs["frozen.text_features"])
    if fast:
        trainer.before_train()
        epochs = list(trainer.epochs())
        same([epoch["lr"] for epoch in epochs], theirs["training.lr"], 1e-9)
        same([epoch["loss"] for epoch in epochs], theirs["training.loss"])
        assert_close(
            dict(trainer.model.state_dict()), under("training.final.", theirs), atol=1e-4, rtol=0
        )
        same(trainer.model_inference(batch[0]), theirs["training.logits"])


def test_promptsrcs_weights():
    for name, theirs in under("aggregation.", reference("promptsrc")[0]).items():
        epochs, mean, std = (int(part.lstrip("epochsmantd")) for part in name.split("_"))
        same(epoch_weights(epochs, mean, std), theirs, 1e-6)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("method", "name", "place"),
    [
        ("CLIP_Adapter", "clip_adapter", ""),
        ("CLIPLoRA", "clip_lora", "vitb16/caltech101/1shots/seed1"),
    ],
)
def test_adapters(method, name, place, fast, batch):
    trainer = on_the_vit(method, fast)
    trainer.load_model(LATER / f"{name}_run" / place)
    check_step(trainer, batch, reference(name)[0])


@pytest.mark.parametrize("name", [*TRAINERS, "clip_adapter", "prograd"])
def test_the_authors_files_start_another_method_by_their_keys_alone(name, batch):
    theirs, trainer = reference(name)[0], on_the_vit("TDA")
    trainer.load_model(LATER / f"{name}_run")
    model = trainer.start.learner
    logits = model.classify(model.encode_images(batch[0])[:, None])
    same(logits, theirs["logits.class_token" if name == "mmrl" else "logits"])


@pytest.mark.parametrize(
    ("case", "options"),
    [("agree", {}), ("conflict", {}), ("conflict_lambda08_t2", {"LOSS.LAMBDA": 0.8, "LOSS.T": 2})],
)
def test_prograd(case, options, batch):
    theirs, trainer = reference("prograd")[0], on_the_vit("ProGrad", **options)
    same(trainer.prompt_learner.ctx, theirs["initial_ctx"])
    trainer.load_model(LATER / "prograd_run")
    same(trainer.model_inference(batch[0]), theirs["logits"])
    metrics = trainer.forward_backward({"img": batch[0], "label": theirs[f"{case}.labels"]})
    same(metrics["loss"], theirs[f"{case}.loss.cross_entropy"])
    same_gradient(trainer.prompt_learner.ctx.grad, theirs[f"{case}.grad"])


@pytest.mark.parametrize("picture", [0, 1])
def test_promptalign(picture):
    theirs, about = reference("promptalign")
    theirs = {key: value[picture] for key, value in theirs.items()}
    options = {f"TPT.{key}": value for key, value in about["settings"].items()}
    for name in ("means", "vars"):
        options[f"TPT.VIS_{name}"] = LATER / f"promptalign_statistics/ImgNetpre_vis_{name}.pt"
    trainer = on_the_vit("PromptAlign", **options)
    trainer.load_model(LATER / "maple_run")
    features = trainer.start.learner.encode_images(trainer.clip.normalize(theirs["views"]))
    maker = mock.Mock(pixels=lambda _: theirs["views"])
    views = Views(features[None], [Image.fromarray(np.zeros((1, 1), np.uint8))], maker)

    episode = trainer.reset(views)
    kept = most_confident(episode.untuned_logits, 0.1)
    same(episode.untuned_logits, theirs["before"])
    same(kept, theirs["selected"], 0)
    logits, inputs = episode.logits_and_block_inputs(kept)
    same(marginal_entropy(logits), theirs["loss.entropy"])
    same(torch.stack(inputs).mean(1), theirs["means"])
    same(torch.stack(inputs).var(1, correction=0), theirs["variances"])
    same(trainer.loss(episode, kept), theirs["loss"])

    # A prompt's token is the same in every image, so it differs from the source's mean by rounding
    # alone, whose sign is its gradient. Rounding varies by machine: here it is given their signs.
    source = trainer.source_statistics[0][:2, -2:]
    noise = theirs["means"][:2, -2:] - source
    assert noise.abs().max() < 1e-6
    source.copy_(torch.stack(inputs).detach()[:2, 0, -2:] - 2e-6 * noise.sign())
    loss = trainer.loss(episode, kept)
    same(loss, theirs["loss"])
    episode.step(loss)
    for key, parameter in episode.module.named_parameters():
        same_gradient(parameter.grad, theirs[f"grad.{key}"])
        same(parameter, theirs[f"tuned.{key}"], 1e-3)
    same(trainer.adapt(views), theirs["logits"], 2e-2)
    trainer.options = replace(trainer.options, LR=5e-4)
    same(trainer.adapt(views), theirs["lr5e-4.logits"], 2e-2)


# On features


@pytest.fixture(scope="module")
def problem():
    return reference("features")[0]


def on_features(method, problem, **options):
    class Given(LearnedModel):
        def class_features(self, image_features=None):
            return problem["text"][None]

    names = list("abcdefghij")
    trainer = on_the_vit(method, **options)
    trainer.dataset.classnames, trainer.clip.feature_width = names, 32
    trainer.start = Start(Given(trainer.clip, names))
    return trainer


def views_of(problem, prefix):
    return problem["views"] if prefix else problem["test"][:, None]


def examples(problem, name):
    return Examples(Views(problem[name][:, None]), problem[f"{name}.labels"], [], [])


def stream(trainer, views):
    state = trainer.initial_state()
    return torch.cat([trainer.step(state, Views(one[None])) for one in views]), state


@pytest.mark.parametrize("prefix", ["", "views."])
def test_tda(problem, prefix):
    theirs, trainer, views = (
        reference("tda")[0],
        on_features("TDA", problem),
        views_of(problem, prefix),
    )
    logits, banks = stream(trainer, views)
    pooled = trainer.pooled(Views(views))
    same(logits, theirs[f"{prefix}logits"])
    same(entropy(pooled.log_probabilities), theirs[f"{prefix}entropy"])
    for bank, name in zip(banks, ("positive", "negative"), strict=True):
        images = torch.cdist(bank["features"], pooled.features[None]).argmin(-1)
        held = images.where(bank.filled, -1)
        assert torch.equal(held.sort().values, theirs[prefix + name].sort().values)
    if not prefix:
        alone = on_features("TDA", problem, NEGATIVE_CAPACITY=0)
        same(stream(alone, views)[0], theirs["positive_only.logits"])


@pytest.mark.parametrize("prefix", ["", "views."])
def test_adapt(problem, prefix):
    theirs, views = under(prefix, reference("adapt")[0]), views_of(problem, prefix)
    capacity = {"CAPACITY": 2} if prefix else {}
    for key, stale in (("online", False), ("online_original", True)):
        with mock.patch.object(
            Gaussians, "factorise", autospec=True, side_effect=Gaussians.factorise
        ) as entered:
            ours, _ = stream(on_features("ADAPT", problem, STALE_FEATURE=stale, **capacity), views)
        same(ours, theirs[key], 1e-3)
        assert entered.call_count == theirs["entered"].sum()
    with mock.patch.object(
        Gaussians, "factorise", autospec=True, side_effect=Gaussians.factorise
    ) as fitted:
        ours = on_features("TransductiveADAPT", problem, **capacity).transduce(Views(views))
    same(ours, theirs["transductive"], 1e-3)
    same(fitted.call_args.args[0].means, theirs["transductive_means"])


def test_transclip(problem):
    theirs, features = reference("transclip")[0], problem["test"]
    log_prior = (100 * features @ problem["text"].T).log_softmax(1)
    same(Mixture(features, log_prior, 1, 3).update_labels().exp(), theirs["first_round"])
    mixture = Mixture(features, log_prior, 1, 3)
    mixture.solve()
    same(mixture.means, theirs["means"])
    same(mixture.variance, theirs["variance"])
    trainer = on_features("TransCLIP", problem)
    same(trainer.transduce(Views(features[:, None])).exp(), theirs["soft_labels"])

    mixture = Mixture(features, log_prior, 0.5, 3)
    mixture.add_shots(problem["shots"], problem["shots.labels"])
    found = torch.stack([mixture.solve(gamma).exp() for gamma in trainer.options.GAMMAS])
    same(found, theirs["few_shot.soft_labels"])
    answers = found[:, nearest(problem["val"], features, 1)[1][:, 0]].argmax(-1)
    same((answers == problem["val.labels"]).sum(1), theirs["few_shot.val_correct"], 0)

    trainer = on_features("TransCLIP", problem, **{"DATASET.NUM_SHOTS": 4})
    trainer.dataset.train_x, trainer.dataset.val = "shots", "val"
    trainer.features_of = lambda name: examples(problem, name)
    same(trainer.transduce(Views(features[:, None])).exp(), theirs["few_shot.soft_labels"][0])


@pytest.fixture
def fitted(problem, monkeypatch):
    def fit(method, val, **options):
        trainer = on_features(method, problem, **options)
        trainer.augmented_features = lambda draw: problem["shots.views"][draw % 10]
        trainer.validation_examples = lambda whole: val
        trainer.fit_features(examples(problem, "shots"))
        return trainer

    monkeypatch.setattr(tip_adapter, "template_features", lambda *_: problem["text"])
    return fit


def test_tip_adapter(problem, fitted):
    theirs, val = reference("tip_adapter")[0], examples(problem, "val")
    trainer = fitted("TipAdapter", None)
    same(trainer.model.keys, theirs["keys"])
    same(trainer.model.classify(problem["val"]), theirs["val_logits"])
    same(trainer.search(val), theirs["search"], 0)
    model = fitted("TipAdapter", val).model
    same([model.beta, model.alpha], torch.stack([theirs["beta"], theirs["alpha"]]).flatten())
    same(model.classify(problem["test"]), theirs["logits"])

    model = fitted("TipAdapterF", None).model
    same(model.keys, theirs["finetuned.keys"])
    same(model.classify(problem["test"]), theirs["finetuned.logits"])
