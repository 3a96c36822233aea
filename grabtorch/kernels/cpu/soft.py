"""Launches the kernels for soft histograms and their gradients.

A small image is one band of rows. The bands of a larger one do not depend on the thread count, and
their sums are added in a fixed order, so results are deterministic.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import convert_optional
from grabtorch.kernels.cpu.blur import convert_levels, plan_band
from grabtorch.kernels.cpu.intrinsics import Array
from grabtorch.kernels.cpu.scale_map import compute_radius_slope
from grabtorch.kernels.cpu.soft_bands import Buffers, Inputs, finish_bands, process_bands
from grabtorch.kernels.cpu.soft_sampling import ScaleTables
from grabtorch.kernels.cpu.soft_tiles import allocate_scratch
from grabtorch.kernels.cpu.threads import run_parallel
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import Pooling, SoftGradients, SoftNeeds, SoftOutput, Stencil

_WORK_PER_PIXEL = 20  # relative to a hard code
_BAND_PIXELS = 2**17


def _prepare_inputs(images: Tensor, stencil: Stencil, pooling: Pooling) -> Inputs:
    source, host = view_as_array(images), stencil.host_tables
    assert host is not None
    assert host.inverse_temperatures is not None
    assert pooling.host_boxes is not None
    (height, width), dtype = source.shape[1:], source.dtype
    # Each band blurs its margins too, and must be taller than both of them together.
    row_count = max(_BAND_PIXELS // width, 8 * host.max_offset[1] + 4 * stencil.window[1])
    size = (min(row_count, height), width)
    per_scale = (host.steps, host.fractions, host.level_thresholds, host.inverse_temperatures)
    scale_map = None if stencil.scale_map is None else stencil.scale_map.to(images.dtype)
    return Inputs(
        source,
        convert_optional(scale_map, (0, 0, 0, 0), dtype),
        convert_optional(pooling.mask, (0, 0, 0), dtype),
        pooling.host_boxes.numpy(),
        convert_optional(pooling.bin_table, (0, 0), np.uint8),
        (pooling.divide, pooling.root),
        plan_band(size, stencil.window, host.max_offset, all_rows=True),
        convert_levels(stencil.levels),
        stencil.first_scale,
        ScaleTables._make([*(x.numpy() for x in per_scale), np.array(stencil.directions, dtype)]),
    )


@functools.cache
def _get_unused_buffers(dtype: np.dtype) -> dict[str, Array]:
    return {
        **dict.fromkeys(("band_counts", "grad_output", "grad_scale_map"), np.empty([0] * 4, dtype)),
        **dict.fromkeys(("grad_blurred", "grad_mask"), np.empty((0, 0, 0), dtype)),
        "first_slots": np.empty((0, 0), np.intp),
        "sums": np.empty((0, 0, 0, 0)),
    }


def _prepare_buffers(inputs: Inputs, output: SoftOutput, **arrays: Array) -> Buffers:
    """Returns the buffers of one pass. Those that are not in `arrays` are empty."""
    dtype = inputs.images.dtype
    unused = _get_unused_buffers(dtype)
    histograms = convert_optional(output.histograms, (0, 0, 0, 0), dtype)
    is_valid = np.ones(len(inputs.images), np.bool_)
    return Buffers(is_valid, histograms, view_as_array(output.totals), **unused | arrays)


def _count_bands(inputs: Inputs) -> int:
    return -(-inputs.images.shape[1] // inputs.band.row_count)


def _run_bands(band_indices: range, inputs: Inputs, buffers: Buffers, needs: SoftNeeds) -> None:
    images, indices = inputs.images, np.array(band_indices, np.intp)
    has_mask, has_map = len(inputs.mask) > 0, len(inputs.scale_map) > 0

    def run_tasks(tasks: Array) -> None:
        scratch = allocate_scratch(
            inputs.band, images.dtype, has_mask, has_map, has_map and needs.blurred
        )
        process_bands(tasks, indices, inputs, buffers, scratch, needs)

    if task_count := len(images) * len(indices):
        work = images.size * len(inputs.scales.steps) * _WORK_PER_PIXEL
        run_parallel(run_tasks, task_count, work)


def _allocate_band_counts(inputs: Inputs) -> dict[str, Array]:
    """Returns `Buffers.band_counts` and `first_slots`, with a slot for each band of each box."""
    tops, bottoms, row_count = inputs.boxes[..., 1], inputs.boxes[..., 3], inputs.band.row_count
    slot_counts = -(-bottoms // row_count) - tops // row_count
    first_slots = np.pad(slot_counts.cumsum(1, np.intp), ((0, 0), (1, 0)))
    shape = (len(inputs.images), len(inputs.scales.steps), first_slots.max(), 256)
    return {"band_counts": np.zeros(shape, inputs.images.dtype), "first_slots": first_slots}


def compute_soft_histograms(
    images: Tensor, stencil: Stencil, pooling: Pooling, output: SoftOutput
) -> None:
    """Fills the stencil's scales of `output`, with NaN for invalid images."""
    inputs = _prepare_inputs(images, stencil, pooling)
    band_count = _count_bands(inputs)
    partials = _allocate_band_counts(inputs) if band_count > 1 else {}
    buffers = _prepare_buffers(inputs, output, **partials)
    _run_bands(range(band_count), inputs, buffers, SoftNeeds(False, False, False, False))
    if band_count > 1:
        finish_bands(inputs, buffers, np.empty(256, inputs.images.dtype))
    if not buffers.is_valid.all():
        for array in (buffers.histograms, buffers.totals):
            array[~buffers.is_valid, stencil.scale_slice] = np.nan


def compute_soft_gradients(
    images: Tensor,
    stencil: Stencil,
    pooling: Pooling,
    output: SoftOutput,
    grad_output: Tensor,
    needs: SoftNeeds,
) -> SoftGradients:
    """Backpropagates contiguous `grad_output` through `compute_soft_histograms`."""
    inputs = _prepare_inputs(images, stencil, pooling)
    band_count = _count_bands(inputs)
    sums = np.zeros((len(images), band_count, stencil.scale_count, 4))
    shapes = {"blurred": images.shape, "scale_map": (*images.shape, 2), "mask": images.shape}
    gradients = {
        name: allocate_output(images, shape, images.dtype)
        for name, shape in shapes.items()
        if getattr(needs, name)
    }
    arrays = {f"grad_{name}": view_as_array(gradient) for name, gradient in gradients.items()}
    for array in arrays.values():
        array.fill(0)
    buffers = _prepare_buffers(
        inputs, output, grad_output=view_as_array(grad_output), sums=sums, **arrays
    )
    for parity in range(min(band_count, 2)):  # adjacent bands add to the same rows
        _run_bands(range(parity, band_count, 2), inputs, buffers, needs)
    if not buffers.is_valid.all():
        for array in (sums, *arrays.values()):
            array[~buffers.is_valid] = np.nan
    if needs.parameters:
        parameters = _apply_chain_rule(sums.sum((0, 1)).T, stencil)
        gradients["parameters"] = torch.from_numpy(parameters).to(images)
    return SoftGradients._make(map(gradients.get, SoftGradients._fields))


def _apply_chain_rule(sums: Array, stencil: Stencil) -> Array:
    """Returns `SoftGradients.parameters` for the kernel's (4, S) sums."""
    assert stencil.temperatures is not None
    scales = stencil.scale_slice
    # A logit is (difference / span - threshold) / temperature.
    gradients = np.ascontiguousarray(sums / -stencil.temperatures.numpy()[scales])
    if stencil.scales is not None:
        slopes = compute_radius_slope.py_func(stencil.scales.numpy()[scales].T)
        gradients[:2] *= slopes / np.float64(stencil.levels.span)
    return gradients
