"""Interpolates vertex attributes over fragments, and sums pixel gradients into vertices."""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import load_triple, locate_pixels, store_values
from grabtorch.kernels.cuda.launch import ceil_div, get_batch_stride, jit_entry_point, launch
from grabtorch.kernels.cuda.scatter import compute_sums, scatter_add
from grabtorch.kernels.specs import MeshAttributes

RUN_BLOCK = 64
"""Pixels in a program that calls `scatter_to_corners`: one warp, so its scans need no barrier."""

_TILE_SIZE = 512
_MAX_TILE_CHANNELS = 32


@triton.jit
def _is_in_range(index, count):
    return (index >= 0) & (index < count)


@triton.jit
def load_corners(triangles, index, triangle_count, vertex_count):
    """Returns the vertex indices of triangle `index`, and whether all four indices are in range."""
    is_valid = _is_in_range(index, triangle_count)
    a, b, c = load_triple(triangles + 3 * index, is_valid)
    is_valid &= _is_in_range(a, vertex_count) & _is_in_range(b, vertex_count)
    return (a, b, c), is_valid & _is_in_range(c, vertex_count)


@triton.jit
def load_fragments(indices, weights, position, is_inside):
    """Returns the triangle index and the three weights at `position` in the batch of fragments."""
    weight = load_triple(weights + 3 * position, is_inside)
    return tl.load(indices + position, is_inside, -1), weight


@triton.jit
def blend_corners(attributes, channels, corners, weights, index, mask):
    """Interpolates the channel at `attributes`. Where `mask` is false, a triangle gives NaN."""
    value = tl.load(attributes + corners[0] * channels, mask, 0) * weights[0]
    value = tl.fma(tl.load(attributes + corners[1] * channels, mask, 0), weights[1], value)
    value = tl.fma(tl.load(attributes + corners[2] * channels, mask, 0), weights[2], value)
    return tl.where(mask | (index < 0), value, float("nan"))


@triton.jit
def find_runs(indices, index, pixel, pixel_count):
    """Returns which of a block's pixels start a run of one triangle, and which end one."""
    lane = tl.arange(0, pixel.shape[0])
    has_previous = (lane > 0) & (pixel < pixel_count)
    has_next = (lane < pixel.shape[0] - 1) & (pixel + 1 < pixel_count)
    is_first = tl.load(indices + pixel - 1, has_previous, -1) != index
    return is_first.to(tl.int32), tl.load(indices + pixel + 1, has_next, -1) != index


@triton.jit
def _add_within_run(left_first, left_a, left_b, left_c, is_first, a, b, c):
    return (
        left_first | is_first,
        tl.where(is_first != 0, a, left_a + a),
        tl.where(is_first != 0, b, left_b + b),
        tl.where(is_first != 0, c, left_c + c),
    )


@triton.jit
def scatter_to_corners(sums, channels, corners, weights, grad, is_first, is_last, scales, image):
    """Adds `grad * weights` to the channel at `sums`, with one atomic for each run and corner."""
    terms = is_first, grad * weights[0], grad * weights[1], grad * weights[2]
    totals = tl.associative_scan(terms, 0, _add_within_run)
    for corner in tl.static_range(3):
        scatter_add(sums, corners[corner] * channels, totals[corner + 1], is_last, scales, image)


@jit_entry_point
def interpolate_kernel(
    out, attributes, triangles, indices, weights,
    attributes_stride, indices_stride, vertex_count, triangle_count, pixel_count, channels,
    BLOCK: tl.constexpr, CHANNEL_BLOCK: tl.constexpr,
):  # fmt: skip
    image, pixel = locate_pixels(pixel_count, BLOCK)
    pixel = pixel[:, None]
    is_inside = pixel < pixel_count
    index, weight = load_fragments(indices, weights, image * indices_stride + pixel, is_inside)
    corners, is_valid = load_corners(triangles, index, triangle_count, vertex_count)
    for start in range(0, channels, CHANNEL_BLOCK):
        channel = start + tl.arange(0, CHANNEL_BLOCK)[None, :]
        values, mask = attributes + image * attributes_stride + channel, channel < channels
        value = blend_corners(values, channels, corners, weight, index, is_valid & mask)
        tl.store(out + (image * pixel_count + pixel) * channels + channel, value, is_inside & mask)


@jit_entry_point
def interpolate_backward_kernel(
    grad_output, attributes, triangles, indices, weights,
    attributes_stride, indices_stride, vertex_count, triangle_count, pixel_count, channels,
    grad_weights, grad_attributes, scales, BLOCK: tl.constexpr,
):  # fmt: skip
    image, pixel = locate_pixels(pixel_count, BLOCK)
    is_inside, position = pixel < pixel_count, image * pixel_count + pixel
    index, weight = load_fragments(indices, weights, image * indices_stride + pixel, is_inside)
    corners, is_valid = load_corners(triangles, index, triangle_count, vertex_count)
    is_first, is_last = find_runs(indices + image * indices_stride, index, pixel, pixel_count)
    zeros = tl.zeros([BLOCK], grad_output.dtype.element_ty)
    grad_a, grad_b, grad_c = zeros, zeros, zeros
    for channel in range(channels):
        grad = tl.load(grad_output + position * channels + channel, is_valid, 0)
        if grad_attributes is not None:
            scatter_to_corners(
                grad_attributes + image * vertex_count * channels + channel, channels,
                corners, weight, grad, is_first, is_last & is_valid, scales, image,
            )  # fmt: skip
        if grad_weights is not None:
            values = attributes + image * attributes_stride + channel
            grad_a += grad * tl.load(values + corners[0] * channels, is_valid, 0)
            grad_b += grad * tl.load(values + corners[1] * channels, is_valid, 0)
            grad_c += grad * tl.load(values + corners[2] * channels, is_valid, 0)
    if grad_weights is not None:
        store_values(grad_weights + 3 * position, (grad_a, grad_b, grad_c), is_inside)


def get_mesh_arguments(mesh: MeshAttributes) -> tuple[Tensor | int, ...]:
    """Returns the fields of `mesh`, its two batch strides, and its vertex and triangle counts."""
    strides = get_batch_stride(mesh.attributes), get_batch_stride(mesh.indices)
    return *mesh, *strides, mesh.attributes.shape[1], mesh.triangles.shape[0]


def interpolate(mesh: MeshAttributes, out: Tensor) -> None:
    """Fills `(B, H, W, C)` `out`."""
    batch_size, height, width, channels = out.shape
    channel_block = min(1 << (channels - 1).bit_length(), _MAX_TILE_CHANNELS)
    block = _TILE_SIZE // channel_block
    launch(
        interpolate_kernel, batch_size * ceil_div(height * width, block),
        out, *get_mesh_arguments(mesh), height * width, channels, block, channel_block,
    )  # fmt: skip


def interpolate_backward(
    grad_output: Tensor, mesh: MeshAttributes, needs_grad_attributes: bool, needs_grad_weights: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Returns the `(B, V, C)` gradient of the attributes and that of the `(B, H, W, 3)` weights."""
    batch_size, height, width, channels = grad_output.shape
    shape = (batch_size, height, width, 3)
    grad_weights = grad_output.new_empty(shape) if needs_grad_weights else None

    def run_pass(grad_attributes: Tensor | None, scales: Tensor | None) -> None:
        launch(
            interpolate_backward_kernel, batch_size * ceil_div(height * width, RUN_BLOCK),
            grad_output, *get_mesh_arguments(mesh), height * width, channels,
            grad_weights, grad_attributes, scales, RUN_BLOCK, num_warps=1,
        )  # fmt: skip

    if not needs_grad_attributes:
        run_pass(None, None)
        return None, grad_weights
    sums_shape = (batch_size, *mesh.attributes.shape[1:])
    return compute_sums(run_pass, grad_output, sums_shape, 3 * height * width), grad_weights
