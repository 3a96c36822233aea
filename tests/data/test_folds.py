import itertools

import numpy as np
import pytest
import torch

from grabtorch.data.folds import build_regular_splits, group_indices_by_label, sample_splits


def sample_paired_splits(label_count, fold_count):
    labels = torch.arange(2 * label_count) // 2
    matched = [(index, index + 1) for index in range(0, len(labels), 2)]
    return labels, sample_splits(labels, matched, fold_count, np.random.default_rng(0))


def assert_consistent(splits, labels):
    """Checks `same` and `fold_indices` against the labels, and that groups share no label."""
    groups = [*splits.development, *splits.folds]
    for fold_index, group in enumerate(groups, -2):
        first, second = labels[group.photos.T]
        assert torch.equal(first == second, group.same)
        assert (splits.fold_indices[group.photos] == max(fold_index, -1)).all()
    members = torch.cat([labels[group.photos].unique() for group in groups])
    assert sorted(members.tolist()) == labels.unique().tolist()


def test_indices_are_grouped_by_label_in_order():
    assert group_indices_by_label(torch.tensor([2, 0, 2, 3, 0])) == [[1, 4], [], [0, 2], [3]]


@pytest.mark.parametrize(
    ("label_count", "fold_count", "expected"), [(8, 10, 2), (13, 10, 4), (30, 3, 3)]
)
def test_sampled_folds_are_balanced_and_have_at_least_two_labels(label_count, fold_count, expected):
    labels, splits = sample_paired_splits(label_count, fold_count)
    assert_consistent(splits, labels)
    assert splits.description == f"{expected} folds that share no person"
    assert [fold.same.float().mean() for fold in splits.folds] == [0.5] * expected


def test_too_few_labels_give_no_folds_and_one_fold_is_rejected():
    assert sample_paired_splits(7, 10)[1].folds == []
    with pytest.raises(ValueError, match="folds must be at least 2, got 1"):
        sample_paired_splits(8, 1)


def test_regular_splits_pair_each_image_with_the_next_three():
    splits = build_regular_splits(13, 5, 2)
    assert_consistent(splits, torch.arange(65) // 5)
    fold = splits.folds[-1]
    expected = [[a, b] for a, b in itertools.combinations(range(50, 65), 2) if a // 5 == b // 5]
    assert fold.photos[fold.same].tolist() == [[a, b] for a, b in expected if b - a <= 3]
    assert fold.same.float().mean() == 0.5
