import torch
from hypothesis import given
from hypothesis import strategies as st

from cliptune.heads import TrainingSet
from cliptune.heads.folds import cross_validation, small_class_splits


def training_of(labels, groups=None):
    labels, groups = torch.tensor(labels), groups and torch.tensor(groups)
    return TrainingSet.of(torch.zeros(len(labels), 1), labels, int(labels.max()) + 2, groups)


def held_out(splits):
    return [split.held_out.tolist() for split in splits]


pictures = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=40)


@given(pictures, st.booleans(), st.booleans(), st.integers(0, 9))
def test_a_group_is_held_out_whole_and_once_unless_it_is_all_of_a_class(
    rows, grouped, across, seed
):
    labels = [label for label, _ in rows]
    groups = [group + 10 * label * (not across) for label, group in rows] if grouped else None
    training = training_of(labels, groups)
    folds = cross_validation(training, seed)
    for fold in folds:
        assert sorted([*fold.train.tolist(), *fold.held_out.tolist()]) == list(range(len(rows)))
        others = fold.train[training.sizes[training.labels[fold.train]] > 1]
        assert not torch.isin(training.groups[fold.held_out], training.groups[others]).any()
        if not (grouped and across):
            assert training.rows(fold.train).sizes.bool().equal(training.sizes.bool())
    if not (grouped and across):
        large = training.sizes > 1
        expected = large[training.labels].nonzero()[:, 0].tolist() if large.sum() > 1 else []
        assert sorted(sum(held_out(folds), [])) == expected  # noqa: RUF017


def test_the_folds_follow_the_size_of_the_classes_and_the_seed():
    for size, count in ((2, 2), (4, 4), (10, 5)):
        training = training_of([0, 1, 2] * size)
        folds = cross_validation(training, 1)
        assert [training.rows(one.held_out).sizes.tolist() for one in folds] == [
            [size // count] * 3 + [0]
        ] * count
    assert len(cross_validation(training_of([0, 1] * 500), 1, is_cheap=True)) == 10
    assert len(cross_validation(training_of([0, 1] * 501), 1, is_cheap=True)) == 5
    again, other = (held_out(cross_validation(training, seed)) for seed in (1, 2))
    assert held_out(folds) == again != other


def test_a_rehearsal_leaves_its_classes_one_group_or_none():
    labels = [0] + [label for label in range(1, 8) for _ in range(6)]
    training = training_of(labels, [(at + 1) // 2 for at in range(len(labels))])
    for size, classes in ((0, range(8)), (1, range(1, 8))):
        splits, cut = small_class_splits(training, size, 1), []
        for split in splits:
            own = training.labels[split.held_out].unique()
            expected = training.sizes.index_fill(0, own, size)
            assert training.rows(split.train).sizes.equal(expected)
            assert len(split.train) + len(split.held_out) == len(labels)
            cut += own.tolist()
        assert sorted(cut) == list(classes) and len(splits) == 5
    assert held_out(splits) == held_out(small_class_splits(training, 1, 1))
    stayed = {frozenset().union(*held_out(small_class_splits(training, 1, s))) for s in range(3)}
    assert len(stayed) > 1
