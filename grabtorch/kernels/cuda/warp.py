"""Affine and piecewise affine warps, which read images in their own dtype and store no grid.

A kernel gets either `matrices` or the fields of a `MeshAttributes`, and None for the other.
"""

import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import is_finite, locate_pixels, store_values
from grabtorch.kernels.cuda.interpolation import (
    blend_corners,
    get_mesh_arguments,
    load_corners,
    load_fragments,
)
from grabtorch.kernels.cuda.launch import ceil_div, jit_entry_point, launch
from grabtorch.kernels.cuda.scatter import compute_sums, scatter_add
from grabtorch.kernels.cuda.transforms import invert_matrix, load_matrix
from grabtorch.kernels.specs import Geometry, MeshAttributes

_BLOCK = 256
_NO_MESH = (None, None, None, None, 0, 0, 0, 0)


@triton.jit
def _map_pixels(
    matrices, source, triangles, indices, weights,
    attributes_stride, indices_stride, vertex_count, triangle_count,
    image, pixel, pixel_count, columns,
):  # fmt: skip
    """Returns the sampling positions, whether they and the geometry are finite, and a load mask."""
    is_covered = pixel < pixel_count
    if matrices is not None:
        inverse = invert_matrix(load_matrix(matrices + 6 * image, 3, 1))
        dtype: tl.constexpr = matrices.dtype.element_ty
        row, column = (pixel // columns).to(dtype), (pixel % columns).to(dtype)
        x = tl.fma(inverse[0], column, tl.fma(inverse[1], row, inverse[2]))
        y = tl.fma(inverse[3], column, tl.fma(inverse[4], row, inverse[5]))
        is_valid = is_finite(x) & is_finite(y)
    else:
        index, weight = load_fragments(indices, weights, image * indices_stride + pixel, is_covered)
        source += image * attributes_stride
        corners, has_corners = load_corners(triangles, index, triangle_count, vertex_count)
        x = blend_corners(source, 2, corners, weight, index, has_corners)
        y = blend_corners(source + 1, 2, corners, weight, index, has_corners)
        residues = tl.zeros_like(x)  # 0, or NaN after a coordinate that is not finite
        for start in range(0, 2 * vertex_count, index.shape[0]):
            entry = start + tl.arange(0, index.shape[0])
            residues += 0 * tl.load(source + entry, entry < 2 * vertex_count, 0)
        is_valid, is_covered = is_finite(x + tl.sum(residues)) & is_finite(y), index >= 0
    return x, y, is_valid, is_valid & is_covered


@triton.jit
def _locate_axis(position, length, images):
    """Returns the pixel before `position`, the step to the next one, and the fraction past it."""
    x = position.to(tl.float64 if images.dtype.element_ty == tl.float64 else tl.float32)
    x = tl.minimum(tl.where(x > 0, x, 0), (length - 1).to(x.dtype))
    first = tl.minimum(x.to(tl.int32), length - 1)
    return first, (first < length - 1).to(tl.int32), x - first.to(x.dtype)


@triton.jit
def _load_neighbours(near, step_x, step_y, mask, dtype: tl.constexpr):
    """Returns the upper left, upper right, lower left and lower right pixels."""
    return (
        tl.load(near, mask, 0).to(dtype),
        tl.load(near + step_x, mask, 0).to(dtype),
        tl.load(near + step_y, mask, 0).to(dtype),
        tl.load(near + step_y + step_x, mask, 0).to(dtype),
    )


@jit_entry_point
def warp_kernel(
    images, out, matrices, source, triangles, indices, weights,
    attributes_stride, indices_stride, vertex_count, triangle_count,
    channels, height, width, pixel_count, columns, BLOCK: tl.constexpr,
):  # fmt: skip
    image, pixel = locate_pixels(pixel_count, BLOCK)
    x, y, is_valid, mask = _map_pixels(
        matrices, source, triangles, indices, weights,
        attributes_stride, indices_stride, vertex_count, triangle_count,
        image, pixel, pixel_count, columns,
    )  # fmt: skip
    left, step_x, fraction_x = _locate_axis(x, width, images)
    top, step_y, fraction_y = _locate_axis(y, height, images)
    for channel in range(channels):
        plane = image * channels + channel
        near = images + plane * height * width + (top * width + left)
        values = _load_neighbours(near, step_x, step_y * width, mask, fraction_x.dtype)
        upper = tl.fma(fraction_x, values[1] - values[0], values[0])
        lower = tl.fma(fraction_x, values[3] - values[2], values[2])
        value = tl.fma(fraction_y, lower - upper, upper)
        if out.dtype.element_ty.is_floating():
            value = tl.where(is_valid, value, float("nan"))
        else:  # float32 has no fraction from 2**23 on, so this rounds half to even
            value = (value + 8388608.0).to(tl.int32) - 8388608
        tl.store(out + plane * pixel_count + pixel, value, pixel < pixel_count)


@triton.jit
def _store_matrix_gradient(out, matrix, x, y, grad_x, grad_y):
    """Stores a block's gradient. A change `d` of `matrix` moves a position by `-inverse d p`."""
    inverse = invert_matrix(load_matrix(matrix, 3, 1))
    upper = -(inverse[0] * grad_x + inverse[3] * grad_y)
    lower = -(inverse[1] * grad_x + inverse[4] * grad_y)
    gradient = (
        tl.sum(upper * x), tl.sum(upper * y), tl.sum(upper),
        tl.sum(lower * x), tl.sum(lower * y), tl.sum(lower),
    )  # fmt: skip
    store_values(out, gradient, None)


@jit_entry_point
def warp_backward_kernel(
    images, grad_output, matrices, source, triangles, indices, weights,
    attributes_stride, indices_stride, vertex_count, triangle_count,
    channels, height, width, pixel_count, columns,
    grad_geometry, grad_images, scales, BLOCK: tl.constexpr,
):  # fmt: skip
    """`grad_geometry` is each program's gradient of its matrix, or that of a mesh's positions."""
    image, pixel = locate_pixels(pixel_count, BLOCK)
    x, y, _, mask = _map_pixels(
        matrices, source, triangles, indices, weights,
        attributes_stride, indices_stride, vertex_count, triangle_count,
        image, pixel, pixel_count, columns,
    )  # fmt: skip
    left, step_x, fraction_x = _locate_axis(x, width, images)
    top, step_y, fraction_y = _locate_axis(y, height, images)
    step_y *= width
    grad_x, grad_y = tl.zeros_like(fraction_x), tl.zeros_like(fraction_x)
    for channel in range(channels):
        plane = image * channels + channel
        near = plane * height * width + (top * width + left)
        grad = tl.load(grad_output + plane * pixel_count + pixel, mask, 0)
        if grad_images is not None:
            upper, lower, below = grad * (1 - fraction_y), grad * fraction_y, near + step_y
            scatter_add(grad_images, near, upper * (1 - fraction_x), mask, scales, image)
            scatter_add(grad_images, near + step_x, upper * fraction_x, mask, scales, image)
            scatter_add(grad_images, below, lower * (1 - fraction_x), mask, scales, image)
            scatter_add(grad_images, below + step_x, lower * fraction_x, mask, scales, image)
        if grad_geometry is not None:
            values = _load_neighbours(images + near, step_x, step_y, mask, grad.dtype)
            cross = values[3] - values[2] - (values[1] - values[0])
            grad_x += grad * (values[1] - values[0] + fraction_y * cross)
            grad_y += grad * (values[2] - values[0] + fraction_x * cross)
    if grad_geometry is not None:
        # A clamped position has no gradient. At the far edge its neighbours are already equal.
        grad_x, grad_y = tl.where(x > 0, grad_x, 0), tl.where(y > 0, grad_y, 0)
        if matrices is not None:
            out = grad_geometry + 6 * tl.program_id(0).to(tl.int64)
            _store_matrix_gradient(out, matrices + 6 * image, x, y, grad_x, grad_y)
        else:
            out = grad_geometry + 2 * (image * pixel_count + pixel)
            store_values(out, (grad_x, grad_y), pixel < pixel_count)


def _count_blocks(warped: Tensor) -> int:
    return ceil_div(warped.shape[-2] * warped.shape[-1], _BLOCK)


def _launch_warp(
    kernel: object, images: Tensor, warped: Tensor, geometry: Geometry, *gradients: Tensor | None
) -> None:
    channels, (rows, columns) = images.shape[1] if images.ndim == 4 else 1, warped.shape[-2:]
    mesh = get_mesh_arguments(geometry) if isinstance(geometry, MeshAttributes) else None
    launch(
        kernel, len(images) * _count_blocks(warped), images, warped,
        *((geometry, *_NO_MESH) if mesh is None else (None, *mesh)),
        channels, *images.shape[-2:], rows * columns, columns, *gradients, _BLOCK,
        enable_fp_fusion=False,
    )  # fmt: skip


def warp_images(images: Tensor, geometry: Geometry, out: Tensor) -> None:
    """Fills `(B, [C,] h, w)` `out`."""
    _launch_warp(warp_kernel, images, out, geometry)


def warp_images_backward(
    grad_output: Tensor,
    images: Tensor,
    geometry: Geometry,
    needs_grad_images: bool,
    needs_grad_geometry: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Returns the gradients of `images`, and of the matrices or the `(B, h, w, 2)` positions."""
    block_count, grad_images, grad_geometry = _count_blocks(grad_output), None, None
    if needs_grad_geometry and isinstance(geometry, MeshAttributes):
        grad_geometry = geometry.attributes.new_empty((len(images), *grad_output.shape[-2:], 2))
    elif needs_grad_geometry and isinstance(geometry, Tensor):
        grad_geometry = geometry.new_empty((len(images), block_count, 2, 3))

    def run_pass(sums: Tensor | None, scales: Tensor | None) -> None:
        gradients = grad_geometry, sums, scales
        _launch_warp(warp_backward_kernel, images, grad_output, geometry, *gradients)

    if needs_grad_images:
        grad_images = compute_sums(run_pass, images, images.shape, 4 * _BLOCK * block_count)
    else:
        run_pass(None, None)
    if grad_geometry is not None and isinstance(geometry, Tensor):
        return grad_images, grad_geometry.sum(1)
    return grad_images, grad_geometry
