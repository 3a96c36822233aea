"""Hard histograms of CPU images with constant settings, which are checked and converted once.

For a small image, checking the arguments takes several times as long as the kernel.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from grabtorch._core.dtypes import HALF_DTYPES, get_result_dtype
from grabtorch._core.op_registry import can_skip_dispatcher, view_as_array
from grabtorch.features.arguments import (
    check_threshold_units,
    prepare_codes,
    prepare_pooling,
)
from grabtorch.features.ops.hard import convert_pixels
from grabtorch.features.ops.kernel_args import build_pooling, build_stencils
from grabtorch.features.options import check_options
from grabtorch.kernels import get_backend
from grabtorch.kernels.memory import MIN_POOLED_BYTES, allocate_output

Plan = Callable[[Tensor], Tensor]

# A tensor is hashable too, but its value can change.
_CONSTANT_TYPES = frozenset((str, int, float, tuple))


def find_plan(
    images: Tensor, scales: Any, threshold: Any, grid: Any, patterns: Any, *options: Any
) -> Plan | None:
    """Returns the function that computes the histograms of `images`, or None if none applies.

    `options` are `blur`, `bit_order`, `neighbourhood` and `norm`.
    """
    if not (images.is_cpu and can_skip_dispatcher((images,))) or images.requires_grad:
        return None
    if type(threshold) is list:
        threshold = tuple(threshold)
    are_constant = type(threshold) in _CONSTANT_TYPES and type(patterns) in _CONSTANT_TYPES
    if not are_constant or type(scales) is not list or type(grid) is not tuple:
        return None
    try:
        settings = tuple(scales), threshold, patterns, *options, *grid
        return _build_plan(get_backend(images), images.shape, images.dtype, *settings)
    except TypeError:  # a setting is not hashable, or is invalid, which the caller then reports
        return None


@functools.lru_cache(32, typed=True)
def _build_plan(
    backend: Any, shape: torch.Size, dtype: torch.dtype, scales: Any, threshold: Any, patterns: Any,
    blur: Any, bit_order: str, neighbourhood: str, norm: str, *grid: int,
) -> Plan | None:  # fmt: skip
    if not hasattr(backend, "prepare_histograms") or 0 in shape:
        return None
    check_options(bit_order, norm=norm, neighbourhood=neighbourhood)
    result_dtype, is_float = get_result_dtype(dtype), dtype.is_floating_point
    pixel_dtype = result_dtype if dtype in HALF_DTYPES else dtype
    example = torch.zeros((), dtype=pixel_dtype, device="cpu").expand(shape)
    code = prepare_codes(example, [*scales], None, blur, threshold, None, bit_order, neighbourhood)
    pooling = prepare_pooling(example, grid, None, None, patterns, bit_order, norm, result_dtype)
    kernel_pooling, thresholds = build_pooling(code.images, pooling), code.thresholds
    launchers = [
        backend.prepare_histograms(code.images, x, kernel_pooling) for x in build_stencils(code)
    ]
    item_shape = (len(scales), pooling.region_count, pooling.bin_count)
    output_shape, flat_shape = (*shape[:-2], *item_shape), (math.prod(shape[:-2]), *item_shape)
    template = torch.zeros((), dtype=result_dtype, device="cpu").expand(output_shape)
    is_small = template.nbytes < MIN_POOLED_BYTES
    input_shape, is_flat = tuple(code.images.shape), len(shape) == 3

    def compute_histograms(images: Tensor) -> Tensor:
        if is_float:
            check_threshold_units(threshold, images)
            images = convert_pixels(images if is_flat else images.reshape(input_shape), thresholds)
        if is_small:  # with no shape or dtype to parse, this is the fastest allocation
            output = torch.empty_like(template)
        else:
            output = allocate_output(images, output_shape, result_dtype)
        source, target = view_as_array(images.contiguous()), view_as_array(output)
        if not is_flat:
            source, target = source.reshape(input_shape), target.reshape(flat_shape)
        for launch in launchers:
            launch(source, target)
        return output

    return compute_histograms
