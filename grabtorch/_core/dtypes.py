"""Pixel ranges, and conversions between dtypes."""

import torch
from torch import Tensor

FULL_SCALE = {
    torch.uint8: 255.0,
    torch.uint16: 65535.0,
    torch.float16: 1.0,
    torch.bfloat16: 1.0,
    torch.float32: 1.0,
    torch.float64: 1.0,
}
"""The value of white in each dtype that an image may have."""
HALF_DTYPES = (torch.float16, torch.bfloat16)
_MAX_FLOAT32_TERMS = 2048


def get_result_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def choose_sum_dtype(terms: Tensor, term_count: int) -> torch.dtype:
    """Returns a dtype in which a sequential sum of `term_count` of `terms` is within 0.01%."""
    is_long = term_count > _MAX_FLOAT32_TERMS and not terms.is_mps  # MPS has no float64
    return torch.float64 if is_long else get_result_dtype(terms.dtype)


def to_unit_range(images: Tensor) -> Tensor:
    """Converts images to float32 or float64, with white at 1."""
    floats = images.to(get_result_dtype(images.dtype))
    return floats if images.is_floating_point() else floats / FULL_SCALE[images.dtype]


def to_uint8(images: Tensor) -> Tensor:
    """Converts images of any supported dtype to uint8, with rounding and clamping."""
    if images.dtype == torch.uint8:
        return images
    return (255 * to_unit_range(images)).round().clamp(0, 255).byte()
