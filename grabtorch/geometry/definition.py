"""Affine transforms and warps in tensor ops: the definitions that the kernels must match.

Images are `(B, H, W)` or `(B, C, H, W)`. Shapes and dtypes have been checked.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.constants import get_constant
from grabtorch._core.dtypes import get_result_dtype
from grabtorch._core.validation import can_check_values
from grabtorch.geometry import scan
from grabtorch.geometry.validation import check_finite


def fit_similarity(points: Tensor, target: Tensor, skip_nan: bool) -> Tensor:
    is_finite = (points + target).isfinite().all(-1, keepdim=True)
    points, target = (torch.where(is_finite, x, 0) for x in (points, target))
    count = is_finite.sum(-2, keepdim=True)
    if not skip_nan:
        count = count * (count == is_finite.shape[-2])
    centre, target_centre = (x.sum(-2, keepdim=True) / count for x in (points, target))
    (x, y), (u, v) = ((points - centre) * is_finite).unbind(-1), (target - target_centre).unbind(-1)
    variance = (x * x + y * y).sum(-1)
    cosine, sine = (x * u + y * v).sum(-1) / variance, (x * v - y * u).sum(-1) / variance
    linear = torch.stack([cosine, -sine, sine, cosine], -1).unflatten(-1, (2, 2))
    shift = target_centre[..., 0, :] - (linear * centre).sum(-1)
    return torch.cat([linear, shift[..., None]], -1)


def invert_affine(matrices: Tensor) -> Tensor:
    a, b, x, c, d, y = matrices.flatten(-2).unbind(-1)
    entries = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], -1)
    return (entries / (a * d - b * c)[..., None]).unflatten(-1, (2, 3))


def transform_points(matrices: Tensor, points: Tensor) -> Tensor:
    x_axis, y_axis, shift = matrices[..., None, :, :].unbind(-1)
    # Not a matrix product, which autocast would round to half precision.
    return points[..., :1] * x_axis + points[..., 1:] * y_axis + shift


def sample_bilinear(images: Tensor, positions: Tensor) -> Tensor:
    """Samples `images` at `(B, h, w, 2)` pixel positions, into unrounded `(B, C, h, w)` floats."""
    planes = (images if images.ndim == 4 else images[:, None]).to(get_result_dtype(images.dtype))
    height, width = images.shape[-2:]
    pixel_size = get_constant((2 / width, 2 / height), planes.dtype, planes.device)
    grid = torch.addcmul(pixel_size / 2 - 1, positions.to(planes.dtype), pixel_size)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def convert_samples(samples: Tensor, images: Tensor) -> Tensor:
    """Converts `samples` to the rank and dtype of `images`. Integers round, and NaN becomes 0."""
    samples = samples if images.is_floating_point() else samples.nan_to_num().round_()
    return (samples if images.ndim == 4 else samples[:, 0]).to(images.dtype)


def _sample_valid(images: Tensor, positions: Tensor, geometry: Tensor) -> Tensor:
    """As `sample_bilinear`, with NaN where `positions` or an image's `geometry` is not finite."""
    if can_check_values(images):
        return sample_bilinear(images, positions)
    is_valid = positions.isfinite().all(-1) & geometry.isfinite().flatten(1).all(1)[:, None, None]
    samples = sample_bilinear(images, torch.where(is_valid[..., None], positions, 0))
    return torch.where(is_valid[:, None], samples, torch.nan)


def warp_affine(images: Tensor, matrices: Tensor, size: Sequence[int]) -> Tensor:
    inverses = invert_affine(matrices)
    check_finite(inverses, "matrices must be finite and invertible")
    x_axis, y_axis, shift = inverses[:, None].unbind(-1)
    rows, columns = (torch.arange(n, device=images.device)[:, None] for n in size)
    column_terms, row_terms = columns * x_axis, rows * y_axis + shift
    positions = row_terms[:, :, None] + column_terms[:, None]
    return convert_samples(_sample_valid(images, positions, inverses), images)


def warp_mesh(
    images: Tensor, source: Tensor, triangles: Tensor, indices: Tensor, weights: Tensor
) -> Tensor:
    positions = scan.interpolate_attributes(source, triangles, indices, weights)
    samples = _sample_valid(images, positions.expand(images.shape[0], -1, -1, -1), source)
    return convert_samples(samples * (indices[:, None] >= 0).to(samples.dtype), images)
