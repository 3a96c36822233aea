import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from grabtorch import sample_pairs

LABELS = np.array(list("abacabdcaa"))


def count_pairs(pairs):
    return Counter(tuple(sorted(pair)) for pair in pairs.photos.tolist())


@pytest.mark.parametrize("count", [2, 7, 24, 66, 300])
def test_pairs_are_balanced_correct_and_repeat_only_if_they_must(count):
    pairs = sample_pairs(LABELS, count)
    assert (len(pairs), int(pairs.same.sum())) == (count, (count + 1) // 2)
    for is_matched in (True, False):
        candidates = [
            (a, b)
            for a, b in itertools.combinations(range(10), 2)
            if (LABELS[a] == LABELS[b]) == is_matched
        ]
        counts = count_pairs(pairs[pairs.same == is_matched])
        assert counts.keys() <= set(candidates)
        assert np.ptp([counts[pair] for pair in candidates]) <= 1


def test_a_large_label_does_not_dominate_the_matched_pairs():
    labels = torch.tensor([7] * 100_000 + [-1] * 5 + [3] * 2)
    pairs = sample_pairs(labels, 30)
    assert Counter(labels[pairs.photos[pairs.same, 0]].tolist()) == {7: 7, -1: 7, 3: 1}


def test_the_generator_determines_the_pairs():
    first, second, third = (
        sample_pairs(LABELS, 10, torch.Generator().manual_seed(x)).photos for x in (0, 0, 1)
    )
    assert torch.equal(first, second)
    assert not torch.equal(first, third)


@pytest.mark.parametrize(
    ("labels", "count", "message"),
    [
        ([1, 2, 3], 4, "3 values in 3 labels"),
        ([1, 1], 4, "1 values in 2 labels"),
        ([[1, 1, 2]], 4, r"shape \(N,\)"),
        ([1, 1, 2], 1, "count must be"),
    ],
)
def test_invalid_arguments_are_rejected(labels, count, message):
    with pytest.raises(ValueError, match=message):
        sample_pairs(labels, count)
