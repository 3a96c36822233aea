"""Crops a face from an image of any size and dtype to a fixed frame, so that faces form batches."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from grabtorch.face.contrast import stretch_to_uint8, subsample_image
from grabtorch.face.points import mean_shape
from grabtorch.geometry.transforms import fit_similarity

_FRAME_SIZE = 250
_EYE_DISTANCE = 42  # as in LFW
_MAX_EYE_DISTANCE = 56  # above it, a bilinear crop would alias
_CENTRE = (0.0, 0.4, 1.0)  # homogeneous coordinates on the mean shape
_FACE_RADIUS = 0.9  # in eye distances: a square from the brows to the lips, with no background
_OUTLIER_FRACTION = 0.01  # at each end of the range; hot pixels must not count as contrast
_SAMPLE_SIDE = 64


def resize_image(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Resizes an `(H, W)` uint8 image to `size = (height, width)`, with antialiasing."""
    source = Image.fromarray(image.numpy())
    resized = source.resize(size[::-1], Image.Resampling.BICUBIC, reducing_gap=3)
    return torch.from_numpy(np.array(resized))


def locate_face(landmarks: Tensor) -> tuple[Tensor, float]:
    """Returns the centre and the eye distance of the mean shape when aligned to `landmarks`."""
    to_image = fit_similarity(mean_shape(), landmarks)
    return to_image @ torch.tensor(_CENTRE), float(to_image[:, 0].norm())


def _crop_square(image: Tensor, centre: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Returns the part of a square inside `image`, at least a pixel, and its `(x, y)` origin."""
    limits = torch.tensor(image.shape).flip(0)
    start = (centre - radius).floor().long().clamp(0 * limits, limits - 1)
    stop = (centre + radius).ceil().long().clamp(start + 1, limits)
    return image[start[1] : stop[1], start[0] : stop[0]].detach().cpu(), start


def _compute_range(image: Tensor) -> tuple[float, float]:
    """Returns the lowest and the highest value of `image`, without outliers."""
    values = np.sort(subsample_image(image, _SAMPLE_SIDE).numpy(), axis=None)
    outlier_count = int(_OUTLIER_FRACTION * len(values))
    return float(values[outlier_count]), float(values[-1 - outlier_count])


def _compute_frame_range(surroundings: Tensor, face: Tensor) -> tuple[float, float]:
    """Returns the range of `face`, extended towards that of `surroundings` to at most 3 times.

    The limit keeps the precision of a dim face in a bright scene.
    """
    (low, high), (outer_low, outer_high) = _compute_range(face), _compute_range(surroundings)
    margins = np.clip([low - outer_low, outer_high - high], 0, high - low or np.inf)
    return low - float(margins[0]), high + float(margins[1])


def count_grey_levels(image: Tensor, landmarks: Tensor) -> int:
    """Returns the number of distinct values in `(H, W)` `image` between the brows and the lips."""
    centre, eye_distance = locate_face(landmarks)
    return len(np.unique(_crop_square(image, centre, _FACE_RADIUS * eye_distance)[0].float()))


def frame_face(image: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor]:
    """Frames a face as LFW does, given `(68, 2)` `landmarks`, of which all but two may be NaN.

    Returns the `(250, 250)` uint8 frame, and the `(2, 3)` matrix from image to frame coordinates.
    Only a large face is resampled, and only low contrast is stretched. Outside `image`, its edge is
    replicated.
    """
    centre, eye_distance = locate_face(landmarks)
    zoom = _EYE_DISTANCE / eye_distance if eye_distance > _MAX_EYE_DISTANCE else 1.0
    crop, start = _crop_square(image, centre, _FRAME_SIZE / 2 / zoom)
    face, _ = _crop_square(image, centre, _FACE_RADIUS * eye_distance)
    crop = stretch_to_uint8(crop, *_compute_frame_range(crop, face))
    source_size = torch.tensor(crop.shape).flip(0)
    size = (source_size * zoom).round().long().clamp_min(1)
    if zoom != 1:
        crop = resize_image(crop, (int(size[1]), int(size[0])))
    scales = size / source_size
    corner = ((centre - start) * scales - _FRAME_SIZE / 2).round().long()
    columns, rows = (np.arange(_FRAME_SIZE) + offset for offset in corner.tolist())
    frame = crop.numpy().take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    shift = (0.5 - start) * scales - 0.5 - corner
    return torch.from_numpy(frame), torch.cat([scales.diag(), shift[:, None]], 1)
