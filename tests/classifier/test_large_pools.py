"""Only what is used of a large pool is encoded, and the classifier is the same for that."""

from collections import Counter
from random import Random

import pytest
import torch

from cliptune import Classifier
from cliptune.classifier import project
from cliptune.classifier.model.head_model import HeadModel
from cliptune.data.labels.labels import Labels
from cliptune.data.pictures import Item, some_items
from cliptune.heads import choice, copies, suggestions
from cliptune.heads.one_label import OneLabel
from cliptune.labelling.session import Session
from transformers_models import save_tiny_dino


@pytest.fixture
def encoded(monkeypatch):
    """How many pictures each encoder was asked for."""
    counts, encode = Counter(), HeadModel.encode

    def counting(self, pictures):
        counts.update(dict.fromkeys(range(len(self.encoders)), len(pictures)))
        return encode(self, pictures)

    monkeypatch.setattr(HeadModel, "encode", counting)
    for name in ("COPY_SHARE", "FRAME_SHARE", "IDENTICAL"):  # The toy sees nothing but the shape.
        monkeypatch.setattr(copies, name, 1e-7)
    return counts


@pytest.fixture
def fit(sketches, tmp_path, monkeypatch):
    save_tiny_dino(tmp_path)
    pictures = sketches[:60]
    labels = [one.parent.name if at % 20 < 5 else None for at, one in enumerate(pictures)]

    def fitted(first=15, most=30, **goals):
        monkeypatch.setattr(project, "MAX_UNLABELLED_KEPT", first)
        monkeypatch.setattr(project, "MAX_POOL", most)
        options = {"ENCODER": str(tmp_path)}
        classifier = Classifier(sorted({*labels} - {None}), "toy", "Auto", options=options)
        return classifier.fit(pictures, labels, **goals)

    return fitted


@pytest.mark.parametrize(("handicap", "by_second"), [(100, 30), (-1, 60)])
def test_a_pool_that_helps_gives_the_same_classifier(
    fit, encoded, sketches, monkeypatch, handicap, by_second
):
    monkeypatch.setattr(choice, "COSTLY_GAIN", handicap)
    monkeypatch.setattr(OneLabel, "pool_veto", 1e9)
    in_steps = fit(most=45)
    assert encoded == {0: 60, 1: by_second}
    both = (one.predict(sketches[::7]) for one in (in_steps, fit(first=45, most=45)))
    torch.testing.assert_close(*([one.logits for one in found] for found in both))
    assert in_steps._model.config.examples.features[:, -1].all()
    encoded.clear()
    fit()
    assert encoded[0] == 15 + 30


def test_a_pool_that_does_not_help_is_left_unless_it_gives_the_prior(fit, encoded, monkeypatch):
    monkeypatch.setattr(choice, "pool_of", lambda _: None)
    fit()
    assert encoded[0] == 15 + 15
    encoded.clear()
    fit(prior="pool")
    assert encoded[0] == 15 + 30


def test_the_first_suggestions_are_of_a_sample(sketches, encoded, monkeypatch):
    monkeypatch.setattr(suggestions, "MAX_CLUSTERED", 40)
    found = Classifier(["circle", "star"], "toy", "Auto").suggest(sketches, 12)
    assert encoded[0] == 40 and len({one.picture.parent for one in found}) > 3


def test_a_sample_is_fair_and_holds_the_smaller_ones():
    items = [Item(f"/archive/{at // 1000}/{at}.jpg") for at in range(4000)]
    few, many = some_items(items, 400), some_items(Random(0).sample(items, 4000), 800)
    assert {*few} < {*many}
    assert all(70 < count < 130 for count in Counter(one.picture[9] for one in few).values())


def test_the_page_starts_on_a_sample_of_the_whole_folder(sketches, tmp_path):
    model = Classifier(["circle", "star"], "toy", "Auto")._model
    gallery = Session(model, Labels(tmp_path, sketches, ["circle", "star"], False)).gallery
    next(gallery.filling())
    assert len(gallery.pictures) < len(sketches) / 4
    assert len({one.parent for one in gallery.pictures}) > 6  # In their order there would be two.
