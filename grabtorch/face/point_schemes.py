"""The landmark orderings of other tools and data sets, as names from `LANDMARKS`."""

import torch
from torch import Tensor

from grabtorch.face.points import (
    FACE_POINTS,
    FIVE_POINTS,
    LANDMARKS,
    exchange_sides,
    get_landmark_name,
    mean_shape,
    scatter_to_landmarks,
)
from grabtorch.geometry.transforms import fit_similarity, transform_points


def _list_side(side: str, parts: str) -> list[str]:
    return [get_landmark_name(part, side) for part in parts.split()]


def _list_contour(parts: str) -> list[str]:
    """Returns the names from left to right, for `parts` that end on the midline."""
    return _list_side("left", parts) + _list_side("right", parts)[-2::-1]


_BROW = "brow_outer brow_upper_outer brow_upper_inner brow_inner brow_lower_inner brow_lower_outer"
_EYE = "eye_outer eye_top eye_inner eye_bottom pupil"
_UPPER_LIP = _list_contour("mouth upper_lip_side upper_lip_peak upper_lip")
_LOWER_LIP = _list_contour("lower_lip_side lower_lip_curve lower_lip")[::-1]
_INSIDE_UPPER_LIP = _list_contour("upper_lip_inside upper_lip_edge")
_INSIDE_LOWER_LIP = _list_contour("lower_lip_inside lower_lip_edge")

MUCT = (
    *_list_contour("jaw_1 jaw_2 jaw_3 jaw_4 jaw_5 jaw_6 jaw_7 chin"),
    *(_list_side("right", _BROW) + _list_side("left", _BROW)),
    *(_list_side("left", _EYE) + _list_side("right", _EYE)),
    *_list_contour("nose_bridge nose_side nose_wing nose nose_bottom"),
    *("left_nostril", "right_nostril"),
    *(_UPPER_LIP + _LOWER_LIP + _INSIDE_LOWER_LIP + _INSIDE_UPPER_LIP[::-1]),
    *("mouth_centre", "nose_tip"),
)
# "-" marks a point with no counterpart in LANDMARKS.
IBUG = (
    *_list_contour("jaw_1 jaw_2 jaw_3 - jaw_4 jaw_5 jaw_6 jaw_7 chin"),
    *_list_side("left", "brow_outer brow_upper_outer - brow_upper_inner brow_inner"),
    *_list_side("right", "brow_inner brow_upper_inner - brow_upper_outer brow_outer"),
    *("-", "-", "-", "nose_tip"),
    *_list_contour("nose - nose_bottom"),
    *_list_side("left", "eye_outer - - eye_inner - -"),
    *_list_side("right", "eye_inner - - eye_outer - -"),
    *(_UPPER_LIP + _LOWER_LIP),
    *("-", *_INSIDE_UPPER_LIP, "-", *_INSIDE_LOWER_LIP[::-1]),
)
_DLIB = ("right_eye_outer", "right_eye_inner", "left_eye_outer", "left_eye_inner", "nose_bottom")
_SCHEMES = (FIVE_POINTS, _DLIB, FACE_POINTS, IBUG, MUCT, LANDMARKS, (*MUCT, *["-"] * 8))
POINT_COUNTS = sorted({len(scheme) for scheme in _SCHEMES})
_MAX_RESIDUAL = 0.3  # in eye distances


def _reorder_points(points: Tensor, scheme: tuple[str, ...]) -> Tensor:
    indices = [index for index, name in enumerate(scheme) if name != "-"]
    return scatter_to_landmarks(points[..., indices, :], [scheme[index] for index in indices])


def compute_alignment_residual(landmarks: Tensor) -> Tensor:
    """Returns the mean distance of `(..., 68, 2)` `landmarks` to the aligned mean shape.

    The unit is the eye distance. NaN landmarks are omitted; a degenerate set gives infinity.
    """
    matrices = fit_similarity(mean_shape(), landmarks)
    residuals = (transform_points(matrices, mean_shape()) - landmarks).norm(dim=-1).nanmean(-1)
    return (residuals / matrices[..., 0].norm(dim=-1)).nan_to_num(torch.inf, torch.inf)


def convert_to_landmarks(points: Tensor) -> Tensor:
    """Converts `(N, count, 2)` points of a known scheme to `(N, 68, 2)`, with NaN where missing.

    Among the schemes with `count` points, the one with the lowest median residual is used. Left and
    right are not checked.
    """
    count = points.shape[-2]
    if count not in POINT_COUNTS:
        raise ValueError(f"the number of points must be one of {POINT_COUNTS}, got {count}")
    candidates = [_reorder_points(points, scheme) for scheme in _SCHEMES if len(scheme) == count]
    residuals = [
        float(compute_alignment_residual(torch.stack([x, exchange_sides(x)])).amin(0).median())
        for x in candidates
    ]
    if min(residuals) > _MAX_RESIDUAL:
        raise ValueError(
            f"the {count} points are in no known order: each must be x then y, with y downwards"
        )
    return candidates[residuals.index(min(residuals))]
