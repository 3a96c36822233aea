"""`local_binary_pattern` on bands of float64 rows, which share their margins of zeros.

A band is one flat array, in which each neighbour is at a constant offset from its centre.
"""

import sys
from typing import Any

import numpy as np
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import copy_elements, fill_zeros
from grabtorch.kernels.cpu.blur import copy_rows
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    define_primitive,
    get_pointer,
    kernel,
    subroutine,
)
from grabtorch.kernels.cpu.simd import (
    VECTOR_BYTES,
    Vector,
    absolute,
    load,
    select_if_less,
    splat,
    store,
)
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.ring import METHODS, TIE_TOLERANCE, WEIGHT_SUM, Ring

_DEFAULT, _ROR, _UNIFORM, _NRI_UNIFORM, _VAR = range(len(METHODS))
_BAND_PIXELS = 8192
_GROUP_PIXELS = 1024  # their codes stay in the L1 cache until they are labelled
_LANES = VECTOR_BYTES // 8
_BLOCK = 4 * _LANES
_BIT_VALUES = (1 << np.arange(32)).astype(np.int32).astype(np.float64)  # the last is negative
_SMALLEST_FLOAT = sys.float_info.min


@define_primitive(lambda value: value)
def _count_bits(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@subroutine
def _interpolate(centre: Pointer, steps: Array, weights: Array, total: Vector) -> Vector:
    """Returns `total` plus a vector of one neighbour's samples."""
    if weights[0] == WEIGHT_SUM:  # an integer offset
        return total + load(centre, steps[0]) * splat(weights[0])
    for tap in range(4):
        total += load(centre, steps[tap]) * splat(weights[tap])
    return total


@subroutine
def _compute_limit(centre: Pointer) -> Vector:
    """Returns the values above which a neighbour sets its bit. They are below a centre of 0."""
    level = load(centre, 0) * splat(WEIGHT_SUM)
    return level - (absolute(level) * splat(TIE_TOLERANCE) + splat(_SMALLEST_FLOAT))


@subroutine
def _encode_block(centre: Pointer, offsets: Array, weights: Array, out: Pointer) -> None:
    """Stores four vectors of codes, which stay in registers for all neighbours."""
    a, b, c, d = centre, centre + _LANES, centre + 2 * _LANES, centre + 3 * _LANES
    limits = _compute_limit(a), _compute_limit(b), _compute_limit(c), _compute_limit(d)
    zero = code_a = code_b = code_c = code_d = splat(-0.0)  # adding it is a no-op to LLVM
    for point in range(len(offsets)):
        steps, factors = offsets[point], weights[point]
        bit, unset = splat(_BIT_VALUES[point]), splat(0.0)
        code_a += select_if_less(limits[0], _interpolate(a, steps, factors, zero), bit, unset)
        code_b += select_if_less(limits[1], _interpolate(b, steps, factors, zero), bit, unset)
        code_c += select_if_less(limits[2], _interpolate(c, steps, factors, zero), bit, unset)
        code_d += select_if_less(limits[3], _interpolate(d, steps, factors, zero), bit, unset)
    for index, code in enumerate((code_a, code_b, code_c, code_d)):
        store(out, index * _LANES, code)


@subroutine
def _add_sample(centre: Pointer, steps: Array, weights: Array, sums: tuple) -> tuple:
    """Accumulates differences from the first neighbour, so that equal ones give exactly 0."""
    difference = _interpolate(centre, steps, weights, sums[0])
    return sums[0], sums[1] + difference, sums[2] + difference * difference


@subroutine
def _finish_variance(sums: tuple, count: int) -> Vector:
    mean, tolerance = sums[1] * splat(1 / count), sums[0] * splat(TIE_TOLERANCE)
    variance = (sums[2] - sums[1] * mean) * splat(1 / count)
    scaled = variance * splat(1 / WEIGHT_SUM**2)
    return select_if_less(tolerance * tolerance, variance, scaled, splat(np.nan))


@subroutine
def _compute_variances(centre: Pointer, offsets: Array, weights: Array, out: Pointer) -> None:
    """Stores four vectors of variances."""
    zero = splat(0.0)
    for start in range(0, _BLOCK, 2 * _LANES):
        a, b = centre + start, centre + start + _LANES
        sums_a = zero - _interpolate(a, offsets[0], weights[0], zero), zero, zero
        sums_b = zero - _interpolate(b, offsets[0], weights[0], zero), zero, zero
        for point in range(1, len(offsets)):
            sums_a = _add_sample(a, offsets[point], weights[point], sums_a)
            sums_b = _add_sample(b, offsets[point], weights[point], sums_b)
        store(out, start, _finish_variance(sums_a, len(offsets)))
        store(out, start + _LANES, _finish_variance(sums_b, len(offsets)))


@subroutine
def _minimize_rotations(codes: Pointer, length: int, count: int, rotated: Pointer) -> None:
    copy_elements(codes, length, rotated)
    top_bit = np.int32(1 << count - 1)
    for _ in range(count - 1):
        for i in range(length):
            # The shift extends the sign of a 32-bit code, as scikit-image's does.
            rotated[i] = rotated[i] >> 1 | -(rotated[i] & 1) & top_bit
            codes[i] = min(codes[i], rotated[i])


@subroutine
def _label_uniform(codes: Pointer, length: int, count: int, is_invariant: bool) -> None:
    top_bit, other_label = (
        np.int32(1 << count - 1),
        count + 1 if is_invariant else count**2 - count + 2,
    )
    for i in range(length):
        code = codes[i]
        starts = np.int32(code & ~(code << 1 | (np.int32(code & top_bit) != 0)))  # of runs of ones
        label, below_start = _count_bits(code), np.int32(starts - 1)
        if not is_invariant:
            start = _count_bits(below_start) if np.int32(starts & -2) else np.int32(count)
            label = np.int32(np.int32(label * count) - start + 1) if code else code
        codes[i] = np.int32(other_label) if np.int32(starts & below_start) else label


@kernel
def _label_band(centre: Pointer, pitch: int, settings: tuple, buffers: tuple, out: Array) -> None:
    """Fills the rows `out`. It is compiled once for all dtypes of images."""
    (offsets, weights, method), (row_count, width) = settings, out.shape
    values, rotated = get_pointer(buffers[0]), get_pointer(buffers[1])
    codes, group_size = rotated + len(buffers[0]), max(_GROUP_PIXELS // pitch, 1)
    for top in range(0, row_count, group_size):
        rows = out[top : top + group_size]
        length = (len(rows) - 1) * pitch + width
        for start in range(0, length, _BLOCK):
            if method == _VAR:
                _compute_variances(centre + top * pitch + start, offsets, weights, values + start)
            else:
                _encode_block(centre + top * pitch + start, offsets, weights, values + start)
        if method in (_DEFAULT, _VAR):
            copy_rows(values, pitch, rows)
            continue
        for i in range(length):
            codes[i] = np.int32(values[i])
        if method == _ROR:
            _minimize_rotations(codes, length, len(offsets), rotated)
        else:
            _label_uniform(codes, length, len(offsets), method == _UNIFORM)
        copy_rows(codes, pitch, rows)


@kernel
def _label_images(
    tasks: Array, images: Array, layout: tuple, steps: Array, settings: tuple, buffers: tuple,
    out: Array,
) -> None:  # fmt: skip
    (batch_size, height, width), (margin_x, margin_y, row_count) = images.shape, layout
    pitch, plane = width + margin_x, get_pointer(buffers[2]) + margin_x
    for point in range(len(steps)):
        for tap in range(4):  # beyond the image's size, every tap reads 0
            y = min(max(steps[point, tap // 2], -margin_y), margin_y)
            x = min(max(steps[point, 2 + tap % 2], -margin_x), margin_x)
            settings[0][point, tap] = y * pitch + x
    fill_zeros(plane - margin_x, margin_x)
    for task in claim_tasks(tasks):
        image, top = task % batch_size, task // batch_size * row_count
        bottom = min(top + row_count, height)
        for row in range(bottom - top + 2 * margin_y):
            y, target, copied_count = top - margin_y + row, plane + row * pitch, 0
            if 0 <= y < height:
                copy_elements(get_pointer(images[image, y]), width, target)
                copied_count = width
            fill_zeros(target + copied_count, pitch - copied_count)
        fill_zeros(plane + (bottom - top + 2 * margin_y) * pitch, _BLOCK)
        _label_band(plane + margin_y * pitch, pitch, settings, buffers, out[image, top:bottom])


def label_arrays(images: Array, ring: Ring, method: str, output: Array) -> None:
    """Fills float64 `output` from contiguous (B, H, W) images. `ring` holds arrays too."""
    (batch_size, height, width), (steps, weights, max_offset) = images.shape, ring
    margin_x, margin_y = min(max_offset, width), min(max_offset, height)
    pitch = width + margin_x
    row_count = min(height, max(_BAND_PIXELS // pitch, 8 * margin_y))
    layout, length = (margin_x, margin_y, row_count), max(_GROUP_PIXELS, pitch) + _BLOCK

    def run_tasks(tasks: Array) -> None:
        settings = np.empty(steps.shape, np.intp), weights, METHODS.index(method)
        plane = np.empty(margin_x + (row_count + 2 * margin_y) * pitch + _BLOCK)
        buffers = np.empty(length), np.empty(2 * length, np.int32), plane
        _label_images(tasks, images, layout, steps, settings, buffers, output)

    run_parallel(run_tasks, batch_size * -(-height // row_count), images.size * len(steps) // 3)


def compute_ring_labels(images: Tensor, ring: Ring, method: str, output: Tensor) -> None:
    """As `label_arrays`, for tensors."""
    label_arrays(view_as_array(images), ring.to_arrays(), method, view_as_array(output))
