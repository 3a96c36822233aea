"""Box sums, with the edge replicated."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import clamp, locate_pixels
from grabtorch.kernels.cuda.launch import ceil_div, get_batch_stride, jit_entry_point, launch
from grabtorch.kernels.cuda.sampling import load_scale_pair
from grabtorch.kernels.specs import Levels, Stencil, Window

_BLOCK, _SCAN_BLOCK = 128, 2048
_UNROLLED_SIDE = 5
_UNROLLED_ROWS = 8  # of one column, in each thread, so that overlapping windows share their loads


@triton.jit
def load_pixel_level(
    pointer, pair_offset, dtype: tl.constexpr, GAIN: tl.constexpr, SNAP: tl.constexpr, gain=None
):
    level = tl.load(pointer).to(dtype)
    if pair_offset is not None:
        level += tl.load(pointer + pair_offset).to(dtype) << 16
    if gain is not None:
        level *= gain
    elif GAIN != 1:
        level *= GAIN
    if SNAP > 0:
        rounded = tl.floor(level + 0.5)
        level = tl.where(tl.abs(level - rounded) <= tl.full((), SNAP, dtype), rounded, level)
    return level


@jit_entry_point
def gains_kernel(
    images, gains, is_invalid, thresholds, pixel_count, scale_count, BLOCK: tl.constexpr
):
    """Writes each image's 65535 / white level, by `features.levels.normalize_integer_floats`.

    The scan ends at the first block with a fraction. Also zeroes `is_invalid`, to save a launch.
    """
    index, stop = tl.program_id(0).to(tl.int64), pixel_count
    for scale_index in range(scale_count):
        stop = tl.where(tl.load(thresholds + scale_index) == 0, stop, 0)
    start, peak = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while (start < stop) & (peak <= 65535):
        offsets = start + tl.arange(0, BLOCK)
        magnitude = tl.abs(tl.load(images + index * pixel_count + offsets, offsets < stop, 0))
        is_level = (magnitude == tl.floor(magnitude)) & (magnitude <= 65535)
        peak = tl.maximum(peak, tl.max(tl.where(is_level, magnitude, 65536).to(tl.int32)))
        start += BLOCK
    is_scaled = (peak > 1) & (peak <= 65535)
    tl.store(gains + index, tl.where(is_scaled, tl.where(peak <= 255, 257, 1), 65535))
    tl.store(is_invalid + index, 0)


@jit_entry_point
def box_sum_kernel(
    images, output, gains, is_invalid, scale_map, batch_size, height, width, map_stride,
    WINDOW_X: tl.constexpr, WINDOW_Y: tl.constexpr, GAIN: tl.constexpr, SNAP: tl.constexpr,
    LIMIT: tl.constexpr, PACK: tl.constexpr, UNROLL: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    element: tl.constexpr = output.dtype.element_ty
    dtype: tl.constexpr = tl.int32 if element == tl.int16 else element
    plane_index, index = locate_pixels(tl.cdiv(height, ROWS) * width, BLOCK)
    top, x = index // width * ROWS, index % width
    image, pair_offset = images + plane_index * PACK * height * width, None
    gain = None
    if gains is not None:
        gain = tl.load(gains + plane_index).to(dtype)
    if PACK == 2:
        pair_offset = tl.where(2 * plane_index + 1 < batch_size, height * width, 0)

    totals, is_valid = (), tl.full((BLOCK,), 1, tl.int1)
    for row in tl.static_range(ROWS):
        # Down each column, then along the row: the order in which every back end rounds.
        total = tl.zeros((BLOCK,), dtype)
        for i in tl.range(WINDOW_X, loop_unroll_factor=min(WINDOW_X, UNROLL)):
            column, column_sum = clamp(x + i - (WINDOW_X - 1) // 2, width), tl.zeros_like(total)
            for j in tl.range(WINDOW_Y, loop_unroll_factor=min(WINDOW_Y, UNROLL)):
                y = clamp(top + (row + j - (WINDOW_Y - 1) // 2), height)
                column_sum += load_pixel_level(
                    image + y * width + column, pair_offset, dtype, GAIN, SNAP, gain
                )
            total += column_sum
        totals += (total,)
        centre_y = clamp(top + row, height)
        if is_invalid is not None and images.dtype.element_ty.is_floating():
            level = load_pixel_level(image + centre_y * width + x, None, dtype, GAIN, 0)
            is_valid &= tl.abs(level) <= tl.full((), LIMIT, dtype)
        if scale_map is not None:
            pair = scale_map + plane_index * map_stride + 2 * (centre_y * width + x)
            is_valid &= load_scale_pair(pair, scale_map.dtype.element_ty)[1]
    plane = output + plane_index * height * width
    for row in tl.static_range(ROWS):
        tl.store(plane + (top + row) * width + x, totals[row], top + row < height)
    if is_invalid is not None:
        tl.store(is_invalid + plane_index + tl.zeros_like(index), 1, ~is_valid)


def box_sum(
    images: Tensor,
    window: Window,
    levels: Levels | None = None,
    is_invalid: Tensor | None = None,
    scale_map: Tensor | None = None,
    pack: int = 1,
    gains: Tensor | None = None,
) -> Tensor:
    """Sums contiguous (B, H, W) images over a window.

    Sets the zeroed (B,) `is_invalid` for images with an invalid pixel or `scale_map` entry. With
    `pack=2`, each int32 holds the sums of two consecutive images, the second in the upper half.
    The (B,) `gains` replace the gain of `levels`.
    """
    if max(window) > _UNROLLED_SIDE and min(window) > 1:
        columns = box_sum(images, (1, window[1]), levels, is_invalid, scale_map, pack, gains)
        return box_sum(columns, (window[0], 1))
    dtype, gain, snap, limit, _, _ = levels or Levels(images.dtype, 1, 0, 0, 0, 0)
    batch_size, height, width = images.shape
    plane_count = ceil_div(batch_size, pack)
    output = images.new_empty(
        (plane_count, height, width), dtype=dtype if pack == 1 else torch.int32
    )
    rows = _UNROLLED_ROWS if max(window) <= _UNROLLED_SIDE else 1
    launch(
        box_sum_kernel, plane_count * ceil_div(ceil_div(height, rows) * width, _BLOCK),
        images, output, gains, is_invalid, scale_map, batch_size, height, width,
        get_batch_stride(scale_map), *window, int(gain), snap if images.is_floating_point() else 0,
        limit, pack, _UNROLLED_SIDE, rows, _BLOCK, enable_fp_fusion=False, num_stages=1,
    )  # fmt: skip
    return output


def blur_images(images: Tensor, stencil: Stencil, pack: int = 1) -> tuple[Tensor, Tensor | None]:
    """Returns the stencil's window sums and, if an image can be invalid, a flag for each."""
    is_invalid = gains = None
    if images.is_floating_point() and stencil.temperatures is None:
        is_invalid, gains = (images.new_empty(len(images), dtype=torch.int32) for _ in range(2))
        launch(
            gains_kernel, len(images), images, gains, is_invalid, stencil.thresholds,
            images.shape[1] * images.shape[2], len(stencil.thresholds), _SCAN_BLOCK,
        )  # fmt: skip
    elif images.is_floating_point() or stencil.scale_map is not None:
        is_invalid = images.new_zeros(images.shape[0], dtype=torch.int32)
    planes = box_sum(
        images, stencil.window, stencil.levels, is_invalid, stencil.scale_map, pack, gains
    )
    return planes, is_invalid
