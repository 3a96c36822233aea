"""Box sums of a band of rows, with replicated margins.

A band is contiguous in memory, margins included, so that each pass is one long vectorized loop.
"""

import functools
from typing import NamedTuple

import numpy as np
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import allocate_aligned, copy_elements
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    get_pointer,
    inline,
    kernel,
    subroutine,
)
from grabtorch.kernels.cpu.simd import count_lanes, fill_pair, load_like, store
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import Levels, Window

_BAND_PIXELS = 32_768  # a band and its scratch copies stay in the L2 cache
_OVERRUN = 16  # lets a vector start at the band's last pixel


class Band(NamedTuple):
    """The layout of a blurred band."""

    window_x: int
    window_y: int
    margin_x: int
    margin_y: int
    origin: int
    """The offset of the first row's first pixel, after its left margin."""
    pitch: int
    row_count: int
    capacity: int


def _round_up(count: int) -> int:
    return -(-count // 16) * 16


@functools.lru_cache(256)
def plan_band(
    size: tuple[int, int], window: Window, max_offset: tuple[int, int], *, all_rows: bool = False
) -> Band:
    """Returns a layout in which pixels can read at (x, y) `max_offset` with no bounds check."""
    (height, width), margin_y = size, max_offset[1]
    margin_x = max(max_offset[0], window[0] // 2)
    origin, pitch = _round_up(margin_x), _round_up(width + 2 * margin_x)
    halo = 2 * margin_y + window[1] - 1
    row_count = height if all_rows else min(height, max(_BAND_PIXELS // pitch, 4 * halo, 1))
    capacity = origin + (row_count + halo) * pitch + _OVERRUN
    return Band(*window, margin_x, margin_y, origin, pitch, row_count, capacity)


def convert_levels(levels: Levels) -> tuple[float, ...] | None:
    """Returns the `levels` of `blur_band`: None for integer sums, which need no conversion."""
    return (levels.gain, levels.snap, levels.limit) if levels.dtype.is_floating_point else None


@subroutine
def _load_row(source: Pointer, width: int, levels: tuple[float, ...] | None, out: Pointer) -> bool:
    """Converts a row of pixels to levels, and returns whether all are valid."""
    if levels is None:
        copy_elements(source, width, out)
        return True
    gain, snap = cast_like(out, levels[0]), cast_like(out, levels[1])
    limit, is_invalid = cast_like(out, levels[2]), np.int32(0)
    for x in range(width):
        level = cast_like(out, source[x]) * gain
        if cast_like(source, 0.5) != 0:  # a compile-time test for floating-point pixels
            is_invalid = np.int32(is_invalid | np.int32(not abs(level) <= limit))
            if snap:
                rounded = np.floor(level + cast_like(out, 0.5))
                level = rounded if abs(level - rounded) <= snap else level
        out[x] = level
    return is_invalid == 0


@subroutine
def _add_taps(source: Pointer, stride: int, tap_count: int, length: int, out: Pointer) -> None:
    """Sums first tap to last. Every back end keeps that order, so floats round identically."""
    summed_count = 3 if tap_count >= 3 else 1
    if summed_count == 3:
        for i in range(length):
            out[i] = source[i] + source[i + stride] + source[i + 2 * stride]
    else:
        copy_elements(source, length, out)
    for tap in range(summed_count, tap_count - 1, 2):
        pair = source + tap * stride
        for i in range(length):
            out[i] = out[i] + pair[i] + pair[i + stride]
    if (tap_count - summed_count) % 2:
        last = source + (tap_count - 1) * stride
        for i in range(length):
            out[i] += last[i]


@inline
def _add_three_rows(image: Array, y: int, out: Pointer) -> None:
    (height, width), lanes = image.shape, count_lanes(out)
    row = get_pointer(image) + y * width
    above, below = row - width * (y > 0), row + width * (y < height - 1)
    if width < lanes:
        for x in range(width):
            out[x] = cast_like(out, above[x]) + row[x] + below[x]
        return
    x = 0
    while x < width - lanes:
        store(out, x, load_like(out, above, x) + load_like(out, row, x) + load_like(out, below, x))
        x += lanes
    x = width - lanes  # the last vector overlaps, so as not to read past the image
    store(out, x, load_like(out, above, x) + load_like(out, row, x) + load_like(out, below, x))


@subroutine
def _replicate_sides(first: Pointer, rows: int, width: int, pitch: int, margin: int) -> None:
    """Fills the margins two pixels at a time, from the outside in."""
    for y in range(0, rows * pitch if margin else 0, pitch):
        left, right = first + y, first + (y + width - 1)
        left_value, right_value, step = left[0], right[0], margin
        while step > 0:  # the last pair can include the edge pixel itself
            fill_pair(left - step, left_value)
            fill_pair(right + (step - 1), right_value)
            step -= 2


@kernel
def blur_band(
    image: Array, top: int, bottom: int, band: Band, levels: tuple | None, scratch: Array
) -> bool:
    """Blurs rows `top` to `bottom` and their margins into the first half of `scratch`.

    Returns whether every pixel was valid.
    """
    (height, width), pitch = image.shape, band.pitch
    first, stop = max(top - band.margin_y, 0), min(bottom + band.margin_y, height)
    plane = get_pointer(scratch) + band.origin
    padding, rows = first - (top - band.margin_y), stop - first
    blurred, column_sums = plane + padding * pitch, plane + band.capacity

    is_valid, length = True, (rows - 1) * pitch + width
    if levels is None and band.window_y == 3:  # the default window needs no copy of the rows
        for y in range(first, stop):
            _add_three_rows(image, y, column_sums + (y - first) * pitch)
    else:
        for row in range(rows + band.window_y - 1):
            y = min(max(first + row - (band.window_y - 1) // 2, 0), height - 1)
            source = get_pointer(image) + y * width
            is_valid &= _load_row(source, width, levels, plane + row * pitch)
        _add_taps(plane, pitch, band.window_y, length, column_sums)
    _replicate_sides(column_sums, rows, width, pitch, band.window_x // 2)
    _add_taps(column_sums - (band.window_x - 1) // 2, 1, band.window_x, length, blurred)
    _replicate_sides(blurred, rows, width, pitch, band.margin_x)

    left_edge = plane - band.margin_x
    for row in range(bottom - top + 2 * band.margin_y):
        nearest = min(max(row, padding), padding + rows - 1)
        if nearest != row:
            copy_elements(left_edge + nearest * pitch, pitch, left_edge + row * pitch)
    return is_valid


@subroutine
def copy_rows(source: Pointer, pitch: int, out: Array) -> None:
    """Fills the contiguous 2D `out` from a band's rows."""
    for y in range(len(out)):
        copy_elements(source + y * pitch, out.shape[1], get_pointer(out[y]))


@kernel
def _box_sum(tasks: Array, images: Array, band: Band, scratch: Array, out: Array) -> None:
    for task in claim_tasks(tasks):
        image, top = task % len(images), task // len(images) * band.row_count
        bottom = min(top + band.row_count, images.shape[1])
        blur_band(images[image], top, bottom, band, None, scratch)
        copy_rows(get_pointer(scratch) + band.origin, band.pitch, out[image, top:bottom])


def box_sum(images: Tensor, window: Window) -> Tensor:
    """Sums contiguous (B, H, W) floats over a window, with the edge replicated."""
    out = allocate_output(images, images.shape, images.dtype)
    source, target = view_as_array(images), view_as_array(out)
    band = plan_band(source.shape[1:], window, (0, 0))

    def run_tasks(tasks: Array) -> None:
        _box_sum(tasks, source, band, allocate_aligned(2 * band.capacity, source.dtype), target)

    run_parallel(run_tasks, len(source) * -(-source.shape[1] // band.row_count), source.size)
    return out
