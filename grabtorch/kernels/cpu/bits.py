"""Soft bits as image planes, and their gradients. A task is one image, blurred as one band."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import allocate_aligned, fill_zeros
from grabtorch.kernels.cpu.blur import Band, blur_band, copy_rows, plan_band
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    fast_kernel,
    get_pointer,
    kernel,
    subroutine,
)
from grabtorch.kernels.cpu.simd import count_lanes, exp, load, select_if_less, splat, store
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import Stencil

_GROUP_PIXELS = 2048  # their rows stay in the L1 cache for all eight bits
_MAX_LOGIT = 60.0  # keeps the products of a probability clear of denormal numbers


@subroutine
def _compute_probabilities(
    centre: Pointer, length: int, taps: tuple, threshold: Any, gain: Any, out: Pointer
) -> None:
    (offsets, weights), one, limit = taps, splat(cast_like(out, 1)), cast_like(out, _MAX_LOGIT)
    high, low = splat(limit), splat(-limit)
    for i in range(0, length, count_lanes(out)):
        level, negated = load(centre, i), splat(threshold)
        for tap in range(1 if weights[0] == 1 else 4):  # differences, so that a tie is exact
            negated += (load(centre, i + offsets[tap]) - level) * splat(weights[tap])
        negated *= splat(gain)
        negated = select_if_less(negated, low, low, select_if_less(high, negated, high, negated))
        store(out, i, one / (one + exp(negated)))


@kernel
def _compute_bits(
    tasks: Array, images: Array, band: Band, tables: tuple, first_scale: int, scratch: Array,
    out: Array,
) -> None:  # fmt: skip
    (offsets, weights, thresholds, gains), (_, height, width) = tables, images.shape
    centre = get_pointer(scratch) + band.origin + band.margin_y * band.pitch
    values, group_size = get_pointer(scratch) + band.capacity, max(_GROUP_PIXELS // band.pitch, 1)
    for image in claim_tasks(tasks):
        blur_band(images[image], 0, height, band, None, scratch)
        for scale in range(len(offsets)):
            for top in range(0, height, group_size):
                for bit in range(8):
                    rows = out[image, first_scale + scale, bit, top : top + group_size]
                    length = (len(rows) - 1) * band.pitch + width
                    taps, start = (offsets[scale, bit], weights[scale, bit]), top * band.pitch
                    _compute_probabilities(
                        centre + start, length, taps, thresholds[scale], gains[scale], values
                    )
                    copy_rows(values, band.pitch, rows)


@fast_kernel
def _accumulate_products(
    grads: Pointer, centre: Pointer, length: int, offsets: Array, sums: Array
) -> None:
    """Adds the sums of `grads` times the difference from each tap, and that of `grads` alone."""
    for tap in range(5):
        total = cast_like(grads, 0)
        if tap == 4:
            for i in range(length):
                total += grads[i]
        else:
            neighbour = centre + offsets[tap]
            for i in range(length):
                total += grads[i] * (centre[i] - neighbour[i])
        sums[tap] += total


@subroutine
def _add_scaled(source: Pointer, factor: Any, length: int, target: Pointer) -> None:
    for i in range(length):
        target[i] += source[i] * factor


@subroutine
def _fold_margins(first: Pointer, height: int, width: int, band: Band) -> None:
    """The adjoint of replicating the edge."""
    pitch, margin, one = band.pitch, band.margin_x, cast_like(first, 1)
    top, bottom = first - margin, first - margin + (height - 1) * pitch
    for step in range(1, band.margin_y + 1):
        _add_scaled(top - step * pitch, one, width + 2 * margin, top)
        _add_scaled(bottom + step * pitch, one, width + 2 * margin, bottom)
    for y in range(height):
        row = first + y * pitch
        for step in range(1, margin + 1):
            row[0] += row[-step]
            row[width - 1] += row[width - 1 + step]


@kernel
def _backpropagate_bits(
    tasks: Array, images: Array, band: Band, tables: tuple, first_scale: int, scratch: Array,
    bits: Array, grad_bits: Array, grad_blurred: Array, sums: Array,
) -> None:  # fmt: skip
    """Fills `grad_blurred`, and adds to (B, S, 8, 5) `sums`. Either may be empty."""
    (offsets, weights, _, gains), (_, height, width), pitch = tables, images.shape, band.pitch
    centre = get_pointer(scratch) + band.origin + band.margin_y * pitch
    grad_centre, grads = centre + band.capacity, get_pointer(scratch) + 2 * band.capacity
    group_size, one = max(_GROUP_PIXELS // pitch, 1), cast_like(scratch, 1)
    for image in claim_tasks(tasks):
        if len(sums):
            blur_band(images[image], 0, height, band, None, scratch)
        fill_zeros(get_pointer(scratch) + band.capacity, band.capacity)
        for scale in range(len(offsets)):
            for top in range(0, height, group_size):
                row_count, start = min(group_size, height - top), top * pitch
                length, gain = (row_count - 1) * pitch + width, gains[scale]
                for bit in range(8):
                    for y in range(row_count):  # the margins of `grads` stay 0
                        index, row = (image, first_scale + scale, bit, top + y), grads + y * pitch
                        on, grad_on = get_pointer(bits[index]), get_pointer(grad_bits[index])
                        for x in range(width):
                            row[x] = grad_on[x] * gain * on[x] * (one - on[x])
                    steps, factors = offsets[scale, bit], weights[scale, bit]
                    if len(sums):
                        totals = sums[image, scale, bit]
                        _accumulate_products(grads, centre + start, length, steps, totals)
                    _add_scaled(grads, one, length, grad_centre + start)
                    for tap in range(4):
                        if factors[tap]:
                            target = grad_centre + start + steps[tap]
                            _add_scaled(grads, -factors[tap], length, target)
        if len(grad_blurred):
            _fold_margins(grad_centre, height, width, band)
            copy_rows(grad_centre, pitch, grad_blurred[image])


def _plan_tables(images: Array, stencil: Stencil) -> tuple[Band, tuple[Array, ...]]:
    """Returns a band, and the (S, 8, 4) tap offsets and weights, thresholds and gains."""
    host = stencil.host_tables
    assert host is not None
    assert host.inverse_temperatures is not None
    band = plan_band(images.shape[1:], stencil.window, host.max_offset, all_rows=True)
    is_far = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
    steps = host.steps.numpy()[:, :, None] + is_far * np.array(host.signs)[:, None]
    fractions = host.fractions.numpy()[:, :, None]
    weights = np.where(is_far, fractions, 1 - fractions).prod(-1)
    gains = host.inverse_temperatures.numpy()
    return band, (steps @ (1, band.pitch), weights, host.level_thresholds.numpy(), gains)


def _run_kernel(function: Any, images: Tensor, stencil: Stencil, *arrays: Array) -> Array:
    """Runs `function` on each image, and returns the weights of the taps."""
    source = view_as_array(images)
    band, tables = _plan_tables(source, stencil)

    def run_tasks(tasks: Array) -> None:
        scratch = allocate_aligned(2 * band.capacity + _GROUP_PIXELS + band.pitch, source.dtype)
        function(tasks, source, band, tables, stencil.first_scale, scratch, *arrays)

    run_parallel(run_tasks, len(source), 8 * source.size * stencil.scale_count)
    return tables[1]


def compute_soft_bits(images: Tensor, stencil: Stencil, output: Tensor) -> None:
    """Fills the stencil's scales of (B, S, 8, H, W) `output`, from contiguous float images."""
    _run_kernel(_compute_bits, images, stencil, view_as_array(output))


def compute_bit_gradients(
    images: Tensor, stencil: Stencil, bits: Tensor, grad_bits: Tensor, needs: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """Returns `blurred` and `parameters` of `SoftGradients`, where `needs` is set."""
    grad_blurred = allocate_output(images, (len(images) * needs[0], *images.shape[1:]), bits.dtype)
    sums = np.zeros((len(images) * needs[1], stencil.scale_count, 8, 5))
    arrays = map(view_as_array, (bits, grad_bits, grad_blurred))
    weights = _run_kernel(_backpropagate_bits, images, stencil, *arrays, sums)
    if not needs[1]:
        return grad_blurred, None
    assert stencil.scales is not None
    assert stencil.temperatures is not None
    scales, thresholds, temperatures = (
        x.numpy()[stencil.scale_slice]
        for x in (stencil.scales, stencil.thresholds, stencil.temperatures)
    )
    totals = sums.sum(0)
    products, weights = (x.reshape(-1, 8, 2, 2) for x in (totals[..., :4], weights))
    slope_x = ((products[..., 1] - products[..., 0]) * weights.sum(3)).sum(2)
    slope_y = ((products[:, :, 1] - products[:, :, 0]) * weights.sum(2)).sum(2)
    grad_offsets = np.stack([slope_x, slope_y], -1) * np.abs(stencil.directions)
    grad_scales = grad_offsets.sum(1) * np.where(scales >= 3, 0.5, 0)
    grad_thresholds = -stencil.levels.span * totals[..., 4].sum(1)
    excess = (products * weights).sum((1, 2, 3)) + thresholds * grad_thresholds
    parameters = np.stack([*grad_scales.T, grad_thresholds, -excess / temperatures])
    return grad_blurred if needs[0] else None, torch.from_numpy(parameters).to(bits.dtype)
