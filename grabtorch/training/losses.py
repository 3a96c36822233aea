"""Losses over all pairs of a batch. They have static shapes, and read nothing on the host."""

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_contrastive_loss(
    logits: Tensor, is_matched: Tensor, is_mismatched: Tensor | None = None
) -> Tensor:
    """Returns the InfoNCE loss: each matched pair competes with the mismatched pairs of its row.

    With `is_matched` the identity matrix, this is `F.cross_entropy(logits, torch.arange(N))`.

    Args:
        logits: `(N, M)` scores of every pair, divided by the temperature.
        is_matched: `(N, M)` boolean. The loss is the mean over these pairs, or 0 if there is none.
        is_mismatched: `(N, M)` boolean. None selects all other pairs.
    """
    is_excluded = is_matched if is_mismatched is None else ~is_mismatched
    # A finite minimum keeps the gradient of a row with no mismatched pair finite.
    negatives = logits.masked_fill(is_excluded, torch.finfo(logits.dtype).min / 2)
    losses = F.softplus(negatives.logsumexp(1, keepdim=True) - logits)
    return (losses * is_matched).sum() / is_matched.sum().clamp_min(1)


def compute_balanced_loss(log_odds: Tensor, is_matched: Tensor, is_mismatched: Tensor) -> Tensor:
    """Returns the logistic loss with equal total weight on both kinds of pair: at even priors."""
    matched, mismatched = (
        (F.softplus(sign * log_odds) * mask).sum() / mask.sum().clamp_min(1)
        for sign, mask in ((-1, is_matched), (1, is_mismatched))
    )
    return (matched + mismatched) / 2
