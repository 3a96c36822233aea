"""Checks of users' `(..., 68, 2)` landmarks against the shape of a face.

Anatomical names and swapped axes both reflect a shape. Exchanging its left and right points then
gives an upright face in the first case, and one that is rotated by 90° in the second.
"""

import torch
from torch import Tensor

from grabtorch.face.point_schemes import compute_alignment_residual
from grabtorch.face.points import exchange_sides, mean_shape
from grabtorch.geometry.transforms import fit_inverse_similarity, fit_similarity, transform_points

# In eye distances. The limits admit a profile with 35° of pitch.
_MAX_MEAN_RESIDUAL, _MAX_POINT_RESIDUAL = 1.0, 2.5
_MIN_PAIR_WIDTH, _MAX_REVERSAL = 0.4, 0.4


def is_upright(landmarks: Tensor) -> Tensor:
    """Returns whether each face's roll is under 45°."""
    cosine, sine = fit_similarity(mean_shape(), landmarks)[..., 0].unbind(-1)
    return cosine > sine.abs()


def is_reflected(landmarks: Tensor) -> Tensor:
    """Returns whether exchanging left and right makes each shape clearly more like a face."""
    residuals = compute_alignment_residual(torch.stack([landmarks, exchange_sides(landmarks)]))
    return residuals[0] > 1.2 * residuals[1] + 0.05


def has_ambiguous_sides(landmarks: Tensor) -> Tensor:
    """Returns whether each shape, such as a pair of eyes, resembles its own reflection."""
    return ~is_reflected(torch.stack([landmarks, exchange_sides(landmarks)])).any(0)


def convert_to_image_sides(landmarks: Tensor) -> Tensor:
    """Exchanges left and right in all `landmarks` if most upright faces have anatomical names."""
    exchanged = exchange_sides(landmarks)
    counts = [(is_upright(x) & ~is_reflected(x)).sum() for x in (landmarks, exchanged)]
    return exchanged if counts[1] > counts[0] else landmarks


def find_shape_errors(landmarks: Tensor) -> list[str | None]:
    """Returns why each of `(N, 68, 2)` `landmarks` is no face, or None if it is one or all NaN."""
    mean = mean_shape()
    aligned = transform_points(fit_inverse_similarity(mean, landmarks), landmarks)
    residuals, widths = (aligned - mean).norm(dim=-1), 2 * mean[:, 0]
    relative_widths = (aligned - exchange_sides(aligned))[..., 0] / widths
    is_distorted = (
        (residuals.nanmean(1) > _MAX_MEAN_RESIDUAL)
        | (residuals > _MAX_POINT_RESIDUAL).any(1)
        | (relative_widths[:, widths > _MIN_PAIR_WIDTH] < -_MAX_REVERSAL).any(1)
    )
    is_degenerate = compute_alignment_residual(landmarks).isinf()
    checks = {
        "must have at least 2 distinct points": is_degenerate & landmarks.isfinite().any(2).any(1),
        "form a reflected face: each point must be x then y, with y downwards, and all rows must "
        "use left and right alike": is_reflected(landmarks),
        "do not form a face: a point is misplaced, or has another point's name": is_distorted,
    }
    rows = torch.stack([*checks.values()], 1).tolist()
    return [[*checks][row.index(True)] if any(row) else None for row in rows]
