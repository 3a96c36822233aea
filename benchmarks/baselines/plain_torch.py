"""GRAB histograms on an 8×8 grid in plain PyTorch, for both devices."""

from functools import partial

import torch
from cases.base import TEMPERATURE
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

import grabtorch

NEIGHBOURS = ((-1, -1), (-1, 0), (0, -1), (-1, 1), (1, -1), (0, 1), (1, 0), (1, 1))


def _sum_windows(images: Tensor) -> Tensor:
    padded = F.pad(images[:, None].float(), (1,) * 4, "replicate")
    return F.avg_pool2d(padded, 3, 1, divisor_override=1)


def _compute_differences(blurred: Tensor, scale: int) -> list[Tensor]:
    (height, width), radius = blurred.shape[-2:], scale // 2
    padded = F.pad(blurred, (radius,) * 4, "replicate")
    corners = [(radius + radius * dy, radius + radius * dx) for dy, dx in NEIGHBOURS]
    return [(blurred - padded[..., y : y + height, x : x + width]).flatten(1) for y, x in corners]


def compute_region_indices(images: Tensor) -> Tensor:
    """Returns the (H * W,) region index of each pixel."""
    rows, columns = (torch.arange(n, device=images.device) * 8 // n for n in images.shape[-2:])
    return (8 * rows[:, None] + columns).flatten()


def _compute_hard(images: Tensor, scales: list[int], regions: Tensor, areas: Tensor) -> Tensor:
    blurred, histograms = _sum_windows(images), []
    for scale in scales:
        differences = _compute_differences(blurred, scale)
        codes = sum((difference >= 0).byte() << bit for bit, difference in enumerate(differences))
        counts = blurred.new_zeros(len(images), 64 * 256)
        counts.scatter_add_(1, 256 * regions + codes, blurred.new_ones(()).expand_as(codes))
        histograms.append(counts.view(-1, 64, 256) / areas[:, None])
    return torch.stack(histograms, 1)


def _compute_code_probabilities(differences: list[Tensor]) -> Tensor:
    probabilities = torch.ones_like(differences[0])[..., None]
    for difference in differences:
        bit = (difference / (9 * TEMPERATURE)).sigmoid()[..., None]
        probabilities = torch.cat([probabilities * (1 - bit), probabilities * bit], -1)
    return probabilities


def _compute_soft(images: Tensor, scales: list[int], pixels: Tensor, is_factored: bool) -> Tensor:
    """`pixels` is (64, P): each region's pixel indices, padded with -1."""
    blurred, histograms = _sum_windows(images), []
    weights = ((pixels >= 0) / (pixels >= 0).sum(1, keepdim=True))[..., None]
    for scale in scales:
        differences = [
            difference.index_select(1, pixels.flatten().clamp(0)).unflatten(1, pixels.shape)
            for difference in _compute_differences(blurred, scale)
        ]
        if is_factored:
            low, high = map(_compute_code_probabilities, (differences[:4], differences[4:]))
            histograms.append(((high * weights).mT @ low).flatten(2))
        else:
            histograms.append((weights.mT @ _compute_code_probabilities(differences))[:, :, 0])
    return torch.stack(histograms, 1)


def build_scatter_add(images: Tensor, scales: list[int]) -> partial[Tensor]:
    """Returns a call that computes hard histograms, after checking it against grabtorch."""
    regions = compute_region_indices(images)
    call = partial(_compute_hard, images, scales, regions, regions.bincount())
    torch.testing.assert_close(grabtorch.grab_histograms(images, scales), call())
    return call


def build_soft_layer(images: Tensor, scales: list[int], *, is_factored: bool) -> partial[Tensor]:
    """Returns a function from images to soft histograms, after checking it against grabtorch.

    If `is_factored`, a histogram is the 16×16 product of the probabilities of the two half codes.
    Otherwise each pixel has the probabilities of all 256 codes.
    """
    regions = compute_region_indices(images)
    pixels = pad_sequence([(regions == r).nonzero()[:, 0] for r in range(64)], True, -1)
    layer = partial(_compute_soft, scales=scales, pixels=pixels, is_factored=is_factored)
    expected = grabtorch.grab_histograms(images[:2], scales, temperature=TEMPERATURE)
    torch.testing.assert_close(layer(images[:2]), expected)
    return layer
