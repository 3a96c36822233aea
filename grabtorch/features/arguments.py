"""The arguments of the feature ops: their named groups, their conversion and their checks.

Shapes are checked once, by the `prepare_*` functions. Values are checked inside the ops, and only
in CPU tensors, since reading others synchronizes the host; there, invalid values give NaN.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from grabtorch import kernels
from grabtorch._core.arrays import ImageLike, TensorLike, to_images, to_tensor
from grabtorch._core.constants import get_constant
from grabtorch._core.dtypes import FULL_SCALE, get_result_dtype
from grabtorch._core.validation import can_read_values, check_positive, flatten_images
from grabtorch.features.neighbourhoods import get_directions_key
from grabtorch.features.patterns import Patterns, get_bin_table
from grabtorch.features.scales import Blur, Scales, check_scale, prepare_scales

PerScale = float | Sequence[float] | Tensor
Group = TypeVar("Group", "CodeArguments", "PoolingArguments")


class CodeArguments(NamedTuple):
    """The inputs that determine each pixel's bits.

    Attributes:
        images: (B, H, W).
        scales: (S, 2), or None with a `scale_map`.
        scale_map: (B or 1, H, W, 2), which counts as one scale.
        thresholds: (S,).
        temperatures: (S,), or None for hard bits.
        window_sides: Each scale's blur width and height, flattened as an op schema requires.
        neighbourhood: A key of `neighbourhoods.DIRECTIONS`.
        has_integer_radii: Whether every scale's radius is known to be an integer.
    """

    images: Tensor
    scales: Tensor | None
    scale_map: Tensor | None
    thresholds: Tensor
    temperatures: Tensor | None
    window_sides: Sequence[int]
    neighbourhood: str
    has_integer_radii: bool


class PoolingArguments(NamedTuple):
    """The inputs that turn codes into histograms. Tensors are as in `kernels.specs.Pooling`."""

    grid: Sequence[int]
    regions: Tensor | None
    mask: Tensor | None
    bin_table: Tensor | None
    bin_count: int
    norm: str

    @property
    def region_count(self) -> int:
        return self.grid[0] * self.grid[1] if self.regions is None else self.regions.shape[1]


def detach_fields(arguments: Group) -> Group:
    """Returns `arguments` without gradients or tangents. `torch.no_grad` keeps the latter."""
    return type(arguments)(*(x.detach() if isinstance(x, Tensor) else x for x in arguments))  # type: ignore[arg-type]


def prepare_images(images: ImageLike, threshold: PerScale, temperature: PerScale | None) -> Tensor:
    """As `to_images`. Only hard codes at threshold 0 are independent of the white level."""
    images = to_tensor(images, "images")
    needs_range = images.dtype not in FULL_SCALE and (
        temperature is not None or bool(to_tensor(threshold, "threshold").any())  # type: ignore[arg-type]
    )
    return to_images(images, needs_range=needs_range)


def prepare_codes(
    images: Tensor,
    scales: Scales | None,
    scale_map: TensorLike | None,
    blur: Blur,
    threshold: PerScale,
    temperature: PerScale | None,
    bit_order: str,
    neighbourhood: str = "square",
) -> CodeArguments:
    """Checks and converts the keywords that determine the codes of (..., H, W) images."""
    flat_images, device = flatten_images(images), images.device
    if not kernels.has_kernels(device.type):  # constants are float64, which some devices lack
        device = torch.device("cpu")
    if (scales is None) == (scale_map is None):
        actual = "neither" if scales is None else "both"
        raise ValueError(f"either scales or scale_map must be given, got {actual}")
    if scale_map is not None:
        if isinstance(blur, str):
            raise ValueError(f"scale_map requires a fixed blur, such as blur=3, got {blur!r}")
        scale_map = _flatten_scale_map(to_tensor(scale_map, "scale_map"), images)
    scale_tensor, window_sides, is_integer = prepare_scales(scales, blur, device)
    count = len(window_sides) // 2
    thresholds, temperatures = expand_per_scale("threshold", threshold, count, device), None
    check_threshold_units(threshold, images)
    if temperature is not None:
        temperatures = expand_per_scale("temperature", temperature, count, device)
    tensors = (flat_images, scale_tensor, scale_map, thresholds, temperatures)
    directions_key = get_directions_key(bit_order, neighbourhood)
    return CodeArguments(*tensors, window_sides, directions_key, is_integer)


def prepare_pooling(
    images: Tensor,
    grid: Sequence[int],
    regions: TensorLike | None,
    mask: ImageLike | None,
    patterns: Patterns,
    bit_order: str,
    norm: str,
    dtype: torch.dtype,
) -> PoolingArguments:
    """Checks the pooling keywords, and moves their tensors to the device of (..., H, W) images."""
    size = images.shape[-2:]
    if regions is None:
        check_grid(grid, size)
    else:
        regions = to_tensor(regions, "regions")
        if regions.ndim < 2 or regions.shape[-1] != 4:
            raise ValueError(f"regions must have shape (..., R, 4), got {tuple(regions.shape)}")
        grid = (1, 1)
        regions = _flatten_batch("regions", regions.detach(), images).to(images.device)
    if mask is not None:
        mask = to_tensor(mask, "mask")
        if mask.shape[-2:] != size:
            raise ValueError(f"mask must end in (H, W) = {(*size,)}, got shape {(*mask.shape,)}")
        mask = _flatten_batch("mask", mask, images).to(images.device, dtype)
    table, bin_count = get_bin_table(patterns, bit_order)
    bin_table = None if table is None else get_constant(table, torch.uint8, images.device)
    return PoolingArguments(grid, regions, mask, bin_table, bin_count, norm)


def expand_per_scale(name: str, value: PerScale, count: int, device: torch.device) -> Tensor:
    """Returns the `"threshold"` or `"temperature"` of each of `count` scales, as a tensor.

    Python numbers are checked, and become a cached constant on `device`.
    """
    if not isinstance(value, Tensor):
        is_number = isinstance(value, (float, Real))
        values: Any = [value] if is_number else list(value)  # type: ignore[arg-type]
        # The gradients of tensors in a list would be lost.
        if not is_number and any(isinstance(entry, Tensor) for entry in values):
            raise TypeError(f"{name} must be numbers or one tensor (torch.stack), got {value}")
        (check_positive if name == "temperature" else _check_finite)(name, *values)
        value = get_constant(tuple(values * count if len(values) == 1 else values), device=device)
    if value.shape == (count,):
        return value
    if value.numel() != 1:
        raise ValueError(f"{name} must have shape () or ({count},), got {tuple(value.shape)}")
    return value.reshape(1).expand(count)


def check_threshold_units(threshold: PerScale, images: Tensor) -> None:
    """Raises `ValueError` for a threshold in grey levels, which would make all codes equal."""
    values: Any = threshold
    if isinstance(threshold, Tensor):
        # A learned value, which is rarely an integer, may have any magnitude.
        is_checked = not threshold.requires_grad and can_read_values(threshold)
        values = [x for x in threshold.flatten().tolist() if x % 1 == 0] if is_checked else ()
    elif isinstance(threshold, (float, Real)):
        values = (threshold,)
    for value in values:
        if not 1 <= abs(value) < math.inf:
            continue
        # Floats may span 0 to 255, and their threshold is then in grey levels.
        if not images.is_floating_point() or _has_unit_range(images):
            white = 65535 if images.dtype == torch.uint16 else 255
            raise ValueError(
                f"threshold must be a fraction of the images' range, got {value:g}: "
                f"for {value:g} grey levels, pass threshold={value:g} / {white}"
            )


def _has_unit_range(images: Tensor) -> bool:
    """Returns whether float `images` are known to span 0 to 1. Usually, one row decides it."""
    if not can_read_values(images) or images.numel() == 0:
        return False
    pixels = images.detach()
    if pixels[..., pixels.shape[-2] // 2, :].max() > 1:
        return False
    return bool(pixels.min() >= 0 and pixels.max() <= 1 and pixels.frac().any())


def _flatten_scale_map(scale_map: Tensor, images: Tensor) -> Tensor:
    """Returns a map of scales or of (horizontal, vertical) pairs as (B or 1, H, W, 2) floats."""
    size = images.shape[-2:]
    if scale_map.shape[-3:] != (*size, 2):
        if scale_map.shape[-2:] != size:
            shape = tuple(scale_map.shape)
            raise ValueError(f"scale_map must end in {(*size, 2)} or {(*size,)}, got shape {shape}")
        scale_map = scale_map[..., None].expand(*scale_map.shape, 2)
    scale_map = _flatten_batch("scale_map", scale_map, images, 3)
    return scale_map.to(images.device, get_result_dtype(scale_map.dtype))


def _flatten_batch(name: str, value: Tensor, images: Tensor, item_ndim: int = 2) -> Tensor:
    """Broadcasts the leading dimensions of `value` to those of `images`, as one of size B or 1."""
    expected, actual, item = images.shape[:-2], value.shape[:-item_ndim], value.shape[-item_ndim:]
    if math.prod(actual) == 1:
        return value.reshape(1, *item)
    # With (B, C, H, W) images, (B, ...) could mean per image or per channel, unless C is 1.
    if actual == expected[: len(actual)] and math.prod(actual) == math.prod(expected):
        return value.reshape(math.prod(expected), *item)
    if len(actual) != len(expected) or any(n != 1 and n != m for n, m in zip(actual, expected)):  # noqa: B905
        raise ValueError(
            f"{name} must have no leading dimensions, or all those of images, {tuple(expected)}, "
            f"where 1 broadcasts; got shape {tuple(value.shape)}"
        )
    return value.expand(*expected, *item).reshape(math.prod(expected), *item)


def check_grid(grid: Sequence[int], size: Sequence[int] | None = None) -> None:
    is_pair = isinstance(grid, Sequence) and len(grid) == 2
    if not is_pair or not all(isinstance(n, (int, np.integer)) and n >= 1 for n in grid):
        raise ValueError(f"grid must be (rows, columns), both at least 1, got {grid!r}")
    if size is not None and (grid[0] > size[0] or grid[1] > size[1]):
        raise ValueError(f"grid {tuple(grid)} is finer than the image's (H, W) = {tuple(size)}")


def check_values(
    scales: Tensor | None, thresholds: Tensor, temperatures: Tensor | None = None
) -> None:
    """Raises `ValueError` for an invalid value in any of these tensors that is on the CPU."""
    for pair in scales.tolist() if scales is not None and scales.is_cpu else ():
        check_scale(pair, pair)
    if thresholds.is_cpu:
        _check_finite("threshold", *thresholds.tolist())
    if temperatures is not None and temperatures.is_cpu:
        check_positive("temperature", *temperatures.tolist())


def _check_finite(name: str, *values: float) -> None:
    if not all(-math.inf < value < math.inf for value in values):
        raise ValueError(f"{name} must be finite, got {list(values)}")
