"""Within-class covariance, estimated from matched pairs or from labels, and its whitening."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch.data.pairs import Pairs

Scatter = Callable[[Tensor], Tensor]
"""Maps `(N, K)` rows to their `(K, K)` within-class covariance."""


def build_pair_scatter(pairs: Pairs) -> Scatter:
    """Returns the estimator that uses the differences of the matched pairs."""
    pairs.check_trainable()

    def compute_scatter(rows: Tensor) -> Tensor:
        first, second = rows[pairs.photos[pairs.same].T]
        return (first - second).T @ (first - second) / (2 * len(first))

    return compute_scatter


def build_label_scatter(labels: Tensor) -> Scatter:
    """Returns the estimator that pools the covariances of the rows with equal `(N,)` labels."""
    _, labels, counts = labels.unique(return_inverse=True, return_counts=True)
    if counts.max() < 2:
        raise ValueError("cannot train: no label has two training images")

    def compute_scatter(rows: Tensor) -> Tensor:
        order, offsets = labels.argsort(stable=True), counts.cumsum(0) - counts
        # Unlike index_add_, this sums each label's rows in a fixed order on a GPU too.
        sums = F.embedding_bag(order.to(rows.device), rows, offsets.to(rows.device), mode="sum")
        means = sums / counts[:, None].to(rows.device)
        residuals = (rows - means[labels])[counts[labels] > 1]
        return residuals.T @ residuals / (counts - 1).sum()

    return compute_scatter


def compute_whitening(covariance: Tensor, ridge: float) -> Tensor:
    """Returns the matrix that whitens `covariance` plus `ridge` times its mean variance."""
    variances, axes = torch.linalg.eigh(covariance.double())
    if not variances.mean() > 0:
        raise ValueError("cannot train: the two images of every matched pair have equal features")
    return (axes / (variances + ridge * variances.mean()).sqrt()).to(covariance)
