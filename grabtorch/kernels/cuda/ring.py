"""`local_binary_pattern`, in one launch."""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import locate_pixels
from grabtorch.kernels.cuda.launch import ceil_div, jit_entry_point, launch
from grabtorch.kernels.ring import TIE_TOLERANCE, WEIGHT_SUM, Ring

_BLOCK = 256
_WEIGHT_SUM, _TIE_TOLERANCE = tl.constexpr(WEIGHT_SUM), tl.constexpr(TIE_TOLERANCE)


@triton.jit
def _sample_point(plane, y, x, size, steps, weights, point):
    height, width = size
    total = tl.zeros(y.shape, tl.float64)
    for tap in tl.static_range(4):
        row = y + tl.load(steps + 4 * point + tap // 2)
        column = x + tl.load(steps + 4 * point + 2 + tap % 2)
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        pixel = tl.load(plane + (tl.where(is_inside, row, 0) * width + column), is_inside, 0)
        total += pixel.to(tl.float64) * tl.load(weights + 4 * point + tap)
    return total


@triton.jit
def _compute_variance(plane, y, x, size, steps, weights, point_count):
    first = _sample_point(plane, y, x, size, steps, weights, 0)
    total = first - first
    squares = total
    for point in range(1, point_count):
        difference = _sample_point(plane, y, x, size, steps, weights, point) - first
        total += difference
        squares += difference * difference
    variance = (squares - total * total / point_count) / point_count
    tolerance, unit = first * _TIE_TOLERANCE, tl.full((), _WEIGHT_SUM, tl.float64)
    return tl.where(variance <= tolerance * tolerance, float("nan"), variance / (unit * unit))


@triton.jit
def _label_code(code, point_count, METHOD: tl.constexpr):
    label = code
    if METHOD == "ror":
        for _ in range(1, point_count):
            # The shift extends the sign of a 32-bit code, as scikit-image's does.
            code = code >> 1 | (code & 1) << point_count - 1
            label = tl.minimum(label, code)
    elif METHOD != "default":
        ones, run_count, rotation = tl.zeros_like(code), tl.zeros_like(code), tl.zeros_like(code)
        previous = code >> point_count - 1 & 1
        for point in range(point_count):
            bit = code >> point & 1
            is_start = bit & ~previous
            ones, run_count, previous = ones + bit, run_count + is_start, bit
            rotation += is_start * tl.where(point == 0, 0, point_count - point)
        if METHOD == "uniform":
            label = tl.where(run_count > 1, point_count + 1, ones)
        else:
            label = tl.where(ones == 0, 0, 1 + (ones - 1) * point_count + rotation)
            label = tl.where(run_count > 1, point_count * (point_count - 1) + 2, label)
    return label


@jit_entry_point
def ring_labels_kernel(
    images, output, steps, weights, height, width, point_count, METHOD: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    image, index = locate_pixels(height * width, BLOCK)
    start, is_stored, size = image * height * width, index < height * width, (height, width)
    plane, y, x = images + start, index // width, index % width
    if METHOD == "var":
        label = _compute_variance(plane, y, x, size, steps, weights, point_count)
    else:
        centre = tl.load(plane + index, is_stored, 0).to(tl.float64)
        centre *= tl.full((), _WEIGHT_SUM, tl.float64)
        limit, code = centre - tl.abs(centre) * _TIE_TOLERANCE, tl.zeros_like(index)
        for point in range(point_count):
            sample = _sample_point(plane, y, x, size, steps, weights, point)
            code |= (sample >= limit).to(tl.int32) << point
        label = _label_code(code, point_count, METHOD).to(tl.float64)
    tl.store(output + start + index, label, is_stored)


def compute_ring_labels(images: Tensor, ring: Ring, method: str, output: Tensor) -> None:
    """Fills float64 `output` from contiguous (B, H, W) images."""
    batch_size, height, width = images.shape
    launch(
        ring_labels_kernel, batch_size * ceil_div(height * width, _BLOCK),
        images, output, ring.steps, ring.weights, height, width, len(ring.steps), method, _BLOCK,
    )  # fmt: skip
