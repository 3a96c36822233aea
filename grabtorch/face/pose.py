"""The thesis's estimates of head pose from the eyes and the nose."""

import math

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch.face.eyes import validate_eyes
from grabtorch.geometry.validation import validate_points

_MAX_YAW = math.radians(80)


def estimate_roll(eyes: TensorLike) -> Tensor:
    r"""Computes the angle of the line through the eyes (thesis §3.1.2).

    $$\text{roll} = \operatorname{atan2}(y_l - y_r,\ x_r - x_l)$$

    Args:
        eyes: `(..., 2, 2)`: the left and the right eye, each `(x, y)`.

    Returns:
        `(...)` radians, positive anticlockwise.

    Raises:
        ValueError: If the shape is invalid. On the CPU, also if a pair of eyes coincides or is not
            finite; on other devices its angle is NaN.

    Examples:
        >>> estimate_roll(torch.tensor([[0.0, 0.0], [1.0, -1.0]])).rad2deg()
        tensor(45.)
    """
    eyes = to_floats(eyes, "eyes")
    eyes = validate_eyes("eyes", eyes)
    dx, dy = (eyes[..., 1, :] - eyes[..., 0, :]).unbind(-1)
    return torch.atan2(-dy, dx)


def _compute_angle(vertex: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Returns the unsigned angle at `vertex` between the points `first` and `second`."""
    (x, y), (u, v) = (first - vertex).unbind(-1), (second - vertex).unbind(-1)
    return torch.atan2((x * v - y * u).abs(), x * u + y * v)


def estimate_yaw(eyes: TensorLike, nose: TensorLike, *, saturate: bool = False) -> Tensor:
    r"""Estimates yaw from the triangle of the eyes and the nose (thesis §3.1.1).

    The estimate is $\angle e_l e_r n - \angle e_r e_l n$: the angle at the right eye minus that at
    the left. It only approximates the true yaw, and fails under large pitch; `fit_pose` does not.

    Args:
        eyes: `(..., 2, 2)`: the left and the right eye $e_l, e_r$, each `(x, y)`.
        nose: `(..., 2)`: the point $n$.
        saturate: Return ±90° if the nose's x is outside the eyes' range, as the thesis does. The
            result is then discontinuous, with no gradient there.

    Returns:
        `(...)` radians, positive if the nose points to the image's right.

    Raises:
        ValueError: If a shape is invalid. On the CPU, also if a pair of eyes coincides or a point
            is not finite; on other devices its angle is NaN.

    Examples:
        >>> eyes = torch.tensor([[0.0, 0.0], [1.0, 0.0]])
        >>> estimate_yaw(eyes, torch.tensor([1.0, 1.0])).rad2deg()
        tensor(45.)
    """
    eyes = to_floats(eyes, "eyes")
    nose = to_floats(nose, "nose", eyes.device)
    eyes = validate_eyes("eyes", eyes)
    nose = validate_points("nose", nose[..., None, :], 1, (2,))[..., 0, :]
    left, right = eyes.unbind(-2)
    yaw = _compute_angle(right, left, nose) - _compute_angle(left, right, nose)
    if saturate:
        nose_x = nose[..., 0] + 0 * nose[..., 1]  # a NaN in either coordinate keeps the yaw NaN
        yaw = torch.where(nose_x > eyes[..., 0].amax(-1), math.pi / 2, yaw)
        yaw = torch.where(nose_x < eyes[..., 0].amin(-1), -math.pi / 2, yaw)
    return yaw


def estimate_thesis_angles(eyes: Tensor, nose: Tensor, *, saturate: bool = False) -> Tensor:
    """Returns the `(..., 3)` angles by which the thesis rotates its model: yaw, 0 and roll."""
    # At ±90° the model's eyes would coincide, and `fit_to_eyes` would give an infinite scale.
    yaw = estimate_yaw(eyes, nose, saturate=saturate).clamp(-_MAX_YAW, _MAX_YAW)
    return torch.stack([yaw, torch.zeros_like(yaw), estimate_roll(eyes)], -1)


def fit_to_eyes(points: TensorLike, model_eyes: TensorLike, image_eyes: TensorLike) -> Tensor:
    r"""Scales and translates a projected model to the eyes in an image (thesis §3.1.4).

    $$p' = e_l + s (p - m_l), \quad s = \|e_r - e_l\| / \|m_r - m_l\|$$

    Depth is only scaled. Nothing is rotated, so project with the image's roll first.

    Args:
        points: `(..., N, 2)` or `(..., N, 3)` projected points $p$.
        model_eyes: `(..., 2, 2)` or `(..., 2, 3)`: the projected left and right eye $m_l, m_r$.
        image_eyes: `(..., 2, 2)`: the image's left and right eye $e_l, e_r$.

    Returns:
        The points in image coordinates, with the last two dimensions of `points`.

    Raises:
        ValueError: If a shape is invalid. On the CPU, also if a pair of eyes coincides or a point
            is not finite; on other devices the affected points are NaN.

    Examples:
        >>> model_eyes = torch.tensor([[-0.5, 0.0], [0.5, 0.0]])
        >>> image_eyes = torch.tensor([[40.0, 60.0], [80.0, 60.0]])
        >>> fit_to_eyes(torch.tensor([[0.0, 1.0]]), model_eyes, image_eyes).tolist()
        [[60.0, 100.0]]
    """
    points = to_floats(points, "points")
    model_eyes = to_floats(model_eyes, "model_eyes", points.device)
    image_eyes = to_floats(image_eyes, "image_eyes", points.device)
    points = validate_points("points", points, None, (2, 3))
    model_eyes = validate_eyes("model_eyes", model_eyes[..., :2])
    image_eyes = validate_eyes("image_eyes", image_eyes)
    image_distance, model_distance = (
        eyes.diff(dim=-2).norm(dim=-1, keepdim=True) for eyes in (image_eyes, model_eyes)
    )
    shift = image_eyes[..., :1, :] - model_eyes[..., :1, :] * image_distance / model_distance
    shift = torch.nn.functional.pad(shift, (0, points.shape[-1] - 2))
    return points * (image_distance / model_distance) + shift
