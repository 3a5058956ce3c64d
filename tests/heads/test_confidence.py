import math

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

from cliptune import CliptuneError
from cliptune.heads import Confidence, Familiarity, TrainingSet, confidence
from worlds import World


def test_familiarity_by_hand():
    """Class 0 has two pictures at right angles, class 1 has one, and the names get two right."""
    features, text = torch.tensor([[1.0, 0, 0], [0.6, 0.8, 0], [0, 0, 1]]), torch.eye(3)[:2]
    familiarity = Familiarity.of_classes(
        TrainingSet.of(features, torch.tensor([0, 0, 1]), 2), text
    )[0]
    mean, share = torch.tensor([2, 1, 0]) / math.sqrt(5), 1 / 3  # Only the first picture is named.
    assert_close(
        familiarity.anchors, torch.stack([(1 - share) * mean + share * text[0], share * text[1]])
    )
    assert_close(familiarity.offsets, torch.tensor([0, (1 - share) * 0.6]))
    assert_close(familiarity.known_scores, torch.tensor([0.4, 0.4 + 0.8 / 3, 0.4 + 1 / 3]))
    assert_close(familiarity(torch.tensor([[0.0, 1, 0]])), torch.tensor([0.4 + 1 / 3]))


def test_the_threshold_by_hand(monkeypatch):
    nine = Confidence.of_names(torch.eye(2)).familiarity.knowing(torch.arange(9.0, 0, -1))
    shares = (0, 0.01, 0.1, 0.25, 0.99)
    assert list(map(nine.threshold, shares)) == pytest.approx([-math.inf, 1, 1, 2.5, 9])
    monkeypatch.setattr(confidence, "MAX_SCORES_KEPT", 3)
    assert nine.knowing(torch.arange(9.0)).known_scores.tolist() == [0, 4, 8]
    for share in (-0.1, 1):
        with pytest.raises(CliptuneError, match="such as"):
            nine.threshold(share)


@pytest.mark.parametrize(
    ("shots", "name_noise", "copies"),
    [(1, 0.5, 1), (3, 0.5, 1), (10, 0.5, 1), (5, 100, 1), (3, 100, 4)],
)
def test_familiarity_finds_strangers_and_turns_away_the_share_asked(shots, name_noise, copies):
    world = World(classes=200, noise=0.5, name_noise=name_noise)
    features, labels, groups = world.copied([shots] * 100, copies)
    familiarity = Familiarity.of_classes(
        TrainingSet.of(features, labels, 100, groups), world.text[:100]
    )[0]
    features, labels = world.draw(20)
    scores, known = familiarity(features), labels < 100
    assert roc_auc_score(known, scores) > 0.97
    rejected = (scores[known] < familiarity.threshold(0.2)).float().mean()
    assert rejected == pytest.approx(0.2, abs=0.12 if copies > 1 else 0.08)


def test_names_alone_give_their_cosine_and_no_threshold():
    of_names = Confidence.from_state(Confidence.of_names(torch.eye(2)).state())
    assert of_names.name_features.equal(torch.eye(2))
    assert Confidence.from_state(of_names.state() | {"logit_factor": 0.5}).logit_factor == 0.5
    assert of_names.familiarity(torch.tensor([[0.6, 0.8]])).item() == pytest.approx(0.8)
    assert of_names.logit_factor == 1
    with pytest.raises(CliptuneError, match="cliptune fit"):
        of_names.familiarity.threshold(0.05)
