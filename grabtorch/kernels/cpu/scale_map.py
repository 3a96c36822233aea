"""Hard codes with a scale for each pixel, and the rule that turns a scale into a radius.

A run is a row segment whose pixels have equal integer offsets. Each step encodes one vector with
its first pixel's offsets and advances to the end of that run, so the cost depends on the number
of runs, not of scales. Where runs are short, a vector holds one pixel's eight neighbours instead.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import allocate_aligned, copy_elements
from grabtorch.kernels.cpu.blur import Band, blur_band, convert_levels, plan_band
from grabtorch.kernels.cpu.encoding import Fractions, Steps, compute_bit_values, encode_vector
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    get_pointer,
    inline,
    kernel,
    subroutine,
)
from grabtorch.kernels.cpu.simd import (
    Vector,
    compare_eight,
    count_lanes,
    load,
    load_nonzero_mask,
    load_pair_bits,
    splat,
    store_bytes,
)
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.specs import Stencil

_PADDING = 64  # lets a vector, or a 64-bit mask of run ends, start at a row's last pixel
_BLOCK_ROWS = 8  # whose offsets are computed together, so that those loops are long
_MIN_RUN_LENGTH = 4  # pixels: for shorter runs, one pixel at a time is faster
_MAX_RADIUS = 2**22  # larger than any image, and exact in float32
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")

Offsets = tuple[Pointer, Pointer, Pointer]
"""Each pixel's (x, y) steps, its horizontal fraction and its vertical fraction."""


@subroutine
def compute_radius(scale: float, memory: Pointer) -> float:
    """Returns the radius of `features.neighbourhoods.split_offsets` in the dtype of `memory`."""
    one = cast_like(memory, 1)
    return max((cast_like(memory, scale) - one) * cast_like(memory, 0.5), one)


@subroutine
def compute_radius_slope(scale: Any) -> Any:
    """Returns the right-hand derivative of `compute_radius`."""
    return np.float32(0.5) * (scale >= 3)


@kernel
def _find_max_integer_radius(scale_map: Array) -> int:
    scales, maximum, is_rejected = get_pointer(scale_map), np.int32(0), np.int32(0)
    for i in range(scale_map.size):
        radius = compute_radius(scales[i], scales)
        is_valid = (scales[i] >= cast_like(scales, 1)) & (radius < cast_like(scales, _MAX_RADIUS))
        step = np.int32(radius if is_valid else cast_like(scales, 0))
        maximum = max(maximum, step)
        is_rejected = np.int32(is_rejected | np.int32(radius != cast_like(scales, step)))
    return 0 if is_rejected else int(maximum)


def find_max_integer_radius(scale_map: Tensor) -> int | None:
    """Returns the largest radius of a contiguous map, or None unless all are valid integers."""
    values = view_as_array(scale_map).reshape(-1)
    # The first entries reject nearly every fractional map.
    return (_find_max_integer_radius(values[:4096]) and _find_max_integer_radius(values)) or None


@subroutine
def _compute_steps(scales: Pointer, count: int, steps: Pointer) -> None:
    for i in range(2 * count):
        steps[i] = np.int32(compute_radius(scales[i], scales))


@subroutine
def _split_offsets(scales: Pointer, count: int, length: float, band: Band, out: Offsets) -> None:
    """Splits the radii times `length` into steps, which stay in the margins, and fractions."""
    steps, fractions_x, fractions_y = out
    factor = cast_like(fractions_x, length)
    max_x, max_y = np.int32(band.margin_x - 1), np.int32(band.margin_y - 1)
    for i in range(count):
        x = compute_radius(scales[2 * i], fractions_x) * factor
        y = compute_radius(scales[2 * i + 1], fractions_x) * factor
        steps[2 * i], steps[2 * i + 1] = min(np.int32(x), max_x), min(np.int32(y), max_y)
        fractions_x[i], fractions_y[i] = x - np.floor(x), y - np.floor(y)


@subroutine
def _mark_run_ends(steps: Pointer, other_steps: Pointer, count: int, run_ends: Pointer) -> int:
    """Marks the pixels whose successor differs in either kind of steps, and returns their count."""
    run_count = np.int32(0)
    for i in range(count - 1):
        is_end = load_pair_bits(steps, i) != load_pair_bits(steps, i + 1)
        is_end |= load_pair_bits(other_steps, i) != load_pair_bits(other_steps, i + 1)
        run_ends[i], run_count = is_end, np.int32(run_count + is_end)
    return int(run_count)


@subroutine
def _encode_pixels(
    row: Pointer, width: int, pitch: int, threshold: Any, steps: Pointer, table: Array, out: Pointer
) -> None:
    """Integer offsets only. `table` maps a pixel's bits in row-major order to its code."""
    for x in range(width):
        step_x, step_y = np.intp(steps[2 * x]), steps[2 * x + 1] * pitch
        above, centre, below = row + (x - step_y), row + x, row + (x + step_y)
        bits = compare_eight(
            centre[0], threshold, above[-step_x], above[0], above[step_x],
            centre[-step_x], centre[step_x], below[-step_x], below[0], below[step_x],
        )  # fmt: skip
        out[x] = table[bits]


@inline
def _load_offsets(offsets: Offsets, index: int, pitch: int) -> tuple[Steps, Fractions]:
    steps: Any = np.intp(offsets[0][2 * index]), offsets[0][2 * index + 1] * pitch
    return steps, (load(offsets[1], index), load(offsets[2], index))


@subroutine
def _encode_runs(
    row: Pointer, first: int, width: int, pitch: int, threshold: Vector, bit_values: Pointer,
    run_ends: Pointer, codes: Pointer, steps: Pointer, axes: Offsets | None,
    diagonals: Offsets | None,
) -> None:  # fmt: skip
    """Encodes a row that starts at index `first` of its block."""
    lanes, index, end_mask, next_reload = count_lanes(row), first, 0, 0
    while index < first + width:
        if index >= next_reload:  # kept in a register: each step depends on the previous length
            end_mask, next_reload = load_nonzero_mask(run_ends + index), index + 64 - lanes
        inputs = row + (index - first), pitch, threshold, bit_values
        if axes is None:
            offsets = np.intp(steps[2 * index]), steps[2 * index + 1] * pitch
            store_bytes(codes, index, encode_vector(*inputs, offsets, None, None))
        if axes is not None:
            offsets, fractions = _load_offsets(axes, index, pitch)
            if diagonals is None:
                store_bytes(codes, index, encode_vector(*inputs, offsets, fractions, None))
            if diagonals is not None:
                corner = _load_offsets(diagonals, index, pitch)
                store_bytes(codes, index, encode_vector(*inputs, offsets, fractions, corner))
        length = 1 + trailing_zeros(end_mask | 1 << (lanes - 1))  # type: ignore[call-arg]
        index, end_mask = index + length, end_mask >> length


@subroutine
def _get_offsets(steps: Array, fractions: Array) -> Offsets:
    return get_pointer(steps), get_pointer(fractions[0]), get_pointer(fractions[1])


@kernel
def _encode_images(
    tasks: Array, images: Array, scale_map: Array, band: Band, levels: tuple[float, ...] | None,
    thresholds: Array, bit_values: Array, table: Array, is_valid: Array, out: Array,
    scratch: Array, steps: Array, flags: Array, fractions: Array | None, diagonal: float | None,
) -> None:  # fmt: skip
    """`steps` and `fractions` hold one block of rows, for the axes and then for the diagonals.

    `flags` holds the block's run ends and codes. `fractions` is None for integer offsets, and
    `diagonal` is a circle's offset along each axis at radius 1, or None for a square.
    """
    (batch_size, height, width), pitch, threshold = images.shape, band.pitch, thresholds[0]
    radii, ends, codes = get_pointer(steps), get_pointer(flags[0]), get_pointer(flags[1])
    constants = width, pitch, splat(threshold), get_pointer(bit_values), ends, codes, radii
    for task in claim_tasks(tasks):
        image, top = task % batch_size, task // batch_size * band.row_count
        bottom = min(top + band.row_count, height)
        if not blur_band(images[image], top, bottom, band, levels, scratch):
            is_valid[image] = False
        for y in range(top, bottom, _BLOCK_ROWS):
            count, target = min(_BLOCK_ROWS, bottom - y) * width, get_pointer(out[image, y])
            scales = get_pointer(scale_map[image % len(scale_map), y])
            if fractions is None:
                _compute_steps(scales, count, radii)
            if fractions is not None:
                axes = _get_offsets(steps[0], fractions[0])
                diagonals = _get_offsets(steps[-1], fractions[-1])
                _split_offsets(scales, count, 1.0, band, axes)
                if diagonal is not None:
                    _split_offsets(scales, count, diagonal, band, diagonals)
            run_count = _mark_run_ends(radii, get_pointer(steps[-1]), count, ends)
            is_per_pixel = run_count * _MIN_RUN_LENGTH > count and fractions is None
            row = get_pointer(scratch) + band.origin + (band.margin_y + y - top) * pitch
            for i in range(0, count, width):
                if fractions is not None:
                    if diagonal is None:
                        _encode_runs(row, i, *constants, axes, None)
                    if diagonal is not None:
                        _encode_runs(row, i, *constants, axes, diagonals)
                elif is_per_pixel:
                    _encode_pixels(row, width, pitch, threshold, radii + 2 * i, table, codes + i)
                else:
                    _encode_runs(row, i, *constants, None, None)
                row = row + pitch
            copy_elements(codes, count, target)


def compute_mapped_codes(images: Array, stencil: Stencil, out: Array) -> Array:
    """Fills (B, H, W) `out` by the stencil's scale map. Returns which images are valid."""
    host = stencil.host_tables
    assert host is not None
    assert stencil.scale_map is not None
    (batch_size, height, width), thresholds = images.shape, host.level_thresholds.numpy()
    band, dtype = plan_band((height, width), stencil.window, host.max_offset), thresholds.dtype
    is_valid, length = np.ones(batch_size, np.bool_), _BLOCK_ROWS * width + _PADDING
    scale_map, bit_values = view_as_array(stencil.scale_map), compute_bit_values(host)
    table = _BITS @ np.delete(bit_values, 4).astype(np.uint8)
    inputs = images, scale_map, band, convert_levels(stencil.levels), thresholds, bit_values, table
    diagonal, count = stencil.diagonal, 1 if stencil.diagonal is None else 2

    def run_tasks(tasks: Array) -> None:
        scratch = allocate_aligned(2 * band.capacity, dtype)
        steps, flags = np.zeros((count, 2 * length), np.int32), np.zeros((2, length), np.uint8)
        fractions = None if stencil.has_integer_offsets else np.zeros((count, 2, length), dtype)
        _encode_images(tasks, *inputs, is_valid, out, scratch, steps, flags, fractions, diagonal)

    run_parallel(run_tasks, batch_size * -(-height // band.row_count), 2 * images.size)
    return is_valid
