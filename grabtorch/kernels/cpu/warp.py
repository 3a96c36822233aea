"""Affine and piecewise affine warps, and their gradients, one output row at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import fill_zeros
from grabtorch.kernels.cpu.interpolation import MeshArrays, convert_mesh, interpolate_pixels
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    fast_kernel,
    get_pointer,
    kernel,
    multiply_add,
    subroutine,
)
from grabtorch.kernels.cpu.simd import add_pair, copy_pair
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.cpu.transforms import invert_matrices
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import Geometry, MeshAttributes

_SCATTER_STEP = 4

Scratch = tuple[Any, ...]
"""Pointers to one row's `(2, w)` positions, the `(w,)` offsets of their upper left pixels, the
`(2, w)` fractions past those and the `(2, w, 2)` upper and lower pairs of pixels; and then `w`."""


@fast_kernel
def _warp_integers(
    tasks: Array, images: Array, inverses: Array, integers: Array, floats: Array, out: Array
) -> None:
    _, channels, height, width = images.shape
    rows, columns = out.shape[2:]
    next_column, next_row = min(width - 1, 1), min(height - 1, 1) * width
    last_x, last_y = np.float32(width - 1), np.float32(height - 1)
    offsets, fraction_x = get_pointer(integers), get_pointer(floats)
    pairs, fraction_y = offsets + columns, fraction_x + columns
    for image in claim_tasks(tasks):
        matrix = inverses[image]
        step_x, step_y = np.float32(matrix[0, 0]), np.float32(matrix[1, 0])
        for row in range(rows):
            start_x = np.float32(matrix[0, 1] * row + matrix[0, 2])
            start_y = np.float32(matrix[1, 1] * row + matrix[1, 2])
            # A separate loop, since this one is vectorized and the gather below is not.
            for i in range(columns):
                x = min(max(start_x + step_x * np.float32(np.int32(i)), np.float32(0)), last_x)
                y = min(max(start_y + step_y * np.float32(np.int32(i)), np.float32(0)), last_y)
                # Clamped again as integers, so that a NaN position stays in bounds.
                left = np.int32(max(min(np.int32(x), np.int32(width - 2)), np.int32(0)))
                top = np.int32(max(min(np.int32(y), np.int32(height - 2)), np.int32(0)))
                offsets[i] = top * np.int32(width) + left
                fraction_x[i], fraction_y[i] = x - np.float32(left), y - np.float32(top)
            for channel in range(channels):
                source = get_pointer(images[image, channel])
                target = get_pointer(out[image, channel, row])
                for i in range(columns):
                    near = source + offsets[i]
                    pairs[i] = near[0] | near[next_column] << 16
                    pairs[columns + i] = near[next_row] | near[next_row + next_column] << 16
                for i in range(columns):
                    upper = _lerp_packed(pairs[i], fraction_x[i])
                    lower = _lerp_packed(pairs[columns + i], fraction_x[i])
                    target[i] = np.int32(np.rint(upper + fraction_y[i] * (lower - upper)))


@fast_kernel
def _lerp_packed(pair: int, fraction: float) -> float:
    """Interpolates between the lower and the upper 16 bits of `pair`."""
    first, second = np.float32(np.int32(pair & 65535)), np.float32(np.int32(pair >> 16 & 65535))
    return first + fraction * (second - first)  # type: ignore[return-value]


@subroutine
def _locate_scratch(arrays: tuple[Array, ...]) -> Scratch:
    positions, offsets, fractions, pairs = arrays
    pointers = get_pointer(positions), get_pointer(offsets), get_pointer(fractions)
    return (*pointers, get_pointer(pairs), len(offsets))


@subroutine
def _locate_axis(position: Any, length: int, fractions: Pointer) -> tuple[Any, Any]:
    """Returns the pixel before `position` and the fraction past it, in the type of `fractions`.

    The round trip through [-1, 1] is `grid_sample`'s, so that results round as the definition's do.
    """
    one, pixel_size = cast_like(fractions, 1), cast_like(fractions, 2 / length)
    zero, origin = cast_like(fractions, 0), pixel_size / (one + one) - one
    normalized = multiply_add(cast_like(fractions, position), pixel_size, origin)
    x = multiply_add(normalized + one, cast_like(fractions, length / 2), cast_like(fractions, -0.5))
    x = min(x if x > 0 else zero, cast_like(fractions, length - 1))  # NaN becomes 0
    first = np.int32(min(np.int32(x), np.int32(max(length - 2, 0))))
    return first, x - cast_like(fractions, first)


@subroutine
def _locate_row(
    inverses: Array | None, mesh: MeshArrays | None, image: int, row: int, size: tuple, out: Scratch
) -> None:
    """Fills `out` from `inverses` or from `mesh`. A pixel with no triangle gets offset -1."""
    positions, offsets, fraction_x, _, columns = out
    fraction_y = fraction_x + columns
    if inverses is not None:
        matrix, y = inverses[image], cast_like(inverses, row)
        start_x, start_y = y * matrix[0, 1] + matrix[0, 2], y * matrix[1, 1] + matrix[1, 2]
        step_x, step_y = matrix[0, 0], matrix[1, 0]
        for i in range(columns):
            x = cast_like(positions, np.int32(i))
            positions[i], positions[columns + i] = start_x + x * step_x, start_y + x * step_y
    if mesh is not None:
        interpolate_pixels(mesh, image, row * columns, columns, positions, (1, columns))
    for i in range(columns):
        left, fraction_x[i] = _locate_axis(positions[i], size[1], fraction_x)
        top, fraction_y[i] = _locate_axis(positions[columns + i], size[0], fraction_y)
        offsets[i] = top * np.int32(size[1]) + left
    if mesh is not None:
        indices = get_pointer(mesh[2][image % len(mesh[2]), row])
        for i in range(columns):
            offsets[i] = offsets[i] if indices[i] >= 0 else -1


@subroutine
def _gather_pairs(plane: Array, scratch: Scratch) -> None:
    """Copies the upper and lower pair of pixels at each offset to `scratch`: 0 at offset -1."""
    (height, width), (_, offsets, _, upper, columns) = plane.shape, scratch
    next_row, lower = min(height - 1, 1) * width, upper + 2 * columns
    for i in range(columns):
        near = get_pointer(plane) + offsets[i]
        if offsets[i] < 0:
            upper[2 * i] = upper[2 * i + 1] = lower[2 * i] = lower[2 * i + 1] = 0
        elif width > 1:
            copy_pair(upper + 2 * i, near)
            copy_pair(lower + 2 * i, near + next_row)
        else:
            upper[2 * i] = upper[2 * i + 1] = near[0]
            lower[2 * i] = lower[2 * i + 1] = near[next_row]


@kernel
def _warp(
    tasks: Array, images: Array, inverses: Array | None, mesh: Any, buffers: tuple, out: Array
) -> None:
    scratch = _locate_scratch(buffers)
    _, _, fractions, upper_pairs, columns = scratch
    lower_pairs = upper_pairs + 2 * columns
    one, is_integer = cast_like(fractions, 1), cast_like(out, 0.5) == 0
    for image in claim_tasks(tasks):
        for row in range(out.shape[2]):
            _locate_row(inverses, mesh, image, row, images.shape[2:], scratch)
            for channel in range(images.shape[1]):
                _gather_pairs(images[image, channel], scratch)
                target = get_pointer(out[image, channel, row])
                for i in range(columns):
                    right, lower = fractions[i], fractions[columns + i]
                    left, upper = one - right, one - lower
                    value = cast_like(fractions, upper_pairs[2 * i]) * (upper * left)
                    value = multiply_add(upper * right, upper_pairs[2 * i + 1], value)
                    value = multiply_add(lower * left, lower_pairs[2 * i], value)
                    value = multiply_add(lower * right, lower_pairs[2 * i + 1], value)
                    target[i] = np.rint(value) if is_integer else value


@subroutine
def _scatter_row(grad_row: Pointer, scratch: Scratch, grad_plane: Array) -> None:
    """Adds each pixel of `grad_row` to the four pixels of `grad_plane` that it sampled."""
    height, width = grad_plane.shape
    _, offsets, fraction_x, upper, columns = scratch
    fraction_y, lower = fraction_x + columns, upper + 2 * columns
    next_row = min(height - 1, 1) * width
    for i in range(columns):
        grad_lower = grad_row[i] * fraction_y[i]
        grad_upper = grad_row[i] - grad_lower
        upper_right, lower_right = grad_upper * fraction_x[i], grad_lower * fraction_x[i]
        upper[2 * i], upper[2 * i + 1] = grad_upper - upper_right, upper_right
        lower[2 * i], lower[2 * i + 1] = grad_lower - lower_right, lower_right
    # Consecutive pixels add to the same memory, so each would wait for the previous store.
    for phase in range(_SCATTER_STEP):
        for step in range((columns - phase + _SCATTER_STEP - 1) // _SCATTER_STEP):
            i = phase + step * _SCATTER_STEP
            near = get_pointer(grad_plane) + offsets[i]
            if offsets[i] < 0:
                continue
            if width > 1:
                add_pair(near, upper + 2 * i)
                add_pair(near + next_row, lower + 2 * i)
            else:  # the fraction in x is 0
                near[0] += upper[2 * i]
                near[next_row] += lower[2 * i]


@subroutine
def _differentiate_row(grad_row: Pointer, plane: Array, scratch: Scratch, out: Pointer) -> None:
    """Adds one channel's gradient to `out`, that of a row's `(w, 2)` positions."""
    _gather_pairs(plane, scratch)
    (height, width), (positions, _, _, upper, columns) = plane.shape, scratch
    lower = upper + 2 * columns
    for i in range(columns):
        left, fraction_x = _locate_axis(positions[i], width, upper)
        top, fraction_y = _locate_axis(positions[columns + i], height, upper)
        upper_dx, left_dy = upper[2 * i + 1] - upper[2 * i], lower[2 * i] - upper[2 * i]
        cross = lower[2 * i + 1] - lower[2 * i] - upper_dx
        # A position that was clamped to the edge has no gradient.
        if 0 < cast_like(upper, left) + fraction_x < cast_like(upper, width - 1):
            out[2 * i] += grad_row[i] * (upper_dx + fraction_y * cross)
        if 0 < cast_like(upper, top) + fraction_y < cast_like(upper, height - 1):
            out[2 * i + 1] += grad_row[i] * (left_dy + fraction_x * cross)


@fast_kernel
def _accumulate_matrix_gradient(
    inverse: Array, positions: Array, grad_positions: Array, grad_matrix: Array
) -> None:
    """Adds a row's gradient. A change `d` of the matrix moves a position `p` by `-inverse d p`."""
    x, y, grads = get_pointer(positions[0]), get_pointer(positions[1]), get_pointer(grad_positions)
    for axis in range(2):
        weight_x, weight_y = -np.float64(inverse[0, axis]), -np.float64(inverse[1, axis])
        moment_x = moment_y = total = 0.0
        for i in range(positions.shape[1]):
            grad = weight_x * grads[2 * i] + weight_y * grads[2 * i + 1]
            moment_x, moment_y = moment_x + grad * x[i], moment_y + grad * y[i]
            total += grad
        grad_matrix[axis, 0] += moment_x
        grad_matrix[axis, 1] += moment_y
        grad_matrix[axis, 2] += total


@kernel
def _warp_backward(
    tasks: Array,
    grad_output: Array,
    images: Array,
    inverses: Array | None,
    mesh: MeshArrays | None,
    buffers: tuple[Array, ...],
    gradients: tuple[Array, Array, Array],
) -> None:
    """`grad_geometry` is that of the matrices, or of the `(B, h, w, 2)` positions for a `mesh`."""
    (_, channels, rows, columns), scratch = grad_output.shape, _locate_scratch(buffers)
    grad_row_positions, grad_images, grad_geometry = gradients
    for image in claim_tasks(tasks):
        fill_zeros(get_pointer(grad_images[image]), grad_images[image].size)
        for row in range(rows):
            _locate_row(inverses, mesh, image, row, images.shape[2:], scratch)
            for channel in range(grad_images.shape[1]):
                grad_row = get_pointer(grad_output[image, channel, row])
                _scatter_row(grad_row, scratch, grad_images[image, channel])
            if grad_geometry.size == 0:
                continue
            grad_positions = get_pointer(grad_row_positions)
            if mesh is not None:
                grad_positions = get_pointer(grad_geometry[image, row])
            fill_zeros(grad_positions, 2 * columns)
            for channel in range(channels):
                grad_row = get_pointer(grad_output[image, channel, row])
                _differentiate_row(grad_row, images[image, channel], scratch, grad_positions)
            if inverses is not None:
                _accumulate_matrix_gradient(
                    inverses[image], buffers[0], grad_row_positions, grad_geometry[image]
                )


def _allocate_buffers(images: Array, inverses: Array | None, mesh: Any, columns: int) -> tuple:
    positions = np.zeros((2, columns), (mesh[0] if inverses is None else inverses).dtype)
    fractions = np.empty((2, columns), np.float64 if images.dtype == np.float64 else np.float32)
    pairs = np.empty((2, columns, 2), images.dtype)
    return positions, np.empty(columns, np.int32), fractions, pairs


def _convert_geometry(geometry: Geometry) -> tuple[Any, Any]:
    """Returns the kernels' `inverses` and `mesh`. Raises if a matrix has no finite inverse."""
    if isinstance(geometry, MeshAttributes):
        return None, convert_mesh(geometry)
    inverses = np.empty_like(matrices := view_as_array(geometry))
    if invert_matrices(matrices, inverses):
        return inverses, None
    index = np.argwhere(~np.isfinite(inverses))[0].tolist()
    raise ValueError(f"matrices must be finite and invertible, at index {index}")


def _convert_images(images: Tensor) -> Array:
    """Returns `images` as a `(B, C, H, W)` array."""
    array = view_as_array(images)
    return array if array.ndim == 4 else array.reshape(len(array), 1, *array.shape[1:])


def warp_images(images: Tensor, geometry: Geometry, out: Tensor) -> None:
    """Fills `(B, [C,] h, w)` `out`."""
    source, target, columns = _convert_images(images), _convert_images(out), out.shape[-1]
    inverses, mesh = _convert_geometry(geometry)
    is_packed = mesh is None and not images.is_floating_point()

    def run_tasks(tasks: Array) -> None:
        if is_packed:
            scratch = np.empty(3 * columns, np.int32), np.empty((2, columns), np.float32)
            _warp_integers(tasks, source, inverses.astype(np.float64), *scratch, target)
        else:
            buffers = _allocate_buffers(source, inverses, mesh, columns)
            _warp(tasks, source, inverses, mesh, buffers, target)

    run_parallel(run_tasks, len(source), (2 if is_packed else 3) * target.size)


def warp_images_backward(
    grad_output: Tensor,
    images: Tensor,
    geometry: Geometry,
    needs_grad_images: bool,
    needs_grad_geometry: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Returns the gradients of `images`, and of the matrices or the `(B, h, w, 2)` positions."""
    grad, source = _convert_images(grad_output), _convert_images(images)
    inverses, mesh = _convert_geometry(geometry)
    grad_images = allocate_output(images, images.shape, images.dtype) if needs_grad_images else None
    grad_planes = source[:, :0].copy() if grad_images is None else _convert_images(grad_images)
    if isinstance(geometry, MeshAttributes):
        shape = (len(grad), grad.shape[2] * needs_grad_geometry, grad.shape[3], 2)
        dtype = geometry.attributes.dtype
        sums = allocate_output(images, shape, dtype).numpy()
    else:
        sums, dtype = np.zeros((len(grad), 2 * needs_grad_geometry, 3)), geometry.dtype

    def run_tasks(tasks: Array) -> None:
        buffers = _allocate_buffers(source, inverses, mesh, grad.shape[3])
        gradients = np.empty_like(buffers[0]), grad_planes, sums
        _warp_backward(tasks, grad, source, inverses, mesh, buffers, gradients)

    run_parallel(run_tasks, len(source), 4 * grad.size)
    return grad_images, torch.from_numpy(sums).to(dtype) if needs_grad_geometry else None
