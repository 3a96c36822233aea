"""Named points of a face. Left and right are as seen in the image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.constants import get_constant

FACE_POINTS = (
    "left_eye_outer",
    "left_eye_inner",
    "right_eye_inner",
    "right_eye_outer",
    "nose_left",
    "nose_right",
    "mouth_left",
    "mouth_right",
    "upper_lip",
    "lower_lip",
)
"""The names of the ten points of Dantone et al.'s LFW annotations, in tensor order."""

# The mean frontal shape, with the eyes at (±0.5, 0): LFW's mean for FACE_POINTS, else MUCT's.
_LATERAL_POSITIONS = {
    "eye_outer": (0.73, 0.0),
    "eye_inner": (0.27, 0.0),
    "nose": (0.28, 0.61),
    "mouth": (0.42, 1.07),
    "pupil": (0.5, -0.02),
    "eye_top": (0.5, -0.09),
    "eye_bottom": (0.5, 0.07),
    "brow_outer": (0.86, -0.2),
    "brow_upper_outer": (0.67, -0.36),
    "brow_upper_inner": (0.44, -0.36),
    "brow_inner": (0.22, -0.23),
    "brow_lower_inner": (0.45, -0.24),
    "brow_lower_outer": (0.66, -0.24),
    "nose_bridge": (0.12, 0.0),
    "nose_side": (0.16, 0.31),
    "nose_wing": (0.33, 0.51),
    "nostril": (0.17, 0.6),
    "upper_lip_side": (0.26, 0.97),
    "upper_lip_peak": (0.1, 0.94),
    "lower_lip_side": (0.31, 1.17),
    "lower_lip_curve": (0.17, 1.22),
    "upper_lip_inside": (0.19, 1.04),
    "lower_lip_inside": (0.19, 1.11),
    "jaw_1": (1.08, 0.02),
    "jaw_2": (1.07, 0.37),
    "jaw_3": (1.04, 0.7),
    "jaw_4": (0.96, 1.05),
    "jaw_5": (0.8, 1.37),
    "jaw_6": (0.59, 1.6),
    "jaw_7": (0.33, 1.75),
}
_MIDLINE_HEIGHTS = {
    "upper_lip": 0.96,
    "lower_lip": 1.24,
    "nose_tip": 0.5,
    "nose_bottom": 0.7,
    "upper_lip_edge": 1.04,
    "mouth_centre": 1.08,
    "lower_lip_edge": 1.12,
    "chin": 1.8,
}


def get_landmark_name(part: str, side: str) -> str:
    """Returns the name of `part` on `side`, "left" or "right". A midline part has no side."""
    if part in ("nose", "mouth"):
        return f"{part}_{side}"
    return f"{side}_{part}" if part in _LATERAL_POSITIONS else part


_POSITIONS = {
    get_landmark_name(part, side): (sign * x, y)
    for part, (x, y) in _LATERAL_POSITIONS.items()
    for side, sign in (("left", -1), ("right", 1))
} | {name: (0.0, y) for name, y in _MIDLINE_HEIGHTS.items()}

LANDMARKS = (*FACE_POINTS, *(name for name in _POSITIONS if name not in FACE_POINTS))
"""The names of the 68 landmarks, in tensor order. The first ten are `FACE_POINTS`."""
_MEAN_SHAPE = [_POSITIONS[name] for name in LANDMARKS]

FIVE_POINTS = ("left_pupil", "right_pupil", "nose_tip", "mouth_left", "mouth_right")
"""The landmarks that face detectors return."""

_NAME_BY_POSITION = {position: name for name, position in _POSITIONS.items()}
FLIP_INDICES = [LANDMARKS.index(_NAME_BY_POSITION[-x, y]) for x, y in _MEAN_SHAPE]
"""Each landmark's index in the horizontally flipped image."""


def mean_shape() -> Tensor:
    """Returns the `LANDMARKS` of a mean frontal face.

    Returns:
        `(68, 2)`, with the eye centres at `(-0.5, 0)` and `(0.5, 0)`, and y down.
    """
    return torch.tensor(_MEAN_SHAPE)


def exchange_sides(landmarks: Tensor) -> Tensor:
    """Returns `(..., 68, 2)` `landmarks` with each left point in the row of the right one."""
    return landmarks[..., FLIP_INDICES, :]


def get_landmark_indices(names: Sequence[str]) -> list[int]:
    if unknown := [name for name in names if name not in LANDMARKS]:
        raise ValueError(f"no landmark is named {unknown[0]!r}: see grabtorch.LANDMARKS")
    return [LANDMARKS.index(name) for name in names]


def get_bilateral_indices(*parts: str) -> tuple[int, ...]:
    """Returns the indices of the left and right landmark of each part, or of its midline one."""
    names = [get_landmark_name(part, side) for part in parts for side in ("left", "right")]
    return tuple(dict.fromkeys(get_landmark_indices(names)))


def scatter_to_landmarks(points: Tensor, names: Sequence[str]) -> Tensor:
    """Returns `(..., 68, 2)` landmarks: the `(..., N, 2)` `points` at `names`, NaN elsewhere."""
    indices = get_constant(tuple(get_landmark_indices(names)), torch.int64, points.device)
    landmarks = points.new_full((*points.shape[:-2], len(LANDMARKS), 2), torch.nan)
    landmarks[..., indices, :] = points
    return landmarks


def _compute_midpoints(points: TensorLike, first_name: str, pair_count: int) -> Tensor:
    """Returns the midpoints of `pair_count` consecutive pairs of points, from `first_name` on."""
    points = to_floats(points, "points")
    if points.ndim < 2 or points.shape[-2] not in (len(FACE_POINTS), len(LANDMARKS)):
        raise ValueError(
            f"points must be the 10 FACE_POINTS or 68 LANDMARKS, got shape {tuple(points.shape)}"
        )
    pairs = points.narrow(-2, FACE_POINTS.index(first_name), 2 * pair_count)
    return pairs.unflatten(-2, (pair_count, 2)).mean(-2)


def eye_centres(points: TensorLike) -> Tensor:
    r"""Computes the centre of each eye, $(p_\text{outer} + p_\text{inner}) / 2$.

    Args:
        points: `(..., 10, D)` `FACE_POINTS`, or `(..., 68, D)` `LANDMARKS`.

    Returns:
        `(..., 2, D)`: the left and the right eye.

    Raises:
        ValueError: If the shape is invalid.

    Examples:
        >>> eye_centres(mean_shape()).tolist()
        [[-0.5, 0.0], [0.5, 0.0]]
    """
    return _compute_midpoints(points, "left_eye_outer", 2)


def nose_centre(points: TensorLike) -> Tensor:
    r"""Computes the midpoint of `nose_left` and `nose_right`, $(p_l + p_r) / 2$.

    Args:
        points: `(..., 10, D)` `FACE_POINTS`, or `(..., 68, D)` `LANDMARKS`.

    Returns:
        `(..., D)`.

    Raises:
        ValueError: If the shape is invalid.

    Examples:
        >>> nose_centre(mean_shape())
        tensor([0.0000, 0.6100])
    """
    return _compute_midpoints(points, "nose_left", 1).squeeze(-2)


def compute_point_errors(points: Tensor, target: Tensor) -> Tensor:
    """Returns each face's mean distance to `(..., N, 2)` `target`, in its eye distances."""
    distances = (points[..., : target.shape[-2], :] - target).norm(dim=-1).nanmean(-1)
    return distances / eye_centres(target).diff(dim=-2).norm(dim=-1)[..., 0]
