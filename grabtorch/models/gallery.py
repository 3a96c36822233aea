"""From the scores of probes against gallery images to scores and ranks of labels."""

import torch
from torch import Tensor

_DUPLICATE_TOLERANCE = 1e-3


def compute_label_scores(scores: Tensor, labels: Tensor) -> Tensor:
    """Returns each label's highest score, `(..., L)`, from `(..., G)` scores and `(G,)` labels."""
    highest = scores.new_full((*scores.shape[:-1], int(labels.max()) + 1), -torch.inf)
    return highest.scatter_reduce(-1, labels.to(scores.device).expand_as(scores), scores, "amax")


def compute_ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """Returns the rank of each probe's label in its `(P, L)` scores, from 1. Ties rank last."""
    return (scores >= scores.gather(1, labels[:, None].to(scores.device))).sum(1).cpu()


def group_duplicates(embeddings: Tensor) -> list[list[int]]:
    """Groups the indices of `(G, K)` rows that are equal up to rounding, in O(G log G) time."""
    from scipy.spatial import KDTree

    axes = torch.randn(embeddings.shape[1], 8, generator=torch.Generator().manual_seed(0))
    keys = (embeddings @ axes.to(embeddings)).float().cpu()
    neighbours = KDTree(keys).query_ball_point(keys, _DUPLICATE_TOLERANCE * keys.norm(dim=1))
    groups: dict[int, list[int]] = {}
    for index, indices in enumerate(neighbours):
        groups.setdefault(min(indices), []).append(index)
    return list(groups.values())
