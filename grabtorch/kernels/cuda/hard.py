"""Hard codes and histograms: one launch to blur, and one for all the scales that share the blur.

Two uint8 images share each int32 of the blurred planes, and are compared in one subtraction. A
program counts a few adjacent cells of the grid, or one box, at one scale after another.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.blur import blur_images
from grabtorch.kernels.cuda.counters import add_to_counters, allocate_counters, drain_counters
from grabtorch.kernels.cuda.indexing import (
    advance_pixels,
    is_finite,
    load_tile,
    locate_chunk,
    locate_pixels,
    locate_program,
)
from grabtorch.kernels.cuda.launch import (
    ceil_div,
    get_batch_stride,
    get_ptx_architecture,
    jit_entry_point,
    launch,
)
from grabtorch.kernels.cuda.normalization import (
    allocate_partials,
    count_chunks,
    merge_chunks,
    normalize_counts,
    pad_bin_count,
)
from grabtorch.kernels.cuda.sampling import compute_difference, load_level, load_scale_pair
from grabtorch.kernels.specs import Pooling, Stencil

_CODE_BLOCK = 512
_MAX_CELLS = 8
_LARGE_TILE_AREA = 1024
_LARGE_TILE_SHAPE, _SMALL_TILE_SHAPE = (512, 4), (64, 1)  # pixels in a block, and warps
_TARGET_WARP_COUNT = 8192  # saturates the largest GPUs
_CHUNK_AREAS = range(8192, 2**17)
_MAX_PACKED_AREA = 64  # a difference minus a threshold must fit in 15 bits
_LEVELS_PER_BYTE = tl.constexpr(257)


@triton.jit
def _load_parameters(
    planes, scales, thresholds, scale_index, SPAN: tl.constexpr, TOLERANCE: tl.constexpr
):
    """Returns one scale's (scale pair, level threshold), and whether both are valid."""
    element: tl.constexpr = planes.dtype.element_ty
    dtype: tl.constexpr = element if element.is_floating() else tl.float32
    threshold = tl.load(thresholds + scale_index)
    level = threshold.to(dtype) * tl.full((), SPAN, dtype) - tl.full((), TOLERANCE, dtype)
    if element.is_int():  # as `features.levels.to_level_thresholds`
        # The bias keeps the dividend positive, and the limits exceed every difference.
        bias: tl.constexpr = SPAN + _LEVELS_PER_BYTE
        biased = tl.ceil(tl.clamp(level, -bias, bias)).to(tl.int32) + bias
        level = tl.cdiv(biased, _LEVELS_PER_BYTE) - bias // _LEVELS_PER_BYTE
    scale, is_valid = (0.0, 0.0), is_finite(threshold)
    if scales is not None:
        scale, is_scale_valid = load_scale_pair(scales + 2 * scale_index, dtype)
        is_valid &= is_scale_valid
    return (scale, level), is_valid


@triton.jit
def _compute_codes(
    plane, scale_map, map_offset, row, x, size, parameters,
    DIRECTIONS: tl.constexpr, IS_INTEGER: tl.constexpr, PACK: tl.constexpr,
):  # fmt: skip
    """Returns a tuple of the codes of each of the `PACK` images in the plane."""
    scale, threshold = parameters
    centre, codes = load_level(plane, row, x), tl.zeros(x.shape, tl.uint32)
    if scale_map is not None:
        dtype: tl.constexpr = centre.dtype if centre.dtype.is_floating() else tl.float32
        scale = load_scale_pair(scale_map + map_offset + 2 * (row + x), dtype)[0]
    if PACK == 2:
        # The top bit of each half then stays set after a subtraction only if its code bit is on.
        centre += (0x8000 - threshold) * 0x10001
    # Packed bits enter from the top, lowest first. Others enter from the bottom.
    for bit in tl.static_range(
        0 if PACK == 2 else 7, 8 if PACK == 2 else -1, 1 if PACK == 2 else -1
    ):
        difference = compute_difference(
            plane, centre, row, x, scale, size, DIRECTIONS[bit][0], DIRECTIONS[bit][1], IS_INTEGER
        )[0]
        if PACK == 2:
            codes = codes >> 1 | difference.to(tl.uint32) & 0x80008000
        elif difference.dtype == tl.float64:
            codes = codes << 1 | (difference - threshold < 0).to(tl.uint32)
        else:  # the sign bit enters in one funnel shift
            codes = codes << 1 | (difference - threshold).to(tl.uint32, bitcast=True) >> 31
    return (codes >> 8 & 255, codes >> 24) if PACK == 2 else (codes ^ 255,)


@jit_entry_point
def codes_kernel(
    planes, output, is_invalid, scales, scale_map, thresholds,
    batch_size, height, width, first_scale, scale_count, map_stride, output_scale_count,
    DIRECTIONS: tl.constexpr, IS_INTEGER: tl.constexpr, SPAN: tl.constexpr, TOLERANCE: tl.constexpr,
    PACK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A byte cannot hold NaN, so the codes of an invalid image or scale are 0."""
    area = height * width
    plane_index, pixel = locate_pixels(area, BLOCK)
    row, x = tl.minimum(pixel // width, height - 1) * width, pixel % width
    for scale_index in range(first_scale, first_scale + scale_count):
        parameters, is_valid = _load_parameters(
            planes, scales, thresholds, scale_index, SPAN, TOLERANCE
        )
        if is_invalid is not None:
            is_valid &= tl.load(is_invalid + plane_index) == 0
        codes = _compute_codes(
            planes + plane_index * area, scale_map, plane_index * map_stride, row, x,
            (height, width), parameters, DIRECTIONS, IS_INTEGER, PACK,
        )  # fmt: skip
        for half in tl.static_range(PACK):
            image = plane_index * PACK + half
            target = output + (image * output_scale_count + scale_index) * area + pixel
            is_inside = (pixel < area) & (image < batch_size)
            tl.store(target, tl.where(is_valid, codes[half], 0), is_inside)


@jit_entry_point
def histograms_kernel(
    planes, output, scratch, is_invalid, scales, scale_map, thresholds, regions, mask, bin_table,
    batch_size, height, width, first_scale, scale_count, map_stride, regions_stride, mask_stride,
    grid_rows, grid_columns, column_multiplier, first_output_scale, output_scale_count,
    chunk_count, scales_per_program,
    DIRECTIONS: tl.constexpr, IS_INTEGER: tl.constexpr, SPAN: tl.constexpr, TOLERANCE: tl.constexpr,
    PACK: tl.constexpr, BINS: tl.constexpr, PADDED_BINS: tl.constexpr, DIVIDE: tl.constexpr,
    ROOT: tl.constexpr, CELLS: tl.constexpr, COUNTERS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Writes (B, S, chunks, R, BINS) `output`. With no `thresholds`, `planes` hold the codes."""
    dtype: tl.constexpr = output.dtype.element_ty
    tiles_per_row, size = tl.cdiv(grid_columns, CELLS), (height, width)
    group_count = scale_count // scales_per_program
    part_count = chunk_count * group_count
    plane_index, tile_index, part = locate_program(grid_rows * tiles_per_row, part_count)
    grid_row, first_column = tile_index // tiles_per_row, tile_index % tiles_per_row * CELLS
    chunk, first_index = part // group_count, part % group_count * scales_per_program
    tile, is_tile_valid = load_tile(
        regions, plane_index * regions_stride + 4 * grid_row, grid_row, first_column, size,
        (grid_rows, grid_columns), CELLS,
    )  # fmt: skip
    if is_invalid is not None:
        is_tile_valid &= tl.load(is_invalid + plane_index) == 0
    plane, lane = planes + plane_index * height * width, tl.arange(0, BLOCK)
    pixel_count, first_row, first_x = locate_chunk(tile, chunk, chunk_count, lane, size)

    # Each image's counters are followed by one more histogram, for the lanes past the last pixel.
    counter_type: tl.constexpr = tl.int32 if mask is None else tl.float64
    counters = allocate_counters(scratch, PACK * (COUNTERS + PADDED_BINS), counter_type)
    for half in tl.static_range(PACK):
        drain_counters(counters, half * (COUNTERS + PADDED_BINS), COUNTERS, counter_type)
    cells, bins = tl.arange(0, COUNTERS) // PADDED_BINS, tl.arange(0, COUNTERS) % PADDED_BINS
    is_stored = (cells < tl.minimum(CELLS, grid_columns - first_column)) & (bins < BINS)
    areas = tile[2] * tile[3]
    if CELLS > 1:
        # Cell widths differ by at most 1, so the remainders give them without a division.
        min_width, wide_count = width // grid_columns, width % grid_columns
        remainder = (grid_columns - first_column * wide_count % grid_columns) % grid_columns
        areas = tl.zeros((COUNTERS,), tl.int32)
        for cell in tl.static_range(CELLS):
            is_wide = remainder < wide_count
            areas = tl.where(cells == cell, (min_width + is_wide.to(tl.int32)) * tile[3], areas)
            remainder += tl.where(is_wide, grid_columns, 0) - wide_count

    for index in range(first_index, first_index + scales_per_program):
        is_valid = is_tile_valid
        if thresholds is not None:
            parameters, is_scale_valid = _load_parameters(
                planes, scales, thresholds, first_scale + index, SPAN, TOLERANCE
            )
            is_valid &= is_scale_valid
        row, x = first_row, first_x
        tl.debug_barrier()
        for remaining in range(pixel_count, 0, -BLOCK):
            if thresholds is None:
                codes = (load_level(plane, row, x),)
            else:
                codes = _compute_codes(
                    plane, scale_map, plane_index * map_stride, row, x, size, parameters,
                    DIRECTIONS, IS_INTEGER, PACK,
                )  # fmt: skip
            column, weight = first_column, None
            if CELLS > 1:
                column = tl.umulhi(x.to(tl.uint32), column_multiplier.to(tl.uint32)).to(tl.int32)
            column = tl.where(lane < remaining, column, first_column + COUNTERS // PADDED_BINS)
            if mask is not None:
                pointer = mask + plane_index * mask_stride + row + x
                weight = tl.load(pointer).to(tl.float64)
            for half in tl.static_range(PACK):
                bin_index = codes[half].to(tl.int32)
                if bin_table is not None:
                    bin_index = tl.load(bin_table + bin_index).to(tl.int32)
                origin = half * (COUNTERS + PADDED_BINS) - first_column * PADDED_BINS
                add_to_counters(counters, origin, column * PADDED_BINS + bin_index, weight)
            row, x = advance_pixels(row, x, tile, size, BLOCK)
        tl.debug_barrier()

        for half in tl.static_range(PACK):
            counts = drain_counters(
                counters, half * (COUNTERS + PADDED_BINS), COUNTERS, counter_type
            )
            totals = areas if mask is None else tl.sum(counts).to(dtype)
            values = normalize_counts(counts.to(dtype), totals, is_valid, DIVIDE, ROOT)
            image = plane_index * PACK + half
            layer = (image * output_scale_count + first_output_scale + index) * chunk_count + chunk
            target = output + ((layer * grid_rows + grid_row) * grid_columns + first_column) * BINS
            offsets = tl.arange(0, COUNTERS) if BINS == PADDED_BINS else cells * BINS + bins
            tl.store(target + offsets, values, is_stored & (image < batch_size))


def _choose_pack(images: Tensor, stencil: Stencil, *per_image: Tensor | None) -> int:
    """Returns how many images share a plane: 2 only if they also share `per_image` tensors."""
    is_packable = (
        stencil.levels.dtype == torch.int16
        and stencil.window[0] * stencil.window[1] <= _MAX_PACKED_AREA
        and stencil.scale_map is None
        and images.shape[0] > 1
    )
    return 2 if is_packable and not any(map(get_batch_stride, per_image)) else 1


def _get_stencil_constants(stencil: Stencil) -> tuple[object, ...]:
    levels = stencil.levels
    return stencil.directions, stencil.has_integer_offsets, int(levels.span), levels.tolerance


class _Tiling(NamedTuple):
    """How `histograms_kernel` divides its work."""

    program_count: int
    cells: int
    """The number of grid cells in one tile."""
    column_multiplier: int
    """A pixel's grid column is the upper half of `x * column_multiplier`."""
    chunk_count: int
    scales_per_program: int
    padded_bins: int
    counter_count: int
    block: int
    warp_count: int


@functools.lru_cache(256)
def _plan_tiles(
    shape: torch.Size, grid: tuple[int, int], scale_count: int, bin_count: int, has_mask: bool
) -> _Tiling:
    (plane_count, height, width), (rows, columns) = shape, grid
    has_cells = not has_mask and 2 * columns < width <= 2**16  # where the multiplier is exact
    cells = min(1 << (columns - 1).bit_length(), _MAX_CELLS) if has_cells else 1
    tile_count = plane_count * rows * ceil_div(columns, cells)
    tile_area = plane_count * height * width // tile_count
    # A single warp adds its weights in a fixed order, so that the sums are deterministic.
    is_large = tile_area >= _LARGE_TILE_AREA and not has_mask
    block, warp_count = _LARGE_TILE_SHAPE if is_large else _SMALL_TILE_SHAPE
    target_count = _TARGET_WARP_COUNT // warp_count
    chunk_count = count_chunks(tile_count * scale_count, tile_area, target_count, _CHUNK_AREAS)
    scales_per_program = scale_count if tile_count * chunk_count >= 2 * target_count else 1
    return _Tiling(
        program_count=tile_count * chunk_count * scale_count // scales_per_program,
        cells=cells,
        column_multiplier=ceil_div(columns << 32, width) if has_cells else 0,
        chunk_count=chunk_count,
        scales_per_program=scales_per_program,
        padded_bins=pad_bin_count(bin_count),
        counter_count=max(cells * pad_bin_count(bin_count), 128 * warp_count),
        block=block,
        warp_count=warp_count,
    )


def _count_codes(
    planes: Tensor,
    is_invalid: Tensor | None,
    stencil: Stencil | None,
    pack: int,
    pooling: Pooling,
    output: Tensor,
) -> None:
    shape, regions, mask = planes.shape, pooling.regions, pooling.mask
    batch_size, output_scale_count, region_count, bin_count = output.shape
    if stencil is None:
        first_scale, scale_count, scales, scale_map, thresholds = 0, 1, None, None, None
    else:
        first_scale, scale_count = stencil.first_scale, stencil.scale_count
        scales, scale_map, thresholds = stencil.scales, stencil.scale_map, stencil.thresholds
    grid = pooling.grid if regions is None else (region_count, 1)
    tiling = _plan_tiles(shape, grid, scale_count, bin_count, mask is not None)

    scratch, is_final = None, tiling.chunk_count == 1
    target = output if is_final else allocate_partials(output, scale_count, tiling.chunk_count)
    if not get_ptx_architecture(planes.get_device()):
        count = tiling.program_count * pack * (tiling.counter_count + tiling.padded_bins)
        scratch = output.new_empty(count, dtype=torch.int32 if mask is None else torch.float64)
    launch(
        histograms_kernel, tiling.program_count,
        planes, target, scratch, is_invalid, scales, scale_map, thresholds, regions, mask,
        pooling.bin_table, batch_size, shape[1], shape[2], first_scale, scale_count,
        get_batch_stride(scale_map), get_batch_stride(regions), get_batch_stride(mask),
        *grid, tiling.column_multiplier, first_scale if is_final else 0,
        output_scale_count if is_final else scale_count, tiling.chunk_count,
        tiling.scales_per_program,
        *((None,) * 4 if stencil is None else _get_stencil_constants(stencil)), pack,
        bin_count, tiling.padded_bins, pooling.divide and is_final, pooling.root and is_final,
        tiling.cells, tiling.counter_count, tiling.block,
        num_warps=tiling.warp_count, num_stages=1,
        enable_fp_fusion=False,  # a fused multiply-add would round unlike the definition
    )  # fmt: skip
    if not is_final:
        merge_chunks(target, pooling, first_scale, output, None)


def compute_codes(images: Tensor, stencil: Stencil, output: Tensor) -> Tensor | None:
    """Fills the stencil's scales of (B, S, H, W) `output`. Returns which images are invalid."""
    pack = _choose_pack(images, stencil)
    planes, is_invalid = blur_images(images, stencil, pack)
    batch_size, height, width = images.shape
    launch(
        codes_kernel, planes.shape[0] * ceil_div(height * width, _CODE_BLOCK),
        planes, output, is_invalid, stencil.scales, stencil.scale_map, stencil.thresholds,
        batch_size, height, width, stencil.first_scale, stencil.scale_count,
        get_batch_stride(stencil.scale_map), output.shape[1], *_get_stencil_constants(stencil),
        pack, _CODE_BLOCK, num_stages=1, enable_fp_fusion=False,
    )  # fmt: skip
    return is_invalid


def compute_histograms(images: Tensor, stencil: Stencil, pooling: Pooling, output: Tensor) -> None:
    """Fills the stencil's scales of (B, S, R, bins) `output`, with NaN for invalid input."""
    pack = _choose_pack(images, stencil, pooling.regions, pooling.mask)
    _count_codes(*blur_images(images, stencil, pack), stencil, pack, pooling, output)


def pool_codes(codes: Tensor, pooling: Pooling, output: Tensor) -> None:
    """Fills (B, R, bins) `output` from contiguous (B, H, W) codes."""
    _count_codes(codes, None, None, 1, pooling, output.unsqueeze(1))
