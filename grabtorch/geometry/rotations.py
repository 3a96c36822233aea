"""Euler rotations and orthographic projection."""

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch.geometry.validation import check_finite, validate_points


def euler_matrix(angles: TensorLike) -> Tensor:
    r"""Converts yaw, pitch and roll to rotation matrices for column vectors.

    $$R = R_z(-\text{roll}) \, R_y(-\text{yaw}) \, R_x(\text{pitch})$$

    x points right, y down and z away from the viewer. For the viewer, a positive yaw turns the
    near side of a model to the right, a positive pitch turns it down, and a positive roll turns
    the image anticlockwise.

    Args:
        angles: `(..., 3)`: yaw, pitch and roll in radians.

    Returns:
        `(..., 3, 3)`.

    Raises:
        ValueError: If the shape of `angles` is invalid.

    Examples:
        >>> euler_matrix(torch.tensor([0.0, 0.0, torch.pi / 2])).round().int().tolist()
        [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]
    """
    angles = to_floats(angles, "angles")
    if angles.shape[-1:] != (3,):
        raise ValueError(f"angles must have shape (..., 3), got {tuple(angles.shape)}")
    (cy, cp, cr), (sy, sp, sr) = angles.cos().unbind(-1), angles.sin().unbind(-1)
    entries = [
        *(cr * cy, sr * cp - cr * sy * sp, -cr * sy * cp - sr * sp),
        *(-sr * cy, cr * cp + sr * sy * sp, sr * sy * cp - cr * sp),
        *(sy, cy * sp, cy * cp),
    ]
    return torch.stack(entries, -1).unflatten(-1, (3, 3))


def project_points(
    points: TensorLike,
    angles: TensorLike,
    scale: TensorLike | None = None,
    shift: TensorLike | None = None,
) -> Tensor:
    r"""Rotates 3D points about the origin, scales them, and translates them in the image plane.

    $$p' = s \, R(\text{angles}) \, p + (t_x, t_y, 0)$$

    Args:
        points: `(..., N, 3)`.
        angles: `(..., 3)`, as in `euler_matrix`.
        scale: $s$, of shape `(...)`; 1 by default.
        shift: $t$, of shape `(..., 2)`; 0 by default.

    Returns:
        `(..., N, 3)`: the orthographic projection `(x, y)`, and the depth that `rasterize` takes.

    Raises:
        ValueError: If a shape is invalid. On the CPU, also if a point or an angle is not finite;
            elsewhere its result is NaN.

    Examples:
        >>> project_points(torch.tensor([[0.0, 0, -1]]), torch.tensor([30.0, 0, 0]).deg2rad())
        tensor([[ 0.5000,  0.0000, -0.8660]])
    """
    points = to_floats(points, "points")
    angles = to_floats(angles, "angles", points.device)
    scale = None if scale is None else to_floats(scale, "scale", points.device)
    shift = None if shift is None else to_floats(shift, "shift", points.device)
    points = validate_points("points", points, None, (3,))
    check_finite(angles, "angles must be finite")
    matrices = euler_matrix(angles)
    if scale is not None:
        matrices = matrices * scale[..., None, None]
    with torch.autocast(points.device.type, enabled=False):
        dtype = torch.promote_types(points.dtype, matrices.dtype)
        rotated = points.to(dtype) @ matrices.to(dtype).mT
    return rotated if shift is None else rotated + F.pad(shift, (0, 1))[..., None, :]
