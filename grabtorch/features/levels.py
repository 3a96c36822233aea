"""The arithmetic that makes ties exact, and equal for `x` and `x / 255`.

Hard codes compare sums of 16-bit grey levels. A float within rounding error of an integer level
is snapped to it, so images that were once integers are summed without error.
"""

import torch
from torch import Tensor

from grabtorch._core.dtypes import FULL_SCALE, get_result_dtype
from grabtorch.kernels.specs import Levels, Window

WHITE = 65535.0
_SNAP_RADIUS = 0.02  # 3e-7 of the range: a few float32 roundings
_MAX_LEVEL = 1e30  # no sum of levels below this overflows
_TIE_TOLERANCE = 1e-6
_EXACT_FLOAT32_AREA = 2**24 // 65535
_EXACT_INT16_AREA = 32766 // 255


def choose_levels(dtype: torch.dtype, window: Window, *, narrow: bool = False) -> Levels:
    """Returns the narrowest levels that sum `window` exactly. `narrow` allows int16 for uint8."""
    area = window[0] * window[1]
    # Never half a level or more, which would let the tolerance merge distinct integer sums.
    threshold_units = (WHITE * area, min(_TIE_TOLERANCE * (WHITE * area), 0.5))
    if narrow and dtype == torch.uint8 and area <= _EXACT_INT16_AREA:
        return Levels(torch.int16, 1.0, 0.0, _MAX_LEVEL, *threshold_units)
    sum_dtype = torch.float64 if area > _EXACT_FLOAT32_AREA else get_result_dtype(dtype)
    return Levels(sum_dtype, WHITE / FULL_SCALE[dtype], _SNAP_RADIUS, _MAX_LEVEL, *threshold_units)


def get_unit_levels(dtype: torch.dtype, window: Window) -> Levels:
    """Returns levels that leave floats unchanged, for soft bits: snapping has no gradient."""
    return Levels(dtype, 1.0, 0.0, _MAX_LEVEL, window[0] * window[1], 0.0)


def normalize_integer_floats(images: Tensor, thresholds: Tensor) -> Tensor:
    """Divides each of (B, H, W) float images that holds only integers by its white level.

    Sums of such pixels times `WHITE` exceed the 24 bits of float32, so rounding would break their
    ties. The white level is 1, 255 or 65535, or 1 if a threshold sets the images' unit.
    """
    images = images.to(get_result_dtype(images.dtype))  # in float16, `WHITE` is infinite
    peaks = torch.where(images.frac() == 0, images.abs(), torch.inf).amax((1, 2), keepdim=True)
    is_scaled = (peaks > 1) & (peaks <= WHITE) & ~thresholds.any().to(images.device)
    whites = torch.where(is_scaled, torch.where(peaks <= 255, 255, 65535), 1)
    return images / whites


def to_levels(images: Tensor, levels: Levels) -> Tensor:
    """Converts pixels to floating-point grey levels, with NaN for invalid ones."""
    scaled = images.to(levels.dtype) * levels.gain
    if not images.is_floating_point():
        return scaled
    rounded = (scaled + 0.5).floor()
    snapped = torch.where((scaled - rounded).abs() <= levels.snap, rounded, scaled)
    return torch.where(scaled.abs() <= levels.limit, snapped, torch.nan)


def to_level_thresholds(thresholds: Tensor, levels: Levels) -> Tensor:
    """Returns the minimum difference of window sums that sets a bit."""
    if levels.dtype.is_floating_point:
        return thresholds.to(levels.dtype) * levels.span - levels.tolerance
    floats = to_level_thresholds(thresholds, levels._replace(dtype=torch.float32))
    return (floats.double() / (WHITE / 255)).ceil().clamp(-32767, 32767).to(levels.dtype)
