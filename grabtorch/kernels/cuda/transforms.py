"""Fits, inverts and applies affine matrices in one launch each.

Inputs are `(B, N, K)` with any strides, or `(1, N, K)` if the whole batch shares them. Products
are not fused with sums, so that matrices round as they do on the CPU.
"""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import is_finite, locate_pixels, store_values
from grabtorch.kernels.cuda.launch import ceil_div, get_batch_stride, jit_entry_point, launch

_BLOCK = 128
_OPTIONS = {"num_warps": 1, "enable_fp_fusion": False}


@triton.jit
def _divide(numerator, denominator):
    """Returns a correctly rounded quotient; `/` is approximate in float32."""
    is_single: tl.constexpr = numerator.dtype == tl.float32
    return tl.div_rn(numerator, denominator) if is_single else numerator / denominator


@triton.jit
def load_matrix(matrix, row_stride, column_stride):
    """Returns the six entries of a 2x3 `matrix`, row by row."""
    lower = matrix + row_stride
    return (
        tl.load(matrix), tl.load(matrix + column_stride), tl.load(matrix + 2 * column_stride),
        tl.load(lower), tl.load(lower + column_stride), tl.load(lower + 2 * column_stride),
    )  # fmt: skip


@triton.jit
def invert_matrix(matrix):
    a, b, x, c, d, y = matrix
    determinant = a * d - b * c
    return (
        _divide(d, determinant), _divide(-b, determinant), _divide(b * y - d * x, determinant),
        _divide(-c, determinant), _divide(a, determinant), _divide(c * x - a * y, determinant),
    )  # fmt: skip


@jit_entry_point
def invert_affine_kernel(matrices, batch_stride, row_stride, column_stride, out):
    image = tl.program_id(0).to(tl.int64)
    matrix = load_matrix(matrices + image * batch_stride, row_stride, column_stride)
    store_values(out + 6 * image, invert_matrix(matrix), None)


@triton.jit
def _load_points(points, index, count, row_stride, column_stride):
    point = points + index.to(tl.int64) * row_stride
    return tl.load(point, index < count, 0), tl.load(point + column_stride, index < count, 0)


@triton.jit
def _find_included(x, y, u, v, is_inside, skip_nan):
    return is_inside & ((skip_nan == 0) | (is_finite(x + u) & is_finite(y + v)))


@jit_entry_point
def fit_similarity_kernel(
    points, points_batch_stride, points_row_stride, points_column_stride,
    target, batch_stride, row_stride, column_stride, out, point_count, skip_nan, invert,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """One program per matrix: a pass for the centroids, and one for the second moments."""
    image = tl.program_id(0).to(tl.int64)
    points += image * points_batch_stride
    target += image * batch_stride
    zeros = tl.zeros([BLOCK], out.dtype.element_ty)
    counts, sum_x, sum_y, sum_u, sum_v = zeros, zeros, zeros, zeros, zeros
    for start in range(0, point_count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        x, y = _load_points(points, index, point_count, points_row_stride, points_column_stride)
        u, v = _load_points(target, index, point_count, row_stride, column_stride)
        is_included = _find_included(x, y, u, v, index < point_count, skip_nan)
        counts += is_included.to(zeros.dtype)
        sum_x, sum_y = sum_x + tl.where(is_included, x, 0), sum_y + tl.where(is_included, y, 0)
        sum_u, sum_v = sum_u + tl.where(is_included, u, 0), sum_v + tl.where(is_included, v, 0)
    count = tl.sum(counts)
    mean_x, mean_y = _divide(tl.sum(sum_x), count), _divide(tl.sum(sum_y), count)
    mean_u, mean_v = _divide(tl.sum(sum_u), count), _divide(tl.sum(sum_v), count)

    squares, dots, crosses = zeros, zeros, zeros
    for start in range(0, point_count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        x, y = _load_points(points, index, point_count, points_row_stride, points_column_stride)
        u, v = _load_points(target, index, point_count, row_stride, column_stride)
        is_included = _find_included(x, y, u, v, index < point_count, skip_nan)
        x, y, u, v = x - mean_x, y - mean_y, u - mean_u, v - mean_v
        squares += tl.where(is_included, x * x + y * y, 0)
        dots += tl.where(is_included, x * u + y * v, 0)
        crosses += tl.where(is_included, x * v - y * u, 0)
    variance = tl.sum(squares)
    cosine, sine = _divide(tl.sum(dots), variance), _divide(tl.sum(crosses), variance)
    matrix = (
        cosine, -sine, mean_u - (cosine * mean_x - sine * mean_y),
        sine, cosine, mean_v - (sine * mean_x + cosine * mean_y),
    )  # fmt: skip
    if invert != 0:
        store_values(out + 6 * image, invert_matrix(matrix), None)
    else:
        store_values(out + 6 * image, matrix, None)


@jit_entry_point
def transform_points_kernel(
    matrices, batch_stride, row_stride, column_stride,
    points, points_batch_stride, points_row_stride, points_column_stride, out, point_count,
    BLOCK: tl.constexpr,
):  # fmt: skip
    image, index = locate_pixels(point_count, BLOCK)
    matrix = load_matrix(matrices + image * batch_stride, row_stride, column_stride)
    points += image * points_batch_stride
    x, y = _load_points(points, index, point_count, points_row_stride, points_column_stride)
    point = x * matrix[0] + y * matrix[1] + matrix[2], x * matrix[3] + y * matrix[4] + matrix[5]
    store_values(out + 2 * (image * point_count + index), point, index < point_count)


def _append_strides(tensor: Tensor) -> tuple[Tensor, int, int, int]:
    return tensor, get_batch_stride(tensor), tensor.stride(1), tensor.stride(2)


def invert_affine(matrices: Tensor, out: Tensor) -> None:
    """Fills `(B, 2, 3)` `out` with the inverses of `matrices`."""
    launch(invert_affine_kernel, len(out), *_append_strides(matrices), out, **_OPTIONS)


def fit_similarity(
    points: Tensor, target: Tensor, out: Tensor, skip_nan: bool, invert: bool
) -> None:
    """Fills `(B, 2, 3)` `out` with the similarities from `points` to `target`, or the inverses."""
    launch(
        fit_similarity_kernel, len(out), *_append_strides(points), *_append_strides(target),
        out, points.shape[1], int(skip_nan), int(invert), _BLOCK, **_OPTIONS,
    )  # fmt: skip


def transform_points(matrices: Tensor, points: Tensor, out: Tensor) -> None:
    """Fills `(B, N, 2)` `out` with the transformed `points`."""
    batch_size, point_count, _ = out.shape
    launch(
        transform_points_kernel, batch_size * ceil_div(point_count, _BLOCK),
        *_append_strides(matrices), *_append_strides(points), out, point_count, _BLOCK, **_OPTIONS,
    )  # fmt: skip
