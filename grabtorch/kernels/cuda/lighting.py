"""The second derivative of a twice-blurred image, in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.blur import load_pixel_level
from grabtorch.kernels.cuda.indexing import clamp, locate_program
from grabtorch.kernels.cuda.launch import ceil_div, jit_entry_point, launch
from grabtorch.kernels.specs import Levels, Window

_TILE = 32
_HALO = tl.constexpr(3)  # one pixel for each of the three box sums


@triton.jit
def _sum_three(tile, positions, origin, length, AXIS: tl.constexpr):
    """Sums each pixel with its two neighbours along `AXIS`, with the image's edge replicated."""
    before = clamp(clamp(positions - 1, length) - origin, tile.shape[AXIS])
    after = clamp(clamp(positions + 1, length) - origin, tile.shape[AXIS])
    total = tl.gather(tile, tl.broadcast_to(before, tile.shape), AXIS) + tile
    return total + tl.gather(tile, tl.broadcast_to(after, tile.shape), AXIS)


@jit_entry_point
def second_derivative_kernel(
    images, output, height, width, WINDOW_X: tl.constexpr, WINDOW_Y: tl.constexpr,
    GAIN: tl.constexpr, SNAP: tl.constexpr, LIMIT: tl.constexpr, FACTOR: tl.constexpr,
    TILE: tl.constexpr,
):  # fmt: skip
    dtype: tl.constexpr = output.dtype.element_ty
    stride: tl.constexpr = TILE - 2 * _HALO
    image, tile_y, tile_x = locate_program(tl.cdiv(height, stride), tl.cdiv(width, stride))
    top, left, lane = tile_y * stride - _HALO, tile_x * stride - _HALO, tl.arange(0, TILE)
    y, x, plane = top + lane[:, None], left + lane[None, :], image * height * width
    pixels = images + plane + (clamp(y, height) * width + clamp(x, width))
    smooth = load_pixel_level(pixels, None, dtype, GAIN, SNAP)
    if images.dtype.element_ty.is_floating():
        smooth = tl.where(tl.abs(smooth) <= tl.full((), LIMIT, dtype), smooth, float("nan"))

    # Down each column, then along the row: the order in which every back end rounds.
    for _ in tl.static_range(2):
        smooth = _sum_three(_sum_three(smooth, y, top, height, 0), x, left, width, 1)
    total = smooth
    if WINDOW_Y == 3:
        total = _sum_three(total, y, top, height, 0)
    if WINDOW_X == 3:
        total = _sum_three(total, x, left, width, 1)
    derivative = (total - smooth * (WINDOW_X * WINDOW_Y)) * tl.full((), FACTOR, dtype)

    is_inner = (lane >= _HALO) & (lane < TILE - _HALO)
    is_stored = is_inner[:, None] & is_inner[None, :] & (y < height) & (x < width)
    tl.store(output + plane + (y * width + x), derivative, is_stored)


def compute_second_derivative(
    images: Tensor, levels: Levels, window: Window, factor: float
) -> Tensor:
    """Returns `factor` times the excess of a `window` sum over its centre, after two 3×3 sums.

    `images` are contiguous (B, H, W), and each side of `window` is 1 or 3.
    """
    batch_size, height, width = images.shape
    output = images.new_empty(images.shape, dtype=levels.dtype)
    stride = _TILE - 2 * _HALO.value
    launch(
        second_derivative_kernel, batch_size * ceil_div(height, stride) * ceil_div(width, stride),
        images, output, height, width, *window, int(levels.gain),
        levels.snap if images.is_floating_point() else 0, levels.limit, factor, _TILE,
        enable_fp_fusion=False,
    )  # fmt: skip
    return output
