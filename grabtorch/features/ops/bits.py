"""The ops for soft bit planes and their gradients."""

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
)
from grabtorch._core.op_registry import register
from grabtorch.features import definition
from grabtorch.features.arguments import CodeArguments
from grabtorch.features.ops.box_sum import backpropagate_box_sum
from grabtorch.features.ops.kernel_args import build_stencils
from grabtorch.kernels import get_backend
from grabtorch.kernels.memory import allocate_output


def _allocate_bits(code: CodeArguments) -> Tensor:
    batch_size, height, width = code.images.shape
    shape = (batch_size, code.thresholds.shape[0], 8, height, width)
    return allocate_output(code.images, shape, code.images.dtype)


def _allocate_gradients(grad: Tensor, needs: Sequence[bool], _: Tensor, code: CodeArguments) -> Any:
    return allocate_needed(needs, (grad, code.images.shape), (grad, (4, grad.shape[1])))


@register(fake=_allocate_gradients)
def compute_bit_gradients(
    grad_output: Tensor, needs: Sequence[bool], bits: Tensor, code: CodeArguments
) -> tuple[MaskedGradient, MaskedGradient]:
    """Returns the gradient of the images, and `parameters` as in `SoftGradients`."""
    if grad_output.numel() == 0:
        return _allocate_gradients(grad_output, needs, bits, code)
    backend, images, grad = get_backend(bits), code.images.contiguous(), grad_output.contiguous()
    grad_images: Any = None
    parameters = []
    for stencil in build_stencils(code):
        blurred, part = backend.compute_bit_gradients(images, stencil, bits, grad, needs)
        parameters.append(part)
        if blurred is not None:
            term = backpropagate_box_sum(blurred, stencil.window)
            grad_images = term if grad_images is None else grad_images.add_(term)
    return grad_images, torch.cat(parameters, 1) if needs[1] else None  # type: ignore[return-value]


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output, *inputs[:5])
    ctx.settings = inputs[5:]


def _run_definition(*fields: Any) -> Tensor:
    return definition.compute_soft_bits(CodeArguments(*fields))


def _compute_backward(ctx: Any, grad_output: Tensor) -> Gradients:
    bits, *tensors = ctx.saved_tensors
    code, needs = CodeArguments(*tensors, *ctx.settings), ctx.needs_input_grad
    if needs_definition(grad_output):
        return differentiate_definition(_run_definition, code, needs, grad_output)
    grad_images, rows = compute_bit_gradients(grad_output, [needs[0], any(needs[1:])], bits, code)
    gradients: list[Tensor | None] = [grad_images, *[None] * (len(code) - 1)]
    for index, row in ((1, slice(0, 2)), (3, 2), (4, 3)):  # scales, thresholds and temperatures
        if needs[index]:
            gradients[index] = rows[row].t().to(tensors[index].device)
    return tuple(gradients)


@register(fake=_allocate_bits, autograd=(_save_context, _compute_backward))
def compute_soft_bits(code: CodeArguments) -> Tensor:
    """As `definition.compute_soft_bits`, with no `scale_map`, on a device that has kernels."""
    output, images = _allocate_bits(code), code.images.contiguous()
    for stencil in build_stencils(code) if output.numel() else []:
        get_backend(images).compute_soft_bits(images, stencil, output)
    return output
