"""NAME@COMMIT, in a cache that holds two commits of each model. The Hub is never reached."""

import json
import os
import shutil

import huggingface_hub
import open_clip
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from cliptune import CliptuneError
from cliptune.backbone import Precision, hub, load_clip, load_imagenet_classifier
from cliptune.backbone.image_only import load_image_only
from cliptune.backbone.names import TOY_FOLDER
from cliptune.backbone.open_clip_format import _preprocess_of
from cliptune.backbone.quick_loading import load_image_tower
from cliptune.backbone.students import load_student
from transformers_models import PIXELS, save_tiny, save_tiny_dino

OLD, NEW, LATER = "a" * 40, "b" * 40, "c" * 40
TIMM = "timm/test_resnet.r160_in1k"
# Each kind of name, and how it is loaded.
MODELS = {
    "siglip": ("org/siglip", lambda name, _: load_clip(name)),
    "tower": ("org/siglip", lambda name, _: load_image_tower(name, Precision())),
    "hf-hub": ("hf-hub:org/toy", lambda name, _: load_clip(name)),
    "tag": ("Tiny/mine", lambda name, _: load_clip(name)),
    "dino": ("org/dino", load_image_only),
    "timm": ("timm/test_resnet", load_image_only),
    "memo": (TIMM, lambda name, _: load_imagenet_classifier(name, Precision())),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The new commit's weights are the old ones doubled."""
    root = tmp_path_factory.mktemp("hub")

    def snapshot(repository):
        return root / f"models--{repository.replace('/', '--')}" / "snapshots" / OLD

    save_tiny("siglip", snapshot("org/siglip"))
    save_tiny_dino(snapshot("org/dino"))
    shutil.copytree(TOY_FOLDER, snapshot("org/toy"))
    snapshot(TIMM).mkdir(parents=True)
    save_file(timm.create_model("test_resnet").state_dict(), snapshot(TIMM) / "model.safetensors")
    for old in list(root.glob(f"*/snapshots/{OLD}")):
        (file,) = shutil.copytree(old, old.with_name(NEW)).glob("*.safetensors")
        save_file({key: 2 * value for key, value in load_file(file).items()}, file)
        os.utime(old, (0, 0))
    return root


@pytest.fixture
def point(saved, monkeypatch):
    """Moves a branch of every model."""

    def point(branch, commit):
        for repository in saved.glob("models--*"):
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs" / branch).write_text(commit)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(saved))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    config = json.loads((TOY_FOLDER / "open_clip_config.json").read_text())
    tag = {"hf_hub": "org/toy/", "mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}
    tag["quick_gelu"] = True
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config["model_cfg"])
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", {"mine": tag})
    point("main", NEW)
    return point


@pytest.mark.parametrize("kind", MODELS)
def test_a_commit_loads_offline_wherever_main_has_gone(kind, point, toy):
    name, load = MODELS[kind]
    point("main", OLD)
    old = load(name, toy)
    assert (old.name, old.pinned_name) == (name, f"{name}@{OLD}")

    point("main", NEW), point("v1", OLD)
    new = load(name, toy)
    assert new.pinned_name == f"{name}@{NEW}"
    assert new.image_weights_sum == pytest.approx(2 * old.image_weights_sum)
    for revision in (OLD, OLD[:7], "v1"):
        again = load(f"{name}@{revision}", toy)
        assert (again.pinned_name, again.fingerprint) == (old.pinned_name, old.fingerprint)

    point("main", LATER)  # Of which nothing was fetched.
    assert load(name, toy).pinned_name == new.pinned_name


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "tower"])
def test_no_other_commit_is_taken_for_one_that_is_missing(kind, point, toy):
    name, load = MODELS[kind]
    with pytest.raises(CliptuneError, match=f"{name}@{LATER}: it is not on this computer"):
        load(f"{name}@{LATER}", toy)


@pytest.mark.parametrize("name", ["org/dino", TIMM])
def test_a_student_takes_a_commit(name, point):
    old, new = (next(load_student(one, 32).model.parameters()) for one in (f"{name}@{OLD}", name))
    assert old.any() and torch.equal(2 * old, new)


def test_the_hub_is_asked_for_the_revision(point, monkeypatch):
    asked = []

    def download(name, revision, **_):
        asked.append((name, revision))
        return hub.cached_folder(f"{name}@{OLD}")

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert load_clip("org/siglip@next").as_loaded().pinned_name == f"org/siglip@{OLD}"
    assert set(asked) == {("org/siglip", "next")}


def test_folders_and_files_keep_their_names(point, toy, tmp_path):
    snapshot = hub.cached_folder("org/siglip")
    folder = shutil.copytree(snapshot, tmp_path / "tuned@abcdef0")
    for place in (snapshot, folder, folder / "model.safetensors"):
        assert load_clip(place).pinned_name == str(place)
    assert toy.pinned_name == "toy"
    assert hub.split_revision("ViT-L/14@336px") == ("ViT-L/14@336px", "")
    assert hub.split_revision("ViT-L/14@336px@v1") == ("ViT-L/14@336px", "@v1")


def test_the_record_of_preprocessing(point, toy):
    siglip = load_clip("org/siglip")
    expected = {"size": [32, 32], "resizing": "both sides", "resize_to": [32, 32]}
    expected |= {"interpolation": "bilinear", "crop_rounding": None, "padding": None}
    expected |= {"mean": PIXELS["image_mean"], "std": PIXELS["image_std"]}
    assert siglip.preprocessing_record == expected
    second = load_image_only("org/dino", siglip).preprocessing_record
    assert second == expected | {"network_size": [40, 40]}

    model, records = toy.scratch_copy().model, []
    for mode, fill in (("squash", 0), ("shortest", 0), ("longest", 0), ("longest", 255)):
        model.visual.preprocess_cfg |= {"resize_mode": mode, "fill_color": fill}
        record = json.loads(json.dumps(_preprocess_of(model).record()))
        records.append([record[key] for key in ("resizing", "crop_rounding", "padding")])
    assert records == [
        ["both sides", None, None],
        ["shorter side", "nearest", None],
        ["longer side", "nearest", [0]],
        ["longer side", "nearest", [255]],
    ]
