"""Interpolates vertex attributes, one run of pixels with the same triangle at a time."""

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import convert_optional, fill_zeros
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    get_pointer,
    kernel,
    multiply_add,
    subroutine,
)
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import MeshAttributes

MeshArrays = tuple[Array, ...]
"""The fields of a `MeshAttributes`."""


def convert_mesh(mesh: MeshAttributes) -> MeshArrays:
    return tuple(view_as_array(tensor) for tensor in mesh)


@subroutine
def find_run_end(indices: Pointer, start: int, count: int) -> int:
    """Returns the first position after `start` whose triangle differs, or `count`."""
    stop = start + 1
    while stop < count and indices[stop] == indices[start]:
        stop += 1
    return stop


@subroutine
def _select_mesh(mesh: MeshArrays, image: int) -> tuple[Array, Array, Pointer, Pointer]:
    """Returns one image's attributes and triangles, and pointers to its indices and weights."""
    attributes, index = mesh[0][image % len(mesh[0])], image % len(mesh[2])
    return attributes, mesh[1], get_pointer(mesh[2][index]), get_pointer(mesh[3][index])


@subroutine
def interpolate_pixels(
    mesh: MeshArrays, image: int, first: int, count: int, out: Pointer, strides: tuple[int, int]
) -> None:
    """Interpolates `count` pixels of `image`, starting at flat index `first`.

    `out` has the (pixel, channel) `strides`. Pixels with no triangle are not written.
    """
    attributes, triangles, indices, weights = _select_mesh(mesh, image)
    indices, weights, channels, start = indices + first, weights + 3 * first, attributes.shape[1], 0
    while start < count:
        stop = find_run_end(indices, start, count)
        for channel in range(channels if indices[start] >= 0 else 0):
            target, values = out + channel * strides[1], get_pointer(attributes) + channel
            corners = get_pointer(triangles) + 3 * indices[start]
            a, b = values[corners[0] * channels], values[corners[1] * channels]
            c = values[corners[2] * channels]
            for i in range(start, stop):
                value = multiply_add(b, weights[3 * i + 1], a * weights[3 * i])
                target[i * strides[0]] = multiply_add(c, weights[3 * i + 2], value)
        start = stop


@kernel
def _interpolate(tasks: Array, mesh: MeshArrays, out: Array) -> None:
    _, height, width, channels = out.shape
    for image in claim_tasks(tasks):
        fill_zeros(get_pointer(out[image]), height * width * channels)
        interpolate_pixels(mesh, image, 0, height * width, get_pointer(out[image]), (channels, 1))


@subroutine
def _backpropagate_image(
    grad_output: Pointer, mesh: MeshArrays, image: int, grad_attributes: Array, grad_weights: Array
) -> None:
    attributes, triangles, indices, weights = _select_mesh(mesh, image)
    channels, count, start = attributes.shape[1], mesh[2][0].size, 0
    grad_pixels = get_pointer(grad_weights)
    fill_zeros(grad_pixels, grad_weights.size)
    while start < count:
        stop = find_run_end(indices, start, count)
        for channel in range(channels if indices[start] >= 0 else 0):
            corners, grads = triangles[indices[start]], grad_output + channel
            if len(grad_attributes):
                grad_a = grad_b = grad_c = 0.0
                for i in range(start, stop):
                    grad_a += grads[i * channels] * weights[3 * i]
                    grad_b += grads[i * channels] * weights[3 * i + 1]
                    grad_c += grads[i * channels] * weights[3 * i + 2]
                for corner, total in enumerate((grad_a, grad_b, grad_c)):
                    grad_attributes[corners[corner], channel] += total
            if len(grad_weights):
                a, b = attributes[corners[0], channel], attributes[corners[1], channel]
                c = attributes[corners[2], channel]
                for i in range(start, stop):
                    grad = grads[i * channels]
                    grad_pixels[3 * i] += grad * a
                    grad_pixels[3 * i + 1] += grad * b
                    grad_pixels[3 * i + 2] += grad * c
        start = stop


@kernel
def _interpolate_backward(
    tasks: Array, grad_output: Array, mesh: MeshArrays, grad_attributes: Array, grad_weights: Array
) -> None:
    for image in claim_tasks(tasks):
        gradients = grad_attributes[image], grad_weights[image]
        _backpropagate_image(get_pointer(grad_output[image]), mesh, image, *gradients)


def interpolate(mesh: MeshAttributes, out: Tensor) -> None:
    """Fills `(B, H, W, C)` `out`."""
    arrays, target = convert_mesh(mesh), view_as_array(out)
    run_parallel(lambda tasks: _interpolate(tasks, arrays, target), len(out), target.size)


def interpolate_backward(
    grad_output: Tensor, mesh: MeshAttributes, needs_grad_attributes: bool, needs_grad_weights: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Returns the `(B, V, C)` gradient of the attributes and that of the `(B, H, W, 3)` weights."""
    arrays, grad, dtype = convert_mesh(mesh), view_as_array(grad_output), grad_output.dtype
    _, vertex_count, channels = arrays[0].shape
    sums = np.zeros((len(grad), vertex_count if needs_grad_attributes else 0, channels))
    grad_weights = (
        allocate_output(grad_output, (*grad.shape[:3], 3), dtype) if needs_grad_weights else None
    )
    arguments = grad, arrays, sums, convert_optional(grad_weights, (len(grad), 0, 0, 0), grad.dtype)
    run_parallel(lambda tasks: _interpolate_backward(tasks, *arguments), len(grad), grad.size)
    return torch.from_numpy(sums).to(dtype) if needs_grad_attributes else None, grad_weights
