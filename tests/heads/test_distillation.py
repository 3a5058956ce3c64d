import pytest
import torch

from cliptune.heads import distillation
from cliptune.heads.distillation import distil, expected_loss, whitening
from cliptune.heads.task import task_for


def loss_of(teacher, student, multi_label=False):
    task, groups = task_for(multi_label), torch.arange(len(teacher))
    return expected_loss(task, teacher, student, (*map(task.answers, (teacher, student)),), groups)


@pytest.mark.parametrize("multi_label", [False, True])
def test_held_out_logits_are_those_of_a_ridge_regression_without_the_group(
    monkeypatch, multi_label
):
    monkeypatch.setattr(distillation, "RIDGES", (0.5,))
    monkeypatch.setattr(distillation, "SHARPENINGS", torch.tensor([2.0]))
    monkeypatch.setattr(distillation, "MIN_CLASS_SIZE", 1)
    torch.manual_seed(0)
    features, teacher = 3 + torch.randn(30, 8) * torch.arange(1, 9), 1 + torch.randn(30, 4)
    groups = torch.arange(30).clamp(min=4) - 4
    found = distil(task_for(multi_label), features, teacher, groups)

    centre, scales = whitening(features)
    rows = torch.cat([(features - centre) * scales, torch.full((30, 1), 10.0)], 1).double()
    targets = (teacher if multi_label else teacher - teacher.mean(1, keepdim=True)).double()

    answers = teacher > 0 if multi_label else teacher == teacher.amax(1, keepdim=True)
    weights = torch.stack([1 / answers.sum(0)[own].min() for own in answers])
    weighed = rows * (weights / weights.mean())[:, None]

    def plain(kept):
        gram = weighed[kept].T @ rows[kept] + 0.5 * torch.eye(9)
        return 2 * (rows @ torch.linalg.solve(gram, weighed[kept].T @ targets[kept])).float()

    torch.testing.assert_close(found.head(features), plain(groups >= 0), atol=1e-4, rtol=0)
    for group in (0, 7):
        own = groups == group
        torch.testing.assert_close(found.held_out[own], plain(~own)[own], atol=1e-4, rtol=0)


def test_the_loss_of_a_worked_case():
    """They differ on one picture of four: by the teacher 0.9 - 0.1, and by both 0.6 - 0.4."""
    teacher = torch.tensor([[0.9, 0.1]] * 4).log()
    student = torch.tensor([[0.7, 0.3]] * 3 + [[0.2, 0.8]]).log()
    loss = loss_of(teacher, student)
    assert loss.points == pytest.approx(100 * (0.8 + 0.2) / 2 / 4)


@pytest.mark.parametrize(
    ("rare", "lost", "points"),
    [(20, slice(0, 10), 25), (1, slice(0, 1), 100 / 21), (20, slice(20, 120), 10)],
)
def test_a_rare_class_counts_as_much_as_a_common_one_unless_that_hides_a_loss(rare, lost, points):
    teacher = torch.tensor([[60.0, 0.0]] * rare + [[0.0, 60.0]] * (1000 - rare))
    student = teacher.clone()
    student[lost] = teacher[lost].flip(1) / 60
    assert loss_of(teacher, student).points == pytest.approx(points)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_interval_holds_the_true_loss(multi_label):
    """The truth is drawn from logits of which the two each see a noisy copy."""
    held = 0
    for seed in range(100):
        torch.manual_seed(seed)
        truth = 4 * torch.randn(1000, 3)
        teacher, student = (truth + noise * torch.randn(1000, 3) for noise in (0.5, 2))
        student *= 0.6  # About the factor that calibrates it.
        if multi_label:
            labels = torch.rand(1000, 3) < truth.sigmoid()
            hits = [((one > 0) == labels).all(1) for one in (teacher, student)]
        else:
            labels = truth.softmax(1).multinomial(1)[:, 0]
            hits = [one.argmax(1) == labels for one in (teacher, student)]
        loss = loss_of(teacher, student, multi_label)
        differs = torch.ne(*map(task_for(multi_label).answers, (teacher, student)))
        (low, high), disagreement = loss.interval, differs.any(1).sum() / 10
        assert high - low < disagreement  # Half of what the answers alone would allow.
        held += low < (hits[0].sum() - hits[1].sum()) / 10 < high
    assert held >= 90  # A true 95% falls below this once in a hundred times.
