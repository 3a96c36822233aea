"""Checks of a user's landmarks against their image."""

from pathlib import Path

import torch
from torch import Tensor

from grabtorch.face.framing import frame_face, locate_face
from grabtorch.face.point_checks import (
    convert_to_image_sides,
    find_shape_errors,
    has_ambiguous_sides,
    is_upright,
)
from grabtorch.face.points import FACE_POINTS, exchange_sides
from grabtorch.geometry.transforms import invert_affine, transform_points
from grabtorch.io.images import read_image
from grabtorch.landmarks.landmarker import Fit, Landmarker

_START_OFFSETS = ((0.12, 0), (-0.12, 0), (0, 0.12), (0, -0.12))  # in eye distances
# The highest ratio of the two lowest instabilities that decides, and that overrules upright points.
_DECISION_RATIO, _OVERRIDE_RATIO = 0.6, 0.3
_MAX_FIT_ERROR = 1.0  # in eye distances


def _fit_from_offsets(landmarker: Landmarker, image: Tensor, landmarks: Tensor) -> Fit:
    """Fits from several starts near `landmarks`; returns the results in the same coordinates."""
    frame, matrix = frame_face(image, landmarks)
    initial, device = transform_points(matrix, landmarks), landmarker.cascade.shape.mean.device
    starts = initial + locate_face(initial)[1] * torch.tensor(_START_OFFSETS)[:, None]
    fit = landmarker(frame.repeat(len(starts), 1, 1).to(device), starts.to(device))
    return Fit(transform_points(invert_affine(matrix), fit.landmarks.cpu()), fit.confidence.cpu())


def _measure_instability(landmarker: Landmarker, image: Tensor, landmarks: Tensor) -> float:
    """Returns a value near 0 if `landmarks` are on a face, where nearby starts give one fit."""
    fit = _fit_from_offsets(landmarker, image, landmarks)
    dispersion = (fit.landmarks - fit.landmarks.mean(0))[:, : len(FACE_POINTS)].norm(dim=-1).mean()
    return float(dispersion * (1 / fit.confidence.mean() - 1).sqrt())


def measure_fit_error(landmarker: Landmarker, file: Path, landmarks: Tensor) -> float:
    """Returns how far `landmarker` moves `(68, 2)` `landmarks` on an image, in eye distances."""
    try:
        image = read_image(file)
    except ValueError:
        return _MAX_FIT_ERROR
    centre, eye_distance = locate_face(landmarks)
    if not (eye_distance > 0 and 0 <= centre[0] < image.shape[1] and 0 <= centre[1] < len(image)):
        return _MAX_FIT_ERROR
    fitted = _fit_from_offsets(landmarker, image, landmarks).landmarks.mean(0)
    return min(float((fitted - landmarks).norm(dim=-1).nanmean()) / eye_distance, _MAX_FIT_ERROR)


def check_given_points(landmarker: Landmarker, image: Tensor, known: Tensor, name: str) -> Tensor:
    """Returns `(68, 2)` `known` with left and right as seen in `image`; raises if it is no face."""
    oriented = convert_to_image_sides(known)
    if error := find_shape_errors(oriented[None])[0]:
        raise ValueError(f"the landmarks of {name} {error}")
    shapes = torch.stack([oriented, exchange_sides(oriented)])
    if not has_ambiguous_sides(known) or is_upright(shapes).all():
        return oriented
    # Two eyes also fit a face that is upside down or, with x and y swapped, one on its side.
    if not is_upright(oriented):
        shapes = torch.cat([shapes, shapes.flip(-1)])
    instabilities = torch.tensor([_measure_instability(landmarker, image, x) for x in shapes])
    (lowest, second), indices = instabilities.topk(2, largest=False)
    if is_upright(known) and not lowest < _OVERRIDE_RATIO * second:
        return known
    if not lowest < _DECISION_RATIO * second:
        raise ValueError(
            f"the landmarks of {name} are not upright, and the image does not show whether the "
            "face is rotated: check their order, or add a point of the nose or the mouth"
        )
    if indices[0] >= 2:
        raise ValueError(f"the landmarks of {name} are in y, x order: each must be x then y")
    return shapes[indices[0]]
