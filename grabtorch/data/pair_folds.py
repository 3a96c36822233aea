"""Divides a fixed list of pairs into folds that leave as many training pairs as possible."""

import functools
import itertools
import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from grabtorch.data.pairs import Pairs

_MIN_PAIRS_PER_HALF = 5  # of each kind


def label_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Returns the connected component of each node, given `(E, 2)` edges."""
    from scipy.sparse import csgraph, csr_array

    graph = csr_array((np.ones(len(edges)), tuple(edges.T)), (node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]


def _partition_labels(
    edges: np.ndarray, same: np.ndarray, group_count: int, generator: Generator
) -> np.ndarray:
    """Returns the `(P, 2)` groups of the labels in `edges`, such that few pairs span two groups."""
    from scipy.sparse import csgraph, csr_array

    count = int(edges.max()) + 1
    edges = generator.permutation(count)[edges]
    graph = csr_array((np.ones(len(edges)), tuple(edges.T)), (count, count))
    components = label_components(count, edges)
    order = csgraph.reverse_cuthill_mckee(graph)  # puts connected labels near each other
    order = order[components[order].argsort(stable=True)]
    # Stratified by the kinds of pair in a component, so that each group gets both kinds.
    strata = np.zeros(count, int)
    np.bitwise_or.at(strata, components[edges[:, 0]], 1 + same)
    degrees, groups = np.bincount(edges.ravel(), minlength=count), np.zeros(count, int)
    for stratum in (1, 2, 3):
        members = order[strata[components[order]] == stratum]
        midpoints = degrees[members].cumsum() - degrees[members] / 2
        groups[members] = midpoints * group_count // degrees[members].sum()
    return groups[edges]


def _distribute_pairs(groups: np.ndarray, same: np.ndarray, blocks: list[set[int]]) -> np.ndarray:
    """Assigns each pair to the least full of the folds whose `blocks` have most of its groups."""

    @functools.cache
    def find_eligible_folds(*pair: int) -> list[int]:
        counts = [len(block.intersection(pair)) for block in blocks]
        return np.flatnonzero(np.equal(counts, max(counts))).tolist()

    eligible = list(itertools.starmap(find_eligible_folds, groups.tolist()))
    folds, sizes = np.empty(len(same), int), [[0] * len(blocks) for _ in range(2)]
    for index in sorted(range(len(same)), key=lambda x: len(eligible[x])):
        kind_sizes = sizes[int(same[index])]
        folds[index] = fold = min(eligible[index], key=kind_sizes.__getitem__)
        kind_sizes[fold] += 1
    return np.unique(folds, return_inverse=True)[1]


def assign_folds(pairs: Pairs, labels: Tensor, fold_count: int, seed: int) -> np.ndarray:
    """Returns the fold of each pair. With few labels, there are fewer than `fold_count`.

    A fold's training set excludes its labels, so each fold should have few. In a sparse list, a
    fold takes one group of labels and their partners. In a dense list the partners are all labels,
    so a fold takes the pairs of two groups instead. The layout that leaves more pairs is used.
    """
    edges, same = labels[pairs.photos].numpy(), pairs.same.numpy()
    layouts = [[{x} for x in range(max(min(fold_count, len(labels.unique()) // 2), 1))]]
    if fold_count >= 3:
        group_count = (1 + math.isqrt(1 + 8 * fold_count)) // 2  # the most with a fold for any two
        blocks = itertools.cycle(map(set, itertools.combinations(range(group_count), 2)))
        layouts.append(list(itertools.islice(blocks, fold_count)))

    def assign_layout(blocks: list[set[int]]) -> np.ndarray:
        group_count, generator = max(map(max, blocks)) + 1, np.random.default_rng(seed)
        groups = _partition_labels(edges, same, group_count, generator)
        return _distribute_pairs(groups, same, blocks)

    def count_training_pairs(folds: np.ndarray) -> int:
        """Returns the least number of either kind in any training set."""
        masks = (~np.isin(edges, edges[folds == x]).any(1) for x in range(folds.max() + 1))
        return min(np.bincount(same[mask], minlength=2).min() for mask in masks)

    return max(map(assign_layout, layouts), key=count_training_pairs)


def split_in_halves(pairs: Pairs, labels: Tensor) -> list[Pairs]:
    """Returns two subsets for cross-validation. They share no label, if enough pairs remain."""
    edges, generator = labels[pairs.photos].numpy(), np.random.default_rng(0)
    groups = torch.from_numpy(_partition_labels(edges, pairs.same.numpy(), 2, generator))
    halves = [pairs[(groups == group).all(1)] for group in (0, 1)]
    least_count = min(int(kind.sum()) for half in halves for kind in (half.same, ~half.same))
    return halves if least_count >= _MIN_PAIRS_PER_HALF else pairs.split((1, 1))
