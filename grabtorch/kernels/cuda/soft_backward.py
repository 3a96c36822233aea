"""The gradients of soft histograms, recomputed from the images.

Pixel gradients are added atomically. In deterministic mode they are int64 fixed-point numbers,
whose sum does not depend on the order, with a unit that follows each image's gradient magnitude.
`scatter.compute_sums` always needs a pass to find that unit, where a bound usually suffices here.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.blur import box_sum
from grabtorch.kernels.cuda.indexing import advance_pixels, locate_chunk
from grabtorch.kernels.cuda.launch import jit_entry_point, launch
from grabtorch.kernels.cuda.nibbles import (
    compute_logit_gradients,
    compute_nibble,
    compute_nibble_gradients,
    split_operand,
)
from grabtorch.kernels.cuda.sampling import compute_radius_slope, locate_taps
from grabtorch.kernels.cuda.soft import (
    LOG2_E,
    compute_bits,
    load_parameters,
    locate_region,
    plan_programs,
)
from grabtorch.kernels.specs import Pooling, SoftGradients, SoftNeeds, SoftOutput, Stencil

_BLOCK = 32
_FIXED_POINT_RANGE = 2.0**61


@triton.jit
def _accumulate(pointer, value):
    # No mask: it would cost a branch, and the lanes past the last pixel add 0.
    tl.atomic_add(pointer, value.to(pointer.dtype.element_ty), sem="relaxed")


@triton.jit
def _scatter_to_taps(
    grad_plane, gradient, row, x, scale, size,
    DIRECTION_X: tl.constexpr, DIRECTION_Y: tl.constexpr, IS_INTEGER: tl.constexpr,
):  # fmt: skip
    """Adds a neighbour's gradient to the pixels that it was interpolated from."""
    columns = locate_taps(x, scale[0], size[1], 1, DIRECTION_X)
    rows = locate_taps(row, scale[1], size[0], size[1], DIRECTION_Y)
    has_far_x: tl.constexpr = not IS_INTEGER and DIRECTION_X != 0
    has_far_y: tl.constexpr = not IS_INTEGER and DIRECTION_Y != 0
    for j in tl.static_range(1 + has_far_y):
        for i in tl.static_range(1 + has_far_x):
            term = gradient
            if has_far_y:
                term *= rows[2] if j else 1 - rows[2]
            if has_far_x:
                term *= columns[2] if i else 1 - columns[2]
            _accumulate(grad_plane + rows[j] + columns[i], term)


@triton.jit
def _load_gain(fixed_point_gains, image, INDEX: tl.constexpr):
    return 1.0 if fixed_point_gains is None else tl.load(fixed_point_gains + 3 * image + INDEX)


@jit_entry_point
def soft_backward_kernel(
    planes, grad_output, output, totals, fixed_point_gains, magnitudes,
    grad_blurred, grad_parameters, grad_scale_map, grad_mask,
    scales, scale_map, thresholds, temperatures, regions, mask, bin_table,
    height, width, first_scale, scale_count, map_stride, regions_stride, mask_stride,
    grid_rows, grid_columns, chunk_count,
    DIRECTIONS: tl.constexpr, SPAN: tl.constexpr, USES_PTX: tl.constexpr,
    program_count, output_scale_count, IS_INTEGER: tl.constexpr, BINS: tl.constexpr,
    DIVIDE: tl.constexpr, ROOT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Adds to the pixel gradients, and writes this program's terms of (4, S, N) `grad_parameters`.

    `magnitudes` receives the sums of the absolute values that it would add to each pixel gradient.
    """
    dtype: tl.constexpr = planes.dtype.element_ty
    size, lane = (height, width), tl.arange(0, BLOCK)
    indices, tile, _is_valid = locate_region(
        regions, regions_stride, size, (grid_rows, grid_columns), scale_count, chunk_count
    )
    image, index, region, chunk = indices
    parameters = load_parameters(
        scales, thresholds, temperatures, first_scale + index, dtype, SPAN
    )[0]
    inverse_temperature, origin = parameters[2], image * height * width
    region_count = grid_rows * grid_columns
    histogram = (image * output_scale_count + first_scale + index) * region_count + region

    # The total of an invalid histogram is NaN, which propagates to all of its gradients.
    total = tl.load(totals + histogram)
    divisor = tl.where(total == 0, 1, total) if DIVIDE else 1 + 0 * total
    bins = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    if bin_table is not None:
        bins = tl.load(bin_table + bins).to(tl.int32)
    matrix = tl.load(grad_output + (histogram * BINS + bins))
    if ROOT:  # whose derivative is taken as 0 at an empty bin
        root = tl.load(output + (histogram * BINS + bins))
        matrix = tl.where(root == 0, 0, matrix / (2 * root))
    matrix /= divisor
    operand, transposed = split_operand(matrix, USES_PTX), split_operand(tl.trans(matrix), USES_PTX)
    grad_total = 0.0
    if DIVIDE and mask is not None and output is not None:  # only the mask changes the total
        bin_offsets = histogram * BINS + tl.minimum(tl.arange(0, 256), BINS - 1)
        products = tl.load(grad_output + bin_offsets) * tl.load(output + bin_offsets)
        grad_total = tl.sum(tl.where(tl.arange(0, 256) < BINS, products, 0))
        grad_total /= -(2 * divisor if ROOT else divisor)

    zeros = tl.zeros((BLOCK,), dtype)
    sum_x, sum_y, sum_centre, sum_logit = zeros, zeros, zeros, zeros
    blurred_magnitude, map_magnitude, mask_magnitude = zeros, zeros, zeros
    pixel_count, row, x = locate_chunk(tile, chunk, chunk_count, lane, size)
    blurred_gain = _load_gain(fixed_point_gains, image, 0)
    for remaining in range(pixel_count, 0, -BLOCK):
        bits, samples, scale = compute_bits(
            planes + origin, scale_map, image * map_stride, row, x, size, parameters,
            DIRECTIONS, IS_INTEGER, USES_PTX,
        )  # fmt: skip
        pixel, is_inside = row + x, lane < remaining
        weight = 1.0 if mask is None else tl.load(mask + image * mask_stride + pixel)
        weight = tl.where(is_inside, weight * inverse_temperature, 0.0)
        low, high = compute_nibble(bits, 0, 1.0), compute_nibble(bits, 4, 1.0)
        grad_low, grad_high = compute_nibble_gradients(low, high, operand, transposed)
        low_logits, grad_weight = compute_logit_gradients(grad_low, low, bits, 0)
        high_logits = compute_logit_gradients(grad_high, high, bits, 4)[0]
        grad_logits = low_logits + high_logits

        grad_centre, grad_x, grad_y = zeros, zeros, zeros
        for bit in tl.static_range(8):
            logit, slope_x, slope_y = samples[bit]
            gradient = grad_logits[bit] * weight
            grad_centre += gradient
            sum_logit += gradient * logit
            blurred_magnitude += 2 * tl.abs(gradient)
            if DIRECTIONS[bit][0] != 0:
                grad_x += gradient * (slope_x * tl.abs(tl.full((), DIRECTIONS[bit][0], dtype)))
            if DIRECTIONS[bit][1] != 0:
                grad_y += gradient * (slope_y * tl.abs(tl.full((), DIRECTIONS[bit][1], dtype)))
            if grad_blurred is not None:
                _scatter_to_taps(
                    grad_blurred + origin, -gradient * blurred_gain, row, x, scale, size,
                    DIRECTIONS[bit][0], DIRECTIONS[bit][1], IS_INTEGER,
                )  # fmt: skip
        grad_x *= compute_radius_slope(scale[0])
        grad_y *= compute_radius_slope(scale[1])
        sum_x, sum_y, sum_centre = sum_x + grad_x, sum_y + grad_y, sum_centre + grad_centre
        grad_weight = tl.where(is_inside, grad_weight + grad_total, 0)
        map_magnitude += tl.abs(grad_x) + tl.abs(grad_y)
        mask_magnitude += tl.abs(grad_weight)
        if grad_blurred is not None:
            _accumulate(grad_blurred + origin + pixel, grad_centre * blurred_gain)
        if grad_scale_map is not None:
            map_gain = _load_gain(fixed_point_gains, image, 1)
            _accumulate(grad_scale_map + 2 * (origin + pixel), grad_x * map_gain)
            _accumulate(grad_scale_map + 2 * (origin + pixel) + 1, grad_y * map_gain)
        if grad_mask is not None:
            mask_gain = _load_gain(fixed_point_gains, image, 2)
            _accumulate(grad_mask + origin + pixel, grad_weight * mask_gain)
        row, x = advance_pixels(row, x, tile, size, BLOCK)

    if grad_parameters is not None:
        stride = program_count.to(tl.int64)
        column = (image * region_count + region) * chunk_count + chunk
        terms = grad_parameters + index * (stride // scale_count) + column
        tl.store(terms, tl.sum(sum_x))
        tl.store(terms + stride, tl.sum(sum_y))
        tl.store(terms + 2 * stride, -SPAN * tl.sum(sum_centre))
        tl.store(terms + 3 * stride, -SPAN * tl.sum(sum_logit) / tl.full((), LOG2_E, dtype))
    if magnitudes is not None:
        sums = magnitudes + 3 * tl.program_id(0).to(tl.int64)
        tl.store(sums, tl.sum(blurred_magnitude))
        tl.store(sums + 1, tl.sum(map_magnitude))
        tl.store(sums + 2, tl.sum(mask_magnitude))


def _bound_magnitudes(
    grad_output: Tensor, totals: Tensor, stencil: Stencil, pooling: Pooling
) -> Tensor:
    """Returns a (B, 3) bound on the kernel's `magnitudes` of `grad_blurred`, if there is no mask.

    A histogram's pixels give each of the 8 logits at most the sum of `|gradient| * bin`, and each
    logit passes that to two pixels. A normalized bin is at most 1, and a count at most the total.
    """
    assert stencil.temperatures is not None
    largest_bins = 1 + 0 * totals if pooling.divide else totals
    sums = (torch.linalg.vector_norm(grad_output, 1, -1) * largest_bins).sum(-1)
    bounds = (sums / stencil.temperatures.to(sums)).sum(1, keepdim=True)
    return (bounds * (16 / stencil.levels.span)).expand(-1, 3)


def compute_soft_gradients(
    images: Tensor,
    stencil: Stencil,
    pooling: Pooling,
    output: SoftOutput,
    grad_output: Tensor,
    needs: SoftNeeds,
) -> SoftGradients:
    """Backpropagates contiguous `grad_output` through `compute_soft_histograms`."""
    batch_size, output_scale_count, region_count, bin_count = grad_output.shape
    program_count, _, arguments = plan_programs(images, stencil, pooling, region_count)
    planes = images if stencil.window == (1, 1) else box_sum(images, stencil.window)

    def run_pass(gains: Tensor | None, magnitudes: Tensor | None, *outputs: Tensor | None) -> None:
        launch(
            soft_backward_kernel, program_count,
            planes, grad_output, *output, gains, magnitudes, *outputs, *arguments, program_count,
            output_scale_count, stencil.has_integer_offsets, bin_count, pooling.divide,
            pooling.root, _BLOCK,
            num_warps=1, num_stages=1,
        )  # fmt: skip

    gains, dtype = None, images.dtype
    needs_pixels = needs.blurred or needs.scale_map or needs.mask
    if needs_pixels and torch.are_deterministic_algorithms_enabled():
        if pooling.mask is None and not needs.scale_map:
            bounds = _bound_magnitudes(grad_output, output.totals, stencil, pooling)
        else:  # no bound is both safe and tight, so an extra pass measures them
            magnitudes = images.new_empty((batch_size, program_count // batch_size, 3))
            run_pass(None, magnitudes, None, None, None, None)
            bounds = magnitudes.sum(1)
        # An infinite bound gives a gain of 0, and so NaN, which a loss scaler must see.
        gains = (_FIXED_POINT_RANGE / bounds).clamp_max(torch.finfo(dtype).max).contiguous()
        dtype = torch.int64

    grad_blurred = torch.zeros_like(images, dtype=dtype) if needs.blurred else None
    grad_scale_map = images.new_zeros((*images.shape, 2), dtype=dtype) if needs.scale_map else None
    grad_mask = torch.zeros_like(images, dtype=dtype) if needs.mask else None
    terms = None
    if needs.parameters:
        terms = images.new_empty((4, stencil.scale_count, program_count // stencil.scale_count))
    run_pass(gains, None, grad_blurred, terms, grad_scale_map, grad_mask)
    if gains is not None:
        grad_blurred, grad_scale_map, grad_mask = (
            None if fixed is None else fixed / gain.view(-1, *[1] * (fixed.ndim - 1))
            for fixed, gain in zip((grad_blurred, grad_scale_map, grad_mask), gains.T, strict=True)
        )
    grad_parameters = None if terms is None else terms.sum(2)
    return SoftGradients(grad_blurred, grad_parameters, grad_scale_map, grad_mask)
