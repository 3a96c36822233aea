"""The ops for rasterization and interpolation, and their gradients. `scan` defines both."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from grabtorch._core.gradients import (
    Gradients,
    MaskedGradient,
    allocate_needed,
    differentiate_definition,
    needs_definition,
    save_inputs,
)
from grabtorch._core.op_registry import register
from grabtorch.geometry import scan
from grabtorch.geometry.validation import check_mesh, check_mesh_attributes
from grabtorch.kernels import get_backend
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import MeshAttributes


@register(fake=lambda vertices, *_: vertices.new_empty(vertices.shape))
def rasterize_mesh_backward(
    vertices: Tensor,
    triangles: Tensor,
    indices: Tensor,
    grad_weights: Tensor | None,
    grad_depth: Tensor | None,
) -> Tensor:
    if vertices.shape[-1] == 2:  # the depth of a 2D mesh is constant
        grad_depth = None
    if vertices.numel() == 0 or (grad_weights is None and grad_depth is None):
        return vertices.new_zeros(vertices.shape)
    inputs = (vertices, triangles, indices, grad_weights, grad_depth)
    tensors = [x if x is None else x.contiguous() for x in inputs]
    return get_backend(vertices).rasterize_backward(*tensors)


def _save_mesh(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:2], output[0])


def _backpropagate_rasterize(ctx: Any, _: None, *grad_outputs: Tensor | None) -> Gradients:
    if all(grad is None for grad in grad_outputs):
        return None, None, None
    if not needs_definition(*grad_outputs):
        return rasterize_mesh_backward(*ctx.saved_tensors, *grad_outputs), None, None
    definition, needs = scan.compute_weights_and_depth, (True, False, False)
    return differentiate_definition(definition, ctx.saved_tensors, needs, *grad_outputs)


def _allocate_fragments(
    vertices: Tensor, triangles: Tensor, size: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    shape = (vertices.shape[0], *size)
    weights, depth = (
        allocate_output(vertices, (*shape, *last), vertices.dtype) for last in ([3], [])
    )
    return allocate_output(vertices, shape, torch.int64), weights, depth


@register(
    fake=_allocate_fragments,
    per_image=["vertices"],
    autograd=(_save_mesh, _backpropagate_rasterize),
)
def rasterize_mesh(
    vertices: Tensor, triangles: Tensor, size: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    check_mesh(vertices, triangles)
    backend = get_backend(vertices)
    if backend is None:
        indices = scan.find_nearest_triangles(vertices, triangles, *size)
        return indices, *scan.compute_weights_and_depth(vertices, triangles, indices)
    out = _allocate_fragments(vertices, triangles, size)
    if len(vertices):
        backend.rasterize(vertices.contiguous(), triangles.contiguous(), out)
    return out


def _allocate_mesh_gradients(grad: Tensor, needs: Sequence[bool], mesh: MeshAttributes) -> Any:
    attributes_shape = (grad.shape[0], *mesh.attributes.shape[1:])
    return allocate_needed(needs, (grad, attributes_shape), (grad, (*grad.shape[:-1], 3)))


@register(fake=_allocate_mesh_gradients)
def interpolate_mesh_backward(
    grad_output: Tensor, needs: Sequence[bool], mesh: MeshAttributes
) -> tuple[MaskedGradient, MaskedGradient]:
    """Returns the gradients of the attributes and the weights, one for each image."""
    if grad_output.numel() == 0:
        return _allocate_mesh_gradients(grad_output, needs, mesh)
    backend = get_backend(grad_output)
    return backend.interpolate_backward(grad_output.contiguous(), mesh.make_contiguous(), *needs)


def compute_mesh_gradients(grad: Tensor, mesh: MeshAttributes, needs: Sequence[bool]) -> Gradients:
    """Returns a gradient for each field of `mesh`. Autograd sums those of shared fields."""
    grad_attributes, grad_weights = interpolate_mesh_backward(grad, [needs[0], needs[3]], mesh)
    return grad_attributes, None, None, grad_weights


def _backpropagate_interpolate(ctx: Any, grad_output: Tensor) -> Gradients:
    mesh, needs = MeshAttributes(*ctx.saved_tensors), ctx.needs_input_grad
    if needs_definition(grad_output):
        return differentiate_definition(scan.interpolate_attributes, mesh, needs, grad_output)
    return compute_mesh_gradients(grad_output, mesh, needs)


def _allocate_interpolated(mesh: MeshAttributes) -> Tensor:
    shape = (*mesh.indices.shape, mesh.attributes.shape[-1])
    return allocate_output(mesh.attributes, shape, mesh.attributes.dtype)


@register(fake=_allocate_interpolated, autograd=(save_inputs, _backpropagate_interpolate))
def interpolate_mesh(mesh: MeshAttributes) -> Tensor:
    check_mesh_attributes(mesh)
    out = _allocate_interpolated(mesh)
    if out.numel():
        get_backend(out).interpolate(mesh.make_contiguous(), out)
    return out
