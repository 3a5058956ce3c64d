"""The towers that are read without transformers, against those that are read with it."""

import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest
import torch
import transformers

from cliptune import Classifier
from cliptune.backbone import Precision, hub, image_only, load_clip, quick_loading
from cliptune.backbone.dinov2 import Dinov2
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.data import read_image
from transformers_models import save_tiny, save_tiny_dino


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save_tiny("siglip", root / "siglip")
    dino = save_tiny_dino(root / "dino")
    for weight in dino.parameters():  # Fresh scales and norms are too plain to show a mistake.
        weight.data.add_(0.1 * torch.randn_like(weight))
    dino.save_pretrained(root / "dino")
    return root


def test_siglips_tower_alone_is_the_whole_models(models, sketches):
    whole = load_clip(models / "siglip")
    alone = quick_loading.load_image_tower(str(models / "siglip"), Precision())
    for name in ("image_digest", "preprocess", "logit_scale", "logit_bias", "feature_width"):
        assert getattr(alone, name) == getattr(whole, name)
    images = whole.normalize(centre_pixels(read_image(sketches[0]), whole.preprocess)[None])
    torch.testing.assert_close(*(one.encode_with_blocks(images, (1, 2)) for one in (alone, whole)))
    alone.fast = False  # As it is exported.
    torch.testing.assert_close(alone.encode_images(images), whole.encode_images(images))


def test_its_defaults_are_transformers_own():
    theirs = transformers.SiglipVisionConfig()
    ours = quick_loading.SIGLIP_DEFAULTS
    assert ours == {name: getattr(theirs, name) for name in ours}


def test_dinov2_is_transformers_own(models, toy, monkeypatch):
    ours = image_only.load_image_only(str(models / "dino"), toy)
    monkeypatch.setattr(image_only, "load_dinov2", lambda *_: None)
    theirs = image_only.load_image_only(str(models / "dino"), toy)
    assert isinstance(ours.model.model, Dinov2) and ours.preprocess == theirs.preprocess
    assert ours.image_weights_sum == pytest.approx(theirs.image_weights_sum, rel=1e-12)
    images = torch.randn(2, 3, *toy.preprocess.size)
    torch.testing.assert_close(ours.encode_images(images), theirs.encode_images(images))


def test_anything_unusual_is_left_to_the_libraries(models, tmp_path):
    folder = shutil.copytree(models / "siglip", tmp_path / "siglip")
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    del settings["image_mean"]
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    for name in (folder, "toy", "ViT-B/16", models / "dino"):
        assert quick_loading.load_image_tower(str(name), Precision()) is None


@pytest.mark.slow
def test_a_stored_classifier_predicts_without_the_slow_imports(models, sketches, tmp_path):
    pictures, options = sketches[:4] + sketches[20:24], {"ENCODER": str(models / "dino")}
    fitted = Classifier(["a", "b"], models / "siglip", "Auto", options=options)
    fitted.fit(pictures, [0] * 4 + [1] * 4).save(tmp_path / "mine.pt")
    command = ["predict", str(sketches[5]), "--classifier", "mine.pt", "--format", "json"]
    slow = {"open_clip", "transformers", "torchvision", "sklearn", "scipy", "matplotlib"}
    program = f"import sys, cliptune.cli.main as m; m.main({command}); "
    program += f"assert not {slow} & {{*sys.modules}}"
    [found] = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))
    expected = fitted.predict(sketches[5]).probability
    assert found["top"][0]["probability"] == pytest.approx(expected, abs=1e-5)


def test_the_hub_is_asked_only_about_a_model_that_is_not_all_there(models, tmp_path, monkeypatch):
    repository, asked = tmp_path / "models--org--siglip", []
    folder = shutil.copytree(models / "siglip", repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        hub, "snapshot_download", lambda name, **_: asked.append(name) or models / "siglip"
    )
    load_clip("org/siglip")
    assert not asked
    (folder / "tokenizer.json").unlink()
    assert quick_loading.load_image_tower("org/siglip", Precision()) and not asked
    load_clip("org/siglip")
    assert asked
