"""The soft kernels' outer loops: blur a band of rows once, then visit its scales and regions."""

from typing import Any, NamedTuple

import numpy as np

from grabtorch.kernels.cpu.arrays import copy_elements, fill_zeros
from grabtorch.kernels.cpu.blur import Band, blur_band, copy_rows
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    flush_subnormals,
    get_pointer,
    inline,
    kernel,
    restore_float_mode,
    subroutine,
)
from grabtorch.kernels.cpu.pooling import merge_bins, normalize_bins, sum_bins
from grabtorch.kernels.cpu.soft_region import BandView, count_region, differentiate_region
from grabtorch.kernels.cpu.soft_sampling import ScaleTables
from grabtorch.kernels.cpu.soft_scale_map import MappedBand, build_quads, fold_quads
from grabtorch.kernels.cpu.soft_tiles import GRAD_BLURRED, GRAD_MASK, MASK, Scratch
from grabtorch.kernels.cpu.threads import claim_tasks
from grabtorch.kernels.specs import SoftNeeds


class Inputs(NamedTuple):
    """The inputs of both passes. An empty array stands for None."""

    images: Array
    scale_map: Array
    mask: Array
    boxes: Array
    bin_table: Array
    norm: tuple[bool, bool]
    band: Band
    levels: tuple[float, ...] | None
    first_scale: int
    scales: ScaleTables
    """With a leading axis over the stencil's scales in all but `directions`."""


class Buffers(NamedTuple):
    """The outputs and gradients. Those that a pass does not use are empty."""

    is_valid: Array
    histograms: Array
    totals: Array
    band_counts: Array
    """(B, scales, slots, 256): with several bands, a slot of counts for each band of a region."""
    first_slots: Array
    """(B or 1, R + 1): where each region's slots start."""
    grad_output: Array
    grad_blurred: Array
    grad_scale_map: Array
    grad_mask: Array
    sums: Array
    """(B, bands, scales, 4): over pixels and bits, each logit's gradient times the neighbour's
    slope with respect to the horizontal radius; the vertical one; 1; and the logit."""


@subroutine
def _fold_margins(plane: Pointer, band: Band, top: int, bottom: int, out: Array) -> None:
    """Adds a band's gradients to `out`, with those of the margins at the pixels they replicate."""
    height, width = out.shape
    for y in range(top - band.margin_y, bottom + band.margin_y):
        row, target = plane + (y - top) * band.pitch, get_pointer(out[min(max(y, 0), height - 1)])
        for x in range(1, band.margin_x + 1):
            target[0] += row[-x]
            target[width - 1] += row[width - 1 + x]
        for x in range(width):
            target[x] += row[x]


@inline
def _finish_histogram(inputs: Inputs, buffers: Buffers, index: tuple, counts: Pointer) -> None:
    """Writes the total of `counts`, and their merged and normalized bins, at `index`."""
    buffers.totals[index], bins = sum_bins(counts, 256), get_pointer(buffers.histograms[index])
    if len(inputs.bin_table):
        merge_bins(counts, inputs.bin_table, bins)
    else:
        copy_elements(counts, 256, bins)
    normalize_bins(bins, buffers.histograms.shape[3], *inputs.norm)


@inline
def _compute_count_gradient(
    inputs: Inputs, buffers: Buffers, index: tuple, needs_mask: bool, grad_counts: Pointer
) -> None:
    """Backpropagates through `_finish_histogram`."""
    (divide, root), bin_table, total = inputs.norm, inputs.bin_table, buffers.totals[index]
    grad, bins = get_pointer(buffers.grad_output[index]), get_pointer(buffers.histograms[index])
    divisor = cast_like(grad, (total if divide and total != 0 else 1) * (2 if root else 1))
    shift = zero = cast_like(grad, 0)
    if divide and needs_mask:  # only a mask changes the total
        for i in range(buffers.grad_output.shape[3]):
            shift += grad[i] * bins[i]
    grad_bins = grad_counts + 256 if len(bin_table) else grad_counts
    for i in range(buffers.grad_output.shape[3]):
        slope = grad[i]
        if root:  # whose derivative is taken as 0 at an empty bin
            slope = slope / bins[i] if bins[i] != 0 else zero
        grad_bins[i] = (slope - shift) / divisor
    for code in range(256 if len(bin_table) else 0):
        grad_counts[code] = grad_bins[get_pointer(bin_table)[code]]


@kernel
def finish_bands(inputs: Inputs, buffers: Buffers, counts: Array) -> None:
    """Sums each region's `band_counts` into its histogram."""
    batch_size, scale_count = buffers.band_counts.shape[:2]
    for image, scale, region in np.ndindex((batch_size, scale_count, inputs.boxes.shape[1])):
        first_slots = buffers.first_slots[image % len(buffers.first_slots)]
        fill_zeros(get_pointer(counts), 256)
        for slot in range(first_slots[region], first_slots[region + 1]):
            for code in range(256):
                counts[code] += buffers.band_counts[image, scale, slot, code]
        index = (image, inputs.first_scale + scale, region)
        _finish_histogram(inputs, buffers, index, get_pointer(counts))


@subroutine
def _load_band(inputs: Inputs, scratch: Scratch, image: int, top: int, bottom: int) -> bool:
    """Fills the planes of blurred pixels, weights and quads. Returns False for invalid pixels."""
    band, planes = inputs.band, get_pointer(scratch.planes)
    # Overrunning lanes have no weight, but they must be finite. If it were not cleared, the
    # padding would be blurred again with every band until it overflowed.
    fill_zeros(planes, 2 * band.capacity)
    if not blur_band(inputs.images[image], top, bottom, band, inputs.levels, scratch.planes):
        return False
    weights = planes + MASK * band.capacity + band.origin + band.margin_y * band.pitch
    for y in range(top, bottom if len(inputs.mask) else top):
        row = inputs.mask[image % len(inputs.mask), y]
        copy_elements(get_pointer(row), len(row), weights + (y - top) * band.pitch)
    if len(inputs.scale_map):
        build_quads(planes, band, get_pointer(scratch.quads))
    return True


@subroutine
def _clip_box(edges: Array, top: int, bottom: int) -> tuple[Any, ...]:
    """Returns the part of a box in the band's rows, relative to `top`."""
    return np.intp(edges[0]), max(edges[1] - top, 0), np.intp(edges[2]), min(edges[3], bottom) - top


@subroutine
def _select_scale(tables: ScaleTables, index: int) -> ScaleTables:
    return ScaleTables(
        tables.steps[index], tables.fractions[index], tables.level_threshold[index],
        tables.inverse_temperature[index], tables.directions,
    )  # fmt: skip


@subroutine
def _create_view(inputs: Inputs, buffers: Buffers, scratch: Scratch, image: int, top: int) -> Any:
    band, (height, width), map_count = inputs.band, inputs.images.shape[1:], len(inputs.scale_map)
    corner = band.origin + band.margin_y * band.pitch
    mapped = MappedBand(
        get_pointer(inputs.scale_map) + 2 * (image % max(map_count, 1) * height + top) * width,
        get_pointer(buffers.grad_scale_map) + 2 * (image * height + top) * width,
        width if map_count else 0,
        get_pointer(scratch.quads) + 4 * corner,
        get_pointer(scratch.grad_quads) + 4 * corner,
        get_pointer(scratch.tap_indices),
    )
    planes, segments = get_pointer(scratch.planes) + corner, get_pointer(scratch.segments)
    return BandView(planes, band, mapped, scratch.rows, segments, len(inputs.mask) > 0)


@kernel
def process_bands(
    tasks: Array, bands: Array, inputs: Inputs, buffers: Buffers, scratch: Scratch, needs: SoftNeeds
) -> None:
    """Runs one of the `bands` of one image for each task: backward if there is a `grad_output`."""
    (batch_size, height, _), band = inputs.images.shape, inputs.band
    is_backward, is_split = len(buffers.grad_output) > 0, band.row_count < height
    planes, counts = get_pointer(scratch.planes), get_pointer(scratch.counts)
    float_mode = flush_subnormals()
    for task in claim_tasks(tasks):
        image, band_index = task % batch_size, bands[task // batch_size]
        top, bottom = band_index * band.row_count, min((band_index + 1) * band.row_count, height)
        if not _load_band(inputs, scratch, image, top, bottom):
            buffers.is_valid[image] = False
            continue
        view = _create_view(inputs, buffers, scratch, image, top)
        boxes = inputs.boxes[image % len(inputs.boxes)]
        fill_zeros(planes + GRAD_BLURRED * band.capacity, band.capacity * needs.blurred)
        fill_zeros(planes + GRAD_MASK * band.capacity, band.capacity * needs.mask)
        fill_zeros(get_pointer(scratch.grad_quads), len(scratch.grad_quads))

        for scale in range(len(inputs.scales.steps)):
            tables = _select_scale(inputs.scales, scale)
            for region in range(len(boxes)):
                box = _clip_box(boxes[region], top, bottom)
                index = (image, inputs.first_scale + scale, region)
                if not is_backward and not is_split:
                    count_region(view, box, tables, counts)
                    _finish_histogram(inputs, buffers, index, counts)
                elif box[1] >= box[3]:
                    continue
                elif is_backward:
                    _compute_count_gradient(inputs, buffers, index, needs.mask, counts)
                    sums = buffers.sums[image, band_index, scale]
                    differentiate_region(view, box, tables, counts, sums, needs)
                else:
                    slot = buffers.first_slots[image % len(inputs.boxes), region]
                    slot += band_index - boxes[region, 1] // band.row_count
                    band_counts = get_pointer(buffers.band_counts[image, scale, slot])
                    count_region(view, box, tables, band_counts)

        if len(scratch.grad_quads):
            fold_quads(get_pointer(scratch.grad_quads), band, planes + GRAD_BLURRED * band.capacity)
        if needs.blurred:
            grad_plane = view.planes + GRAD_BLURRED * band.capacity
            _fold_margins(grad_plane, band, top, bottom, buffers.grad_blurred[image])
        if needs.mask:
            grad_plane = view.planes + GRAD_MASK * band.capacity
            copy_rows(grad_plane, band.pitch, buffers.grad_mask[image, top:bottom])
    restore_float_mode(float_mode)
