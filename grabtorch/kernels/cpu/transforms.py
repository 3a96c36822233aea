"""Fits, inverts and applies affine matrices, rounding as the tensor-op definitions do.

Inputs are `(B, N, K)`, or `(1, N, K)` if the whole batch shares them.
"""

from typing import Any

import numpy as np
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import convert_tensor
from grabtorch.kernels.cpu.intrinsics import Array, cast_like, get_pointer, kernel, subroutine


@subroutine
def _invert_matrix(matrix: Array, out: Array) -> None:
    (a, b, x), (c, d, y) = matrix[0], matrix[1]
    determinant = a * d - b * c
    for i, entry in enumerate((d, -b, b * y - d * x, -c, a, c * x - a * y)):
        get_pointer(out)[i] = entry / determinant


@kernel
def invert_matrices(matrices: Array, out: Array) -> bool:
    """Fills `out` with the inverses of `matrices`, and returns whether all of them are finite."""
    is_finite = True
    for image in range(len(out)):
        _invert_matrix(matrices[image], out[image])
        for i in range(6):
            is_finite &= np.isfinite((get_pointer(out) + 6 * image)[i])
    return is_finite


@subroutine
def _is_finite_pair(point: Array, target: Array) -> Any:
    return np.isfinite(point[0] + target[0]) and np.isfinite(point[1] + target[1])


@subroutine
def _fit_matrix(points: Array, target: Array, skip_nan: bool, out: Array) -> None:
    count = mean_x = mean_y = mean_u = mean_v = variance = cosine = sine = cast_like(out, 0)
    for i in range(len(points)):
        if not skip_nan or _is_finite_pair(points[i], target[i]):
            count += cast_like(out, 1)
            mean_x, mean_y = mean_x + points[i, 0], mean_y + points[i, 1]
            mean_u, mean_v = mean_u + target[i, 0], mean_v + target[i, 1]
    mean_x, mean_y, mean_u, mean_v = mean_x / count, mean_y / count, mean_u / count, mean_v / count
    for i in range(len(points)):
        if not skip_nan or _is_finite_pair(points[i], target[i]):
            x, y = points[i, 0] - mean_x, points[i, 1] - mean_y
            u, v = target[i, 0] - mean_u, target[i, 1] - mean_v
            variance += x * x + y * y
            cosine, sine = cosine + (x * u + y * v), sine + (x * v - y * u)
    cosine, sine = cosine / variance, sine / variance
    out[0, 0], out[0, 1], out[0, 2] = cosine, -sine, mean_u - (cosine * mean_x - sine * mean_y)
    out[1, 0], out[1, 1], out[1, 2] = sine, cosine, mean_v - (sine * mean_x + cosine * mean_y)


@kernel
def _fit_similarity(points: Array, target: Array, out: Array, skip_nan: bool, invert: bool) -> None:
    for image in range(len(out)):
        _fit_matrix(points[image % len(points)], target[image % len(target)], skip_nan, out[image])
        if invert:
            _invert_matrix(out[image], out[image])


@kernel
def _transform_points(matrices: Array, points: Array, out: Array) -> None:
    for image in range(len(out)):
        matrix = matrices[image % len(matrices)]
        (a, b, shift_x), (c, d, shift_y) = matrix[0], matrix[1]
        source, target = get_pointer(points[image % len(points)]), get_pointer(out[image])
        for i in range(out.shape[1]):
            x, y = source[2 * i], source[2 * i + 1]
            target[2 * i], target[2 * i + 1] = x * a + y * b + shift_x, x * c + y * d + shift_y


def invert_affine(matrices: Tensor, out: Tensor) -> None:
    """Fills `(B, 2, 3)` `out` with the inverses of `matrices`."""
    invert_matrices(convert_tensor(matrices), view_as_array(out))


def fit_similarity(
    points: Tensor, target: Tensor, out: Tensor, skip_nan: bool, invert: bool
) -> None:
    """Fills `(B, 2, 3)` `out` with the similarities from `points` to `target`, or the inverses."""
    _fit_similarity(
        convert_tensor(points), convert_tensor(target), view_as_array(out), skip_nan, invert
    )


def transform_points(matrices: Tensor, points: Tensor, out: Tensor) -> None:
    """Fills `(B, N, 2)` `out` with the transformed `points`."""
    _transform_points(convert_tensor(matrices), convert_tensor(points), view_as_array(out))
