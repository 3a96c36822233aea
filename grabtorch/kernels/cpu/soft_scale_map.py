"""A tile's logits with a scale for each pixel, and their gradients.

A quad holds a pixel with those to its right, below it and diagonally below it. A bilinear sample
is then one load from a plane of quads, and its gradient one store, so the cost does not depend on
how the scales vary.
"""

from typing import NamedTuple

import numpy as np

from grabtorch.kernels.cpu import soft_tiles as tiles
from grabtorch.kernels.cpu.arrays import copy_elements
from grabtorch.kernels.cpu.blur import Band
from grabtorch.kernels.cpu.intrinsics import Pointer, cast_like, subroutine
from grabtorch.kernels.cpu.scale_map import compute_radius, compute_radius_slope
from grabtorch.kernels.cpu.simd import add_quads, load, load_quads, splat, store
from grabtorch.kernels.cpu.soft_sampling import ScaleTables, compute_difference, compute_sign
from grabtorch.kernels.cpu.soft_tiles import LOGIT, RADII, ROW, Tile, fill_vector

_PIXEL_OFFSETS = 8 * ROW


class MappedBand(NamedTuple):
    """Pointers for a band with a scale map. All but `indices` point at the band's first pixel."""

    scale_map: Pointer
    grad_scale_map: Pointer
    width: int
    """The map's width, or 0 if there is no map."""
    quads: Pointer
    grad_quads: Pointer
    indices: Pointer
    """`Scratch.tap_indices`."""


@subroutine
def build_quads(plane: Pointer, band: Band, quads: Pointer) -> None:
    below = plane + band.pitch
    for index in range(band.capacity - band.pitch - 1):
        quads[4 * index], quads[4 * index + 1] = plane[index], plane[index + 1]
        quads[4 * index + 2], quads[4 * index + 3] = below[index], below[index + 1]


@subroutine
def fold_quads(grad_quads: Pointer, band: Band, grad_plane: Pointer) -> None:
    """The adjoint of `build_quads`. Adds to `grad_plane`."""
    for row in range(2):
        source, target = grad_quads + 2 * row, grad_plane + row * band.pitch
        target[0] += source[0]
        for index in range(band.capacity - band.pitch - 1):
            target[index + 1] += source[4 * index + 1] + source[4 * index + 4]


@subroutine
def _locate_in_map(pixel: int, pitch: int, width: int) -> int:
    return 2 * (pixel - pixel // pitch * (pitch - width))


@subroutine
def _pack_radii(mapped: MappedBand, pitch: int, tile: Tile, lanes: int) -> None:
    """Fills the rows of radii and pixel offsets, with the first pixel in any unused lanes."""
    rows, pixels = tile.rows, mapped.indices + _PIXEL_OFFSETS
    for index in range(tile.segment_count):
        pixel, column = tile.segments[3 * index], tile.segments[3 * index + 1]
        scales = mapped.scale_map + _locate_in_map(pixel, pitch, mapped.width)
        for x in range(tile.segments[3 * index + 2]):
            rows[RADII + column + x] = compute_radius(scales[2 * x], rows)
            rows[RADII + ROW + column + x] = compute_radius(scales[2 * x + 1], rows)
            pixels[column + x] = pixel + x
    for column in range(tile.length, tile.length + lanes):
        rows[RADII + column], rows[RADII + ROW + column], pixels[column] = 1, 1, pixels[0]


@subroutine
def _add_axis_offsets(
    radii: Pointer, direction: float, margin: int, stride: int, count: int, fractions: Pointer,
    offsets: Pointer,
) -> None:  # fmt: skip
    """Moves `offsets` along one axis to the tap with the lower coordinate.

    `fractions` receives the other tap's weight. No tap lies outside the `margin`.
    """
    sign, length, limit = compute_sign(direction), abs(direction), cast_like(radii, margin - 1)
    signed_stride, slope = np.int32(sign * stride), cast_like(radii, sign)
    first_offset, first_fraction = -stride * (sign < 0), cast_like(radii, sign < 0)
    for index in range(count):
        distance = radii[index] * length
        step = np.floor(distance)
        fractions[index] = first_fraction + slope * (distance - step)
        offsets[index] += first_offset + np.int32(step if step < limit else limit) * signed_stride


@subroutine
def pack_mapped_logits(
    mapped: MappedBand, band: Band, tile: Tile, lanes: int, scale: ScaleTables, needs_slopes: bool
) -> None:
    """As `pack_logits`, once the row of centres is packed. Keeps the taps for the backward pass."""
    threshold, factor = splat(scale.level_threshold), splat(scale.inverse_temperature)
    rows, pitch, count = tile.rows, band.pitch, (tile.length + lanes - 1) // lanes * lanes
    _pack_radii(mapped, pitch, tile, lanes)
    for bit in range(8):
        row, offsets = rows + bit * ROW, mapped.indices + bit * ROW
        radii, fractions = rows + RADII, rows + tiles.FRACTIONS + 2 * bit * ROW
        x, y = scale.directions[bit, 0], scale.directions[bit, 1]
        copy_elements(mapped.indices + _PIXEL_OFFSETS, count, offsets)
        _add_axis_offsets(radii, x, band.margin_x, 1, count, fractions, offsets)
        _add_axis_offsets(radii + ROW, y, band.margin_y, pitch, count, fractions + ROW, offsets)
        for column in range(0, count, lanes):
            centre, taps = (
                load(rows, tiles.CENTRE + column),
                load_quads(mapped.quads, offsets + column),
            )
            difference, slope_x, slope_y = compute_difference(
                centre, taps, load(fractions, column), load(fractions, ROW + column)
            )
            store(row, LOGIT + column, (difference - threshold) * factor)
            if needs_slopes:
                store(row, tiles.SLOPE_X + column, splat(x) * slope_x)
                store(row, tiles.SLOPE_Y + column, splat(y) * slope_y)


@subroutine
def scatter_to_quads(mapped: MappedBand, tile: Tile, lanes: int, scale: ScaleTables) -> None:
    """As `scatter_to_neighbours`, into `mapped.grad_quads`."""
    factor = fill_vector(tile.rows, -scale.inverse_temperature)
    for bit in range(8):
        fractions, offsets = tile.rows + tiles.FRACTIONS + 2 * bit * ROW, mapped.indices + bit * ROW
        for column in range(0, tile.length, lanes):
            gradient = load(tile.rows, LOGIT + bit * ROW + column) * factor
            fraction_x, lower = load(fractions, column), gradient * load(fractions, ROW + column)
            upper = gradient - lower
            upper_right, lower_right = upper * fraction_x, lower * fraction_x
            add_quads(
                mapped.grad_quads, offsets + column,
                upper - upper_right, upper_right, lower - lower_right, lower_right,
            )  # fmt: skip


@subroutine
def scatter_to_scale_map(mapped: MappedBand, pitch: int, tile: Tile, scale: ScaleTables) -> None:
    """Adds the radii's gradients to the map's."""
    factor = -scale.inverse_temperature
    for index in range(tile.segment_count):
        start = _locate_in_map(tile.segments[3 * index], pitch, mapped.width)
        scales, gradients = mapped.scale_map + start, mapped.grad_scale_map + start
        row = tile.rows + tile.segments[3 * index + 1]
        for x in range(tile.segments[3 * index + 2]):
            for axis, slope_row in enumerate((tiles.SLOPE_X, tiles.SLOPE_Y)):
                slope = compute_radius_slope(scales[2 * x + axis])
                gradients[2 * x + axis] += row[slope_row + x] * factor * slope
