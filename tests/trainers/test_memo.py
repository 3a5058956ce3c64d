"""MEMO against its definition, and the ImageNet classifiers that it tunes."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune import Classifier, CliptuneError
from cliptune.adaptation.augmix import Mix, Operation
from cliptune.adaptation.views import ViewMaker
from cliptune.backbone import Precision
from cliptune.backbone.imagenet_classifier import load_imagenet_classifier
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.engine.run.job import Job
from plain import encode, entropy
from runs import build, logits_of, toy_trainer
from support import SHARED, needs_shared

CPU = Precision("cpu")


@pytest.fixture(scope="module")
def picture():
    coarse = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    return Image.fromarray(coarse).resize((400, 300))


@pytest.fixture
def views_made(monkeypatch):
    """Fills with the result of each call for an image's views."""
    made, pixels = [], ViewMaker.pixels
    monkeypatch.setattr(ViewMaker, "pixels", lambda *given: made.append(pixels(*given)) or made[-1])
    return made


def blended_norm(norm, inputs, _):
    x = inputs[0]
    mean, variance = norm.running_mean, norm.running_var
    if x[:, 0].numel() > 1:
        mean = (16 * mean + x.detach().mean((0, 2, 3))) / 17
        variance = (16 * variance + x.detach().var((0, 2, 3))) / 17
    return F.batch_norm(x, mean, variance, norm.weight, norm.bias)


@pytest.mark.parametrize("steps", [1, 2])
def test_each_step_lowers_the_marginal_entropy_of_new_views(steps, backbone, views_made):
    options = ("TRAINER.MEMO.SELECTION_P", 0.5, "TRAINER.MEMO.LR", 0.01)
    memo = toy_trainer("MEMO", *options, "TRAINER.MEMO.STEPS", steps, backbone=backbone)
    ours = logits_of(memo, [memo.dataset.test[47]])
    assert len(torch.cat(views_made).unique(dim=0)) == 1 + 12 * steps

    model = copy.deepcopy(memo.clip.model)
    classes = memo.clip.logit_scale * encode(model, memo.dataset.classnames)
    for layer in model.visual.requires_grad_().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_hook(blended_norm)

    def logits(pixels):
        return model.encode_image(memo.clip.normalize(pixels), normalize=True) @ classes.T

    for pixels in views_made:
        model.zero_grad()
        p = logits(pixels[1:]).softmax(1)
        entropy(p[entropy(p).argsort()[:6]].mean(0)).backward()
        torch.optim.SGD(model.visual.parameters(), 0.01).step()
    assert_close(ours, logits(views_made[0][:1]).detach(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("operation", ["rotate", "translate_y"])
def test_what_augmix_uncovers_gets_pillows_fill_of_128(operation, views_made, monkeypatch):
    monkeypatch.setattr(Mix, "draw", lambda _: Mix(0.0, [(1.0, [Operation(operation, 0.1)])]))
    white = Image.new("RGB", (32, 32), "white")
    toy_trainer("MEMO").prepare(white)
    moved = {"angle": 3} if operation == "rotate" else {"angle": 0, "translate": (0, -1)}
    expected = np.array(white.rotate(**moved, resample=Image.BILINEAR, fillcolor=128))
    assert expected.min() < 255
    assert np.array_equal(views_made[0][1].permute(1, 2, 0), expected)


@pytest.fixture
def without_downloads(monkeypatch):
    """Both libraries give one small network for any name. `.weights` are those last asked for."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 1000))
    asked = SimpleNamespace(network=network)

    def get_model(_, weights):
        asked.weights = weights
        return network

    def create_model(name, pretrained, **_):  # A model in the cache is asked for by its revision.
        network.pretrained_cfg = timm.get_pretrained_cfg(name).to_dict()
        network.num_classes = network.pretrained_cfg["num_classes"]
        return network

    monkeypatch.setattr(torchvision.models, "get_model", get_model)
    monkeypatch.setattr(timm, "create_model", create_model)
    return asked


def input_of(name, picture):
    model = load_imagenet_classifier(name, CPU)
    pixels = centre_pixels(picture, model.preprocess)
    assert pixels.shape[1:] == model.preprocess.size
    return model.normalize(pixels)


@pytest.mark.slow
def test_every_torchvision_classifier_gets_its_own_test_transform(without_downloads, picture):
    for architecture in torchvision.models.list_models(torchvision.models):
        ours = input_of(f"torchvision/{architecture}", picture)
        assert_close(ours, without_downloads.weights.transforms()(picture), msg=architecture)


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("resnet50", "IMAGENET1K_V1"),
        ("resnet50.IMAGENET1K_V2", "IMAGENET1K_V2"),
        ("vit_h_14", "IMAGENET1K_SWAG_E2E_V1"),
        ("regnet_y_128gf", "IMAGENET1K_SWAG_E2E_V1"),
    ],
)
def test_which_weights_a_torchvision_name_means(name, tag, without_downloads):
    load_imagenet_classifier(f"torchvision/{name}", CPU)
    assert without_downloads.weights.name == tag


@pytest.mark.parametrize(
    "name", ["resnet50", "resnet50.tv_in1k", "convnext_base.fb_in22k_ft_in1k_384"]
)
def test_a_timm_classifier_gets_its_own_test_transform(name, without_downloads, picture):
    settings = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
    assert_close(input_of(f"timm/{name}", picture), timm.data.create_transform(**settings)(picture))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("torchvision/resnot50", "Did you mean 'resnet50'"),
        ("torchvision/vit_h_14.IMAGENET1K_V1", "IMAGENET1K_SWAG_E2E_V1"),
        ("timm/resnet50.a1_in1kk", "Did you mean 'resnet50.a1_in1k'"),
        ("timm/vit_base_patch16_224.augreg_in21k", "21843 outputs"),
    ],
)
def test_a_wrong_name_is_not_blamed_on_the_connection(name, message, without_downloads):
    with pytest.raises(CliptuneError, match=message) as raised:
        load_imagenet_classifier(name, CPU)
    assert "internet" not in str(raised.value)


def test_a_classifier_answers_with_the_outputs_of_the_named_classes(without_downloads, picture):
    memo = Classifier(["goldfish", "tench"], "torchvision/resnet50", "MEMO", options={"STEPS": 0})
    logits = without_downloads.network(without_downloads.weights.transforms()(picture)[None])
    expected = logits[0, [1, 0]].softmax(0).numpy()
    assert memo.predict(picture).probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@needs_shared
def test_memo_on_a_real_imagenet_classifier():
    overrides = ("TRAINER.MEMO.N_VIEWS", 8, "TRAINER.MEMO.SELECTION_P", 0.5)
    job = Job(
        "MEMO",
        "imagenet_a",
        root=str(SHARED / "data"),
        backbone="timm/resnet18.a1_in1k",
        overrides=overrides,
    )
    try:
        memo = build(job)
    except CliptuneError as error:
        pytest.skip(str(error))
    items = memo.dataset.test[::20]
    logits = logits_of(memo, items)
    assert logits.shape == (10, 200)
    assert (logits.argmax(1) == torch.tensor([item.label for item in items])).sum() >= 7
