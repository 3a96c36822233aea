import math

import torch

from grabtorch.models.gallery import compute_label_scores, compute_ranks, group_duplicates


def test_a_label_has_the_highest_score_of_its_images():
    scores, labels = torch.tensor([[-4.0, -1, -2, -7], [5, 0, 3, 6]]), torch.tensor([3, 0, 3, 1])
    expected = [[-1, -7, -math.inf, -2], [0, 6, -math.inf, 5]]  # label 2 has no image
    assert compute_label_scores(scores, labels).tolist() == expected
    assert compute_label_scores(scores[1], labels).tolist() == expected[1]


def test_ranks_start_at_one_and_ties_rank_last():
    scores = torch.tensor([[1, 3, 2], [5, 5, 0], [0, 9, 1], [4, 4, 4]])
    assert compute_ranks(scores, torch.tensor([2, 0, 1, 0])).tolist() == [2, 2, 1, 3]


def test_rows_that_differ_by_rounding_are_grouped_and_similar_ones_are_not():
    rows = torch.randn(500, 30)
    rows[[40, 300]], rows[8] = rows[7] + 1e-6 * torch.randn(2, 30), rows[9] + 0.05 * torch.randn(30)
    expected = [[7, 40, 300] if x == 7 else [x] for x in range(500) if x not in (40, 300)]
    assert group_duplicates(rows) == expected
