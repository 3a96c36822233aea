"""The view direction of a least-squares pose, by Newton's method on the sphere.

Given the direction `n`, the best roll and scale have a closed form. With `M` the (2, 3) covariance
of the image points with the model and `S` the model's own, they explain the variance

    f(n) = (|M|² - |M n|² + 2 (M₀ × M₁) · n) / (trace S - n · S n).

Near `f(n) = λ`, maximizing this ratio is maximizing the quadratic `n · (λ S - MᵀM) n +
2 (M₀ × M₁) · n`. One start is not enough: a nearly planar model has a second local maximum at the
opposite tilt. The kernels are tested against the tensor ops in this file.
"""

import math

import torch
from torch import Tensor

from grabtorch._core.constants import get_constant
from grabtorch._core.op_registry import is_func_transform_active, register
from grabtorch.kernels import get_backend

_START_COUNT = 16
_STEP_COUNT = 12  # from every start, and then as many from the best one


def _compute_fibonacci_point(index: int) -> tuple[float, float, float]:
    z, azimuth = 1 - (2 * index + 1) / _START_COUNT, index * math.pi * (3 - math.sqrt(5))
    return math.sqrt(1 - z * z) * math.cos(azimuth), math.sqrt(1 - z * z) * math.sin(azimuth), z


_STARTS = tuple(map(_compute_fibonacci_point, range(_START_COUNT)))


def _build_frames(directions: Tensor) -> Tensor:
    """Returns the (..., 3, 3) rotations with no roll whose last rows are along `directions`."""
    x, y, z = (directions / directions.norm(dim=-1, keepdim=True)).unbind(-1)
    z = z + 1e-30  # defines the pitch at a yaw of ±90°
    cos_yaw = torch.hypot(y, z)
    sine, cosine = y / cos_yaw, z / cos_yaw
    entries = [cos_yaw, -x * sine, -x * cosine, 0 * x, cosine, -sine, x, y, z]
    return torch.stack(entries, -1).unflatten(-1, (3, 3))


def _compute_newton_step(frames: Tensor, covariances: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (..., 3) change to each frame's view direction, and `f` before that change."""
    moments = covariances[..., :2, 2:] @ frames.mT
    scatter = frames @ covariances[..., 2:, 2:] @ frames.mT
    trace, skew = moments[..., 0, 0] + moments[..., 1, 1], moments[..., 0, 1] - moments[..., 1, 0]
    explained = (trace.square() + skew.square()) / (scatter[..., 0, 0] + scatter[..., 1, 1])
    quadratic = explained[..., None, None] * scatter - moments.mT @ moments
    gradient = quadratic[..., 2] + torch.linalg.cross(*moments.unbind(-2))
    u, v, multiplier = gradient.unbind(-1)
    with torch.no_grad():
        # The negated Hessian [[a, b], [b, c]], damped so that the step ascends and is at most 1/2.
        a, c = multiplier - quadratic[..., 0, 0], multiplier - quadratic[..., 1, 1]
        b = -quadratic[..., 0, 1]
        min_eigenvalue = (a + c) / 2 - torch.hypot((a - c) / 2, b)
        damping = (2 * torch.hypot(u, v) + 1e-14 * (a + c).abs() - min_eigenvalue).clamp_min(0)
        a, c = a + damping, c + damping
        determinant = a * c - b * b
    a, b, c = (torch.where(determinant > 0, x / determinant, 0).detach() for x in (a, b, c))
    step = torch.stack([c * u - b * v, a * v - b * u], -1)
    return (step[..., None] * frames[..., :2, :]).sum(-2), explained


def _search_with_tensor_ops(covariances: Tensor, starts: Tensor, step_count: int) -> Tensor:
    def refine_frames(frames: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(step_count):
            step, explained = _compute_newton_step(frames, covariances[:, None])
            frames = _build_frames(frames[..., 2, :] + step)
        return frames, explained

    frames, explained = refine_frames(_build_frames(starts))
    # The first of equal maxima, so that rounding does not choose between a plane's two tilts.
    is_best = explained >= explained.amax(1, keepdim=True) * (1 - 1e-12)
    best_index = is_best.byte().argmax(1).view(-1, 1, 1, 1)
    return refine_frames(frames.take_along_dim(best_index, 1))[0][:, 0]


def _allocate_frames(covariances: Tensor, *_: object) -> Tensor:
    return covariances.new_empty(covariances.shape[0], 3, 3)


@register(fake=_allocate_frames, per_image=["covariances"])
def search_view_frames(covariances: Tensor, starts: Tensor, step_count: int) -> Tensor:
    backend = get_backend(covariances)
    if backend is None or covariances.numel() == 0:
        return _search_with_tensor_ops(covariances, starts, step_count).contiguous()
    out = _allocate_frames(covariances)
    backend.search_view_frames(covariances.contiguous(), starts, step_count, out)
    return out


def solve_view_frames(covariances: Tensor) -> Tensor:
    """Returns the `(..., 3, 3)` rotations by the least-squares yaw and pitch, with no roll.

    `covariances` are `(..., 5, 5)` float64, of the image's x and y and the model's x, y and z. The
    first and second derivatives with respect to them are exact.
    """
    starts = get_constant(_STARTS, torch.float64, covariances.device)
    frames = search_view_frames(covariances.detach().reshape(-1, 5, 5), starts, _STEP_COUNT)
    frames = frames.view(*covariances.shape[:-2], 3, 3)
    if not (covariances.requires_grad or is_func_transform_active()):
        return frames
    # At the optimum, k Newton steps with a constant Hessian give the first k implicit derivatives.
    for _ in range(2):
        step = _compute_newton_step(frames, covariances)[0]
        frames = _build_frames(frames[..., 2, :] + (step - step.detach()))
    return frames
