"""A teacher reads points, and the imitation sees them through noise."""

import math

import pytest
import torch

from cliptune.heads.decision import Decision
from cliptune.heads.imitation import Imitation, within_budget
from cliptune.heads.task import task_for

TAUGHT, NEW = 600, 3000


def world(seed, shares=(1, 1, 1, 1)):
    """Features, logits and familiarity."""
    torch.manual_seed(seed)
    centres = 3 * torch.eye(len(shares), 12)
    labels = torch.tensor(shares).float().multinomial(TAUGHT + NEW, replacement=True)
    points = centres[labels] + torch.randn(len(labels), 12)
    return points + 0.3 * torch.randn_like(points), points @ centres.T - 4.5, points[:, -1]


def guess(decision, seen, promised=()):
    imitation = Imitation(decision, promised, *(one[:TAUGHT] for one in seen))
    guesses = imitation(seen[0][TAUGHT:])
    answers, is_known = decision.answers(seen[1][TAUGHT:], seen[2][TAUGHT:])
    return guesses, decision.task.answers(guesses.logits), answers, is_known


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("unknown_below", [-math.inf, -1.3])
def test_about_as_many_differ_as_are_expected_to(several, unknown_below):
    decision, found = Decision(task_for(several), unknown_below=unknown_below), []
    for seed in range(6):
        guesses, ours, theirs, is_known = guess(decision, world(seed))
        differs = (ours != theirs).any(1) | ~is_known
        is_kept = within_budget(guesses.risks, 0.01 * NEW)
        assert differs.sum() > 0.03 * NEW
        found.append([is_kept.float().mean(), differs[is_kept].sum(), guesses.risks[is_kept].sum()])
    kept, differing, expected = torch.tensor(found).mean(0)
    assert kept > 0.4
    assert 0.5 < differing / expected < 1.5


def test_a_picture_unlike_any_is_not_answered_however_large_its_lead():
    features, logits, familiarity = world(0)
    features[TAUGHT:, 6:9] += 7
    guesses = guess(Decision(task_for(False)), (features, logits, familiarity))[0]
    assert guesses.is_unfamiliar.float().mean() > 0.99
    assert guesses.risks[guesses.is_unfamiliar].isinf().all()
    # Also those that are only just so, whose leads would be trusted.
    guesses = guess(Decision(task_for(False)), world(0))[0]
    assert guesses.is_unfamiliar.any() and guesses.risks[guesses.is_unfamiliar].isinf().all()


def test_it_notices_a_teacher_that_has_changed_and_caution_allows_for_that():
    features, logits, _ = world(0)
    imitation = Imitation(Decision(task_for(False)), (), *(x[:TAUGHT] for x in world(0)))
    features, usual = features[TAUGHT:], logits[TAUGHT:]
    changed = usual + 3 * torch.randn_like(usual)
    errors = [imitation.errors(features, one).square().mean().sqrt() for one in (usual, changed)]
    assert errors[0] == pytest.approx(1, abs=0.1) and errors[1] > 2
    differing = []
    for caution in (1, errors[1]):
        guesses = imitation(features, caution)
        differs = guesses.logits.argmax(1) != changed.argmax(1)
        differing.append(differs[within_budget(guesses.risks, 0.01 * NEW)].sum() / NEW)
    assert differing[1] < 0.02 and differing[0] > 0.05


def test_a_promised_class_loses_next_to_nothing():
    decision, missed = Decision(task_for(False), offsets=torch.tensor([3.0, 0, 0, 0])), []
    features, logits, familiarity = world(0, (1, 3, 3, 3))
    seen = features, logits + decision.offsets, familiarity
    for promised in ((), [0]):
        guesses, ours, theirs, _ = guess(Decision(decision.task), seen, promised)
        is_kept = within_budget(guesses.risks, 0.01 * NEW)
        missed.append(float((is_kept & theirs[:, 0] & ~ours[:, 0]).sum() / theirs[:, 0].sum()))
        assert is_kept.float().mean() > 0.2
    assert missed[1] < 0.005 < missed[0]


def test_nothing_is_answered_until_a_promised_class_has_been_seen_enough():
    guesses = guess(Decision(task_for(False)), world(0, (1, 40, 40, 40)), [0])[0]
    assert guesses.risks.isinf().all()


def test_having_seen_no_mistake_it_still_has_doubts():
    features, logits, familiarity = world(0)
    logits[:, 0] += 100
    assert guess(Decision(task_for(False)), (features, logits, familiarity))[0].risks.min() > 0


def test_the_budget_goes_to_the_safest():
    risks = torch.tensor([0.3, math.inf, 0.1, 0.5, 0.2])
    assert within_budget(risks, 0.7).tolist() == [True, False, True, False, True]
