"""Clears the NaN and infinite pixels of images in which no counted code reads one."""

import torch
from torch import Tensor

from grabtorch._core.op_registry import register
from grabtorch.features.arguments import CodeArguments, PoolingArguments, detach_fields
from grabtorch.features.levels import choose_levels, to_levels
from grabtorch.features.lighting import Lighting, apply_lighting
from grabtorch.features.ops import hard
from grabtorch.features.ops.box_sum import compute_box_sum
from grabtorch.features.scales import find_window_runs


def clear_unread_pixels(
    code: CodeArguments, pooling: PoolingArguments, lighting: Lighting
) -> CodeArguments:
    """Returns `code` with those pixels set to 0. Their gradient is 0."""
    hard_code = detach_fields(code._replace(temperatures=None))
    is_unread = find_unread_pixels(hard_code, detach_fields(pooling), lighting)
    return code._replace(images=code.images.masked_fill(is_unread, 0))


def _find_invalid_pixels(images: Tensor) -> Tensor:
    return to_levels(images, choose_levels(images.dtype, (1, 1))).isnan()


@register(
    fake=lambda code, *_: code.images.new_empty(code.images.shape, dtype=torch.bool),
    per_image=["images", "scale_map", "regions", "mask"],
)
def find_unread_pixels(
    code: CodeArguments, pooling: PoolingArguments, lighting: str | None
) -> Tensor:
    """Returns a (B, H, W) mask of the pixels to clear. It is an op, since it branches on values."""
    images = code.images
    if images.numel() == 0 or not _find_invalid_pixels(torch.stack(images.aminmax())).any():
        return images.new_zeros(images.shape, dtype=torch.bool)
    filtered = apply_lighting(code, lighting).images  # type: ignore[arg-type]
    indicator = _find_invalid_pixels(filtered).float().contiguous()
    # In the indicator, a centre of 0 has code 255 exactly if all its neighbours are 0 too.
    zeros = torch.zeros_like(code.thresholds)
    is_affected = hard.compute_hard_codes(code._replace(images=indicator, thresholds=zeros)) != 255
    for window, indices in find_window_runs(code.window_sides):
        is_centre_affected = compute_box_sum(indicator, list(window)) > 0
        is_affected[:, indices.start : indices.stop] |= is_centre_affected[:, None]
    mask = None if pooling.mask is None else (pooling.mask != 0).float()
    counting = pooling._replace(mask=mask, bin_table=None, bin_count=256, norm="counts")
    is_read = hard.pool_codes(is_affected.any(1).byte(), counting)[..., 1].any(1)
    return (_find_invalid_pixels(images) & ~is_read[:, None, None]).contiguous()
