"""The crop that a config's `alignment` specifies."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.dtypes import to_unit_range
from grabtorch.face.alignment import (
    THESIS_EYES,
    THESIS_SIZE,
    align_faces,
    align_landmarks,
    normalize_pose,
)
from grabtorch.face.contrast import standardize_contrast
from grabtorch.face.eyes import check_eyes
from grabtorch.face.points import eye_centres
from grabtorch.geometry.transforms import transform_points
from grabtorch.geometry.validation import check_points
from grabtorch.pipeline.config.schema import Alignment


class Crop(NamedTuple):
    size: tuple[int, int] | None
    """None keeps the size of an image that is not aligned."""
    eyes: tuple[tuple[float, float], tuple[float, float]]
    by: str = "eyes"
    standardize: bool = False


def resolve_crop(alignment: Alignment) -> Crop:
    """Fills in the thesis's crop. Given only a size, the eyes keep their offset from the centre."""
    height, width = alignment.size or THESIS_SIZE
    shift_y, shift_x = (height - THESIS_SIZE[0]) / 2, (width - THESIS_SIZE[1]) / 2
    left, right = alignment.eyes or [(x + shift_x, y + shift_y) for x, y in THESIS_EYES]
    size = alignment.size if alignment.by == "none" else (height, width)
    return Crop(
        size, ((left[0], left[1]), (right[0], right[1])), alignment.by, alignment.standardize
    )


def _select_eyes(points: Tensor) -> Tensor:
    return points if points.shape[-2] == 2 else eye_centres(points)


def check_alignable(points: Tensor, crop: Crop) -> None:
    """Raises for CPU `points` that `align_images` would silently turn into NaN on a GPU."""
    if crop.by != "eyes":
        check_points("landmarks", points, None, (2,))
    check_eyes("eyes", _select_eyes(points))


def resize_images(images: Tensor, size: tuple[int, int] | None) -> Tensor:
    """Returns `(B, [C,] H, W)` images as floats, resized with antialiasing if there is a `size`."""
    images = to_unit_range(images)
    if size in (None, images.shape[-2:]):
        return images
    planes = F.interpolate(images.flatten(0, -3)[:, None], size, mode="bilinear", antialias=True)
    return planes.view(*images.shape[:-2], *planes.shape[-2:])


def align_images(images: Tensor, points: Tensor | None, crop: Crop) -> tuple[Tensor, Tensor]:
    """Returns the crops, and `(B, 68, 2)` `points` in them. By the eyes, 10 or 2 points suffice."""
    crops, landmarks = _crop_images(images, points, crop)
    if crop.standardize:
        crops = standardize_contrast(crops.flatten(0, -3)).view(crops.shape)
    return crops, landmarks


def _crop_images(images: Tensor, points: Tensor | None, crop: Crop) -> tuple[Tensor, Tensor]:
    if crop.by == "none" or crop.size is None:
        return resize_images(images, crop.size), images.new_empty(len(images), 0, 2)
    if points is None:
        raise ValueError(f"alignment by {crop.by} needs points, got None")
    if crop.by == "pose":
        crops, mean = normalize_pose(images, points, size=crop.size, target=crop.eyes)
        return crops, mean.expand(len(crops), -1, -1)
    if crop.by == "landmarks":
        crops, matrices = align_landmarks(images, points, size=crop.size, target=crop.eyes)
    else:
        eyes = _select_eyes(points)
        crops, matrices = align_faces(images, eyes, size=crop.size, target=crop.eyes)
    return crops, transform_points(matrices, points.to(matrices))
