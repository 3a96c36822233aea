"""Displacements that are predicted from each image, and move its content under the regions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.constants import get_constant
from grabtorch.features.module import GRAB

FIELD_SIZE = (7, 6)
"""The rows and columns of control points, which span the image."""
_MOMENTUM = 0.2
_GAIN = 0.04  # so that Adam's default rate suits the weights


class DisplacementPredictor(nn.Module):
    """Maps `(B, H, W)` images to `(B, 2, *FIELD_SIZE)` displacements, which start at zero.

    The map is linear in coarse hard histograms, whose main variation is pose and not lighting.
    A mirrored image gets the mirrored field.
    """

    def __init__(self) -> None:
        super().__init__()
        self.grab = GRAB([5, 11], grid=(8, 6), threshold=0.01, patterns="uniform", norm="sqrt")
        length = self.grab.num_scales * self.grab.num_regions * self.grab.num_bins
        self.mean = nn.Buffer(torch.zeros(length))
        self.weight = nn.Parameter(torch.zeros(2 * FIELD_SIZE[0] * FIELD_SIZE[1], length))

    def forward(self, images: Tensor) -> Tensor:
        images, mean = images.detach(), self.mean
        features = self.grab(torch.cat([images, images.flip(-1)])).flatten(1).to(mean.dtype)
        if self.training and self.weight.requires_grad and len(images):
            # As in batch normalization. NaN images must not reach the running mean.
            mean = features.nanmean(0)
            self.mean.lerp_(mean.where(mean.isfinite(), self.mean), _MOMENTUM)
        fields = F.linear(features - mean, self.weight).to(mean.dtype)
        direct, mirrored = fields.unflatten(1, (2, *FIELD_SIZE)).unflatten(0, (2, -1))
        signs = get_constant((-_GAIN, _GAIN), mean.dtype, mean.device)[:, None, None]
        return direct * _GAIN + mirrored.flip(-1) * signs


def displace_pixels(images: Tensor, field: Tensor) -> Tensor:
    """Resamples `(B, 1, H, W)` images at positions shifted by `(B, 2, rows, columns)` `field`.

    Its channels are x and y, in half widths and half heights. The edge is replicated.
    """
    xs, ys = (
        torch.linspace(-1, 1, n, dtype=field.dtype, device=field.device) for n in FIELD_SIZE[::-1]
    )
    # grid_sample would replace NaN positions by the corner, and hide an invalid image.
    nan_or_zero = field.detach().sum((1, 2, 3), keepdim=True) * 0
    positions = field.nan_to_num() + torch.stack(torch.meshgrid(xs, ys, indexing="xy"))
    grid = F.interpolate(positions, images.shape[-2:], mode="bilinear", align_corners=True)
    samples = F.grid_sample(images, grid.movedim(1, -1), padding_mode="border", align_corners=True)
    return samples + nan_or_zero
