"""Normalizes histograms, and merges those that several programs have counted in chunks."""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import locate_program
from grabtorch.kernels.cuda.launch import ceil_div, jit_entry_point, launch
from grabtorch.kernels.specs import Pooling

_MERGE_BLOCK = 16384


@triton.jit
def normalize_counts(counts, total, is_valid, DIVIDE: tl.constexpr, ROOT: tl.constexpr):
    """Applies the norm, with correct rounding. An empty histogram is zero, an invalid one NaN."""
    divisor, factor = tl.where(total == 0, 1, total), tl.where(is_valid, 1.0, float("nan"))
    if not DIVIDE:
        counts *= factor
    elif counts.dtype == tl.float64:
        counts /= divisor * factor
    elif total.dtype.is_int():
        # One Newton step rounds the quotient correctly, and the reciprocal is loop invariant.
        reciprocal = tl.div_rn(1.0, divisor.to(tl.float32)) * factor
        quotient = counts * reciprocal
        counts = tl.fma(tl.fma(quotient, (-divisor).to(tl.float32), counts), reciprocal, quotient)
    else:
        counts = tl.div_rn(counts, divisor * factor)
    if ROOT:
        counts = tl.sqrt(counts) if counts.dtype == tl.float64 else tl.sqrt_rn(counts)
    return counts


@jit_entry_point
def merge_chunks_kernel(
    partials, output, totals, first_scale, scale_count, output_scale_count, region_count,
    chunk_count, BINS: tl.constexpr, PADDED_BINS: tl.constexpr, DIVIDE: tl.constexpr,
    ROOT: tl.constexpr, CHUNKS: tl.constexpr,
):  # fmt: skip
    """One program sums the chunks of one histogram, in a fixed order."""
    dtype: tl.constexpr = output.dtype.element_ty
    image, index, region = locate_program(scale_count, region_count)
    chunks, bins = tl.arange(0, CHUNKS)[:, None], tl.arange(0, PADDED_BINS)
    sums = tl.zeros((CHUNKS, PADDED_BINS), dtype)
    for start in range(0, chunk_count, CHUNKS):
        layers = (image * scale_count + index) * chunk_count + start + chunks
        is_inside = (start + chunks < chunk_count) & (bins[None, :] < BINS)
        sums += tl.load(
            partials + (layers * region_count + region) * BINS + bins[None, :], is_inside, 0
        )
    counts = tl.sum(sums.to(tl.float64), 0)
    total = tl.sum(counts).to(dtype)
    histogram = (image * output_scale_count + first_scale + index) * region_count + region
    normalized = normalize_counts(counts.to(dtype), total, True, DIVIDE, ROOT)
    tl.store(output + histogram * BINS + bins, normalized, bins < BINS)
    if totals is not None:
        tl.store(totals + histogram, total)


def pad_bin_count(bin_count: int) -> int:
    """Returns the next power of two, and at least the 4 counters that a thread reads at once."""
    return max(1 << (bin_count - 1).bit_length(), 4)


def count_chunks(tile_count: int, tile_area: int, target_count: int, area_range: range) -> int:
    """Returns the number of chunks per tile that approaches `target_count` programs.

    The area of a chunk stays within `area_range`, unless the whole tile is smaller.
    """
    occupancy_count = min(ceil_div(target_count, tile_count), tile_area // area_range.start)
    return max(occupancy_count, ceil_div(tile_area, area_range.stop), 1)


def allocate_partials(output: Tensor, scale_count: int, chunk_count: int) -> Tensor:
    return output.new_empty((output.shape[0], scale_count, chunk_count, *output.shape[2:]))


def merge_chunks(
    partials: Tensor, pooling: Pooling, first_scale: int, output: Tensor, totals: Tensor | None
) -> None:
    """Writes the normalized sums of (B, s, chunks, R, bins) counts to s scales of `output`."""
    batch_size, scale_count, chunk_count, region_count, bin_count = partials.shape
    padded_bins, has_many_chunks = pad_bin_count(bin_count), chunk_count > 32
    launch(
        merge_chunks_kernel, batch_size * scale_count * region_count,
        partials, output, totals, first_scale, scale_count, output.shape[1], region_count,
        chunk_count, bin_count, padded_bins,
        pooling.divide, pooling.root, _MERGE_BLOCK // padded_bins if has_many_chunks else 4,
        num_warps=16 if has_many_chunks else 2,
    )  # fmt: skip
