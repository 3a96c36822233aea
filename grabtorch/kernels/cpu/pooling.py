"""Counts a band of codes into the histograms of the boxes that it crosses."""

from typing import Any

import numpy as np

from grabtorch.kernels.cpu.arrays import allocate_aligned, fill_zeros
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    fast_kernel,
    get_pointer,
    inline,
    kernel,
    subroutine,
)

RowRange = tuple[int, int]

# Adjacent pixels often share a code. Counting them in separate banks lets the increments overlap.
_BANK_COUNT = 4
_RUN_LENGTH, _GROUP_RUN_LENGTH = 16, 4
_MAX_GROUPED_AREA = 2048  # for a larger box, reading four banks takes a negligible time


def allocate_banks(*, weighted: bool) -> Array:
    """Returns one thread's counters, with an extra bank for merging bins."""
    return allocate_aligned((_BANK_COUNT + 1) * 256, np.float64 if weighted else np.int32)


@subroutine
def _count_box(
    codes: Pointer, pitch: int, mask: Array | None, first: int, size: tuple, banks: Pointer
) -> None:
    """Counts a box of (height, width) `size` that starts at flat index `first` of `mask`."""
    height, width = size
    run_columns = width // _RUN_LENGTH * _RUN_LENGTH
    for y in range(height):
        for x in range(0, run_columns, _RUN_LENGTH):
            run = codes + y * pitch + x
            for i in range(_RUN_LENGTH):
                weight = 1 if mask is None else get_pointer(mask)[first + y * mask.shape[2] + x + i]
                banks[np.intp(run[i]) + 256 * (i % _BANK_COUNT)] += weight
    for x in range(run_columns, width):
        bank = banks + 256 * (x % _BANK_COUNT)
        for y in range(height):
            weight = 1 if mask is None else get_pointer(mask)[first + y * mask.shape[2] + x]
            bank[codes[y * pitch + x]] += weight


@subroutine
def _drain_code(banks: Pointer, code: int) -> Any:
    """Returns the banks' total for `code`, and resets it."""
    count = banks[code]
    for bank in range(1, _BANK_COUNT):
        count = cast_like(banks, count + banks[code + 256 * bank])
    for bank in range(_BANK_COUNT):
        banks[code + 256 * bank] = 0
    return count


@subroutine
def merge_bins(counts: Pointer, bin_table: Array, out: Pointer) -> int:
    """Sums 256 `counts`, which it overwrites, into the bins of `out`. Returns the bin count."""
    code_to_bin, sorted_codes = get_pointer(bin_table), get_pointer(bin_table) + 256
    last = np.intp(code_to_bin[sorted_codes[255]])
    bin_ends, single_count = sorted_codes + 256, np.int32(0)
    for index in range(last):
        single_count = np.int32(single_count + (bin_ends[index] == np.uint8(index)))
    if single_count == last and code_to_bin[sorted_codes[0]] == 0:  # one code in each other bin
        for index in range(last):
            code = sorted_codes[index]
            out[index], counts[code] = counts[code], 0
    else:
        fill_zeros(out, last)
        for code in range(256):
            if code_to_bin[code] < last:
                out[code_to_bin[code]] += counts[code]
                counts[code] = 0
    out[last] = sum_bins(counts, 256)  # often most of the codes, so it is summed in vectors
    return int(last + 1)


@subroutine
def _drain_banks(banks: Pointer, bin_table: Array | None, divisor: Any, out: Pointer) -> None:
    """Writes the banks' totals divided by `divisor` to `out`, and resets them."""
    if bin_table is None:
        for code in range(256):
            out[code] = cast_like(out, _drain_code(banks, code)) / divisor
        return
    counts = banks + 256 * _BANK_COUNT
    for code in range(256):
        counts[code] = _drain_code(banks, code)
    for index in range(merge_bins(counts, bin_table, out)):
        out[index] /= divisor


@fast_kernel
def sum_bins(counts: Pointer, bin_count: int) -> Any:
    total = cast_like(counts, 0)
    for index in range(bin_count):
        total = cast_like(counts, total + counts[index])
    return total


@subroutine
def normalize_bins(counts: Pointer, bin_count: int, divide: bool, root: bool) -> None:
    if divide:
        total = sum_bins(counts, bin_count)
        for index in range(bin_count if total != 0 else 0):
            counts[index] /= total
    if root:
        for index in range(bin_count):
            counts[index] = np.sqrt(counts[index])


@inline
def _get_bin(codes: Pointer, index: int, bin_table: Array | None) -> np.intp:
    return np.intp(codes[index] if bin_table is None else get_pointer(bin_table)[codes[index]])


@inline
def _measure_group(boxes: Pointer, rows: RowRange) -> tuple[int, int]:
    """Returns the least (height, width) of four small boxes of similar size in `rows`, or zeros."""
    min_height = min_width = _MAX_GROUPED_AREA
    max_height = max_width = 0
    for bank in range(_BANK_COUNT):
        box = boxes + 4 * bank
        height = box[3] - box[1] if rows[0] <= box[1] and box[3] <= rows[1] else 0
        min_height, max_height = min(min_height, height), max(max_height, height)
        min_width, max_width = min(min_width, box[2] - box[0]), max(max_width, box[2] - box[0])
    is_grouped = 0 < max_height * max_width <= min(2 * min_height * min_width, _MAX_GROUPED_AREA)
    return (min_height, min_width) if is_grouped else (0, 0)


@subroutine
def _pool_group(
    codes: Pointer, pitch: int, boxes: Pointer, size: tuple[int, int], bin_table: Array | None,
    norm: tuple[bool, bool], banks: Pointer, bin_count: int, out: Pointer,
) -> None:  # fmt: skip
    """Writes the histograms of four boxes of at least `size`. `codes` points at the image's row 0.

    Each box takes one bank, so that a histogram is read from one bank and not from four.
    """
    height, width = size
    a, b = codes + (boxes[1] * pitch + boxes[0]), codes + (boxes[5] * pitch + boxes[4])
    c, d = codes + (boxes[9] * pitch + boxes[8]), codes + (boxes[13] * pitch + boxes[12])
    run_columns = width // _GROUP_RUN_LENGTH * _GROUP_RUN_LENGTH
    for x in range(0, run_columns, _GROUP_RUN_LENGTH):
        for run in range(x, height * pitch, pitch):
            for i in range(_GROUP_RUN_LENGTH):
                banks[_get_bin(a, run + i, bin_table)] += 1
                banks[_get_bin(b, run + i, bin_table) + 256] += 1
                banks[_get_bin(c, run + i, bin_table) + 512] += 1
                banks[_get_bin(d, run + i, bin_table) + 768] += 1
    for x in range(run_columns, width):
        for index in range(x, height * pitch, pitch):
            banks[_get_bin(a, index, bin_table)] += 1
            banks[_get_bin(b, index, bin_table) + 256] += 1
            banks[_get_bin(c, index, bin_table) + 512] += 1
            banks[_get_bin(d, index, bin_table) + 768] += 1
    for bank in range(_BANK_COUNT):
        box, counts, bins = boxes + 4 * bank, banks + 256 * bank, out + bank * bin_count
        for x in range(box[0] + width, box[2]):
            for y in range(box[1], box[1] + height):
                counts[_get_bin(codes, y * pitch + x, bin_table)] += 1
        for y in range(box[1] + height, box[3]):
            for x in range(box[0], box[2]):
                counts[_get_bin(codes, y * pitch + x, bin_table)] += 1
        divisor = cast_like(out, (box[3] - box[1]) * (box[2] - box[0]) if norm[0] else 1)
        for index in range(256 if bin_table is None else bin_count):
            bins[index], counts[index] = cast_like(out, counts[index]) / divisor, 0
    normalize_bins(out, _BANK_COUNT * bin_count, False, norm[1])


@kernel
def pool_band(
    codes: Pointer,
    pitch: int,
    rows: RowRange,
    task_rows: RowRange,
    image: int,
    out: Array,
    norm: tuple[bool, bool],
    boxes: Array,
    mask: Array | None,
    bin_table: Array | None,
    banks: Array,
    scratch: Array,
) -> None:
    """Adds the band at `rows` to the (R, bins) `out`, and normalizes the boxes that end in it."""
    edges, bin_count, group_end = get_pointer(boxes[image % len(boxes)]), out.shape[1], 0
    origin, counters = codes - rows[0] * pitch, get_pointer(banks)
    for region in range(len(out)):
        if region < group_end:
            continue
        box, counts = edges + 4 * region, get_pointer(out) + region * bin_count
        left, right = box[0], box[2]
        top, bottom = max(box[1], task_rows[0]), min(box[3], task_rows[1])
        if top >= bottom and rows[0] == task_rows[0]:
            fill_zeros(counts, bin_count)
        start, stop = max(top, rows[0]), min(bottom, rows[1])
        if start >= stop:
            continue
        first = 0
        if mask is not None:
            first = (image % len(mask) * mask.shape[1] + start) * mask.shape[2] + left
        if mask is None:
            size = _measure_group(box, rows) if region + _BANK_COUNT <= len(out) else (0, 0)
            if size[0]:
                _pool_group(origin, pitch, box, size, bin_table, norm, counters, bin_count, counts)
                group_end = region + _BANK_COUNT
                continue
        corner = origin + start * pitch + left
        _count_box(corner, pitch, mask, first, (stop - start, right - left), counters)
        # Most boxes lie in one band, and their area is their total: divide while draining.
        is_total_known = norm[0] and mask is None and start == top and stop == bottom
        divisor = cast_like(out, max((stop - start) * (right - left), 1) if is_total_known else 1)
        target = counts if start == top else get_pointer(scratch)
        _drain_banks(counters, bin_table, divisor, target)
        if start > top:
            for index in range(bin_count):
                counts[index] += target[index]
        if stop == bottom:
            normalize_bins(counts, bin_count, norm[0] and not is_total_known, norm[1])


@kernel
def normalize_histograms(counts: Array, root: bool) -> None:
    for start in range(0, counts.size, counts.shape[-1]):
        normalize_bins(get_pointer(counts) + start, counts.shape[-1], True, root)
