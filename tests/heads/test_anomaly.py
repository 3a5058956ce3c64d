"""The detector and its threshold, on made-up patches."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.classifier.model.goals import Goals
from cliptune.classifier.model.summary import FitSummary
from cliptune.heads import NORMAL_OR_NOT, Confidence, TrainingSet
from cliptune.heads.anomaly import NO_KIND, NORMAL, fit_detector, picture_scores
from cliptune.heads.copies import find_copies
from cliptune.heads.decision import Decision, HeldOut

LABELS = ["good", "anomalous"]


def patches(count, defect=None):
    """They vary in all but the last two of 16 columns. A defect moves four of a picture's 40."""
    values = torch.randn(count, 40, 16) * torch.tensor([1] * 14 + [0.05] * 2)
    values[:, :4] += 0 if defect is None else defect
    return F.normalize(values, dim=-1)


def fitted(good, bad, size=4096):
    kinds = torch.tensor([NORMAL] * len(good) + [NO_KIND] * len(bad))
    return fit_detector(torch.cat([good, bad]), kinds, torch.arange(len(kinds)), size)


def auroc(detector, good, bad):
    low, high = (picture_scores(detector(one)) for one in (good, bad))
    return (high[:, None] > low).float().mean()


def decided(scores, share):
    logits, apart = F.pad(scores[:, None], (1, 0)), torch.arange(len(scores))
    targets = torch.tensor([True, False]).expand(len(scores), 2)
    held_out = HeldOut(logits, logits, logits[:, 0], targets, apart, apart)
    goals, sure = Goals().with_false_alarms(share, "good"), Confidence.of_names(torch.empty(0))
    decision = goals.decision(Decision(NORMAL_OR_NOT), LABELS, sure.familiarity, held_out)
    [told] = FitSummary("", [], None, []).deciding(goals, decision, LABELS, held_out).thresholds
    return float(decision.offsets[0] - decision.offsets[1]), told


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_held_out_score_is_the_plain_distance_to_the_other_blocks():
    good, blocks = patches(6), torch.tensor([0, 0, 1, 2, 3, 4])
    found = fit_detector(good, torch.full([6], NORMAL), blocks)
    others = (good[blocks != block].flatten(0, 1) for block in blocks)
    plain = [torch.cdist(*pair).amin(1) ** 2 / 2 for pair in zip(good, others, strict=True)]
    plain = torch.stack([one.sort().values[-6:].mean() for one in plain])
    assert_close(found.scores, (plain - plain.median()) / plain.std(), atol=0.02, rtol=0)


def test_held_out_scores_are_like_those_of_new_pictures_under_a_small_bank():
    found = fitted(patches(100), patches(0), size=500)
    new = picture_scores(found.detector(patches(500)))
    assert len(found.detector.bank) == 500
    # They lack a part of the bank, and so are a little higher. Chosen together, it would be 0.3.
    assert 0.4 < (new[:, None] > found.scores).float().mean() < 0.55


def test_bad_pictures_are_learned_from_only_where_they_help():
    good, faint = patches(24), 1.8 * torch.eye(16)[-1]
    alone, both = fitted(good, patches(0)), fitted(good, patches(8, faint))
    new = patches(200), patches(200, faint)
    assert auroc(alone.detector, *new) < 0.9 and auroc(both.detector, *new) > 0.97
    # It does not make the detector blind to a defect of another kind.
    assert auroc(both.detector, new[0], patches(200, 8 * torch.eye(16)[-2])) > 0.95
    assert not fitted(good, patches(8)).detector.direction.any()


@pytest.mark.parametrize("count, share, above", [(99, 0.05, 4), (98, 0.05, 3), (19, None, 0)])
def test_the_threshold_is_an_order_statistic(count, share, above):
    threshold, told = decided(torch.arange(float(count)), share)
    assert threshold == pytest.approx(count - 1 - above, abs=1e-3) and told.right == above
    assert "too few" not in str(told)


def test_too_few_pictures_for_the_share():
    assert "too few for 1%, which takes 99. Expect 4.0%" in str(decided(torch.rand(24), 0.01)[1])


def test_the_interval_holds_the_true_share():
    runs = [decided(torch.rand(100), 0.05) for _ in range(150)]
    shares = torch.tensor([100 * (1 - threshold) for threshold, _ in runs])
    low, high = runs[0][1].interval
    assert 4.5 < shares.mean() < 5.5 and high < 10
    assert ((low < shares) & (shares < high)).float().mean() > 0.93


@pytest.mark.parametrize(("distance", "groups"), [(0.02, 31), (0.005, 30)])
def test_a_part_of_the_same_make_is_no_copy(distance, groups):
    """Those are the distances of two solar cells, and of one that was saved again."""
    features = torch.eye(31)
    features[30] = (1 - distance) * features[0] + (1 - (1 - distance) ** 2) ** 0.5 * features[30]
    training = TrainingSet.of(features, torch.zeros(31, dtype=torch.long), 2)
    assert len(find_copies(training, [""] * 31).groups.unique()) == groups
