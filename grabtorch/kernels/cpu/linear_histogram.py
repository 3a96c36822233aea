"""Histograms that divide each value's weight between the two nearest bin centres."""

from typing import Any

import numpy as np
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import convert_optional, convert_tensor, fill_zeros
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    get_pointer,
    kernel,
    subroutine,
)
from grabtorch.kernels.cpu.simd import add_pair
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.memory import allocate_output

_BLOCK = 512
_BANK_COUNT = 8  # successive values often share a bin, and would wait for each other's store


@subroutine
def _locate_value(values: Pointer, i: int, layout: tuple) -> tuple[Any, Any]:
    """Returns a value's position in bin centres, and that clamped. NaN is clamped to 0."""
    low, width, bins = layout
    zero, last = cast_like(values, 0), cast_like(values, bins - 1)
    position = (values[i] - cast_like(values, low)) / cast_like(values, width)
    position -= cast_like(values, 0.5)
    clamped = position if position > zero else zero
    return position, clamped if clamped < last else last


@kernel
def _count_values(
    tasks: Array, values: Array, weights: Array, layout: tuple, buffers: tuple, out: Array
) -> None:
    """A bank has a pair for each bin: its own weight, and that which it passes to the next."""
    indices, pairs, banks = get_pointer(buffers[0]), get_pointer(buffers[1]), buffers[2]
    bins, bank_mask = layout[2], len(banks) - 1
    for row in claim_tasks(tasks):
        fill_zeros(get_pointer(banks), banks.size)
        has_nan = np.int32(0)
        for start in range(0, values.shape[1], _BLOCK):
            block, length = get_pointer(values[row]) + start, min(_BLOCK, values.shape[1] - start)
            for i in range(length):
                position, clamped = _locate_value(block, i, layout)
                has_nan, lower = np.int32(has_nan | (position != position)), np.int32(clamped)
                fraction = clamped - cast_like(block, lower)
                indices[i] = 2 * (lower + (np.int32(i) & bank_mask) * bins)
                pairs[2 * i], pairs[2 * i + 1] = cast_like(block, 1) - fraction, fraction
            for i in range(length if len(weights) else 0):
                pairs[2 * i] *= weights[row, start + i]
                pairs[2 * i + 1] *= weights[row, start + i]
            for i in range(length):
                add_pair(get_pointer(banks) + indices[i], pairs + 2 * i)
        passed = 0.0
        for index in range(bins):
            total, passed = passed, 0.0
            for bank in range(len(banks)):
                total, passed = total + banks[bank, index, 0], passed + banks[bank, index, 1]
            out[row, index] = np.nan if has_nan else total


@kernel
def _backpropagate_rows(
    tasks: Array, values: Array, layout: tuple, slopes: Array, out: Array
) -> None:
    for row in claim_tasks(tasks):
        source, table = get_pointer(values[row]), get_pointer(slopes[row])
        target = get_pointer(out[row])
        for i in range(values.shape[1]):
            position, clamped = _locate_value(source, i, layout)
            slope = table[np.int32(clamped)]
            target[i] = slope if position == clamped else cast_like(target, 0)


def count_linear_bins(values: Tensor, weights: Tensor | None, layout: tuple) -> Tensor:
    """Returns the (B, bins) histograms of (B, N) values. `layout` is (low, bin width, bins)."""
    (row_count, length), bins = values.shape, layout[2]
    output, source = values.new_empty(row_count, bins), convert_tensor(values)
    factors, target = convert_optional(weights, (0, 0), source.dtype), view_as_array(output)
    bank_shape = (_BANK_COUNT if length >= 2 * _BANK_COUNT * bins and bins < 2**16 else 1, bins, 2)

    def run_tasks(tasks: Array) -> None:
        buffers = np.empty(_BLOCK, np.int32), np.empty(2 * _BLOCK), np.empty(bank_shape)
        _count_values(tasks, source, factors, layout, buffers, target)

    run_parallel(run_tasks, row_count, source.size)
    return output


def select_bin_slopes(values: Tensor, slopes: Tensor, layout: tuple) -> Tensor:
    """Returns each value's entry of (B, bins) `slopes`, or 0 beyond the outer bin centres."""
    output = allocate_output(values, values.shape, values.dtype)
    arrays = convert_tensor(values), layout, convert_tensor(slopes), view_as_array(output)
    run_parallel(lambda tasks: _backpropagate_rows(tasks, *arrays), len(values), values.numel())
    return output
