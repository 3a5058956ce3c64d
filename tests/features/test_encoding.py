"""The way of a picture through any encoder, here one whose features can be worked out by hand."""

import shutil
import time
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from cliptune.data import UnreadableImage, pictures
from cliptune.data.decoding import images
from cliptune.features import encoders
from cliptune.features.encoders import Encoder
from cliptune.features.encoding import encode, gather
from cliptune.features.store import FeatureStore


class Colours(Encoder):
    """A picture's first pixel, and that doubled."""

    def __init__(self, tag=""):
        self.names, self.fingerprint, self.seen = (f"once{tag}", f"twice{tag}"), tag, 0

    def preprocess(self, image):
        return torch.tensor(image.getpixel((0, 0))).float()

    def __call__(self, inputs):
        self.seen += len(inputs)
        return dict(zip(self.names, (torch.stack(inputs), 2 * torch.stack(inputs)), strict=True))


@pytest.fixture
def files(tmp_path):
    for red in range(7):
        Image.new("RGB", (2, 2), (red, 0, 0)).save(tmp_path / f"{red}.png")
    return sorted(tmp_path.glob("*.png"))


@pytest.fixture
def store(tmp_path):
    return FeatureStore(1e6, tmp_path / "store")


@pytest.fixture
def decoded(monkeypatch):
    monkeypatch.setattr(pictures, "read_image", spy := mock.Mock(side_effect=images.read_image))
    return spy


def reds(pictures, encoder, store):
    encoded = gather(encode(pictures, [encoder], store, size=3), len(pictures))
    return encoded.features[encoder.names[0]][:, 0].tolist()


def test_two_encoders_decode_once_and_an_unreadable_picture_keeps_its_place(files, decoded):
    files[3].write_bytes(b"no")
    encoded = gather(encode(files, [Colours("a"), Colours("b")], size=1), 7)
    assert encoded.positions == [0, 1, 2, 4, 5, 6] and decoded.call_count == 7
    assert list(encoded.unreadable) == [3] and "3.png" in str(encoded.unreadable[3])
    assert encoded.features.keys() == {"oncea", "twicea", "onceb", "twiceb"}
    assert encoded.features["twiceb"][:, 0].tolist() == [0, 2, 4, 8, 10, 12]
    with pytest.raises(UnreadableImage, match=r"3\.png"):
        gather(encode(files[3:4], [Colours()]), 1)


def test_a_hit_goes_by_the_bytes_and_decodes_nothing(files, store, decoded, monkeypatch):
    reds(files[:4], Colours(), store)
    shutil.copy(files[1], files[6])
    decoded.reset_mock()
    assert reds(files, again := Colours(), store) == [0, 1, 2, 3, 4, 5, 1]
    assert (decoded.call_count, again.seen, again.hits) == (2, 2, 5)

    shutil.copy(files[5], files[0])
    assert reds(files[:1], Colours(), store) == [5]
    reds(files, other := Colours("another model"), store)
    assert other.hits <= 2  # The copies.
    monkeypatch.setattr(encoders, "DECODING_VERSION", -1)
    reds(files[:3], later := Colours(), store)
    assert later.hits == 0


def test_a_picture_in_memory_goes_by_its_pixels_and_bytes_as_their_file(files, store):
    assert reds([Image.open(files[2]), files[1]], Colours(), store) == [2, 1]
    same = [np.array(Image.open(files[2])), files[1].read_bytes()]
    assert reds(same, again := Colours(), store) == [2, 1] and again.hits == 2


def test_features_keep_their_shape_in_the_store(files, store):
    class Patches(Colours):
        def __call__(self, inputs):
            return {
                name: torch.arange(24.0).view(4, 6).repeat(len(inputs), 1, 1) for name in self.names
            }

    again = Patches()
    computed, found = (
        gather(encode(files[:2], [encoder], store), 2).features for encoder in (Patches(), again)
    )
    torch.testing.assert_close(found, computed)
    assert again.hits == 2 and found[again.names[0]].shape == (2, 4, 6)


def test_a_file_that_is_replaced_while_it_is_read_spoils_no_entry(files, store, decoded):
    original = files[0].read_bytes()
    decoded.side_effect = lambda path, **_: images.read_image(shutil.copy(files[5], path))
    assert reds(files[:1], Colours(), store) == [5]
    decoded.side_effect = images.read_image
    files[0].write_bytes(original)
    assert reds(files[:1], Colours(), store) == [0]


@pytest.mark.parametrize(("spare_cores", "read"), [(0, 4), (1, 8)])
def test_it_reads_a_batch_ahead_if_a_core_is_free(files, decoded, monkeypatch, spare_cores, read):
    monkeypatch.setattr("os.cpu_count", lambda: torch.get_num_threads() + spare_cores)
    encoded = encode(files * 10, [Colours()], size=4, workers=1)
    first = next(encoded)
    deadline = time.monotonic() + (30 if spare_cores else 0.2)
    while decoded.call_count < 8 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert decoded.call_count == read
    assert gather([first, *encoded], 70).features["once"][:, 0].tolist() == [*range(7)] * 10


def test_running_out_of_memory_halves_the_batch(files):
    class Cramped(Colours):
        room = 2

        def __call__(self, inputs):
            if len(inputs) > self.room:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return super().__call__(inputs)

    found = gather(encode(files, [encoder := Cramped()]), 7).features["once"]
    assert found[:, 0].tolist() == list(range(7)) and encoder.seen == 7
    encoder.room = 0
    with pytest.raises(torch.OutOfMemoryError):
        next(encode(files, [encoder]))
