"""A tile's logits at one fixed scale, and their gradients with respect to the blurred pixels."""

from typing import Any, NamedTuple

from grabtorch.kernels.cpu.intrinsics import Array, Pointer, subroutine
from grabtorch.kernels.cpu.simd import Vector, load, splat, store
from grabtorch.kernels.cpu.soft_tiles import LOGIT, ROW, SLOPE_X, SLOPE_Y, Tile, scatter_row


class ScaleTables(NamedTuple):
    """One scale's part of `HostTables`, with the (8, 2) directions of its neighbours."""

    steps: Array
    fractions: Array
    level_threshold: Any
    inverse_temperature: Any
    directions: Array


@subroutine
def compute_sign(value: float) -> int:
    return (value > 0) - (value < 0)


@subroutine
def _locate_taps(scale: ScaleTables, bit: int, pitch: int) -> tuple[int, int, int]:
    """Returns the offset of a neighbour's near tap, and the steps from it to the far taps."""
    sign_x, sign_y = compute_sign(scale.directions[bit, 0]), compute_sign(scale.directions[bit, 1])
    return scale.steps[bit, 0] + scale.steps[bit, 1] * pitch, sign_x, sign_y * pitch


@subroutine
def compute_difference(
    centre: Vector, taps: tuple[Vector, ...], fraction_x: Vector, fraction_y: Vector
) -> tuple[Vector, Vector, Vector]:
    """Returns `centre` minus the bilinear sample of four `taps`, and that sample's two slopes."""
    upper, upper_right, lower, lower_right = taps
    upper_slope = upper_right - upper
    cross = lower_right - lower - upper_slope
    slope_y = lower - upper + fraction_x * cross
    difference = centre - upper - fraction_x * upper_slope - fraction_y * slope_y
    return difference, upper_slope + fraction_y * cross, slope_y


@subroutine
def pack_logits(
    plane: Pointer, pitch: int, tile: Tile, scale: ScaleTables, needs_slopes: bool
) -> None:
    """Fills the logits' rows, and those of the slopes if `needs_slopes`."""
    threshold, factor = splat(scale.level_threshold), splat(scale.inverse_temperature)
    if not needs_slopes and not scale.fractions.any():
        for bit in range(0, 8, 4):  # with more, the addresses would not fit in registers
            a, b = _locate_taps(scale, bit, pitch)[0], _locate_taps(scale, bit + 1, pitch)[0]
            c, d = _locate_taps(scale, bit + 2, pitch)[0], _locate_taps(scale, bit + 3, pitch)[0]
            neighbours, logits = (plane + a, plane + b, plane + c, plane + d), tile.rows + LOGIT
            for index in range(tile.segment_count):
                pixel, column = tile.segments[3 * index], tile.segments[3 * index + 1]
                centre = load(plane, pixel)
                for row, neighbour in enumerate(neighbours):
                    logit = (centre - load(neighbour, pixel) - threshold) * factor
                    store(logits + (bit + row) * ROW, column, logit)
        return
    for bit in range(8):
        offset, step_x, step_y = _locate_taps(scale, bit, pitch)
        near, row = plane + offset, tile.rows + bit * ROW
        if not needs_slopes and step_x * step_y == 0:  # on an axis, there are only two taps
            fraction = splat(scale.fractions[bit, 0 if step_x else 1])
            for index in range(tile.segment_count):
                pixel, column = tile.segments[3 * index], tile.segments[3 * index + 1]
                first, second = load(near, pixel), load(near, pixel + step_x + step_y)
                difference = load(plane, pixel) - first - fraction * (second - first)
                store(row, LOGIT + column, (difference - threshold) * factor)
            continue
        fractions = splat(scale.fractions[bit, 0]), splat(scale.fractions[bit, 1])
        length_x = splat(abs(scale.directions[bit, 0]))
        length_y = splat(abs(scale.directions[bit, 1]))
        for index in range(tile.segment_count):
            pixel, column = tile.segments[3 * index], tile.segments[3 * index + 1]
            upper, lower = near + pixel, near + (pixel + step_y)
            taps = load(upper, 0), load(upper, step_x), load(lower, 0), load(lower, step_x)
            difference, slope_x, slope_y = compute_difference(load(plane, pixel), taps, *fractions)
            store(row, LOGIT + column, (difference - threshold) * factor)
            if needs_slopes:
                store(row, SLOPE_X + column, length_x * slope_x)
                store(row, SLOPE_Y + column, length_y * slope_y)


@subroutine
def scatter_to_neighbours(tile: Tile, pitch: int, scale: ScaleTables, grad_plane: Pointer) -> None:
    """Adds each logit's gradient to the pixels that its neighbour was interpolated from."""
    for bit in range(8):
        offset, step_x, step_y = _locate_taps(scale, bit, pitch)
        fraction_x, fraction_y = scale.fractions[bit, 0], scale.fractions[bit, 1]
        for corner in range(4):
            x, y = corner % 2, corner // 2
            weight = (fraction_x if x else 1 - fraction_x) * (fraction_y if y else 1 - fraction_y)
            taps = grad_plane + offset + x * step_x + y * step_y
            scatter_row(tile, LOGIT + bit * ROW, -scale.inverse_temperature * weight, taps)
