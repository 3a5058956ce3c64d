"""`predict` on many pictures: the store, large files, stretches, and several processes."""

import csv
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from cliptune import Classifier
from cliptune.backbone import ImageModel
from cliptune.classifier import archive
from cliptune.cli.main import main
from cliptune.data.decoding import images
from cliptune.data.folders import listing
from cliptune.data.folders.listing import PathList
from runs import start_command


@pytest.fixture(scope="module")
def home(tmp_path_factory, sketches):
    root = tmp_path_factory.mktemp("archive")
    for path in sketches[:5] + sketches[20:25]:
        (root / "photos" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / "photos" / path.parent.name)
    assert not main(["fit", f"{root}/photos", "--backbone", "toy", "--output", f"{root}/mine"])
    return root


def answers(file):
    rows = list(csv.DictReader(Path(file).read_text().splitlines()))
    return [(row["path"], row["class"]) for row in rows], [
        float(row["probability"]) for row in rows
    ]


def test_what_fit_saw_is_neither_decoded_nor_encoded_again(cli, home, monkeypatch):
    monkeypatch.setattr(ImageModel, "encode_together", None)
    monkeypatch.setattr(images, "decode_image", None)
    for which in (["--classifier", home / "mine"], ["--classes", "a", "b", "--backbone", "toy"]):
        done = cli("predict", home / "photos", *which, "--format", "csv", "--top-k", 1)
        assert done.code == 0 and len(done.out.splitlines()) == 11


def test_a_large_jpeg_is_decoded_smaller_and_keeps_its_answer(
    home, sketches, tmp_path, monkeypatch
):
    Image.open(sketches[0]).resize((1600, 1200)).save(file := tmp_path / "large.jpg", quality=95)
    classifier, sizes, to_rgb = Classifier.load(home / "mine"), [], images.to_rgb
    expected = classifier.predict(Image.open(file))
    monkeypatch.setattr(
        images, "to_rgb", lambda one, **own: sizes.append(one.size) or to_rgb(one, **own)
    )
    np.testing.assert_allclose(classifier.predict(file).logits, expected.logits, atol=0.05)
    side = classifier._model.image_model.preprocess.size[0]
    assert len(sizes) == 1 and 3 * side <= sizes[0][1] < 6 * side


@pytest.mark.slow
def test_two_processes_and_short_stretches_write_what_one_does(
    cli, home, sketches, tmp_path, monkeypatch
):
    (broken := tmp_path / "broken.jpg").write_text("no picture")
    command = ("predict", *sketches[:70], broken, "--classifier", home / "mine", "--output")
    cli(*command, tmp_path / "one.csv")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    group |= {"WORLD_SIZE": "2", "XDG_CACHE_HOME": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        start_command(
            (*command, tmp_path / "two.csv"), tmp_path / rank, environment=group | {"RANK": rank}
        )
        for rank in "01"
    ]
    assert [process.join(120) or process.exitcode for process in processes] == [1, 0]
    assert "1 of 71 files" in (tmp_path / "0").read_text() and not (tmp_path / "1").read_text()

    whole = (tmp_path / "two.csv").read_bytes()
    (tmp_path / "cut.csv").write_bytes(whole[: len(whole) // 3])
    monkeypatch.setattr(archive, "STRETCH_ALONE", 9)
    cli(*command, tmp_path / "cut.csv")
    classes, probabilities = answers(tmp_path / "one.csv")
    for name in ("two.csv", "cut.csv"):
        assert answers(tmp_path / name) == (classes, pytest.approx(probabilities, abs=1e-5))


@pytest.mark.parametrize("count", [0, 2, 3, 7])
def test_a_path_list_gives_back_what_it_was_given(monkeypatch, count):
    monkeypatch.setattr(listing, "PATHS_IN_A_BLOCK", 3)
    paths = [Path(f"é\n\udcff/{number}.jpg") for number in range(count)]
    assert list(kept := PathList(paths)) == paths and len(kept) == count


def test_a_gpu_gets_a_larger_batch_unless_one_is_given(home, monkeypatch):
    key, gpu = "DATALOADER.TEST.BATCH_SIZE", SimpleNamespace(type="cuda")
    monkeypatch.setattr("cliptune.classifier.model.runtime.own_device", lambda asked: gpu)
    head = Classifier.load(home / "mine", device="cpu")._model
    assert (head.settings[key], head.with_config(options={key: 5}).settings[key]) == (256, 5)
    zero_shot = Classifier(["a", "b"], "toy", "ZeroshotCLIP", device="cpu")._model
    assert zero_shot.trainer.test_batch_size == 256
