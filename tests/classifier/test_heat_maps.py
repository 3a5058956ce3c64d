"""A heat map lies where the evidence is, for every kind of classifier and by every route."""

import re
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.transforms import Compose

from cliptune import Classifier, CliptuneError
from cliptune.backbone.preprocessing import Preprocess, ResizeAndCrop, centre_pixels
from cliptune.classifier.heat_maps import as_if_held_out
from cliptune.data.toy_pictures import toy_folder
from cliptune.features.evidence import evidence_map, over_picture
from cliptune.heads import choice
from cliptune.report.heat_map import HeatMap
from support import SHARED, STANDIN
from transformers_models import save_tiny, save_tiny_dino

SHAPES = ["circle", "flower", "star"]


def files_of(shape):
    return sorted(toy_folder().glob(f"test/{shape}/*"))


def peak_of(heat):
    return HeatMap("", heat.numpy(), Image.new("RGB", (100, 100))).peak


@pytest.mark.parametrize("size", [(300, 120), (90, 200)])
@pytest.mark.parametrize("mode", ["shortest", "longest", "squash", "with a margin"])
def test_a_spot_comes_back_to_its_place_whatever_the_resizing(mode, size):
    view = ResizeAndCrop((80,), "bilinear", (64, 64))
    if mode != "with a margin":
        steps = open_clip.image_transform(64, False, resize_mode=mode).transforms
        view = Compose([step for step in steps if hasattr(step, "size")])
    preprocess, picture = Preprocess((64, 64), (), (), "bilinear", view), Image.new("RGB", size)
    x, y = size[0] // 2 + 24, size[1] // 2 - 20
    picture.paste("white", (x - 6, y - 6, x + 6, y + 6))
    heat = over_picture(centre_pixels(picture, preprocess)[0] / 255, size, preprocess)
    middles = (torch.arange(64) + 0.5) / 64
    found = [heat.sum(axis) @ middles / heat.sum() * side for axis, side in enumerate(size)]
    assert found == pytest.approx([x, y], abs=3)


@pytest.mark.parametrize("reads", ["mean", "class token", "an earlier mean", "sequence first"])
def test_the_one_red_patch_is_found_among_registers_and_prompts(reads):
    pixels = torch.zeros(3, 16, 20)
    pixels[1], pixels[:, 4:8, 12:16] = 1, torch.tensor([1.0, 0, 0]).view(3, 1, 1)

    def encode(images):
        patches = F.conv2d(images, torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 4, 4), stride=4)
        x = torch.cat([torch.zeros(1, 1, 3), patches.flatten(2).mT], 1)
        x = torch.cat([x[:, :1], torch.zeros(1, 2, 3), x[:, 1:]], 1)
        x = torch.cat([x, torch.zeros(1, 3, 3)], 1)
        if reads == "sequence first":
            return F.layer_norm(x.transpose(0, 1), [3]).mean(0)
        earlier, normed = x.mean(1), F.layer_norm(x, [3])
        if reads == "class token":
            return F.layer_norm(F.layer_norm(x + normed.sum(1, keepdim=True), [3]), [3])[:, 0]
        return normed.mean(1) if reads == "mean" else earlier

    heat = evidence_map(pixels, encode, lambda features: features[0, 0] + 100)
    assert peak_of(heat) == pytest.approx((70, 37.5), abs=2) and heat.max() == 1
    assert evidence_map(pixels, encode, lambda features: -features[0, 0] - 100).max() < 0


def test_an_answer_without_a_gradient_is_refused():
    with pytest.raises(CliptuneError, match="no gradient"):
        evidence_map(torch.zeros(3, 4, 4), torch.Tensor.detach, torch.sum)


@pytest.mark.slow
@pytest.mark.skipif(not STANDIN.is_dir(), reason="no stand-in model")
def test_each_class_is_found_on_its_own_side_of_a_turned_photograph(tmp_path):
    folder, picture = (
        SHARED / "data/caltech-101/101_ObjectCategories",
        Image.new("RGB", (600, 240)),
    )
    for left, name in ((0, "dalmatian"), (300, "elephant")):
        picture.paste(Image.open(min((folder / name).iterdir())).resize((300, 240)), (left, 0))
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(file := tmp_path / "turned.jpg", exif=exif)
    classifier = Classifier(["dalmatian", "elephant", "piano"], str(STANDIN), "ZeroshotCLIP")
    dog, elephant = (classifier.explain(file, name) for name in classifier.classnames[:2])
    assert dog.peak[0] < 300 < elephant.peak[0] and dog.draw().size == (600, 240)
    cropping = Classifier(classifier.classnames, str(STANDIN), "TPT").explain(file, "elephant")
    assert cropping.shows == "the evidence for elephant, before adapting"
    assert 300 < cropping.peak[0] < 420 and not cropping.values[:, :16].any()


@pytest.mark.parametrize("kind", ["toy", "tiny_vit", "siglip"])
def test_the_fast_path_and_every_method_draw_the_plain_map(kind, tiny_vit, tmp_path):
    backbone = {"toy": "toy", "tiny_vit": str(tiny_vit)}.get(kind, str(tmp_path))
    if kind == "siglip":
        save_tiny(kind, tmp_path)

    def values(method, label="star", **options):
        classifier = Classifier(SHAPES, backbone, method, options=options)
        with torch.inference_mode():
            return classifier.explain(files_of("star")[0], label).values

    plain = values("ZeroshotCLIP", **{"MODEL.FAST_PATH": False})
    assert abs(plain - values("TDA", "circle")).max() > 0.1
    for method in ("ZeroshotCLIP", "TDA", "MEMO"):
        assert_close(values(method), plain, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_learned_prompts_have_maps(cocoop_run, alignment):
    for run in (cocoop_run, alignment[1]["model_dir"]):
        classifier, picture = Classifier.load(run), files_of("star")[0]
        found = classifier.explain(picture)
        assert found.shows == f"the evidence for {classifier.predict(picture).name}"
        assert found.values.min() < 0 < found.values.max()


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Eight of them have the wrong label."""
    monkeypatch.chdir(tmp_path)
    for at, shape in enumerate(SHAPES):
        Path("photos", shape).mkdir(parents=True)
        for file in [*files_of(shape)[:10], *files_of(SHAPES[at - 1])[10 : 10 + 4 * bool(at)]]:
            shutil.copy(file, f"photos/{shape}/{file.parent.name}{file.name}")
    return "photos"


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--multi-label"]])
def test_the_report_and_the_command(flags, photos, cli):
    assert cli("fit", photos, "--backbone", "toy", *flags, "--output", "mine").code == 0
    page = Path("mine/report.html").read_text()
    captions = re.findall(r"taken for <b><bdi>(.*?)</bdi></b>: <bdi>the evidence for (\w+)", page)
    assert len(captions) == 6 and all(flags or answer == shown for answer, shown in captions)
    assert cli("report", "mine", "--html").code == 0
    assert Path("mine/report.html").read_text().count('alt="A heat map"') == 6

    command = "explain", files_of("star")[0], "--classifier", "mine", "--output", "a.svg"
    for more, shown in (([], "star"), (["--evidence-for", "circle"], "circle")):
        assert cli(*command, *more).out == "a.svg\n"
        assert f"The evidence for {shown}" in Path("a.svg").read_text()
    assert "circle" in cli(*command, "--evidence-for", "circel").err


@pytest.mark.slow
def test_the_reports_maps_are_of_a_head_that_has_not_learned_those_pictures(photos):
    files = sorted(Path(photos).glob("*/*"))
    wrong = [one for one in files if one.match("flower/circle*")]
    others = [one for one in files if one not in wrong]
    whole, without = (
        Classifier(SHAPES, "toy", "Auto").fit(own, [one.parent.name for one in own])._model
        for own in (files, others)
    )
    learned, expected = (model.heat_map(wrong[0], 0) for model in (whole, without))
    assert_close(
        as_if_held_out(whole, wrong, None).heat_map(wrong[0], 0), expected, atol=0.01, rtol=0
    )
    assert (learned - expected).abs().max() > 0.05


@pytest.mark.slow
def test_a_second_encoder_adds_its_evidence(photos, tiny_vit, cli, monkeypatch):
    save_tiny_dino("dino")
    monkeypatch.setattr(choice, "winner", lambda names: list(names)[-1])
    cli("fit", photos, "--backbone", tiny_vit, "--encoder", "dino", "--output", "mine")
    classifier, picture = Classifier.load("mine"), files_of("star")[0]
    both = classifier.explain(picture, "star").values
    classifier._model.head.weight[:, -48:] = 0
    assert np.abs(both - classifier.explain(picture, "star").values).max() > 0.01


@pytest.mark.slow
def test_zero_shot_by_the_command_and_an_export_is_refused(cli, tmp_path):
    command = "explain", files_of("star")[0], "--output", tmp_path / "a.svg"
    assert not cli(
        *command, "--method", "ZeroshotCLIP", "--backbone", "toy", "--classes", *SHAPES
    ).code
    classifier = Classifier(SHAPES, "toy", "ZeroshotCLIP")
    assert f"Answer: {classifier.predict(command[1]).name}" in (tmp_path / "a.svg").read_text()
    classifier.export(file := tmp_path / "mine.onnx")
    assert "the classifier that it was made from" in cli(*command, "--classifier", file).err
