"""Soft bits as image planes, and their gradients."""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.blur import box_sum
from grabtorch.kernels.cuda.indexing import locate_program
from grabtorch.kernels.cuda.launch import ceil_div, jit_entry_point, launch
from grabtorch.kernels.cuda.sampling import compute_difference, compute_radius_slope, locate_taps
from grabtorch.kernels.cuda.scatter import compute_sums, scatter_add
from grabtorch.kernels.cuda.soft import load_parameters
from grabtorch.kernels.specs import Stencil

_BLOCK = 128


@triton.jit
def _locate_block(height, width, scale_count, BLOCK: tl.constexpr):
    """Returns the image, scale and block, the lanes inside, and each lane's row offset and x."""
    image, index, block = locate_program(scale_count, tl.cdiv(height * width, BLOCK))
    lanes = block * BLOCK + tl.arange(0, BLOCK)
    pixel = tl.minimum(lanes, height * width - 1)
    return (image, index, block), lanes < height * width, pixel - pixel % width, pixel % width


@jit_entry_point
def soft_bits_kernel(
    planes, output, scales, thresholds, temperatures, height, width, first_scale, scale_count,
    output_scale_count, DIRECTIONS: tl.constexpr, SPAN: tl.constexpr, IS_INTEGER: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    indices, is_inside, row, x = _locate_block(height, width, scale_count, BLOCK)
    image, scale_index, size = indices[0], first_scale + indices[1], (height, width)
    parameters, is_valid = load_parameters(
        scales, thresholds, temperatures, scale_index, planes.dtype.element_ty, SPAN
    )
    scale, threshold, gain = parameters
    plane, gain = planes + image * height * width, tl.where(is_valid, gain, float("nan"))
    centre, first_plane = tl.load(plane + row + x), (image * output_scale_count + scale_index) * 8
    for bit in tl.static_range(8):
        difference = compute_difference(
            plane, centre, row, x, scale, size, DIRECTIONS[bit][0], DIRECTIONS[bit][1], IS_INTEGER
        )[0]
        probability = 1 / (1 + tl.exp((threshold - difference) * gain))
        tl.store(output + (first_plane + bit) * height * width + row + x, probability, is_inside)


@jit_entry_point
def bit_gradients_kernel(
    planes, bits, grad_bits, grad_blurred, sum_scales, terms, scales, thresholds, temperatures,
    height, width, first_scale, scale_count, output_scale_count, DIRECTIONS: tl.constexpr,
    SPAN: tl.constexpr, IS_INTEGER: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Adds to `grad_blurred`, and writes this program's four of (B, S, blocks, 4) `terms`."""
    dtype: tl.constexpr = planes.dtype.element_ty
    indices, is_inside, row, x = _locate_block(height, width, scale_count, BLOCK)
    image, scale_index, size = indices[0], first_scale + indices[1], (height, width)
    scale, threshold, gain = load_parameters(
        scales, thresholds, temperatures, scale_index, dtype, SPAN
    )[0]
    origin, first_plane = image * height * width, (image * output_scale_count + scale_index) * 8
    zeros = tl.zeros((BLOCK,), dtype)
    grad_centre, grad_x, grad_y, excess = zeros, zeros, zeros, zeros
    for bit in tl.static_range(8):
        offsets = (first_plane + bit) * height * width + row + x
        on = tl.load(bits + offsets)
        gradient = tl.load(grad_bits + offsets, is_inside, 0) * gain * on * (1 - on)
        grad_centre += gradient
        if terms is not None:
            difference, slope_x, slope_y = compute_difference(
                planes + origin, tl.load(planes + origin + row + x), row, x, scale, size,
                DIRECTIONS[bit][0], DIRECTIONS[bit][1], IS_INTEGER,
            )  # fmt: skip
            grad_x += gradient * slope_x * tl.abs(tl.full((), DIRECTIONS[bit][0], dtype))
            grad_y += gradient * slope_y * tl.abs(tl.full((), DIRECTIONS[bit][1], dtype))
            excess += gradient * (difference - threshold)
        if grad_blurred is not None:
            _scatter_to_taps(
                (grad_blurred + origin, is_inside, image), sum_scales, -gradient, row, x, scale,
                size, DIRECTIONS[bit][0], DIRECTIONS[bit][1], IS_INTEGER,
            )  # fmt: skip
    if grad_blurred is not None:
        scatter_add(grad_blurred + origin, row + x, grad_centre, is_inside, sum_scales, image)
    if terms is not None:
        target = terms + 4 * tl.program_id(0).to(tl.int64)
        tl.store(target, tl.sum(grad_x) * compute_radius_slope(scale[0]))
        tl.store(target + 1, tl.sum(grad_y) * compute_radius_slope(scale[1]))
        tl.store(target + 2, -SPAN * tl.sum(grad_centre))
        tl.store(target + 3, -SPAN * gain * tl.sum(excess))


@triton.jit
def _scatter_to_taps(
    target, sum_scales, gradient, row, x, scale, size,
    DIRECTION_X: tl.constexpr, DIRECTION_Y: tl.constexpr, IS_INTEGER: tl.constexpr,
):  # fmt: skip
    columns = locate_taps(x, scale[0], size[1], 1, DIRECTION_X)
    rows = locate_taps(row, scale[1], size[0], size[1], DIRECTION_Y)
    has_far_x: tl.constexpr = not IS_INTEGER and DIRECTION_X != 0
    has_far_y: tl.constexpr = not IS_INTEGER and DIRECTION_Y != 0
    for j in tl.static_range(1 + has_far_y):
        for i in tl.static_range(1 + has_far_x):
            term = gradient * (rows[2] if j else 1 - rows[2])
            term *= columns[2] if i else 1 - columns[2]
            scatter_add(target[0], rows[j] + columns[i], term, target[1], sum_scales, target[2])


def _plan_launch(images: Tensor, stencil: Stencil, bits: Tensor) -> tuple[int, tuple]:
    """Returns the program count, and the kernels' arguments from `scales` on."""
    batch_size, height, width = images.shape
    return batch_size * stencil.scale_count * ceil_div(height * width, _BLOCK), (
        stencil.scales, stencil.thresholds, stencil.temperatures, height, width,
        stencil.first_scale, stencil.scale_count, bits.shape[1], stencil.directions,
        stencil.levels.span, stencil.has_integer_offsets, _BLOCK,
    )  # fmt: skip


def _blur_images(images: Tensor, stencil: Stencil) -> Tensor:
    return images if stencil.window == (1, 1) else box_sum(images, stencil.window)


def compute_soft_bits(images: Tensor, stencil: Stencil, output: Tensor) -> None:
    """Fills the stencil's scales of (B, S, 8, H, W) `output`, from contiguous float images."""
    program_count, arguments = _plan_launch(images, stencil, output)
    launch(soft_bits_kernel, program_count, _blur_images(images, stencil), output, *arguments)


def compute_bit_gradients(
    images: Tensor, stencil: Stencil, bits: Tensor, grad_bits: Tensor, needs: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """Returns `blurred` and `parameters` of `SoftGradients`, where `needs` is set."""
    program_count, arguments = _plan_launch(images, stencil, bits)
    planes = _blur_images(images, stencil) if needs[1] else images  # only `terms` read them
    terms = images.new_empty(4 * program_count) if needs[1] else None

    def run_pass(sums: Tensor | None, sum_scales: Tensor | None) -> None:
        tensors = planes, bits, grad_bits, sums, sum_scales, terms
        launch(bit_gradients_kernel, program_count, *tensors, *arguments)

    grad_blurred = None
    if needs[0]:  # at a scale beyond the image's size, every tap is on its edge
        term_count = 33 * stencil.scale_count * images.shape[1] * images.shape[2]
        grad_blurred = compute_sums(run_pass, images, images.shape, term_count)
    else:
        run_pass(None, None)
    if terms is None:
        return grad_blurred, None
    return grad_blurred, terms.view(len(images), stencil.scale_count, -1, 4).sum((0, 2)).T
