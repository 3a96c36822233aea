"""The memory layout of the soft kernels.

A region is read in segments of one vector's width, and packed into tiles that fit the L1 cache.
Scratch memory is a stack of rows, each one tile long.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from grabtorch.kernels.cpu.arrays import allocate_aligned
from grabtorch.kernels.cpu.blur import Band
from grabtorch.kernels.cpu.intrinsics import Array, Pointer, cast_like, subroutine
from grabtorch.kernels.cpu.simd import Vector, load, select_if_less, splat, store

TILE = 112
ROW = TILE + 24  # allows vectors to overrun, and spreads the rows over the cache sets

# The offset of each quantity's first row. The backward pass overwrites the weights, the logits and
# the first row of each slope with the gradients of the weights, the logits and the radii.
WEIGHT = 0
CENTRE = WEIGHT + ROW
LOGIT = CENTRE + ROW  # 8 rows
SLOPE_X = LOGIT + 8 * ROW  # 8 rows each: the neighbours' derivatives with respect to the radii
SLOPE_Y = SLOPE_X + 8 * ROW
NIBBLES = SLOPE_Y + 8 * ROW  # 16 rows for the low nibble's probabilities, and 16 for the high one's
GRAD_NIBBLES = NIBBLES + 32 * ROW
PAIRS = GRAD_NIBBLES + 32 * ROW  # 4 rows of probabilities for each pair of bits
ODDS = PAIRS + 16 * ROW  # 8 rows
MATRIX = ODDS + 8 * ROW  # 256 vectors: a histogram's partial sums
RADII = MATRIX + 256 * 8  # for a scale map, 2 rows
FRACTIONS = RADII + 2 * ROW  # for a scale map, 2 rows for each bit
_LANE_MASKS = FRACTIONS + 16 * ROW  # 8 ones, then 8 zeros
_SCRATCH_SIZE = _LANE_MASKS + 16

# The indices of the planes, each with the blurred band's layout. The blur uses the first two.
GRAD_BLURRED, MASK, GRAD_MASK = 1, 2, 3


class Scratch(NamedTuple):
    """One thread's memory."""

    planes: Array
    rows: Array
    segments: Array
    counts: Array
    """One region's 256 counts, or their gradients; then the gradients of its bins."""
    quads: Array
    """For a scale map, four values for each element of a plane. Otherwise empty."""
    grad_quads: Array
    tap_indices: Array
    """For a scale map, a row of quad offsets for each bit, and then one of pixel offsets."""


class Tile(NamedTuple):
    """Pointers into one thread's scratch memory, and the extent of the current tile."""

    rows: Pointer
    segments: Pointer
    """For each segment: its offset in a plane, its offset in a row, and its length."""
    segment_count: int
    length: int


def allocate_scratch(
    band: Band, dtype: DTypeLike, has_mask: bool, has_quads: bool, has_grad_quads: bool
) -> Scratch:
    planes = allocate_aligned((GRAD_MASK + 1 if has_mask else MASK) * band.capacity, dtype)
    rows = allocate_aligned(_SCRATCH_SIZE, dtype)
    rows[_LANE_MASKS : _LANE_MASKS + 8] = 1
    quads, grad_quads = (
        allocate_aligned(4 * band.capacity, dtype) if is_needed else rows[:0]
        for is_needed in (has_quads, has_grad_quads)
    )
    segments, tap_indices = np.empty(3 * TILE, np.intp), np.empty(9 * ROW, np.intp)
    return Scratch(planes, rows, segments, np.empty(512, dtype), quads, grad_quads, tap_indices)


@subroutine
def fill_vector(rows: Pointer, value: float) -> Vector:
    return splat(cast_like(rows, value))


@subroutine
def build_tile(
    box: tuple[int, ...], start: int, pitch: int, lanes: int, rows: Pointer, segments: Pointer
) -> Tile:
    """Lists the segments of up to `TILE` pixels, from pixel `start` of a box that is not empty."""
    left, top, right, bottom = box
    width = right - left
    y, x, pixel_count = start // width, start % width, min(TILE, width * (bottom - top) - start)
    count = column = 0
    while column < pixel_count:
        length = min(lanes, width - x, TILE - column)
        segment = segments + 3 * count
        segment[0], segment[1], segment[2] = (top + y) * pitch + left + x, column, length
        count, column, x = count + 1, column + length, x + length
        if x == width:
            y, x = y + 1, 0
    return Tile(rows, segments, count, pixel_count)


@subroutine
def pack_row(plane: Pointer, tile: Tile, row: int) -> None:
    """Copies the tile's pixels into a row. Each store overwrites the previous one's overrun."""
    for index in range(tile.segment_count):
        segment = tile.segments + 3 * index
        store(tile.rows, row + segment[1], load(plane, segment[0]))


@subroutine
def scatter_row(tile: Tile, row: int, factor: Any, plane: Pointer) -> None:
    """Adds `factor` times a row to the tile's pixels."""
    if factor == 0:
        return
    rows, zero = tile.rows, fill_vector(tile.rows, 0)
    factors, lane_masks = fill_vector(rows, factor), rows + _LANE_MASKS + 8
    for index in range(tile.segment_count):
        segment = tile.segments + 3 * index
        pixel, values = segment[0], load(rows, row + segment[1])
        values = select_if_less(zero, load(lane_masks, -segment[2]), values, zero)
        store(plane, pixel, load(plane, pixel) + factors * values)
