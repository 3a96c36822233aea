"""The ops for hard codes and histograms: a kernel where the device has one, else the definition."""

from collections.abc import Iterator

import torch
from torch import Tensor

from grabtorch._core.dtypes import HALF_DTYPES, get_result_dtype
from grabtorch._core.op_registry import register
from grabtorch.features import definition
from grabtorch.features.arguments import CodeArguments, PoolingArguments, check_values
from grabtorch.features.ops.kernel_args import build_pooling, build_stencils
from grabtorch.features.regions import check_regions
from grabtorch.features.scales import check_scale_map
from grabtorch.kernels import get_backend
from grabtorch.kernels.memory import allocate_output


def _allocate_codes(code: CodeArguments) -> Tensor:
    batch_size, height, width = code.images.shape
    return allocate_output(
        code.images, (batch_size, code.thresholds.shape[0], height, width), torch.uint8
    )


def allocate_histograms(code: CodeArguments, pooling: PoolingArguments) -> Tensor:
    images = code.images
    shape = (images.shape[0], code.thresholds.shape[0], pooling.region_count, pooling.bin_count)
    return allocate_output(images, shape, get_result_dtype(images.dtype))


def _allocate_pooled(codes: Tensor, pooling: PoolingArguments) -> Tensor:
    dtype = torch.float32 if pooling.mask is None else pooling.mask.dtype
    return allocate_output(codes, (codes.shape[0], pooling.region_count, pooling.bin_count), dtype)


def convert_pixels(images: Tensor, thresholds: Tensor) -> Tensor:
    """Makes (B, H, W) images contiguous, at least float32 if floats, and exactly summable."""
    images = (images.float() if images.dtype in HALF_DTYPES else images).contiguous()
    # The Triton kernels do this while they blur.
    normalize = getattr(get_backend(images), "normalize_integer_floats", None)
    if normalize is not None and images.is_floating_point():
        return normalize(images, thresholds)
    return images


def to_kernel_input(code: CodeArguments) -> CodeArguments:
    images = convert_pixels(code.images, code.thresholds)
    return code if images is code.images else code._replace(images=images)


def _iterate_reference_codes(code: CodeArguments) -> Iterator[tuple[Tensor, Tensor]]:
    """Checks the values that `build_stencils` would, then runs `definition.iterate_codes`."""
    check_values(code.scales, code.thresholds)
    if code.scale_map is not None and code.scale_map.is_cpu:
        check_scale_map(code.scale_map)
    return definition.iterate_codes(code)


@register(fake=_allocate_codes, per_image=["images", "scale_map"])
def compute_hard_codes(code: CodeArguments) -> Tensor:
    """Returns (B, S, H, W) codes. Invalid input raises on the CPU, and gives 0 elsewhere."""
    output = _allocate_codes(code)
    if output.numel() == 0:
        return output
    backend = get_backend(code.images)
    if backend is None:
        for index, (codes, is_invalid) in enumerate(_iterate_reference_codes(code)):
            output[:, index] = codes.masked_fill_(is_invalid[:, None, None], 0)
    else:
        code = to_kernel_input(code)
        for stencil in build_stencils(code):
            is_invalid = backend.compute_codes(code.images, stencil, output)
    if output.is_cpu and code.images.is_floating_point() and is_invalid.any():
        index = int(is_invalid.nonzero()[0])
        raise ValueError(f"images must be finite, but image {index} has a NaN or infinite pixel")
    return output


@register(fake=allocate_histograms, per_image=["images", "scale_map", "regions", "mask"])
def compute_hard_histograms(code: CodeArguments, pooling: PoolingArguments) -> Tensor:
    """Returns (B, S, R, bins) histograms."""
    output = allocate_histograms(code, pooling)
    if output.numel() == 0:
        return output
    backend = get_backend(code.images)
    if backend is None:
        check_regions(pooling.regions)
        for index, (codes, is_invalid) in enumerate(_iterate_reference_codes(code)):
            pooled = definition.pool_codes(codes, pooling, output.dtype)
            output[:, index] = pooled.masked_fill_(is_invalid[:, None, None], torch.nan)
        return output
    code = to_kernel_input(code)
    kernel_pooling = build_pooling(code.images, pooling)
    for stencil in build_stencils(code):
        backend.compute_histograms(code.images, stencil, kernel_pooling, output)
    return output


@register(fake=_allocate_pooled, per_image=["codes", "regions", "mask"])
def pool_codes(codes: Tensor, pooling: PoolingArguments) -> Tensor:
    """Returns the (B, R, bins) histograms of (B, H, W) codes."""
    output = _allocate_pooled(codes, pooling)
    if output.numel() == 0:
        return output
    backend = get_backend(codes)
    if backend is None:
        check_regions(pooling.regions)
        return definition.pool_codes(codes, pooling, output.dtype)
    backend.pool_codes(codes.contiguous(), build_pooling(codes, pooling), output)
    return output
