import math

import pytest
import torch
from torch.nn import functional as F

from grabtorch.training.losses import compute_contrastive_loss


def test_one_match_per_row_gives_the_cross_entropy():
    logits = 5 * torch.randn(6, 6)
    actual = compute_contrastive_loss(logits, torch.eye(6, dtype=torch.bool))
    torch.testing.assert_close(actual, F.cross_entropy(logits, torch.arange(6)))


def test_matches_compete_only_with_the_selected_mismatches():
    logits = torch.tensor([[1.0, 2.0, 3.0, 4.0]]).log()
    kinds = torch.tensor([[1, 1, 0, -1]])
    actual = compute_contrastive_loss(logits, kinds == 1, kinds == 0)
    assert float(actual) == pytest.approx(-(math.log(1 / 4) + math.log(2 / 5)) / 2)


@pytest.mark.parametrize("is_matched", [False, True])
def test_a_batch_of_one_kind_has_no_loss_and_no_gradient(is_matched):
    logits = torch.randn(3, 3, requires_grad=True)
    loss = compute_contrastive_loss(logits, torch.full((3, 3), is_matched))
    loss.backward()
    assert (loss.item(), logits.grad.abs().max().item()) == (0, 0)
