"""The statistics of `TextureDescriptor`. Every map is `(B, C, H, W)`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.dtypes import to_uint8
from grabtorch.features.functional import grab_histograms, pool_codes
from grabtorch.features.patterns import Patterns

_EPSILON = 1e-8
_MIN_DEVIATION = 1e-3  # a quarter of a grey level
_MIN_CHROMATICITY_DEVIATION = 4e-3
_ROOT_ITERATION_COUNT = 14
_GRAB_SCALES, _GRAB_THRESHOLDS = [3, 5, 5], [0, 0.5, -0.5]
# Eight neighbours and the pixel grid leave a dependence on the angle, with a period of 90°.
_ROTATIONS = [step * math.pi / 8 for step in range(4)]


class _Derivatives(NamedTuple):
    """Rotation-invariant maps of the first and second derivatives at one scale."""

    laplacian: Tensor
    gradient: Tensor
    """The gradient's magnitude."""
    anisotropy: Tensor
    """The difference of the Hessian's eigenvalues."""
    stretch: Tensor
    """The second derivative along the gradient, minus that across it."""
    shear: Tensor
    """The magnitude of the mixed derivative in those directions."""
    curvature: Tensor
    """The Laplacian's magnitude."""


def _compute_mean(maps: Tensor) -> Tensor:
    return maps.mean((2, 3), keepdim=True)


def compute_mean_and_deviation(maps: Tensor) -> tuple[Tensor, Tensor]:
    means = _compute_mean(maps)
    return means, _compute_mean((maps - means).square()).sqrt() + _MIN_DEVIATION


def _pad_edges(maps: Tensor) -> Tensor:
    return F.pad(maps, (1, 1, 1, 1), mode="replicate")


def _smooth_maps(maps: Tensor, pass_count: int = 1) -> Tensor:
    """Applies a 3×3 binomial filter. A convolution is slower, and rounds flat areas unevenly."""
    for _ in range(pass_count):
        x = _pad_edges(maps)
        x = (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2)
        maps = (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2).div_(16)
    return maps


def _compute_jet(maps: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns dx, dy, dxx + dyy, dxx − dyy and 2 dxy."""
    x = _pad_edges(maps)
    across, down = x[..., 2:] - x[..., :-2], x[..., 2:, :] - x[..., :-2, :]
    # These weights make the gradient's error independent of its direction.
    dx = (across[..., 2:, :] + across[..., :-2, :]).add_(across[..., 1:-1, :], alpha=4).div_(12)
    dy = (down[..., 2:] + down[..., :-2]).add_(down[..., 1:-1], alpha=4).div_(12)
    row_sums, column_sums = (
        x[..., 1:-1, :-2] + x[..., 1:-1, 2:],
        x[..., :-2, 1:-1] + x[..., 2:, 1:-1],
    )
    laplacian = (row_sums + column_sums).sub_(maps, alpha=4)
    return dx, dy, laplacian, row_sums - column_sums, (across[..., 2:, :] - across[..., :-2, :]) / 2


def _compute_derivatives(maps: Tensor) -> tuple[_Derivatives, Tensor, Tensor]:
    """Also returns each gradient's agreement with the dominant orientation, and unit vectors.

    Those are the gradient's direction and the Hessian's doubled orientation, in four channels.
    """
    dx, dy, laplacian, plus, cross = _compute_jet(maps)
    gradient, anisotropy = (
        (a * a).addcmul_(b, b).add_(_EPSILON).sqrt_() for a, b in ((dx, dy), (plus, cross))
    )
    x, y = dx / gradient, dy / gradient
    cosine, sine = x * x - y * y, 2 * x * y  # of the doubled angle
    stretch, shear = plus * cosine + cross * sine, (plus * sine - cross * cosine).abs_()
    dominant = [_compute_mean(part * gradient) / _compute_mean(gradient) for part in (cosine, sine)]
    return (
        _Derivatives(laplacian, gradient, anisotropy, stretch, shear, laplacian.abs()),
        cosine * dominant[0] + sine * dominant[1],
        torch.cat([x, y, plus / anisotropy, cross / anisotropy], 1),
    )


def _count_joint_codes(*bits: Tensor) -> Tensor:
    """Returns the square root of the histogram of each run of eight boolean maps."""
    planes = torch.cat(bits, 1).view(torch.uint8).unflatten(1, (-1, 8))
    codes = planes[:, :, 0].clone()
    for index in range(1, 8):
        codes.add_(planes[:, :, index], alpha=2**index)
    return pool_codes(codes, grid=(1, 1), norm="sqrt")


def _compute_moments(maps: Tensor) -> Tensor:
    """Returns the means, and the covariance's matrix square root, of the maps' signed roots."""
    values = maps.abs().sqrt_().copysign_(maps).flatten(2)
    means = values.mean(2, keepdim=True)
    covariance = values.sub_(means) @ values.mT / values.shape[2]
    # The Newton-Schulz iteration. An eigendecomposition would synchronize with a GPU.
    identity = torch.eye(maps.shape[1], device=maps.device)
    norms = torch.linalg.matrix_norm(covariance, keepdim=True) + _EPSILON
    root, inverse = covariance / norms, identity.expand_as(covariance)
    for _ in range(_ROOT_ITERATION_COUNT):
        step = torch.baddbmm(identity, inverse, root, beta=1.5, alpha=-0.5)
        root, inverse = root @ step, step @ inverse
    rows, columns = torch.triu_indices(*identity.shape, device=maps.device)
    return torch.cat([0.7 * means[..., 0], (root * norms.sqrt())[:, rows, columns]], 1)


def _rotate_maps(maps: Tensor, angle: float) -> Tensor:
    if angle == 0:
        return maps
    (height, width), cosine, sine = maps.shape[2:], math.cos(angle), math.sin(angle)
    x, y = (torch.arange(1 - n, n, 2.0, device=maps.device) for n in (width, height))
    grid = torch.stack(
        [(cosine * x - sine * y[:, None]) / width, (sine * x + cosine * y[:, None]) / height], -1
    )
    channels = maps.flatten(0, 1)[None]
    rotated = F.grid_sample(channels, grid[None], padding_mode="reflection", align_corners=False)
    return rotated.view(maps.shape)


def _count_grab_codes(maps: Tensor, patterns: Patterns) -> Tensor:
    return grab_histograms(
        maps,
        _GRAB_SCALES,
        grid=(1, 1),
        blur=1,
        threshold=_GRAB_THRESHOLDS,
        neighbourhood="circle",
        patterns=patterns,
    )


def describe_intensity(
    intensity: Tensor, image_deviation: Tensor, oriented: bool
) -> dict[str, Tensor]:
    """Returns the statistics of a level. `image_deviation` is that of the full-size image."""
    mean, deviation = compute_mean_and_deviation(intensity)
    value = (intensity - mean) / deviation
    smoothed = _smooth_maps(value)
    detail = value - smoothed
    fine, fine_agreement, fine_units = _compute_derivatives(smoothed)
    coarse, coarse_agreement, coarse_units = _compute_derivatives(_smooth_maps(smoothed, 3))
    cosines = (fine_units * coarse_units).unflatten(1, (2, 2)).sum(2)  # between the two scales

    maps = torch.cat([value, detail, detail.abs(), *fine, *coarse], 1)
    magnitudes = _compute_mean(maps.abs()) + _MIN_DEVIATION
    relative = maps.div_(magnitudes)
    is_large = relative > 1
    large_fine, large_coarse = (_Derivatives(*x.split(1, 1)) for x in is_large[:, 3:].split(6, 1))
    is_bright, is_convex, is_coarse_convex = value > 0, fine.laplacian > 0, coarse.laplacian > 0
    is_blob, is_coarse_blob = (x.curvature > x.anisotropy for x in (fine, coarse))
    joint_codes = _count_joint_codes(
        # The local shape at the fine scale, and at the coarse one.
        *(is_bright, detail > 0, is_convex, is_coarse_convex),
        *(large_fine.gradient, large_fine.anisotropy, fine.stretch > 0, is_blob),
        *(value > 0.5, value > -0.5, is_coarse_convex, large_fine.gradient),
        *(large_coarse.gradient, large_coarse.anisotropy, coarse.stretch > 0, is_coarse_blob),
        # How the shape persists between the scales.
        *(is_convex, is_coarse_convex, is_blob, is_coarse_blob),
        *(fine.gradient > fine.anisotropy, coarse.gradient > 2 * coarse.anisotropy),
        *(cosines[:, :1] > 0.9, cosines[:, 1:] > 0.7),
        # Which responses are large together.
        *(is_bright, is_large[:, 2:3], large_fine.gradient, large_coarse.gradient),
        *(large_fine.curvature, large_coarse.curvature),
        *(large_fine.anisotropy, large_coarse.anisotropy),
    )

    grab_maps = torch.cat([value, 0.8 * relative[:, 3:4]], 1)
    rotated = torch.stack([_rotate_maps(grab_maps, angle) for angle in _ROTATIONS])
    all_maps = torch.cat([relative, fine_agreement, coarse_agreement, cosines], 1)
    return {
        "GRAB": _count_grab_codes(rotated, "rotation-invariant").mean(0).sqrt(),
        "joint codes": joint_codes,
        "moments": _compute_moments(all_maps),
        "energy": torch.cat([deviation / image_deviation, magnitudes[:, 2:]], 1).log(),
    } | ({"oriented GRAB": _count_grab_codes(grab_maps, "uniform").sqrt()} if oriented else {})


def _bin_softly(values: Tensor, low: float, high: float, bin_count: int) -> Tensor:
    """Returns `(..., bin_count)` Gaussian weights, whose width is the distance between bins."""
    positions = (values[..., None] - low) * ((bin_count - 1) / (high - low))
    return 0.4 * (-(positions - torch.arange(bin_count, device=values.device)).square() / 2).exp()


def describe_exposure(intensity: Tensor, deviations: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the root of the histogram, and the binned contrast of the image and of its detail."""
    counts = pool_codes(to_uint8(intensity), grid=(1, 1))
    bins = _bin_softly(torch.linspace(0, 1, 256, device=intensity.device), 0, 1, 16)
    detail = _compute_mean((intensity - _smooth_maps(intensity)).abs_()) + _MIN_DEVIATION / 4
    return (counts @ bins).sqrt(), _bin_softly(torch.cat([deviations, detail], 1).log(), -7, -1, 13)


def convert_to_chromaticity(rgb: Tensor) -> Tensor:
    """Returns the channels' mean, and red-green and blue-yellow differences relative to it."""
    red, green, blue = rgb.split(1, 1)
    intensity = (red + green + blue) / 3
    divisor = 2 * intensity.abs() + 0.1  # the hue of nearly black pixels is noise
    return torch.cat([intensity, (red - green) / divisor, (blue - (red + green) / 2) / divisor], 1)


def describe_colour(level: Tensor) -> dict[str, Tensor]:
    """Returns how intensity and chromaticity, from `convert_to_chromaticity`, vary together."""
    level = F.avg_pool2d(level, 2)  # cameras and codecs keep colour at half the resolution
    means, deviations = compute_mean_and_deviation(level)
    values = (level - means) / (deviations + _MIN_CHROMATICITY_DEVIATION)
    dx, dy, laplacians, _, _ = _compute_jet(_smooth_maps(values))
    gradients = (dx * dx).addcmul_(dy, dy).sqrt_()
    is_edge = gradients[:, 1:] > _compute_mean(gradients[:, 1:])
    return {
        "colour codes": _count_joint_codes(values > 0, laplacians > 0, is_edge),
        "colour moments": _compute_moments(torch.cat([values, 4 * laplacians, 4 * gradients], 1)),
    }


def count_colours(images: Tensor) -> Tensor:
    """Returns the root of a smoothed histogram: 4 intensities by 8 × 8 chromaticities."""
    intensity, chromaticity = images[:, 0], images[:, 1:]
    # Most surfaces are nearly grey, so the bins are narrowest there.
    positions = (1.3 * (20 * chromaticity).asinh() + 4).clamp_(0, 7).byte()
    codes = 64 * (4 * intensity).clamp_(0, 3).byte() + 8 * positions[:, 0] + positions[:, 1]
    histograms = pool_codes(codes[:, None], grid=(1, 1)).view(-1, 4, 8, 8)
    return _smooth_maps(histograms).sqrt_()
