"""Converts an op's arguments to `kernels.specs`, without launching a GPU kernel."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from grabtorch.features.arguments import CodeArguments, PoolingArguments, check_values
from grabtorch.features.levels import choose_levels, get_unit_levels, to_level_thresholds
from grabtorch.features.neighbourhoods import DIRECTIONS, get_signs, split_offsets
from grabtorch.features.regions import check_regions, clip_boxes, grid_boxes
from grabtorch.features.scales import check_scale_map, find_window_runs, has_integer_radii
from grabtorch.kernels.specs import HostTables, Pooling, Stencil


def build_stencils(code: CodeArguments) -> list[Stencil]:
    """Returns one stencil for each run of scales that share a blur window."""
    images, scale_map = code.images, code.scale_map
    settings = (tuple(code.window_sides), code.neighbourhood, images.dtype)
    if images.is_cpu:
        if scale_map is None:
            scales = code.scales.tolist()  # type: ignore[union-attr]
        else:
            scale_map, bound = _bound_scale_map(scale_map.contiguous())
            scales = [(bound, bound)]
        temperatures = None if code.temperatures is None else tuple(code.temperatures.tolist())
        values = (tuple(map(tuple, scales)), tuple(code.thresholds.tolist()), temperatures)
        get_stencils = _get_hard_stencils if temperatures is None else _get_soft_stencils
        stencils = get_stencils(*values, code.has_integer_radii, images.shape[1:], *settings)
        if scale_map is None:
            return stencils
        return [stencil._replace(scales=None, scale_map=scale_map) for stencil in stencils]
    check_values(code.scales, code.thresholds, code.temperatures)
    parameters = (code.scales, scale_map, code.thresholds, code.temperatures)
    tensors = [_move_to_device(tensor, images) for tensor in parameters]
    runs = _describe_runs(*settings, code.temperatures is not None, code.has_integer_radii)
    return [Stencil(*run, *tensors, None) for run in runs]  # type: ignore[call-arg]


def _move_to_device(tensor: Tensor | None, images: Tensor) -> Tensor | None:
    if tensor is not None and tensor.device != images.device:
        tensor = tensor.to(images.device, non_blocking=images.is_cuda)
    return None if tensor is None else tensor.contiguous()


@functools.lru_cache(256)
def _describe_runs(
    window_sides: tuple[int, ...],
    neighbourhood: str,
    dtype: torch.dtype,
    is_soft: bool,
    are_radii_integer: bool,
) -> list[tuple[Any, ...]]:
    """Returns each stencil's leading fields, from `first_scale` to `has_integer_offsets`."""
    directions = DIRECTIONS[neighbourhood]
    is_integer = are_radii_integer and all(x % 1 == y % 1 == 0 for x, y in directions)
    get_levels = get_unit_levels if is_soft else functools.partial(choose_levels, narrow=is_integer)
    return [
        (indices.start, len(indices), window, get_levels(dtype, window), directions, is_integer)
        for window, indices in find_window_runs(window_sides)
    ]


def _build_host_stencils(
    scale_values: tuple[tuple[float, float], ...],
    threshold_values: tuple[float, ...],
    temperature_values: tuple[float, ...] | None,
    is_known_integer: bool,
    size: torch.Size,
    *settings: Any,
) -> list[Stencil]:
    to_tensor = functools.partial(torch.tensor, dtype=torch.float64, device="cpu")
    scales, thresholds = to_tensor(scale_values), to_tensor(threshold_values)
    temperatures = None if temperature_values is None else to_tensor(temperature_values)
    check_values(scales, thresholds, temperatures)
    # The gradient of a scale tensor reads the next pixel, even at an integer offset.
    is_integer = has_integer_radii(scale_values) if temperatures is None else is_known_integer
    stencils = []
    for run in _describe_runs(*settings, temperatures is not None, is_integer):
        stencil = Stencil(*run, scales, None, thresholds, temperatures, None)  # type: ignore[call-arg]
        stencils.append(stencil._replace(host_tables=_build_host_tables(stencil, size)))
    return stencils


_get_hard_stencils = functools.lru_cache(256)(_build_host_stencils)
# Learned values change at every step, and many stale entries would fragment the heap.
_get_soft_stencils = functools.lru_cache(8)(_build_host_stencils)


def _build_host_tables(stencil: Stencil, size: torch.Size) -> HostTables:
    assert stencil.scales is not None
    run, levels = stencil.scale_slice, stencil.levels
    scales = stencil.scales[run, None].to(torch.promote_types(levels.dtype, torch.float32))
    steps, fractions = split_offsets(scales, scales.new_tensor(stencil.directions).abs(), size)
    signs = get_signs(stencil.directions)
    reads_far_pixel = not stencil.has_integer_offsets or stencil.temperatures is not None
    max_x, max_y = (steps.amax((0, 1)) + reads_far_pixel).tolist()
    inverse_temperatures = None
    if stencil.temperatures is not None:
        inverse_temperatures = 1 / (stencil.temperatures[run].to(levels.dtype) * levels.span)
    return HostTables(
        steps=steps * steps.new_tensor(signs),
        fractions=fractions,
        signs=signs,
        max_offset=(max_x, max_y),
        level_thresholds=to_level_thresholds(stencil.thresholds[run], levels),
        inverse_temperatures=inverse_temperatures,
    )


def _bound_scale_map(scale_map: Tensor) -> tuple[Tensor, float]:
    """Returns an equivalent CPU map, and a scale whose offsets bound those of the map."""
    from grabtorch.kernels.cpu.scale_map import find_max_integer_radius

    height, width = scale_map.shape[1:3]
    if (radius := find_max_integer_radius(scale_map.detach())) and radius <= min(height, width):
        return scale_map, 2.0 * radius + 1
    max_scale = check_scale_map(scale_map)
    if max_scale > 3 * min(height, width):  # beyond this, even a circle's diagonals are the edge
        scale_map = scale_map.minimum(3 * scale_map.new_tensor([width, height]) + 1)
    # An even scale has a fraction, so its stencil is valid for any map with no larger radius.
    return scale_map, 2.0 * math.ceil(min(max_scale, 2.0 * max(height, width) + 1) / 2 + 0.5)


def build_pooling(images: Tensor, pooling: PoolingArguments) -> Pooling:
    (rows, columns), regions, host_boxes = pooling.grid, pooling.regions, None
    if images.is_cpu and regions is None:
        host_boxes = _get_cached_grid(images.shape[1:], (rows, columns))
    elif images.is_cpu and regions is not None:
        check_regions(regions)
        host_boxes = clip_boxes(regions, images.shape[1:]).contiguous()
    return Pooling(
        (int(rows), int(columns)),
        None if regions is None else regions.contiguous(),
        None if pooling.mask is None else pooling.mask.detach().contiguous(),
        pooling.bin_table,
        pooling.norm != "counts",
        pooling.norm == "sqrt",
        host_boxes,
    )


@functools.lru_cache(256)
def _get_cached_grid(size: torch.Size, grid: tuple[int, int]) -> Tensor:
    return grid_boxes(size, grid, "cpu")[None]
