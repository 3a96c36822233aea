"""Soft histograms, as 16×16 products on the tensor cores. One warp for each scale and region."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.blur import blur_images
from grabtorch.kernels.cuda.indexing import (
    advance_pixels,
    is_finite,
    load_tile,
    locate_chunk,
    locate_program,
)
from grabtorch.kernels.cuda.launch import (
    get_batch_stride,
    get_ptx_architecture,
    jit_entry_point,
    launch,
)
from grabtorch.kernels.cuda.nibbles import (
    compute_bit_probabilities,
    compute_nibble,
    multiply_matrices,
    split_operand,
    stack_nibble,
)
from grabtorch.kernels.cuda.normalization import (
    allocate_partials,
    count_chunks,
    merge_chunks,
    normalize_counts,
)
from grabtorch.kernels.cuda.sampling import compute_difference, load_level, load_scale_pair
from grabtorch.kernels.specs import Pooling, SoftOutput, Stencil

LOG2_E = tl.constexpr(1.4426950408889634)

_BLOCK = 64
_TARGET_PROGRAM_COUNT = 8192  # saturates the largest GPUs
_CHUNK_AREAS = range(512, 4096)  # the upper limit also bounds the rounding error of a chunk's sum


@triton.jit
def locate_region(regions, regions_stride, size, grid, scale_count, chunk_count):
    """Returns this program's (image, scale, region, chunk), its tile, and whether that is valid."""
    image, index, part = locate_program(scale_count, grid[0] * grid[1] * chunk_count)
    region, chunk = part // chunk_count, part % chunk_count
    offset = image * regions_stride + 4 * region
    tile, is_valid = load_tile(regions, offset, region // grid[1], region % grid[1], size, grid, 1)
    return (image, index, region, chunk), tile, is_valid


@triton.jit
def load_parameters(
    scales, thresholds, temperatures, scale_index, dtype: tl.constexpr, SPAN: tl.constexpr
):
    """Returns (scale pair, level threshold, inverse temperature), and whether all are valid."""
    threshold = tl.load(thresholds + scale_index).to(dtype)
    temperature = tl.load(temperatures + scale_index).to(dtype)
    scale, is_valid = (0.0, 0.0), is_finite(threshold) & is_finite(temperature) & (temperature > 0)
    if scales is not None:
        scale, is_scale_valid = load_scale_pair(scales + 2 * scale_index, dtype)
        is_valid &= is_scale_valid
    return (scale, threshold * SPAN, 1 / (temperature * SPAN)), is_valid


@triton.jit
def compute_bits(
    plane, scale_map, map_offset, row, x, size, parameters,
    DIRECTIONS: tl.constexpr, IS_INTEGER: tl.constexpr, USES_PTX: tl.constexpr,
):  # fmt: skip
    """Returns each bit's (off, on), each bit's (base-2 logit, slope_x, slope_y), and the scale."""
    scale, threshold, inverse_temperature = parameters
    centre = load_level(plane, row, x)
    if scale_map is not None:
        scale = load_scale_pair(scale_map + map_offset + 2 * (row + x), centre.dtype)[0]
    factor, bits, samples = inverse_temperature * tl.full((), LOG2_E, centre.dtype), (), ()
    for bit in tl.static_range(8):
        difference, slope_x, slope_y = compute_difference(
            plane, centre, row, x, scale, size, DIRECTIONS[bit][0], DIRECTIONS[bit][1], IS_INTEGER
        )
        logit = (difference - threshold) * factor
        bits += (compute_bit_probabilities(logit, USES_PTX),)
        samples += ((logit, slope_x, slope_y),)
    return bits, samples, scale


@triton.jit
def _group_by_thread(matrix):
    """Puts each thread's pixels in adjacent rows, which vectorizes its shared-memory stores."""
    by_thread = tl.permute(tl.reshape(matrix, (matrix.shape[0] // 32, 32, 16)), (1, 0, 2))
    return tl.reshape(by_thread, matrix.shape)


@triton.jit
def _add_within_bin(first_bin, first_count, second_bin, second_count):
    return second_bin, tl.where(first_bin == second_bin, first_count + second_count, second_count)


@jit_entry_point
def soft_forward_kernel(
    planes, output, totals, is_invalid,
    scales, scale_map, thresholds, temperatures, regions, mask, bin_table,
    height, width, first_scale, scale_count, map_stride, regions_stride, mask_stride,
    grid_rows, grid_columns, chunk_count,
    DIRECTIONS: tl.constexpr, SPAN: tl.constexpr, USES_PTX: tl.constexpr,
    first_output_scale, output_scale_count, IS_INTEGER: tl.constexpr, BINS: tl.constexpr,
    DIVIDE: tl.constexpr, ROOT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Writes (B, S, chunks, R, BINS) `output`, and (B, S, R) `totals` if there is one chunk."""
    dtype: tl.constexpr = planes.dtype.element_ty
    size, lane = (height, width), tl.arange(0, BLOCK)
    indices, tile, is_tile_valid = locate_region(
        regions, regions_stride, size, (grid_rows, grid_columns), scale_count, chunk_count
    )
    image, index, region, chunk = indices
    parameters, is_valid = load_parameters(
        scales, thresholds, temperatures, first_scale + index, dtype, SPAN
    )
    is_valid = is_valid & is_tile_valid & (tl.load(is_invalid + image) == 0)
    pixel_count, row, x = locate_chunk(tile, chunk, chunk_count, lane, size)
    matrix = tl.zeros((16, 16), dtype)
    for remaining in range(pixel_count, 0, -BLOCK):
        bits = compute_bits(
            planes + image * height * width, scale_map, image * map_stride, row, x, size,
            parameters, DIRECTIONS, IS_INTEGER, USES_PTX,
        )[0]  # fmt: skip
        weight = 1.0 if mask is None else tl.load(mask + image * mask_stride + row + x)
        weight = tl.where(lane < remaining, weight, 0.0)
        low = _group_by_thread(stack_nibble(compute_nibble(bits, 0, 1.0)))
        high = _group_by_thread(stack_nibble(compute_nibble(bits, 4, weight)))
        matrix += multiply_matrices(
            split_operand(tl.trans(high), USES_PTX), split_operand(low, USES_PTX)
        )
        row, x = advance_pixels(row, x, tile, size, BLOCK)

    counts = tl.where(is_valid, tl.reshape(matrix, (256,)), float("nan"))
    total, bins, is_stored = tl.sum(counts), tl.arange(0, 256), None
    if bin_table is not None:
        # A segmented scan over the codes, sorted by bin, leaves each bin's sum at its last code.
        order = tl.load(bin_table + 256 + bins).to(tl.int32)
        terms = tl.load(bin_table + order).to(tl.int32), tl.gather(counts, order, 0)
        sums = tl.associative_scan(terms, 0, _add_within_bin)[1]
        ends = tl.load(bin_table + 512 + bins).to(tl.int32)
        has_codes = tl.load(bin_table + tl.load(bin_table + 256 + ends).to(tl.int32)) == bins
        counts, is_stored = tl.gather(sums, ends, 0) * has_codes.to(dtype), bins < BINS
    layer = (image * output_scale_count + first_output_scale + index) * chunk_count + chunk
    histogram = layer * grid_rows * grid_columns + region
    values = normalize_counts(counts, total, True, DIVIDE, ROOT)
    tl.store(output + histogram * BINS + bins, values, is_stored)
    if totals is not None:
        tl.store(totals + histogram, total)


def plan_programs(
    images: Tensor, stencil: Stencil, pooling: Pooling, region_count: int
) -> tuple[int, int, tuple[Any, ...]]:
    """Returns the program count, the chunk count, and the arguments that both passes share."""
    batch_size, height, width = images.shape
    histogram_count = batch_size * stencil.scale_count * region_count
    area = height * width // region_count
    chunk_count = count_chunks(histogram_count, area, _TARGET_PROGRAM_COUNT, _CHUNK_AREAS)
    arguments = (
        stencil.scales, stencil.scale_map, stencil.thresholds, stencil.temperatures,
        pooling.regions, pooling.mask, pooling.bin_table,
        height, width, stencil.first_scale, stencil.scale_count,
        *map(get_batch_stride, (stencil.scale_map, pooling.regions, pooling.mask)),
        *(pooling.grid if pooling.regions is None else (region_count, 1)), chunk_count,
        stencil.directions, int(stencil.levels.span),
        images.dtype == torch.float32 and get_ptx_architecture(images.get_device()) >= 80,
    )  # fmt: skip
    return histogram_count * chunk_count, chunk_count, arguments


def compute_soft_histograms(
    images: Tensor, stencil: Stencil, pooling: Pooling, output: SoftOutput
) -> None:
    """Fills the stencil's scales of `output`, with NaN for invalid input."""
    histograms, totals = output
    assert histograms is not None
    _, output_scale_count, region_count, bin_count = histograms.shape
    program_count, chunk_count, arguments = plan_programs(images, stencil, pooling, region_count)
    planes, is_invalid = blur_images(images, stencil)
    is_final, scale_count = chunk_count == 1, stencil.scale_count
    target = histograms if is_final else allocate_partials(histograms, scale_count, chunk_count)
    launch(
        soft_forward_kernel, program_count,
        planes, target, totals if is_final else None, is_invalid, *arguments,
        *((stencil.first_scale, output_scale_count) if is_final else (0, scale_count)),
        stencil.has_integer_offsets, bin_count, pooling.divide and is_final,
        pooling.root and is_final, _BLOCK,
        num_warps=1, num_stages=1,  # staging scattered loads through shared memory only adds work
    )  # fmt: skip
    if not is_final:
        merge_chunks(target, pooling, stencil.first_scale, histograms, totals)
