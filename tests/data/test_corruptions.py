from concurrent.futures import ThreadPoolExecutor

import imagecorruptions
import numpy as np
import pytest
from PIL import Image

from cliptune import CliptuneError
from cliptune.data.benchmarks.corruptions import BENCHMARK_KINDS, KINDS, Corruption, elastic
from runs import run_toy, toy_trainer

GREY = Image.new("RGB", (90, 60), (128, 128, 128))


def test_the_kinds_are_the_librarys():
    assert list(KINDS) == imagecorruptions.get_corruption_names("all")
    assert list(BENCHMARK_KINDS) == imagecorruptions.get_corruption_names("common")


@pytest.mark.parametrize("kind", KINDS)
def test_each_changes_the_picture_and_repeats_on_any_thread(kind):
    picture = Image.effect_mandelbrot((24, 20), (-2, -1, 1, 1), 30).convert("RGB")
    picture = Image.blend(picture, Image.new("RGB", picture.size, "orange"), 0.3)
    np.random.seed(3)
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(Corruption(kind, 5, 1), [picture] * 2)
    assert first == second and first.size == (269, 224)
    assert first != picture.resize(first.size, Image.Resampling.BILINEAR)
    assert np.random.rand() == np.random.RandomState(3).rand()


@pytest.mark.parametrize(
    ("severity", "sources"),
    [
        (1, [(29.1, 183.2), (104.4, 110.8), (186.3, 63.2)]),
        (2, [(27.7, 182.4), (99.5, 110.2), (170.6, 66.9)]),
        (5, [(29.5, 189.3), (111.9, 114.7), (196.3, 61.7)]),
    ],
)
def test_elastic_takes_pixels_from_where_imagenet_c_does(severity, sources):
    """By the code of hendrycks/robustness 8190fe3, at NumPy's seed 0."""
    places = np.dstack([*np.indices((224, 224)), np.zeros((224, 224))]).astype(np.uint8)
    ours = elastic(places, severity, np.random.RandomState(0))[[30, 112, 200], [190, 112, 60], :2]
    assert ours == pytest.approx(np.array(sources), abs=0.55)


def test_noise_has_imagenet_cs_spread_and_follows_the_seed_and_the_picture():
    def noise(seed, grey=GREY):
        return np.array(Corruption.named("gaussian_noise-2", seed)(grey)) / 255

    assert noise(1).std() == pytest.approx(0.12, abs=0.002)
    for other in (noise(2), noise(1, GREY.point(lambda value: value + 1))):
        assert abs(np.corrcoef(noise(1).ravel(), other.ravel())[0, 1]) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "said"),
    [("fog", "severity from 1 to 5"), ("fog-6", "severity"), ("gausian_noise-5", "gaussian_noise")],
)
def test_a_wrong_name_is_refused(name, said):
    with pytest.raises(CliptuneError, match=said):
        toy_trainer("ZeroshotCLIP", "DATASET.CORRUPTION", name)


@pytest.mark.slow
@pytest.mark.parametrize("split", ["test", "val"])
def test_only_the_split_that_is_tested_is_corrupted(split):
    data = toy_trainer("CoOp", "DATASET.CORRUPTION", "fog-1", "TEST.SPLIT", split).dataset
    sides = {name: data.read(getattr(data, name)[0]).width for name in ("train_x", "val", "test")}
    assert [name for name, side in sides.items() if side == 224] == [split]


@pytest.mark.slow
def test_a_corrupted_run_takes_no_clean_features_and_has_a_column_of_its_own(cli, tmp_path):
    clean = run_toy("ZeroshotCLIP", tmp_path / "clean")
    shifted = run_toy("ZeroshotCLIP", tmp_path / "shifted", "DATASET.CORRUPTION", "zoom_blur-5")
    assert shifted["cached"] == 0 and shifted["accuracy"] < clean["accuracy"]
    assert "Toy, zoom_blur-5" in cli("report", tmp_path).out
