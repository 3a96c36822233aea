"""The search of `geometry/ops/pose.py`, one pose at a time."""

import math

import numpy as np
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import convert_tensor, copy_elements
from grabtorch.kernels.cpu.intrinsics import Array, get_pointer, kernel, subroutine
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel

Vector = tuple[float, float, float]


@subroutine
def _dot(p: Vector, q: Vector) -> float:
    return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]


@subroutine
def _multiply(rows: tuple[Vector, Vector, Vector], p: Vector) -> Vector:
    return _dot(rows[0], p), _dot(rows[1], p), _dot(rows[2], p)


@subroutine
def _load_row(covariance: Array, row: int) -> Vector:
    return covariance[row, 2], covariance[row, 3], covariance[row, 4]


@subroutine
def _build_frame(direction: Array) -> tuple[Vector, Vector, Vector]:
    x, y, z = direction[0], direction[1], direction[2]
    inverse_norm = 1 / math.sqrt(x * x + y * y + z * z)
    x, y, z = x * inverse_norm, y * inverse_norm, z * inverse_norm + 1e-30
    cos_yaw = math.sqrt(y * y + z * z)
    sine, cosine = y / cos_yaw, z / cos_yaw
    return (cos_yaw, -x * sine, -x * cosine), (0.0, cosine, -sine), (x, y, z)


@subroutine
def _take_newton_step(covariance: Array, direction: Array) -> float:
    """Updates `direction` in place, and returns the variance that it explained before."""
    right, down, view = frame = _build_frame(direction)
    p, q = _multiply(frame, _load_row(covariance, 0)), _multiply(frame, _load_row(covariance, 1))
    scatter = _load_row(covariance, 2), _load_row(covariance, 3), _load_row(covariance, 4)
    s0, s1 = _multiply(frame, _multiply(scatter, right)), _multiply(frame, _multiply(scatter, down))
    s22 = _dot(view, _multiply(scatter, view))
    cosine, sine = p[0] + q[1], p[1] - q[0]
    explained = (cosine * cosine + sine * sine) / (s0[0] + s1[1])
    u = explained * s0[2] - p[2] * cosine + q[2] * sine
    v = explained * s1[2] - p[2] * sine - q[2] * cosine
    multiplier = explained * s22 - p[2] * p[2] - q[2] * q[2] + p[0] * q[1] - p[1] * q[0]
    a = multiplier - explained * s0[0] + p[0] * p[0] + q[0] * q[0]
    b = p[0] * p[1] + q[0] * q[1] - explained * s0[1]
    c = multiplier - explained * s1[1] + p[1] * p[1] + q[1] * q[1]
    min_eigenvalue = (a + c) / 2 - math.sqrt((a - c) * (a - c) / 4 + b * b)
    damping = max(2 * math.sqrt(u * u + v * v) + 1e-14 * abs(a + c) - min_eigenvalue, 0.0)
    a, c = a + damping, c + damping
    determinant = a * c - b * b
    inverse = 1 / determinant if determinant > 0 else 0.0
    u, v = (c * u - b * v) * inverse, (a * v - b * u) * inverse
    for axis in range(3):
        direction[axis] = view[axis] + u * right[axis] + v * down[axis]
    return explained


@kernel
def _search_view_frames(
    tasks: Array, scratch: tuple, covariances: Array, starts: Array, step_count: int, frames: Array
) -> None:
    directions, explained = scratch
    for index in claim_tasks(tasks):
        copy_elements(get_pointer(starts), starts.size, get_pointer(directions))
        for _ in range(step_count):
            maximum = 0.0
            for start in range(len(starts)):  # independent, so their latencies overlap
                explained[start] = _take_newton_step(covariances[index], directions[start])
                maximum = max(maximum, explained[start])
        best = 0
        while best < len(starts) - 1 and explained[best] < maximum * (1 - 1e-12):
            best += 1
        for _ in range(step_count):
            _take_newton_step(covariances[index], directions[best])
        frame = _build_frame(directions[best])
        for row in range(3):
            for axis in range(3):
                frames[index, row, axis] = frame[row][axis]


def search_view_frames(covariances: Tensor, starts: Tensor, step_count: int, out: Tensor) -> None:
    """Fills (B, 3, 3) `out` from (B, 5, 5) `covariances` and (K, 3) `starts`, all float64."""
    arguments = view_as_array(covariances), convert_tensor(starts), step_count, view_as_array(out)

    def run_tasks(tasks: Array) -> None:
        _search_view_frames(tasks, (np.empty(starts.shape), np.empty(len(starts))), *arguments)

    run_parallel(run_tasks, len(out), 50 * len(out) * len(starts) * step_count)
