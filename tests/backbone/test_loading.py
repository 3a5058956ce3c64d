import hashlib
import json
import shutil
from unittest import mock

import huggingface_hub as hub
import open_clip
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close

from cliptune.backbone import Precision, load_clip, loading
from cliptune.errors import CliptuneError
from cliptune.prompts.learner import PromptLearner, initial_context
from cliptune.prompts.templates import template_features

TEXT = {"width": 64, "heads": 1, "layers": 2}
VISION = {
    "vit": {"image_size": 32, "patch_size": 8, "width": 64, "layers": 3},
    "resnet": {"image_size": 64, "layers": [1, 2, 1, 1], "width": 8},
}


def small_model(vision, **settings):
    torch.manual_seed(0)
    model = open_clip.CLIP(32, VISION[vision], TEXT, **{"quick_gelu": True, **settings}).eval()
    with torch.no_grad():  # Fresh biases and batch norms are too plain to show a mistake.
        for name, value in model.state_dict().items():
            if "bias" in name or "bn" in name or "running" in name:
                value.copy_(torch.rand(value.shape) + (0.5 if "var" in name else -0.2))
    return model


def assert_same_model(clip, model):
    images = torch.randn(3, 3, *clip.preprocess.size)
    text = model.encode_text(open_clip.tokenize(["a cat.", "a sea lion."]), normalize=True)
    assert_close(clip.encode_images(images), model.encode_image(images), atol=1e-5, rtol=1e-4)
    assert_close(template_features(clip, ["a {}."], ["cat", "sea_lion"]), text)


@pytest.mark.parametrize("quick_gelu", [True, False])
@pytest.mark.parametrize("vision", VISION)
def test_fast_towers_equal_open_clips_and_leave_the_callers_model_alone(vision, quick_gelu):
    model = small_model(vision, quick_gelu=quick_gelu).train()
    clip = load_clip(model)
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())
    assert_same_model(clip, model.eval())


class LikeOpenAIs(torch.nn.Module):
    """The same weights under the same names, with the three extra entries of OpenAI's archives."""

    def __init__(self, model):
        super().__init__()
        extras = {
            name: torch.tensor(1) for name in ("input_resolution", "context_length", "vocab_size")
        }
        for key, value in {**model.state_dict(), **extras}.items():
            *path, name = key.split(".")
            holder = self
            for part in path:
                if not hasattr(holder, part):
                    holder.add_module(part, torch.nn.Module())
                holder = getattr(holder, part)
            holder.register_buffer(name, value)

    def forward(self, x):
        return x


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("vision", VISION)
def test_openais_archives_by_path_by_name_and_in_memory(tmp_path, monkeypatch, vision):
    model = small_model(vision)
    archive = tmp_path / ".cache" / "clip" / "ViT-L-14-336px.pt"
    archive.parent.mkdir(parents=True)
    torch.jit.script(LikeOpenAIs(model)).save(archive)
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (str(archive), "ViT-L/14@336px", LikeOpenAIs(model)):
        assert_same_model(load_clip(source), model)


@pytest.mark.parametrize(
    ("name", "architecture", "tag", "quick_gelu"),
    [
        *((name, built, "openai", True) for name, built in loading.OPENAI_ARCHITECTURES.items()),
        ("ViT-B-32/laion2b_s34b_b79k", "ViT-B-32", "laion2b_s34b_b79k", False),
        ("ViT-B-32/openai", "ViT-B-32", "openai", True),
        ("hf-hub:org/repo", "hf-hub:org/repo", None, False),
    ],
)
def test_what_is_asked_of_open_clip(monkeypatch, tmp_path, name, architecture, tag, quick_gelu):
    asked = []

    def offline(*arguments, **settings):
        asked.append((arguments, settings, hub.constants.HF_HUB_OFFLINE))
        raise RuntimeError("no network")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(open_clip, "create_model", offline)
    with pytest.raises(CliptuneError, match=r"(?s)no network.*open_clip_config\.json"):
        load_clip(name)
    (arguments, settings, was_offline), again = asked
    assert was_offline and again == (arguments, settings, hub.constants.HF_HUB_OFFLINE)
    assert arguments == (architecture, tag) and settings["require_pretrained"]
    assert (
        architecture.endswith("-quickgelu") or settings.get("force_quick_gelu", False)
    ) == quick_gelu
    assert tag is None or open_clip.is_pretrained_cfg(architecture, tag)


def test_a_folder_without_weights_is_never_a_random_model(tmp_path):
    shutil.copy(loading.TOY_FOLDER / "open_clip_config.json", tmp_path)
    with pytest.raises(CliptuneError, match="Cannot load the weights"):
        load_clip(str(tmp_path))


def test_other_weights_are_not_taken_for_openais(tmp_path):
    torch.save(small_model("vit", quick_gelu=False).state_dict(), tmp_path / "other.bin")
    with pytest.raises(CliptuneError, match="do not say what model"):
        load_clip(tmp_path / "other.bin")
    with pytest.raises(CliptuneError, match="does not hold the weights"):
        load_clip(torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("text", "causal"),
    [
        ({"no_causal_mask": True, "pool_type": "last", "context_length": 16}, False),
        ({"qk_norm": True}, False),
        ({"proj_bias": True, "ls_init_value": 0.5}, True),
    ],
)
def test_other_text_towers(tmp_path, text, causal):
    settings = {"embed_dim": 32, "vision_cfg": VISION["vit"], "text_cfg": TEXT | text}
    model = open_clip.CustomTextCLIP(**settings).eval()
    save_file(model.state_dict(), tmp_path / "open_clip_model.safetensors")
    config = {"model_cfg": settings | {"custom_text": True}, "preprocess_cfg": {"mean": [0.5] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))

    clip = load_clip(str(tmp_path))
    learner = PromptLearner(clip, ["cat", "sea lion"], initial_context(clip, 4, "a photo of a"))
    tokens = open_clip.tokenize(
        ["a photo of a cat.", "a photo of a sea lion."], model.context_length
    )
    assert clip.text.is_causal == causal
    assert clip.preprocess.mean == (0.5, 0.5, 0.5)
    assert_close(learner()[0], model.encode_text(tokens, normalize=True))


@pytest.mark.parametrize(
    ("asked", "device", "used"),
    [
        ("fp16", "cpu", "fp32"),
        ("amp", "cpu", "fp32"),
        ("bf16", "cpu", "bf16"),
        ("amp", "cuda", "fp16"),
        ("fp32", "cuda", "fp32"),
    ],
)
def test_precision(asked, device, used):
    assert Precision.choose(asked, torch.device(device)).name == used


def test_the_fingerprint_follows_weights_and_activation():
    changed = small_model("vit")
    changed.visual.proj.data[0, 0] += 1e-3
    models = [small_model("vit"), small_model("vit"), changed, small_model("vit", quick_gelu=False)]
    first, again, *others = (load_clip(model).fingerprint for model in models)
    assert first == again and first not in others


ON_THE_HUB = ["org/repo", "hf-hub:org/repo", "ViT-B-32/laion2b_s34b_b79k"]


@pytest.mark.parametrize("name", ON_THE_HUB)
@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (hub.errors.GatedRepoError, "gated. Accept its terms"),
        (hub.errors.RepositoryNotFoundError, "no public model.*Check the spelling"),
        (hub.errors.LocalEntryNotFoundError, "Connect to the internet"),
    ],
)
def test_the_hubs_refusals_are_told_apart(name, kind, advice, monkeypatch):
    def refuse(*_, **__):
        is_an_answer = issubclass(kind, hub.errors.HfHubHTTPError)
        raise kind("401 Client Error.", **{"response": mock.Mock()} if is_an_answer else {})

    monkeypatch.setattr("cliptune.backbone.hub.snapshot_download", refuse)
    monkeypatch.setattr(open_clip.pretrained, "hf_hub_download", refuse)
    with pytest.raises(CliptuneError, match=advice):
        load_clip(name)


@pytest.mark.parametrize("name", ON_THE_HUB)
def test_offline_mode_is_named_and_no_other_download_is_advised(name, monkeypatch, tmp_path):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CliptuneError, match="Unset HF_HUB_OFFLINE") as raised:
        load_clip(name)
    assert "google/siglip" not in str(raised.value)


def test_the_fingerprint_follows_heads_and_preprocessing():
    def fingerprint(heads=1, **preprocessing):
        torch.manual_seed(0)
        model = open_clip.CLIP(32, VISION["vit"], TEXT | {"heads": heads, "layers": 1})
        model.visual.preprocess_cfg = {"size": 32, **preprocessing}
        return load_clip(model).fingerprint

    changes = [{}, {"heads": 2}, {"mean": [0.5] * 3}, {"interpolation": "bilinear"}]
    changes += [{"resize_mode": mode} for mode in ("squash", "longest")]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


def test_how_a_library_prints_a_layer_is_no_part_of_the_fingerprint(toy, monkeypatch):
    before = toy.fingerprint
    monkeypatch.setattr(torch.nn.LayerNorm, "extra_repr", lambda _: "x")
    monkeypatch.setattr(torchvision.transforms.Resize, "__repr__", lambda _: "y")
    assert load_clip("toy").fingerprint == before
    assert before[:16] == "c8a0460e1acadbdc"  # Run folders and pickles store it.


def test_an_earlier_releases_digest_is_accepted_from_either_pytorch(toy, monkeypatch):
    def earlier_digest(bias):
        norm = "{normalized_shape}, eps={eps}, elementwise_affine=True" + bias
        batch_norm = "{num_features}, eps={eps}, momentum={momentum}, affine=True" + bias
        batch_norm += ", track_running_stats=True"
        for kind, text in ((torch.nn.LayerNorm, norm), (torch.nn.BatchNorm2d, batch_norm)):
            monkeypatch.setattr(kind, "extra_repr", lambda own, text=text: text.format(**vars(own)))
        digest = hashlib.sha256(f"{toy.model}{toy.preprocess}".encode())
        for tensor in toy.model.state_dict().values():
            digest.update(tensor.contiguous().numpy())
        return digest.hexdigest()

    newer, older = earlier_digest(", bias=True"), earlier_digest("")
    assert toy.has_fingerprint(newer) and toy.has_fingerprint(older[:16])
    monkeypatch.undo()
    assert toy.has_fingerprint(newer[:16]) and toy.has_fingerprint(older)
    assert not toy.has_fingerprint("") and not load_clip(small_model("vit")).has_fingerprint(newer)
