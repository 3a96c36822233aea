"""Random pairs from class labels."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from grabtorch.data.pairs import Pairs, TooFewPairsError

Integers = NDArray[np.int64]


def _divide_evenly(count: int, capacities: Integers) -> Integers:
    """Returns quotas that sum to `count`, and are as equal as `capacities` allow."""
    quotas = np.zeros_like(capacities)
    for position, index in enumerate(capacities.argsort(stable=True)):
        quotas[index] = min(capacities[index], count // (len(capacities) - position))
        count -= quotas[index]
    return quotas


def _find_pairs(ranks: Integers, starts: Integers, ends: Integers) -> Integers:
    """Returns the pairs `(i, j)` of those ranks, among all with `starts[i] <= j < ends[i]`."""
    totals = (ends - starts).cumsum()
    first = totals.searchsorted(ranks, "right")
    return np.stack([first, ends[first] - (totals[first] - ranks)], 1)


def sample_pairs(
    labels: Tensor | ArrayLike, count: int, generator: torch.Generator | None = None
) -> Pairs:
    """Samples pairs of images, half of them matched, in memory linear in `count` and the images.

    Matched pairs are spread evenly over the labels, and mismatched ones are uniform. No image is
    paired with itself, and a pair repeats only if `count` needs more of its kind than exist.

    Args:
        labels: `(N,)` integers or strings.
        count: The number of pairs.
        generator: Determines the pairs. None uses torch's global generator.

    Returns:
        Matched and mismatched pairs in turn, on the CPU. The matched pairs of one label are
        consecutive, so the parts from `Pairs.split` share few labels.

    Raises:
        ValueError: If `labels` is not one-dimensional, has one value or no repeated value, or if
            `count` is less than 2.

    Examples:
        >>> pairs = sample_pairs(["a", "b", "a"], 2)
        >>> pairs.same.tolist(), sorted(pairs.photos[0].tolist())
        ([True, False], [0, 2])
    """
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.ndim != 1:
        raise ValueError(f"labels must have shape (N,), got {values.shape}")
    if not isinstance(count, int | np.integer) or count < 2:
        raise ValueError(f"count must be an integer of at least 2, got {count}")
    distinct, indices = np.unique(values, return_inverse=True)
    if not 1 < len(distinct) < len(values):
        raise TooFewPairsError(
            "labels must have two values, and one value twice, for mismatched and matched pairs, "
            f"got {len(distinct)} values in {len(values)} labels"
        )
    device = None if generator is None else generator.device
    random = np.random.default_rng(
        int(torch.randint(2**62, (), generator=generator, device=device))
    )
    indices = random.permutation(len(distinct))[indices]
    order, sizes = indices.argsort(stable=True), np.bincount(indices)
    label_ends, capacities = sizes.cumsum().repeat(sizes), sizes * (sizes - 1) // 2

    def sample_ranks(count: int, capacities: Integers) -> Integers:
        total = int(capacities.sum())
        repeat_count, remainder = divmod(count, total)
        quotas, offsets = _divide_evenly(remainder, capacities), capacities.cumsum() - capacities
        runs = [np.arange(repeat_count * total) % total]
        for index in quotas.nonzero()[0]:
            runs.append(offsets[index] + random.choice(capacities[index], quotas[index], False))
        return np.sort(np.concatenate(runs))

    positions = np.empty((count, 2), np.int64)
    ranks = sample_ranks((count + 1) // 2, capacities)
    positions[0::2] = _find_pairs(ranks, np.arange(len(values)) + 1, label_ends)
    ranks = sample_ranks(count // 2, (len(values) - label_ends).sum(keepdims=True))
    positions[1::2] = _find_pairs(ranks, label_ends, np.full_like(label_ends, len(values)))
    return Pairs(
        torch.from_numpy(order[random.permuted(positions, axis=1)]), torch.arange(count) % 2 == 0
    )
