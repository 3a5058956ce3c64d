"""Middle blocks and second encoders, against their own libraries."""

import shutil
from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune import Classifier, CliptuneError
from cliptune.backbone import load_clip
from cliptune.backbone.image_only import load_image_only
from release.frozen import RELEASES
from transformers_models import PIXELS, save_tiny, save_tiny_dino

PICTURES = torch.randint(256, (3, 3, 32, 32), generator=torch.Generator().manual_seed(0))


def as_input(size, mean=PIXELS["image_mean"], std=PIXELS["image_std"]):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (mean, std))
    return F.interpolate((PICTURES / 255 - mean) / std, size, mode="bilinear")


@pytest.mark.parametrize("kind", ["clip", "siglip"])
@pytest.mark.parametrize("fast", [True, False])
@torch.no_grad()
def test_middle_blocks_are_transformers_hidden_states(kind, fast, tmp_path, monkeypatch):
    monkeypatch.setattr("cliptune.backbone.image_model.CPU_CHUNK", 0.05)  # Two pictures.
    model, *_ = save_tiny(kind, tmp_path)
    clip = load_clip(tmp_path, fast=fast)
    states = []
    for layer in model.vision_model.encoder.layers:
        layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
    model.vision_model(as_input(32))
    embedding, *blocks = clip.encode_with_blocks(clip.normalize(PICTURES), clip.middle_blocks)
    assert_close(blocks, [states[1].mean(1), states[2].mean(1)], atol=1e-4, rtol=0)
    assert_close(embedding, clip.encode_pixels(PICTURES), atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_second_encoder_has_its_own_size_mean_and_spread(toy, tmp_path):
    tokens = save_tiny_dino(tmp_path)(as_input(40)).last_hidden_state
    ours = load_image_only(str(tmp_path), toy).encode_pixels(PICTURES)
    assert_close(ours, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-4, rtol=0)
    assert toy.middle_blocks == ()


@torch.no_grad()
def test_convolutional_networks_of_both_libraries(toy, tmp_path, monkeypatch):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    transformers.ConvNextImageProcessorPil(size=48, **PIXELS).save_pretrained(tmp_path)
    expected = model.resnet(as_input(48)).pooler_output.flatten(1)
    assert_close(load_image_only(str(tmp_path), toy).encode_pixels(PICTURES), expected)

    model = timm.create_model("test_resnet", num_classes=0).eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    own = model.pretrained_cfg
    expected = model(as_input(own["input_size"][1:], own["mean"], own["std"]))
    assert_close(load_image_only("timm/test_resnet", toy).encode_pixels(PICTURES), expected)


def test_an_encoder_with_weights_missing_or_none_at_all_is_refused(toy, tmp_path):
    with pytest.raises(CliptuneError, match="as an image encoder"):
        load_image_only(str(tmp_path), toy)
    save_tiny_dino(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(CliptuneError, match="lacks some of its weights"):
        load_image_only(str(tmp_path), toy)


def save_vit(kind, folder, **settings):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 8, "image_size": 32, "patch_size": 8}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **sizes, **settings)
    )
    for weight in model.parameters():  # Fresh tokens are all alike.
        weight.data.add_(0.1 * torch.randn_like(weight))
    model.save_pretrained(folder)
    transformers.ViTImageProcessorPil(size=32, **PIXELS).save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("vit", {}),
        ("vit_mae", {}),
        ("deit", {}),
        ("dinov2_with_registers", {"num_register_tokens": 4}),
        ("dinov3_vit", {"num_register_tokens": 2}),
    ],
)
@torch.no_grad()
def test_the_mean_token_is_of_all_the_patches_and_nothing_else(kind, settings, toy, tmp_path):
    model = save_vit(kind, tmp_path, **settings)
    model.config.mask_ratio = 0.0
    tokens = model(as_input(32)).last_hidden_state
    encoder, state = load_image_only(str(tmp_path), toy), torch.get_rng_state()
    expected = torch.cat([tokens[:, 0], tokens[:, -16:].mean(1)], 1)
    assert_close(encoder.encode_pixels(PICTURES), expected)
    assert torch.equal(torch.get_rng_state(), state)


@torch.no_grad()
def test_a_classifier_of_format_2_keeps_the_registers_that_it_was_fitted_on(tmp_path, monkeypatch):
    """The frozen one, whose encoder gains two registers. They are zero, so its sum stays."""
    monkeypatch.chdir(shutil.copytree(RELEASES[2], tmp_path / "v3"))
    plain = transformers.Dinov2Model.from_pretrained("tiny/dino")
    settings = plain.config.to_diff_dict() | {"num_register_tokens": 2}
    del settings["model_type"]
    model = transformers.Dinov2WithRegistersModel(
        transformers.Dinov2WithRegistersConfig(**settings)
    )
    model.load_state_dict(plain.state_dict(), strict=False)
    model.embeddings.register_tokens.zero_()
    model.save_pretrained("tiny/dino")
    pictures = sorted(Path("pictures/test").glob("*/0.png"))

    def answers(classifier):
        return [one.logits for one in classifier.predict(pictures)]

    Classifier.load("fitted/two_encoders").save("again.pt")
    ours = [answers(Classifier.load(path)) for path in ("fitted/two_encoders", "again.pt")]

    def as_released(encoder, images):
        tokens = encoder.model(pixel_values=images).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    monkeypatch.setattr("cliptune.backbone.image_only._Tokens.forward", as_released)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert_close(ours, [answers(Classifier.load("fitted/two_encoders"))] * 2)


def test_an_encoder_that_draws_at_random_is_refused(toy, monkeypatch):
    model = timm.create_model("test_resnet", num_classes=0)
    model.register_forward_hook(lambda _, __, features: F.dropout(features))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    with pytest.raises(CliptuneError, match="other features each time"):
        load_image_only("timm/test_resnet", toy)
