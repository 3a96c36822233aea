"""The lighting filters: three box sums of a band, in place and in the definition's order."""

import numpy as np
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import allocate_aligned, copy_elements
from grabtorch.kernels.cpu.blur import _replicate_sides, copy_rows
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    get_pointer,
    kernel,
    subroutine,
)
from grabtorch.kernels.cpu.simd import count_lanes, load, store
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import Levels, Window

_BAND_PIXELS = 32_768
_GROUP_PIXELS = 1024  # their column sums stay in the L1 cache


@subroutine
def _load_levels(source: Pointer, width: int, levels: tuple[float, ...], out: Pointer) -> None:
    """As `features.levels.to_levels`."""
    gain, snap = cast_like(out, levels[0]), cast_like(out, levels[1])
    limit, nan = cast_like(out, levels[2]), cast_like(out, np.nan)
    for x in range(width):
        level = cast_like(out, source[x]) * gain
        if cast_like(source, 0.5) != 0:  # a compile-time test for floating-point pixels
            rounded = np.floor(level + cast_like(out, 0.5))
            snapped = rounded if abs(level - rounded) <= snap else level
            level = snapped if abs(level) <= limit else nan
        out[x] = level


@subroutine
def _sum_vectors(source: Pointer, stride: int, tap_count: int, length: int, out: Pointer) -> None:
    for i in range(0, length, count_lanes(out)):
        total = load(source, i)
        for tap in range(1, tap_count):
            total += load(source, i + tap * stride)
        store(out, i, total)


@subroutine
def _sum_taps(source: Pointer, stride: int, tap_count: int, length: int, out: Pointer) -> None:
    """Sums first tap to last, up to the end of a vector. The default windows are unrolled."""
    if tap_count == 9:
        _sum_vectors(source, stride, 9, length, out)
    elif tap_count == 3:
        _sum_vectors(source, stride, 3, length, out)
    else:
        _sum_vectors(source, stride, tap_count, length, out)


@kernel
def _sum_window(
    plane: Pointer, sums: Pointer, size: tuple, rows: tuple[int, int], window: Window
) -> None:
    """Writes the window sums of `rows` over the plane, whose row y is at `plane + y * pitch`.

    The result is half a window higher, where it overwrites only rows that have been read.
    """
    (height, width, pitch), (first, stop) = size, rows
    half_x, half_y, group_size = window[0] // 2, window[1] // 2, max(_GROUP_PIXELS // pitch, 1)
    for y in range(first - half_y, 0):
        copy_elements(plane, pitch, plane + y * pitch)
    for y in range(height, stop + half_y):
        copy_elements(plane + (height - 1) * pitch, pitch, plane + y * pitch)
    for top in range(first, stop, group_size):
        row_count, group = min(group_size, stop - top), plane + (top - half_y) * pitch
        length = (row_count - 1) * pitch + width
        _sum_taps(group, pitch, window[1], length, sums)
        _replicate_sides(sums, row_count, width, pitch, half_x)
        _sum_taps(sums - half_x, 1, window[0], length, group)


@subroutine
def _combine_row(sums: Pointer, width: int, factor: float, area: int, out: Pointer) -> None:
    gain, one = cast_like(out, factor), cast_like(out, 1)
    if area:
        for x in range(width):
            out[x] = (sums[x] - out[x] * cast_like(out, area)) * gain
    else:
        for x in range(width):
            mean = sums[x] * gain
            out[x] /= one if mean < one else mean


@kernel
def _filter_images(
    tasks: Array, images: Array, levels: tuple, windows: tuple, factor: float, area: int,
    layout: tuple, scratch: Array, out: Array,
) -> None:  # fmt: skip
    """Writes derivatives, whose last window has `area` pixels, or quotients if `area` is 0."""
    (batch_size, height, width), (pitch, row_count, halo) = images.shape, layout
    sums = get_pointer(scratch) + (row_count + 3 * halo + 1) * pitch
    for task in claim_tasks(tasks):
        image, top = task % batch_size, task // batch_size * row_count
        bottom, margin = min(top + row_count, height), halo
        plane, band = get_pointer(scratch) + (2 * halo - top) * pitch, out[image, top:bottom]
        for y in range(max(top - halo, 0), min(bottom + halo, height)):
            row = plane + y * pitch
            _load_levels(get_pointer(images[image, y]), width, levels, row)
            if area == 0 and top <= y < bottom:  # `out` holds the operand of `_combine_row`
                copy_elements(row, width, get_pointer(band[y - top]))
            for x in range(width if area == 0 and cast_like(images, 0.5) != 0 else 0):
                row[x] = abs(row[x])
        for stage in range(3):
            if stage == 2 and area:
                copy_rows(plane + top * pitch, pitch, band)
            margin -= windows[stage][1] // 2
            rows = max(top - margin, 0), min(bottom + margin, height)
            _sum_window(plane, sums, (height, width, pitch), rows, windows[stage])
            plane = plane - windows[stage][1] // 2 * pitch
        for y in range(top, bottom):
            _combine_row(plane + y * pitch, width, factor, area, get_pointer(band[y - top]))


def _run_filter(
    images: Tensor, levels: Levels, windows: tuple[Window, ...], factor: float, area: int
) -> Tensor:
    output = allocate_output(images, images.shape, levels.dtype)
    source, target = view_as_array(images), view_as_array(output)
    (batch_size, height, width), halo = source.shape, sum(side // 2 for _, side in windows)
    pitch = -(-(width + windows[0][0] - 1) // 16) * 16
    row_count = min(height, max(_BAND_PIXELS // pitch, 8 * halo))
    settings = (levels.gain, levels.snap, levels.limit), windows, factor, area

    def run_tasks(tasks: Array) -> None:
        scratch = allocate_aligned((row_count + 3 * halo + 3) * pitch + _GROUP_PIXELS, target.dtype)
        _filter_images(tasks, source, *settings, (pitch, row_count, halo), scratch, target)

    run_parallel(run_tasks, batch_size * -(-height // row_count), 2 * source.size)
    return output


def compute_self_quotient(images: Tensor, levels: Levels, window: int) -> Tensor:
    """Divides contiguous (B, H, W) images by three box means of their magnitude."""
    return _run_filter(images, levels, ((window, window),) * 3, window**-6, 0)


def compute_second_derivative(
    images: Tensor, levels: Levels, window: Window, factor: float
) -> Tensor:
    """Returns `factor` times the excess of a `window` sum over its centre, after two 3×3 sums."""
    return _run_filter(images, levels, ((3, 3), (3, 3), window), factor, window[0] * window[1])
