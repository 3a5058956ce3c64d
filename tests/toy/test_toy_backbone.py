import json
import runpy
from importlib import resources
from pathlib import Path
from random import Random

import open_clip
import pytest
import torch

from cliptune.data.toy_pictures import COLOURS, SHAPES, draw
from support import REPO

FOLDER = Path(str(resources.files("cliptune") / "backbone" / "toy"))


def load(folder):
    return open_clip.create_model(f"local-dir:{folder}", require_pretrained=True).eval()


@pytest.fixture(scope="module")
def model():
    return load(FOLDER).requires_grad_(False)


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(REPO / "scripts" / "train_toy.py"))


def encode(model, texts):
    return model.encode_text(open_clip.tokenize(texts), normalize=True)


def test_it_is_at_most_five_megabytes():
    assert sum(file.stat().st_size for file in FOLDER.iterdir()) <= 5_000_000


def test_wording_matters_on_fresh_sketches(model):
    rng, labels = Random("fresh"), torch.arange(len(SHAPES)).repeat(20)
    preprocess = open_clip.image_transform(model.visual.image_size, is_train=False)
    pictures = [draw(s, "sketch", rng.choice(list(COLOURS)), rng) for s in list(SHAPES) * 20]
    features = model.encode_image(torch.stack([preprocess(picture) for picture in pictures]))

    def accuracy(template):
        classes = encode(model, [template.format(shape) for shape in SHAPES])
        return ((features @ classes.T).argmax(dim=1) == labels).float().mean()

    assert 0.4 < accuracy("a photo of a {}.") < accuracy("a sketch of a {}.") - 0.1


def test_unseen_words_give_finite_and_distinct_features(model):
    names = ["dog", "cat", "accordion", "great white shark", "café", "very " * 60 + "long"]
    features = encode(model, [f"a photo of a {name}." for name in names])
    assert features.isfinite().all()
    assert torch.pdist(features).min() > 0.01


def test_trained_words_keep_the_scale_of_clips_embeddings(model):
    tokens = open_clip.tokenize("a photo of a sketch of a star")[0, :9]
    assert model.token_embedding(tokens).std() == pytest.approx(0.02, rel=0.25)


def test_the_script_encodes_trimmed_captions_as_open_clip_does_whole_ones(model, script):
    tokens = open_clip.tokenize(["a star", "a sketch of a red lightning bolt."])
    trimmed = script["encode_trimmed"](model, tokens[:, :10])
    torch.testing.assert_close(trimmed, model.encode_text(tokens))


@pytest.mark.slow
def test_the_script_is_seeded_and_writes_the_shipped_architecture(script, tmp_path, monkeypatch):
    monkeypatch.setitem(script["train"].__globals__, "PICTURES_PER_SUBJECT", 1)
    for run in ("first", "second"):
        for number in range(2):
            script["run_round"](number, steps=2, folder=tmp_path / run)

    first, second = load(tmp_path / "first"), load(tmp_path / "second")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    written, shipped = (f / "open_clip_config.json" for f in (tmp_path / "first", FOLDER))
    assert json.loads(written.read_text()) == json.loads(shipped.read_text())
