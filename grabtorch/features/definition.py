"""GRAB in batched tensor ops: the definition that the kernels must match, hard codes to the bit.

It also runs wherever a kernel cannot. Images are (B, H, W), and shapes have been checked.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor

from grabtorch._core.constants import get_constant
from grabtorch._core.dtypes import choose_sum_dtype
from grabtorch._core.op_registry import is_exporting_onnx
from grabtorch.features.arguments import CodeArguments, PoolingArguments
from grabtorch.features.levels import (
    choose_levels,
    normalize_integer_floats,
    to_level_thresholds,
    to_levels,
)
from grabtorch.features.neighbourhoods import DIRECTIONS, get_signs, split_offsets
from grabtorch.features.regions import clip_boxes, compute_box_pixels
from grabtorch.features.scales import find_window_runs

Norm = Literal["counts", "l1", "sqrt"]


def _gather_pixels(images: Tensor, indices: Tensor) -> Tensor:
    """Gathers (B, ...) images at (B or 1, ...) flat pixel `indices`."""
    batch_size, item_shape = images.shape[0], indices.shape[1:]
    flat_indices = indices.flatten(1).expand(batch_size, -1)
    return images.flatten(1).gather(1, flat_indices).unflatten(1, item_shape)


def compute_box_sum(images: Tensor, window: Sequence[int]) -> Tensor:
    """Sums over a (width, height) window: down the columns, then along the rows."""
    for dim, side in ((-2, window[1]), (-1, window[0])):
        length = images.shape[dim]
        positions = torch.arange(-((side - 1) // 2), length + side // 2, device=images.device)
        padded = images.index_select(dim, positions.clamp(0, length - 1))
        images = padded.narrow(dim, 0, length)
        for tap in range(1, side):
            images = images + padded.narrow(dim, tap, length)
    return images


def _compute_differences(blurred: Tensor, code: CodeArguments, index: int) -> Tensor:
    """Returns (B, 8, H, W) centres minus neighbours at scale `index`, sampled bilinearly."""
    scale = code.scale_map if code.scales is None else code.scales[index].view(1, 1, 1, 2)
    assert scale is not None
    (height, width), device = blurred.shape[-2:], blurred.device
    directions = DIRECTIONS[code.neighbourhood]
    lengths = get_constant(directions, blurred.dtype, device).abs()[:, None, None]
    steps, fractions = split_offsets(scale.to(blurred)[:, None], lengths, (height, width))
    signs = get_constant(get_signs(directions), torch.int64, device)[:, None, None]

    def locate_taps(extra_step: int) -> tuple[Tensor, Tensor]:
        x, y = (signs * (steps + extra_step)).unbind(-1)
        x = (torch.arange(width, device=device) + x).clamp(0, width - 1)
        return x, (torch.arange(height, device=device)[:, None] + y).clamp(0, height - 1) * width

    (near_x, near_y), centre = locate_taps(0), blurred[:, None]
    first = _gather_pixels(blurred, near_y + near_x)
    near, is_diagonal = centre - first, tuple(0 < abs(x) < 1 for x, _ in directions)
    if code.has_integer_radii and not any(is_diagonal):
        return near
    (far_x, far_y), (fraction_x, fraction_y) = locate_taps(1), fractions.unbind(-1)
    along_x, along_y, last = (
        _gather_pixels(blurred, x + y)
        for x, y in ((far_x, near_y), (near_x, far_y), (far_x, far_y))
    )
    upper, far = near + fraction_x * ((centre - along_x) - near), centre - along_y
    differences = upper + fraction_y * (far + fraction_x * ((centre - last) - far) - upper)
    if not any(is_diagonal):
        return differences
    # A circle's diagonals round the same with x and y swapped: a rotation by 90° changes no bit.
    linear = fraction_x * (along_x - first) + fraction_y * (along_y - first)
    symmetric = near - (linear + fraction_x * fraction_y * ((first + last) - (along_x + along_y)))
    is_symmetric = get_constant(is_diagonal, torch.bool, device)[:, None, None]
    return torch.where(is_symmetric, symmetric, differences)


def _find_invalid_scales(code: CodeArguments) -> Tensor:
    """Returns which (B or 1, S) images and scales have an invalid parameter, on their device."""
    device, dtype = code.images.device, torch.float32 if code.images.is_mps else torch.float64
    scales = code.scale_map[:, None] if code.scale_map is not None else code.scales[None]  # type: ignore[index]
    is_valid = ((scales >= 1) & scales.isfinite()).flatten(2).all(2).to(device)
    is_valid = is_valid & code.thresholds.to(device, dtype).isfinite()
    if code.temperatures is not None:
        temperatures = code.temperatures.to(device, dtype)
        is_valid = is_valid & temperatures.isfinite() & (temperatures > 0)
    return ~is_valid


def get_bit_values(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns the (8, 1, 1) values of the bits of a code."""
    return get_constant((1, 2, 4, 8, 16, 32, 64, 128), dtype, device)[:, None, None]


def iterate_codes(code: CodeArguments) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields each scale's (B, H, W) codes, and a (B,) mask of the images with invalid input."""
    is_scale_invalid = _find_invalid_scales(code)
    if code.images.is_floating_point():
        code = code._replace(images=normalize_integer_floats(code.images, code.thresholds))
    for window, indices in find_window_runs(code.window_sides):
        levels = choose_levels(code.images.dtype, window)
        blurred = compute_box_sum(to_levels(code.images, levels), window)
        for index in indices:
            threshold = to_level_thresholds(code.thresholds[index], levels)
            is_set = _compute_differences(blurred, code, index) >= threshold
            codes = (is_set * get_bit_values(torch.int32, blurred.device)).sum(1, dtype=torch.int32)
            yield codes.byte(), blurred.flatten(1).isnan().any(1) | is_scale_invalid[:, index]


def _mask_boxes(regions: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """As `compute_box_pixels`, with shapes that depend on no value: a chunk is the whole image."""
    pixels, indices = (
        torch.arange(n, device=regions.device) for n in (math.prod(size), regions.shape[1])
    )
    left, top, right, bottom = clip_boxes(regions, size)[..., None].unbind(2)
    x, y = pixels % size[1], pixels // size[1]
    is_inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return pixels.expand(1, regions.shape[1], -1), is_inside, indices[None]


def _gather_regions(
    images: Tensor, pooling: PoolingArguments, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the (B or 1, T, P) pixel indices of chunks, their (B, T, P) weights, and regions."""
    size = images.shape[-2:]
    if pooling.regions is not None and is_exporting_onnx():
        pixels, is_inside, regions = _mask_boxes(pooling.regions, size)
    else:
        pixels, is_inside, regions = compute_box_pixels(
            pooling.regions, pooling.grid, size, images.device
        )
    if pooling.mask is None:
        return pixels, is_inside.to(dtype).expand(images.shape[0], -1, -1), regions
    weights = _gather_pixels(pooling.mask.expand_as(images), pixels)
    return pixels, torch.where(is_inside, weights, 0), regions


def _sum_chunks(counts: Tensor, regions: Tensor, pooling: PoolingArguments) -> Tensor:
    """Sums the (B, T, 256) counts of chunks into those of their (B or 1, T) regions."""
    if pooling.regions is None:  # a grid cell is one chunk
        return counts
    totals = counts.new_zeros(counts.shape[0], pooling.region_count, 256)
    return totals.scatter_add(1, regions[..., None].expand_as(counts), counts)


def pool_codes(codes: Tensor, pooling: PoolingArguments, dtype: torch.dtype) -> Tensor:
    """Returns the (B, R, bins) histograms of (B, H, W) codes."""
    pixels, weights, regions = _gather_regions(codes, pooling, dtype)
    weights = weights.to(choose_sum_dtype(weights, pixels.shape[2]))
    counts = weights.new_zeros(*weights.shape[:2], 256)
    counts = counts.scatter_add(2, _gather_pixels(codes, pixels).long(), weights)
    counts = _sum_chunks(counts, regions, pooling).to(dtype)
    return _convert_to_histograms(counts[:, None], pooling)[:, 0]


def _iterate_logits(code: CodeArguments) -> Iterator[Tensor]:
    """Yields each scale's (B, 8, H, W) logits, for float images."""
    assert code.temperatures is not None
    thresholds, temperatures = code.thresholds.to(code.images), code.temperatures.to(code.images)
    for window, indices in find_window_runs(code.window_sides):
        blurred = compute_box_sum(code.images, window)
        for index in indices:
            differences = _compute_differences(blurred, code, index) / math.prod(window)
            yield (differences - thresholds[index]) / temperatures[index]


def compute_soft_bits(code: CodeArguments) -> Tensor:
    """Returns the (B, S, 8, H, W) probabilities of the bits of float images."""
    bits = torch.stack([*_iterate_logits(code)], 1).sigmoid()
    return torch.where(_find_invalid_scales(code)[..., None, None, None], torch.nan, bits)


def compute_soft_histograms(code: CodeArguments, pooling: PoolingArguments) -> Tensor:
    """Returns the (B, S, R, bins) soft histograms of float images.

    A code's probability is that of its high nibble times that of its low one, so its sum over a
    region's pixels is one 16×16 matrix product.
    """
    images, scale_counts = code.images, []
    pixels, weights, regions = _gather_regions(images, pooling, images.dtype)
    planes = torch.arange(8, device=images.device)[:, None] * math.prod(images.shape[1:])
    for logits in _iterate_logits(code):
        region_logits = _gather_pixels(logits, pixels[:, :, None] + planes)
        low, high = _compute_nibble_probabilities(region_logits).unbind(2)
        with torch.autocast(images.device.type, enabled=False):
            products = (high * weights[..., None, :]) @ low.mT
        scale_counts.append(_sum_chunks(products.flatten(2), regions, pooling))
    is_finite = images.isfinite().flatten(1).all(1)
    counts = torch.where(is_finite[:, None, None, None], torch.stack(scale_counts, 1), torch.nan)
    histograms = _convert_to_histograms(counts, pooling)
    return torch.where(_find_invalid_scales(code)[..., None, None], torch.nan, histograms)


def _compute_nibble_probabilities(logits: Tensor) -> Tensor:
    """Returns the (B, T, 2, 16, P) probabilities of each nibble's values, from (B, T, 8, P)."""
    values = torch.stack([-logits, logits], 3)
    # The sigmoid of ONNX Runtime has an absolute error of 1e-7, which a square root amplifies.
    values = 1 / (1 + (-values).exp()) if is_exporting_onnx() else values.sigmoid()
    for _ in range(2):  # from bits to pairs of bits, and then to nibbles
        low, high = values.unflatten(2, (-1, 2)).unbind(3)
        values = (high[..., None, :] * low[..., None, :, :]).flatten(3, 4)
    return values


def _convert_to_histograms(counts: Tensor, pooling: PoolingArguments) -> Tensor:
    """Merges (B, S, R, 256) `counts` into bins and normalizes them. A non-finite box gives NaN."""
    if pooling.bin_table is not None:
        bins = pooling.bin_table[0].long().expand_as(counts)
        counts = counts.new_zeros(*bins.shape[:-1], pooling.bin_count).scatter_add(-1, bins, counts)
    histograms, regions = normalize_counts(counts, pooling.norm), pooling.regions
    if regions is None or not regions.is_floating_point():
        return histograms
    return torch.where(regions.isfinite().all(-1)[:, None, :, None], histograms, torch.nan)


def normalize_counts(counts: Tensor, norm: str) -> Tensor:
    """Applies `norm` along the last dimension. The square root's gradient is 0 at an empty bin."""
    if norm == "counts":
        return counts
    total = counts.sum(-1, keepdim=True)
    frequencies = counts / torch.where(total == 0, 1, total)  # an empty histogram stays zero
    if norm == "l1":
        return frequencies
    is_empty = frequencies == 0
    return torch.where(is_empty, 0, torch.where(is_empty, 1, frequencies).sqrt())
