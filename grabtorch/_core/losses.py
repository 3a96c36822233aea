"""Losses on the scores of pairs."""

from torch import Tensor
from torch.nn import functional as F


def compute_pair_loss(log_odds: Tensor, same: Tensor) -> Tensor:
    """Returns the mean logistic loss of `(P,)` log odds, without host synchronization."""
    targets = same.to(log_odds.device, log_odds.dtype, non_blocking=log_odds.is_cuda)
    return F.binary_cross_entropy_with_logits(log_odds, targets)
