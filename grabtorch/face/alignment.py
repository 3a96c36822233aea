"""Face alignment: by the eyes, by all landmarks, or by a piecewise affine warp."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, TensorLike, to_floats, to_tensor
from grabtorch._core.constants import get_constant
from grabtorch._core.dtypes import get_result_dtype
from grabtorch.face.eyes import MIN_EYE_DISTANCE, TargetEyes, check_eyes, parse_target_eyes
from grabtorch.face.points import LANDMARKS
from grabtorch.face.template import get_template_mesh, get_template_shape
from grabtorch.geometry.transforms import compute_similarity, transform_points
from grabtorch.geometry.validation import check_points, check_size
from grabtorch.geometry.warp import check_images, warp_affine, warp_to_fragments

THESIS_SIZE = (150, 130)
THESIS_EYES = ((42.8, 63.3), (84.3, 62.5))
"""LFW's mean eye centres, in the central 130×150 pixels of its images."""


def similarity_from_eyes(eyes: TensorLike, target: TensorLike) -> Tensor:
    """Computes the similarity transforms that map `eyes` to `target`.

    With points as complex numbers, $z' = t_l + (z - e_l) (t_r - t_l) / (e_r - e_l)$.

    Args:
        eyes: `(..., 2, 2)`: the left and the right eye $e_l, e_r$, each `(x, y)`.
        target: `(..., 2, 2)`: their output positions $t_l, t_r$.

    Returns:
        `(..., 2, 3)` matrices.

    Raises:
        ValueError: If a shape is invalid. On the CPU, also if a pair of eyes coincides or is not
            finite; on other devices its matrix is NaN.

    Examples:
        >>> eyes = torch.tensor([[0.0, 0.0], [1.0, 0.0]])
        >>> similarity_from_eyes(eyes, torch.tensor([[5.0, 7.0], [8.0, 11.0]])).tolist()
        [[3.0, -4.0, 5.0], [4.0, 3.0, 7.0]]
    """
    eyes = to_floats(eyes, "eyes")
    target = to_floats(target, "target", eyes.device)
    check_eyes("eyes", eyes)
    check_eyes("target eyes", target)
    matrices = compute_similarity(eyes, target, skip_nan=False, invert=False)
    if matrices.is_cpu:
        return matrices
    # Coincident target eyes have a finite fit, of scale 0.
    distance = torch.linalg.vector_norm(target.diff(dim=-2), dim=-1, keepdim=True)
    return matrices.masked_fill(distance < MIN_EYE_DISTANCE, torch.nan)


def align_faces(
    images: ImageLike,
    eyes: TensorLike,
    *,
    size: Sequence[int] = THESIS_SIZE,
    target: Sequence[Sequence[float]] = THESIS_EYES,
) -> tuple[Tensor, Tensor]:
    """Crops faces so that their eyes are at `target`. The default is the thesis's crop.

    The crop is $I(M^{-1} p)$, sampled bilinearly, where $M$ is `similarity_from_eyes`.

    Args:
        images: `(B, H, W)` or `(B, C, H, W)`; integers or floating point.
        eyes: `(B, 2, 2)`: the left and the right eye as seen in the image, each `(x, y)`.
        size: The crop's `(height, width)`.
        target: The left and the right eye in the crop, each `(x, y)`.

    Returns:
        The `(B, [C,] height, width)` crops in the dtype of `images`, and the `(B, 2, 3)` matrices
            from image to crop coordinates, for `transform_points`.

    Raises:
        ValueError: If a shape, `size` or `target` is invalid. On the CPU, also if a pair of eyes
            coincides or is not finite; on other devices its crop is NaN, or 0 for an integer dtype.

    Examples:
        >>> eyes = torch.tensor([[[100.0, 110.0], [150.0, 120.0]]])
        >>> crops, matrices = align_faces(torch.rand(1, 250, 250), eyes)
        >>> crops.shape, transform_points(matrices, eyes)[0, 0]
        (torch.Size([1, 150, 130]), tensor([42.8000, 63.3000]))
    """
    images, eyes = to_tensor(images, "images"), to_tensor(eyes, "eyes")
    check_images(images)
    check_size(size)
    if eyes.shape != (images.shape[0], 2, 2):
        raise ValueError(f"eyes must have shape ({images.shape[0]}, 2, 2), got {tuple(eyes.shape)}")
    eyes = eyes.to(images.device, get_result_dtype(eyes.dtype))
    check_eyes("eyes", eyes)
    target_eyes = get_constant(parse_target_eyes(target), eyes.dtype, eyes.device)
    matrices = compute_similarity(eyes, target_eyes, skip_nan=False, invert=False)
    return warp_affine(images, matrices, size), matrices


def _prepare_arguments(
    images: Tensor, landmarks: TensorLike, size: Sequence[int], target: Sequence[Sequence[float]]
) -> tuple[Tensor, tuple[int, ...], TargetEyes]:
    """Checks the arguments; returns `landmarks` on the device, and hashable `size` and `target`."""
    landmarks = to_floats(landmarks, "landmarks")
    check_images(images)
    check_size(size)
    check_points("landmarks", landmarks, len(LANDMARKS), (2,))
    landmarks = landmarks.to(images.device, get_result_dtype(landmarks.dtype))
    return landmarks, tuple(map(int, size)), parse_target_eyes(target)


def align_landmarks(
    images: ImageLike,
    landmarks: TensorLike,
    *,
    size: Sequence[int] = THESIS_SIZE,
    target: Sequence[Sequence[float]] = THESIS_EYES,
) -> tuple[Tensor, Tensor]:
    r"""Crops faces by the similarity transform that best fits all their landmarks.

    The matrix is the inverse of the $S$ that minimizes $\sum_i \|S m_i - p_i\|^2$, for landmarks
    $p$ and the crop's mean shape $m$. Unlike with `align_faces`, yaw does not enlarge the face.

    Args:
        images: `(B, H, W)` or `(B, C, H, W)`; integers or floating point.
        landmarks: `(B, 68, 2)` `LANDMARKS`.
        size: The crop's `(height, width)`.
        target: The mean shape's left and right eye in the crop, each `(x, y)`.

    Returns:
        The crops and the `(B, 2, 3)` matrices, as `align_faces` does.

    Raises:
        ValueError: If a shape, `size` or `target` is invalid. On the CPU, also if a landmark is
            not finite; on other devices its crop is NaN, or 0 for an integer dtype.

    Examples:
        >>> from grabtorch import eye_centres, mean_shape
        >>> landmarks = 60 * mean_shape()[None] + 100
        >>> _, matrices = align_landmarks(torch.rand(1, 250, 250), landmarks)
        >>> transform_points(matrices, eye_centres(landmarks))[0, 0]
        tensor([42.8000, 63.3000])
    """
    images = to_tensor(images, "images")
    landmarks, size, eyes = _prepare_arguments(images, landmarks, size, target)
    mean = get_template_shape(size, eyes, landmarks.dtype, landmarks.device)
    matrices = compute_similarity(mean, landmarks, skip_nan=False, invert=True)
    return warp_affine(images, matrices, size), matrices


def normalize_pose(
    images: ImageLike,
    landmarks: TensorLike,
    *,
    size: Sequence[int] = THESIS_SIZE,
    target: Sequence[Sequence[float]] = THESIS_EYES,
) -> tuple[Tensor, Tensor]:
    r"""Warps faces to the mean shape with a piecewise affine transform.

    A pixel with barycentric coordinates $b$ in a triangle of the mean shape is
    $I(\sum_k b_k p_k)$, where $p$ are that triangle's landmarks. The mesh extends to points around
    the crop, which follow the similarity transform of `align_landmarks`.

    Args:
        images: `(B, H, W)` or `(B, C, H, W)`; integers or floating point.
        landmarks: `(B, 68, 2)` `LANDMARKS`.
        size: The crop's `(height, width)`.
        target: The mean shape's left and right eye in the crop, each `(x, y)`.

    Returns:
        The `(B, [C,] height, width)` crops in the dtype of `images`, and the `(68, 2)` mean shape
            in crop coordinates. Floating-point crops are differentiable in both inputs.

    Raises:
        ValueError: As `align_landmarks` does.

    Examples:
        >>> from grabtorch import mean_shape
        >>> x_ramp = torch.arange(250.0).expand(1, 250, 250)
        >>> landmarks = 80 * mean_shape()[None] + 100  # the left eye is at x = 60
        >>> crops, _ = normalize_pose(x_ramp, landmarks, target=((40, 60), (80, 60)))
        >>> crops[0, 60, 40:43].round().tolist()
        [60.0, 62.0, 64.0]
    """
    images = to_tensor(images, "images")
    landmarks, size, eyes = _prepare_arguments(images, landmarks, size, target)
    mean = get_template_shape(size, eyes, landmarks.dtype, landmarks.device)
    mesh = get_template_mesh(size, eyes, landmarks.dtype, landmarks.device)
    matrices = compute_similarity(mean, landmarks, skip_nan=False, invert=False)
    border_points = transform_points(matrices, mesh.border_points)
    source = torch.cat([landmarks[:, mesh.landmark_indices], border_points], 1)
    return warp_to_fragments(images, source, mesh.triangles, mesh.fragments), mean.clone()
