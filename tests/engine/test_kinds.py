"""The seams: deep and visual prompts, a checkpoint's kind, and one method as another's start."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import cliptune
from cliptune.adaptation import marginal_entropy, most_confident
from cliptune.backbone import load_clip
from cliptune.engine import OnlineTrainer, PromptTrainer, TransductiveTrainer
from cliptune.errors import CliptuneError
from cliptune.prompts import PromptModule, Prompts, context_prompts, unit
from runs import answers, logits_of, run_toy, toy_trainer
from transformers_models import save_tiny

NAMES = ["cat", "sea lion", "circle"]


class TwoSidedPrompt(PromptModule):
    def __init__(self, clip, classnames):
        super().__init__(clip, classnames, context_prompts(clip, classnames, 2, "end", False))
        self.two_sided = nn.Parameter(0.1 * torch.randn(1, 2, 2, clip.text.width))
        self.coupling = nn.Linear(clip.text.width, clip.image_width)

    @classmethod
    def holds(cls, weights):
        return "two_sided" in weights

    def prompts(self, image_features=None):
        return Prompts(self.two_sided, self.coupling(self.two_sided))


class TwoSided(PromptTrainer):
    def build_prompt(self):
        return TwoSidedPrompt(self.clip, self.dataset.classnames)


class Listener(OnlineTrainer):
    """Its start's answers. It notes what it was shown."""

    def initial_state(self):
        self.shown = []
        return self.shown

    def step(self, state, views):
        state.append(views.raw_features[0, 0])
        return self.untuned_logits(views)[:, 0]


class Onlooker(TransductiveTrainer):
    def transduce(self, views):
        return self.untuned_logits(views)[:, 0]


@pytest.fixture(scope="module", params=["clip", "siglip"])
def tiny(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, save_tiny(request.param, folder)[0]


def by_hand(theirs, clip, module, images):
    """In transformers' own layers, with each prompt written where the definition puts it."""
    text, image = (prompt[0] for prompt in module.prompts())
    tower = theirs.vision_model
    x = torch.cat([tower.embeddings(images), image[:1].expand(len(images), -1, -1)], 1)
    x = getattr(tower, "pre_layrnorm", nn.Identity())(x)
    inputs = []
    for index, layer in enumerate(tower.encoder.layers):
        if index == 1:
            x = torch.cat([x[:, :-2], image[1:].expand(len(images), -1, -1)], 1)
        inputs.append(x)
        x = layer(x, None)
    x = tower.post_layernorm(x[:, :-2])
    is_clip = hasattr(theirs, "visual_projection")
    image_features = theirs.visual_projection(x[:, 0]) if is_clip else tower.head(x)

    def write(vectors, x):
        return torch.cat([x[:, :first], vectors.expand(len(x), -1, -1), x[:, first + 2 :]], 1)

    tower, first = theirs.text_model, int(is_clip)
    with (
        tower.embeddings.token_embedding.register_forward_hook(lambda _, __, x: write(text[0], x)),
        tower.encoder.layers[0].register_forward_hook(lambda _, __, x: write(text[1], x)),
    ):
        classes = theirs.get_text_features(clip.text.padded(module.tokens).clamp(min=0))
    return image_features, unit(classes.pooler_output), inputs


@pytest.mark.parametrize("fast", [True, False])
def test_deep_prompts_equal_their_definition(tiny, fast):
    clip, images = load_clip(tiny[0], fast=fast), torch.randn(3, 3, 32, 32)
    module = TwoSidedPrompt(clip, NAMES)

    def with_gradients(image_features, classes, inputs):
        loss = (unit(image_features) @ classes.T).square().sum()
        return image_features, classes, inputs, torch.autograd.grad(loss, [*module.parameters()])

    seen = []
    features = clip.encode_images(images, module.image_prompts(), lambda _, x: seen.append(x))
    ours = with_gradients(features, module()[0], seen[:-1])
    assert_close(ours, with_gradients(*by_hand(tiny[1], clip, module, images)), atol=1e-4, rtol=0)


def test_many_images_with_a_prompt_each_go_through_in_chunks(tiny, monkeypatch):
    clip, images = load_clip(tiny[0]), torch.randn(5, 3, 32, 32)
    prompts = torch.randn(5, 2, 3, clip.image_width, requires_grad=True)

    def run():
        features = clip.encode_images(images, prompts)
        return features, torch.autograd.grad(features.square().sum(), prompts)

    together = run()
    monkeypatch.setattr("cliptune.backbone.image_model.GRADIENT_CHUNK", 0)
    assert_close(run(), together, atol=1e-4, rtol=1e-4)


def test_a_resnet_refuses_image_prompts_before_any_work(register):
    register(TwoSided)
    with pytest.raises(CliptuneError, match="no transformer blocks"):
        toy_trainer("TwoSided")


@pytest.mark.slow
def test_tpt_tunes_all_of_a_deep_prompt_and_resets_it(register, tiny_vit, tmp_path):
    register(TwoSided)
    run_toy("TwoSided", tmp_path, backbone=str(tiny_vit))
    tpt = toy_trainer(
        "TPT", "TRAINER.TPT.SELECTION_P", 0.3, backbone=str(tiny_vit), model_dir=tmp_path
    )
    clip, item = tpt.clip, tpt.dataset.test[3]
    ours = logits_of(tpt, [tpt.dataset.test[50], item])[1]

    module = copy.deepcopy(tpt.start.learner, {id(clip): clip}).requires_grad_()
    images = clip.normalize(tpt.view_maker.pixels(tpt.dataset.read(item)))

    def logits():
        return clip.logits(unit(clip.encode_images(images, module.image_prompts())), module()[0])

    before = logits()
    marginal_entropy(before[most_confident(before, 0.3)]).backward()
    assert all(parameter.grad.any() for parameter in module.parameters())
    torch.optim.AdamW(module.parameters(), 0.005).step()
    assert_close(ours, logits()[0], atol=1e-2, rtol=0)
    assert (ours - before[0]).abs().max() > 0.1


@pytest.mark.parametrize("source", ["ZeroshotCLIP", "CoOp", "CoCoOp", "LinearProbe", "TwoSided"])
def test_any_model_can_start_each_kind(register, tiny_vit, tmp_path, source):
    for kind in (TwoSided, Listener, Onlooker):
        register(kind)
    flags = {"backbone": str(tiny_vit)}
    learned = toy_trainer(source, "TEST.NO_TEST", True, folder=tmp_path, **flags)
    learned.train()
    items = learned.dataset.test[::40]
    expected = logits_of(learned, items).log_softmax(1)
    flags["model_dir"] = tmp_path if learned.trains else ""
    for name in ("ViewAverage", "Listener", "Onlooker"):
        started = toy_trainer(name, f"TRAINER.{name.upper()}.N_VIEWS", 1, **flags)
        assert_close(logits_of(started, items).log_softmax(1), expected, atol=1e-4, rtol=1e-4)
    if source == "LinearProbe":
        with pytest.raises(CliptuneError, match="no prompt to tune"):
            logits_of(toy_trainer("TPT", **flags), items)


@pytest.mark.slow
def test_a_stream_is_shuffled_by_the_seed_and_its_answers_return_to_their_images(
    register, tmp_path
):
    register(Listener)
    run_toy("ZeroshotCLIP", tmp_path / "plain", "TEST.MAX_SAMPLES", -1)
    orders = []
    for seed in (1, 1, 2):
        folder = tmp_path / str(len(orders))
        settings = ("TEST.MAX_SAMPLES", -1, "TRAINER.LISTENER.N_VIEWS", 1)
        trainer = toy_trainer("Listener", *settings, seed=seed, folder=folder)
        trainer.test()
        listed = trainer.features_of(trainer.dataset.test).views.raw_features[:, 0]
        orders.append((unit(torch.stack(trainer.shown)) @ unit(listed).T).argmax(1).tolist())
        assert answers(folder) == answers(tmp_path / "plain")
    assert orders[0] == orders[1] != orders[2] != sorted(orders[2]) == list(range(200))
    assert trainer.results["evaluation"] == "stream"


def test_an_online_classifier_remembers_until_it_is_reset(register, sketches):
    @register
    class Counter(OnlineTrainer):
        def initial_state(self):
            return []

        def step(self, state, views):
            state.append(views)
            return F.one_hot(torch.tensor([len(state) - 1]), 3).float()

    classifier = cliptune.Classifier(NAMES, "toy", "Counter")
    assert [one.label for one in classifier.predict(sketches[:2])] == [0, 1]
    assert classifier.predict(sketches[0]).label == 2
    classifier.reset()
    assert classifier.predict(sketches[0]).label == 0
