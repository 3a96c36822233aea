"""The histograms of a mirrored image, with no second extraction."""

import torch
from torch import Tensor

from grabtorch._core.constants import get_constant
from grabtorch.features.neighbourhoods import DIRECTIONS
from grabtorch.features.patterns import Patterns, get_bin_table


def compute_mirrored_bins(bit_order: str, patterns: Patterns) -> tuple[int, ...] | None:
    """Returns the bin that each bin maps to under a horizontal flip, or None if one splits."""
    directions = DIRECTIONS[bit_order]
    flipped_bits = [directions.index((-x, y)) for x, y in directions]
    table, bin_count = get_bin_table(patterns, bit_order)
    code_to_bin = range(256) if table is None else table[0]
    mirrored_bins: dict[int, int] = {}
    for code, bin_index in enumerate(code_to_bin):
        flipped = sum((code >> bit & 1) << target for bit, target in enumerate(flipped_bits))
        if mirrored_bins.setdefault(bin_index, code_to_bin[flipped]) != code_to_bin[flipped]:
            return None
    return tuple(mirrored_bins.get(index, index) for index in range(bin_count))


def fold_mirror(histograms: Tensor, columns: int, bins: tuple[int, ...] | None) -> Tensor:
    """Averages (..., R, bins) grid histograms with those of the horizontally flipped image.

    The result is symmetric, so only its left half is returned, with any middle column. `bins` is
    from `compute_mirrored_bins`; later entries, such as an appended density, keep their index.
    """
    if bins is None:
        raise ValueError(
            "mirror=True requires a patterns table in which the mirror images of a bin's codes "
            "share one bin"
        )
    grid, half = histograms.unflatten(-2, (-1, columns)), (columns + 1) // 2
    bin_count = histograms.shape[-1]
    order = get_constant((*bins, *range(len(bins), bin_count)), torch.int64, histograms.device)
    right = grid[..., -half:, :].flip(-2)
    mirrored = right.gather(-1, order.expand_as(right))
    return grid[..., :half, :].lerp(mirrored, 0.5).flatten(-3, -2)
