"""Fine-tuned weights as people save them. Each loads, or its message has a remedy that works."""

import argparse
import re
import shutil

import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from cliptune.backbone import load_clip
from cliptune.backbone.names import OPENAI_ARCHITECTURES, TOY_FOLDER
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.errors import CliptuneError

CONFIG = TOY_FOLDER / "open_clip_config.json"


@pytest.fixture(scope="module")
def tuned():
    weights = load_file(TOY_FOLDER / "open_clip_model.safetensors")
    return {
        key: value.float() if value.is_floating_point() else value for key, value in weights.items()
    }


@pytest.fixture
def folder(tmp_path):
    shutil.copy(CONFIG, tmp_path)
    return tmp_path


def behind(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def assert_holds(source, weights):
    assert_close(dict(load_clip(source).model.state_dict()), weights, atol=0, rtol=0)


FORMS = {
    "bare.bin": lambda weights: weights,
    "epoch_3.pt": lambda weights: {
        "epoch": 3,
        "state_dict": behind("module.", weights),
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
        "args": argparse.Namespace(lr=1),
    },
    "compiled.pth": lambda weights: behind("module._orig_mod.", weights),
    "one_tower_compiled.pt": lambda weights: {
        key.replace("visual.", "visual._orig_mod."): value for key, value in weights.items()
    },
    "nested.pt": lambda weights: {"model_state_dict": behind("inner_net.", weights), "loss": 0.1},
    "wrapped.safetensors": lambda weights: behind("model.clip.", weights),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_or_its_folder(folder, tuned, name):
    save = save_file if name.endswith("safetensors") else torch.save
    save(FORMS[name](tuned), folder / name)
    assert_holds(folder, tuned)
    assert_holds(folder / name, tuned)


def test_a_whole_pickled_model(folder, toy, tuned):
    torch.save(torch.nn.DataParallel(toy.model), folder / "whole.pt")
    assert_holds(folder, tuned)


def test_what_is_passed_over_is_named(folder, tuned, caplog):
    for epoch in (1, 2):
        torch.save(tuned, folder / f"epoch_{epoch}.pt")
    with pytest.raises(CliptuneError, match=r"epoch_1\.pt and epoch_2\.pt\. Give --backbone the"):
        load_clip(folder)
    head = {"head.weight": torch.ones(1)}
    save_file(behind("clip.", tuned) | head, folder / "open_clip_model.safetensors")
    load_clip(folder)
    assert "not epoch_1.pt, epoch_2.pt" in caplog.text and "not used: head.weight" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: behind("student.", w) | behind("teacher.", w), "'student.' and 'teacher.'"),
        (lambda w: {k: v for k, v in w.items() if k != "ln_final.bias"}, "missing keys ln_final"),
        (lambda w: w | {"visual.lora_A": torch.ones(1)}, "merge_and_unload"),
        (lambda w: w | {"ln_final.bias": torch.ones(1)}, "size mismatch for ln_final.bias"),
    ],
)
def test_weights_that_do_not_fit(folder, tuned, change, message):
    torch.save(change(tuned), folder / "tuned.pt")
    with pytest.raises(CliptuneError, match=message):
        load_clip(folder)


def test_both_remedies_for_a_file_without_a_config(tmp_path, tuned):
    file = tmp_path / "run" / "checkpoints" / "epoch_3.pt"
    file.parent.mkdir(parents=True)
    torch.save({"state_dict": tuned}, file)
    for source in (file, file.parent):
        with pytest.raises(CliptuneError, match=f"beside it.*ViT-B-32:{re.escape(str(file))}"):
            load_clip(source)

    with pytest.MonkeyPatch.context() as patch:
        toy_config = open_clip.get_model_config(f"local-dir:{TOY_FOLDER}")
        patch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", toy_config)
        assert_holds(f"ViT-B-32:{file}", tuned)
    shutil.copy(CONFIG, file.parent)
    assert_holds(file, tuned)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("quick_gelu", [True, False])
def test_a_traced_model_never_gets_another_activation(tmp_path, caplog, quick_gelu):
    vision = {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1}
    model = open_clip.CLIP(64, vision, {"width": 64, "heads": 1, "layers": 1}, quick_gelu).eval()
    images = torch.randn(1, 3, 32, 32)
    traced = torch.jit.trace(model, (images, open_clip.tokenize("a")), check_trace=False)
    traced.save(tmp_path / "traced.pt")
    for source in (tmp_path / "traced.pt", traced):
        if quick_gelu:
            assert_close(load_clip(source).encode_images(images), model.encode_image(images))
            assert "taken to have their QuickGELU" in caplog.text
        else:
            with pytest.raises(CliptuneError, match=r"activation.* GELU"):
                load_clip(source)


def test_a_wrapped_open_clip_model_keeps_its_activation(toy):
    assert str(load_clip(torch.nn.DataParallel(toy.model)).model) == str(toy.model)


def test_the_interpolation_random_is_tested_with_bicubic(folder, tuned):
    model = load_clip("toy").model
    model.visual.preprocess_cfg["interpolation"] = "random"
    assert load_clip(model).preprocess.interpolation == "bicubic"


def test_cocas_features_are_not_normalised():
    tower = {"width": 32, "heads": 1, "layers": 1}
    vision = {"image_size": 16, "patch_size": 8, "width": 64, "layers": 1, "output_tokens": True}
    text = tower | {"embed_cls": True, "output_tokens": True, "context_length": 76}
    model = open_clip.CoCa(32, tower, text, vision).eval()
    clip, images = load_clip(model), torch.randn(2, 3, 16, 16)
    assert_close(clip.encode_images(images), model.encode_image(images, normalize=False))
    tokens = clip.text.padded([clip.text.frame(clip.text.tokenize("a cat"))])
    theirs = model.encode_text(open_clip.tokenize("a cat", 76), normalize=False)
    assert_close(clip.text.encode(tokens), theirs)


@pytest.mark.parametrize(
    ("model", "tag", "warns"),
    [
        ("ViT-B-16-SigLIP", "webli", False),
        ("ViT-L-14-CLIPA", "datacomp1b", False),
        ("ViT-L/14", "openai", False),
        ("ViT-L-14", "laion400m_e32", True),
        ("ViT-L-14/laion2b_s32b_b82k", "laion2b_s32b_b82k", False),
    ],
)
def test_a_file_gets_the_preprocessing_of_its_architectures_tags(
    model, tag, warns, tuned, tmp_path, monkeypatch, caplog
):
    architecture = OPENAI_ARCHITECTURES.get(model, model.partition("/")[0])
    toy_config = open_clip.get_model_config(f"local-dir:{TOY_FOLDER}")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, architecture, toy_config)
    monkeypatch.setattr(open_clip, "get_tokenizer", lambda _: open_clip.SimpleTokenizer())
    save_file(tuned, file := tmp_path / "tuned.safetensors")
    clip, own = load_clip(f"{model}:{file}"), open_clip.get_pretrained_cfg(architecture, tag)

    settings = {key: own[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    theirs = open_clip.image_transform(clip.preprocess.size, is_train=False, **settings)
    picture = Image.radial_gradient("L").resize((90, 50)).convert("RGB")
    assert_close(clip.normalize(centre_pixels(picture, clip.preprocess)), theirs(picture))
    assert (f"give ViT-L-14/laion2b_s32b_b82k:{file}" in caplog.text) == warns


def test_a_mistyped_tag_before_a_file_is_named():
    with pytest.raises(CliptuneError, match="Did you mean 'openai'"):
        load_clip("ViT-B-32/opnai:tuned.pt")
