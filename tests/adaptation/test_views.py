from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.stats import ks_2samp
from torchvision.transforms import CenterCrop, RandomResizedCrop

from cliptune.adaptation.augmix import OPERATIONS, Mix, Operation
from cliptune.adaptation.device_views import ViewPlan
from cliptune.adaptation.views import ViewMaker, random_box
from cliptune.backbone.preprocessing import centre_pixels


@pytest.fixture(scope="module")
def picture():
    coarse = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((224, 224))


@pytest.mark.parametrize("size", [(375, 500), (40, 900)])
def test_crops_have_torchvisions_distribution(size):
    torch.manual_seed(0)
    rng, canvas = np.random.default_rng(0), torch.empty(3, *size)
    ours = np.array([random_box(rng, *size) for _ in range(1500)])
    theirs = np.array(
        [RandomResizedCrop.get_params(canvas, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    )
    assert ks_2samp(ours, theirs).pvalue.min() > 0.01


def by_pillow(picture, operation, u):
    def affine(*matrix):
        return picture.transform(picture.size, Image.AFFINE, matrix, Image.BILINEAR)

    return {
        "autocontrast": ImageOps.autocontrast(picture),
        "equalize": ImageOps.equalize(picture),
        "posterize": ImageOps.posterize(picture, 4),
        "rotate": picture.rotate(int(30 * u), Image.BILINEAR),
        "solarize": ImageOps.solarize(picture, 256 - int(256 * abs(u))),
        "shear_x": affine(1, 0.3 * u, 0, 0, 1, 0),
        "shear_y": affine(1, 0, 0, 0.3 * u, 1, 0),
        "translate_x": affine(1, 0, int(u * 224 / 3), 0, 1, 0),
        "translate_y": affine(1, 0, 0, 0, 1, int(u * 224 / 3)),
    }[operation]


@pytest.mark.parametrize("strength", [0.09, -0.04])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_augmix_operations_are_the_defined_ones(picture, operation, strength):
    ours = Operation(operation, strength)(picture)
    assert np.array_equal(ours, by_pillow(picture, operation, strength))


def test_augmix_is_a_weighted_mean_of_three_chains_and_the_picture():
    mixes = [Mix.draw(np.random.default_rng(seed)) for seed in range(50)]
    for mix in mixes:
        assert mix.unchanged_share + sum(weight for weight, _ in mix.chains) == pytest.approx(1)
    assert {len(chain) for mix in mixes for _, chain in mix.chains} == {1, 2, 3}
    posterize, solarize = Operation("posterize", 0.1), Operation("solarize", 0.1)
    mix = Mix(0.5, [(0.25, [posterize]), (0.25, [posterize, solarize])])
    assert (mix(Image.new("RGB", (4, 4), (250,) * 3)) == 125 + 240 / 4 + 15 / 4).all()


@pytest.mark.parametrize("with_augmix", [False, True])
def test_views_depend_on_the_seed_and_the_image_alone(toy, picture, with_augmix):
    def views(image=picture, count=10, seed=1):
        return ViewMaker(toy.preprocess, count, with_augmix, seed).pixels(image).float()

    first = views()
    assert torch.equal(first[0], centre_pixels(picture, toy.preprocess).float())
    assert len(first.flatten(1).unique(dim=0)) == 10
    assert torch.equal(views(picture.copy()), first)
    assert torch.equal(views(count=4), first[:4])
    assert not torch.equal(views(seed=2)[1], first[1])


@pytest.mark.parametrize(("count", "with_augmix"), [(1, True), (70, False), (70, True)])
def test_the_views_made_for_a_gpu_are_pillows(toy, picture, count, with_augmix):
    wide = replace(toy.preprocess, size=(64, 80), centre_view=CenterCrop((64, 80)))
    maker, image = ViewMaker(wide, count, with_augmix, 1), picture.crop((0, 0, 224, 150))
    ours = torch.cat(list(ViewPlan(maker, image, torch.device("cpu")).render()))
    by_view = (ours - maker.pixels(image)).abs().flatten(1).mean(1)
    assert by_view.max() < 1.5 and by_view.mean() < 0.5


def test_making_views_for_a_gpu_never_reads_a_value_back(toy, picture):
    # Tensors on the meta device have no values, so any wait for one would raise.
    plan = ViewPlan(ViewMaker(toy.preprocess, 8, True, 1), picture, torch.device("meta"))
    assert [part.shape for part in plan.render()] == [(8, 3, 32, 32)]


@pytest.mark.parametrize("size", [(1, 1), (1, 200_000), (3000, 2)])
def test_any_shape_has_views(toy, size):
    pixels = ViewMaker(toy.preprocess, 3, False, 1).pixels(Image.new("RGB", size, (9, 9, 9)))
    assert pixels.shape == (3, 3, *toy.preprocess.size) and (pixels == 9).all()


def test_mild_crops_of_a_wide_picture_keep_its_shape_and_are_not_taken_for_other_views(toy):
    wide, papers = Image.new("RGB", (600, 200)), ViewMaker(toy.preprocess, 200, False, 1)
    mild = replace(papers, min_area=0.8, keeps_shape=True)
    _, _, heights, widths = np.array(mild.boxes(wide)[1:]).T
    assert 0.79 < (heights * widths / 120_000).min() < 0.82 and len({*widths}) > 50
    assert (abs(np.log(widths / heights / 3)) < np.log(4 / 3) + 0.01).all()
    assert len({papers.fingerprint, mild.fingerprint, replace(mild, min_area=0.5).fingerprint}) == 3
