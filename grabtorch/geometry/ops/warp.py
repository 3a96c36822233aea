"""The ops for affine and piecewise affine warps of `(B, [C,] H, W)` images, with gradients."""

from collections.abc import Sequence
from typing import Any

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
from grabtorch.geometry import definition
from grabtorch.geometry.ops.raster import compute_mesh_gradients
from grabtorch.geometry.validation import check_source_mesh
from grabtorch.kernels import get_backend
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import MeshAttributes


def _allocate_affine_gradients(_: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Any:
    return allocate_needed(needs, *((x, x.shape) for x in inputs))


@register(fake=_allocate_affine_gradients)
def warp_by_matrices_backward(
    grad_output: Tensor, needs: Sequence[bool], images: Tensor, matrices: Tensor
) -> tuple[MaskedGradient, MaskedGradient]:
    """Returns the gradients of `images` and `matrices`."""
    if grad_output.numel() == 0:
        return _allocate_affine_gradients(grad_output, needs, images, matrices)
    return get_backend(images).warp_images_backward(
        grad_output.contiguous(), images.contiguous(), matrices.contiguous(), *needs
    )


def _backpropagate_affine_warp(ctx: Any, grad_output: Tensor) -> Gradients:
    needs = (*ctx.needs_input_grad[:2], False)  # images, matrices, size
    if needs_definition(grad_output):
        inputs = (*ctx.saved_tensors, grad_output.shape[-2:])
        return differentiate_definition(definition.warp_affine, inputs, needs, grad_output)
    return *warp_by_matrices_backward(grad_output, needs[:2], *ctx.saved_tensors), None


def _allocate_affine_warp(images: Tensor, _: Tensor, size: Sequence[int]) -> Tensor:
    return allocate_output(images, (*images.shape[:-2], *size), images.dtype)


@register(
    fake=_allocate_affine_warp,
    per_image=["images", "matrices"],
    autograd=(save_inputs, _backpropagate_affine_warp),
)
def warp_by_matrices(images: Tensor, matrices: Tensor, size: Sequence[int]) -> Tensor:
    out = _allocate_affine_warp(images, matrices, size)
    if out.numel():
        get_backend(images).warp_images(images.contiguous(), matrices.contiguous(), out)
    return out


def _allocate_sampling_gradients(
    grad_output: Tensor, needs: Sequence[bool], images: Tensor, mesh: MeshAttributes
) -> Any:
    positions_shape = (images.shape[0], *grad_output.shape[-2:], 2)
    return allocate_needed(needs, (images, images.shape), (mesh.attributes, positions_shape))


@register(fake=_allocate_sampling_gradients)
def warp_by_mesh_backward(
    grad_output: Tensor, needs: Sequence[bool], images: Tensor, mesh: MeshAttributes
) -> tuple[MaskedGradient, MaskedGradient]:
    """Returns the gradients of `images` and of the `(B, h, w, 2)` sampling positions."""
    if grad_output.numel() == 0:
        return _allocate_sampling_gradients(grad_output, needs, images, mesh)
    return get_backend(images).warp_images_backward(
        grad_output.contiguous(), images.contiguous(), mesh.make_contiguous(), *needs
    )


def _backpropagate_mesh_warp(ctx: Any, grad_output: Tensor) -> Gradients:
    inputs, needs_grad = ctx.saved_tensors, ctx.needs_input_grad
    if needs_definition(grad_output):
        return differentiate_definition(definition.warp_mesh, inputs, needs_grad, grad_output)
    (images, *fields), (needs_images, *needs_mesh) = inputs, needs_grad
    mesh, needs = MeshAttributes(*fields), [needs_images, any(needs_mesh)]
    grad_images, grad_positions = warp_by_mesh_backward(grad_output, needs, images, mesh)
    if grad_positions is None:
        return grad_images, None, None, None, None
    return grad_images, *compute_mesh_gradients(grad_positions, mesh, needs_mesh)


def _allocate_mesh_warp(images: Tensor, mesh: MeshAttributes) -> Tensor:
    return allocate_output(images, (*images.shape[:-2], *mesh.indices.shape[1:]), images.dtype)


@register(fake=_allocate_mesh_warp, autograd=(save_inputs, _backpropagate_mesh_warp))
def warp_by_mesh(images: Tensor, mesh: MeshAttributes) -> Tensor:
    check_source_mesh(mesh)
    out = _allocate_mesh_warp(images, mesh)
    if out.numel():
        get_backend(images).warp_images(images.contiguous(), mesh.make_contiguous(), out)
    return out
