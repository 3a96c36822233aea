"""Fits the pose of a rigid 3D model to points in an image."""

from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats, to_tensor
from grabtorch._core.validation import raise_if_any
from grabtorch.geometry.ops.pose import solve_view_frames
from grabtorch.geometry.validation import check_points, validate_values


class Pose(NamedTuple):
    """A scaled orthographic view of a model. `project_points(model, *pose)` applies it."""

    angles: Tensor
    """`(..., 3)`: yaw, pitch and roll in radians, as in `euler_matrix`."""
    scale: Tensor
    """`(...)`: pixels per model unit."""
    shift: Tensor
    """`(..., 2)`: the image position of the model's origin."""


def fit_pose(points: TensorLike, model: TensorLike, weights: TensorLike | None = None) -> Pose:
    r"""Fits the scaled orthographic pose of a 3D model to its 2D points, at the global optimum.

    $$\min_{\theta, s, t} \sum_n w_n \| s \, P \, R(\theta) \, m_n + t - p_n \|^2$$

    $R$ is `euler_matrix` and $P$ drops z. A planar model, which includes any three points, has two
    optima with opposite tilts; one of them is returned.

    Args:
        points: $p$, of shape `(..., N, 2)` with N >= 3.
        model: $m$, of shape `(..., N, 3)`, broadcast against `points`.
        weights: $w$, of shape `(..., N)` and non-negative; 1 by default.

    Returns:
        The pose, in the dtype of `points`. Twice differentiable with respect to all three inputs.

    Raises:
        ValueError: If a shape is invalid. On the CPU, also if a value is not finite, a weight is
            negative, `points` coincide or `model` is collinear; elsewhere that pose is NaN.

    Examples:
        >>> model = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
        >>> pose = fit_pose(torch.tensor([[5.0, 7], [9, 7], [5, 12], [2, 7]]), model)
        >>> pose.angles[0].sin(), pose.scale, pose.shift
        (tensor(0.6000), tensor(5.), tensor([5., 7.]))
    """
    points, model = to_floats(points, "points"), to_floats(model, "model")
    weights = None if weights is None else to_tensor(weights, "weights")
    check_points("points", points, None, (2,))
    check_points("model", model, points.shape[-2], (3,))
    if points.shape[-2] < 3:
        raise ValueError(f"points must have at least 3 rows, got shape {tuple(points.shape)}")
    means, covariances = _compute_moments(points, model.to(points.device), weights)
    covariances = _validate_covariances(covariances)
    frames = solve_view_frames(covariances)

    # In the image plane, the roll and scale are a similarity fit, which has a closed form.
    axes = frames[..., :2, :]
    moments = covariances[..., :2, 2:] @ axes.mT
    variance = (axes @ covariances[..., 2:, 2:] * axes).sum((-2, -1))
    cosine = (moments[..., 0, 0] + moments[..., 1, 1]) / variance
    sine = (moments[..., 0, 1] - moments[..., 1, 0]) / variance
    similarity = torch.stack([cosine, sine, -sine, cosine], -1).unflatten(-1, (2, 2))
    shift = means[..., 0, :2] - (similarity @ axes * means[..., 2:]).sum(-1)
    angles = torch.atan2(
        torch.stack([frames[..., 2, 0], -frames[..., 1, 2], sine], -1),
        torch.stack([frames[..., 0, 0], frames[..., 1, 1], cosine], -1),
    )
    return Pose(*(x.to(points.dtype) for x in (angles, torch.hypot(cosine, sine), shift)))


def _compute_moments(
    points: Tensor, model: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns the (..., 1, 5) means and (..., 5, 5) covariances of points and model, in float64."""
    shape = torch.broadcast_tensors(points[..., 0], model[..., 0])[0].shape
    samples = torch.cat([x.double().expand(*shape, -1) for x in (points, model)], -1)
    fractions: Tensor | float = 1 / shape[-1]
    if weights is not None:
        weights = weights.to(samples)
        is_invalid = ~(weights.isfinite() & (weights >= 0))
        weights = validate_values(weights, is_invalid, "weights must be finite and non-negative")
        if weights.is_cpu:  # elsewhere, the check for a collinear model covers this
            raise_if_any((weights > 0).sum(-1) < 3, "weights must have at least 3 positive values")
        fractions = (weights / weights.sum(-1, keepdim=True))[..., None]
    means = (fractions * samples).sum(-2, keepdim=True)
    centred = samples - means
    return means, (fractions * centred).mT @ centred


def _validate_covariances(covariances: Tensor) -> Tensor:
    values = covariances.detach()
    variances = values.diagonal(dim1=-2, dim2=-1)
    is_coincident = variances[..., :2].sum(-1) < 1e-12
    # The squared trace and squared norm of a positive semidefinite matrix are equal at rank 1.
    squared_trace = variances[..., 2:].sum(-1).square()
    is_collinear = values[..., 2:, 2:].square().sum((-2, -1)) >= (1 - 2e-10) * squared_trace
    covariances = validate_values(covariances, is_coincident, "points must not all coincide")
    return validate_values(covariances, is_collinear, "model must not be collinear")
