"""The search of `geometry/ops/pose.py`: one program per pose, one lane per start."""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.launch import jit_entry_point, launch


@triton.jit
def _dot(p, q):
    return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]


@triton.jit
def _multiply(rows, p):
    return _dot(rows[0], p), _dot(rows[1], p), _dot(rows[2], p)


@triton.jit
def _load_vector(pointer):
    return tl.load(pointer), tl.load(pointer + 1), tl.load(pointer + 2)


@triton.jit
def _build_frame(x, y, z):
    inverse_norm = 1 / tl.sqrt(x * x + y * y + z * z)
    x, y, z = x * inverse_norm, y * inverse_norm, z * inverse_norm + 1e-30
    cos_yaw = tl.sqrt(y * y + z * z)
    sine, cosine = y / cos_yaw, z / cos_yaw
    return (cos_yaw, -x * sine, -x * cosine), (0 * x, cosine, -sine), (x, y, z)


@triton.jit
def _take_newton_steps(covariance, x, y, z, STEP_COUNT: tl.constexpr):
    """Returns the direction after the Newton steps, and the variance explained before the last."""
    moments = _load_vector(covariance + 2), _load_vector(covariance + 7)
    rows = covariance + 12
    scatter = _load_vector(rows), _load_vector(rows + 5), _load_vector(rows + 10)
    explained = tl.zeros_like(x)
    for _ in range(STEP_COUNT):
        frame = _build_frame(x, y, z)
        right, down, view = frame
        p, q = _multiply(frame, moments[0]), _multiply(frame, moments[1])
        s0 = _multiply(frame, _multiply(scatter, right))
        s1 = _multiply(frame, _multiply(scatter, down))
        s22 = _dot(view, _multiply(scatter, view))
        cosine, sine = p[0] + q[1], p[1] - q[0]
        explained = (cosine * cosine + sine * sine) / (s0[0] + s1[1])
        u = explained * s0[2] - p[2] * cosine + q[2] * sine
        v = explained * s1[2] - p[2] * sine - q[2] * cosine
        multiplier = explained * s22 - p[2] * p[2] - q[2] * q[2] + p[0] * q[1] - p[1] * q[0]
        a = multiplier - explained * s0[0] + p[0] * p[0] + q[0] * q[0]
        b = p[0] * p[1] + q[0] * q[1] - explained * s0[1]
        c = multiplier - explained * s1[1] + p[1] * p[1] + q[1] * q[1]
        min_eigenvalue = (a + c) / 2 - tl.sqrt((a - c) * (a - c) / 4 + b * b)
        damping = 2 * tl.sqrt(u * u + v * v) + 1e-14 * tl.abs(a + c) - min_eigenvalue
        a, c = a + tl.maximum(damping, 0), c + tl.maximum(damping, 0)
        determinant = a * c - b * b
        inverse = 1 / tl.where(determinant > 0, determinant, float("inf"))
        u, v = (c * u - b * v) * inverse, (a * v - b * u) * inverse
        x = view[0] + u * right[0]
        y = view[1] + u * right[1] + v * down[1]
        z = view[2] + u * right[2] + v * down[2]
    return x, y, z, explained


@jit_entry_point
def search_view_frames_kernel(
    covariances, starts, frames, START_COUNT: tl.constexpr, STEP_COUNT: tl.constexpr
):
    pose, lane = tl.program_id(0).to(tl.int64), tl.arange(0, START_COUNT)
    x, y, z = _load_vector(starts + 3 * lane)
    x, y, z, explained = _take_newton_steps(covariances + 25 * pose, x, y, z, STEP_COUNT)
    is_lower = explained < tl.max(explained) - 1e-12 * explained
    best = tl.min(tl.where(is_lower, START_COUNT - 1, lane))
    x, y, z, _ = _take_newton_steps(covariances + 25 * pose, x, y, z, STEP_COUNT)
    frame = _build_frame(x, y, z)
    for index in tl.static_range(9):
        tl.store(frames + 9 * pose + index + 0 * lane, frame[index // 3][index % 3], lane == best)


def search_view_frames(covariances: Tensor, starts: Tensor, step_count: int, out: Tensor) -> None:
    """Fills (B, 3, 3) `out` from (B, 5, 5) `covariances` and (K, 3) `starts`, all float64."""
    arguments = covariances, starts, out, len(starts), step_count
    launch(search_view_frames_kernel, len(out), *arguments, num_warps=1)
