"""Selects between an operator's kernels and its tensor-op definition, in both passes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from grabtorch._core.op_registry import is_batched_gradient, is_func_transform_active

Gradients = tuple[Tensor | None, ...]
MaskedGradient = Tensor
"""A result of a backward op. It is None if not needed, as in `aten.convolution_backward`."""


def needs_definition(*grad_outputs: Tensor | None) -> bool:
    """Returns whether this backward pass is itself differentiated or batched."""
    if torch.is_grad_enabled() or is_func_transform_active():
        return True
    return any(grad is not None and is_batched_gradient(grad) for grad in grad_outputs)


def differentiate_definition(
    definition: Callable[..., Tensor | tuple[Tensor, ...]],
    inputs: Sequence[Any],
    needs_input_grad: Sequence[bool],
    *grad_outputs: Tensor | None,
) -> Gradients:
    """Returns the gradients of `definition(*inputs)`, with None where none is needed."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that inputs that depend on each other still get partial derivatives.
        inputs = [x.view_as(x) if n else x for x, n in zip(inputs, needs_input_grad, strict=True)]
        result = definition(*inputs)
    outputs = result if isinstance(result, tuple) else (result,)
    gradients = torch.autograd.grad(
        [x for x, grad in zip(outputs, grad_outputs, strict=True) if grad is not None],
        list(itertools.compress(inputs, needs_input_grad)),
        [grad for grad in grad_outputs if grad is not None],
        create_graph=create_graph,
    )
    remaining = iter(gradients)
    return tuple(next(remaining) if is_needed else None for is_needed in needs_input_grad)


def allocate_needed(needs: Sequence[bool], *layouts: tuple[Tensor, Sequence[int]]) -> Any:
    """Returns `tensor.new_zeros(shape)` for each layout whose flag is set, else None."""
    pairs = zip(needs, layouts, strict=True)
    return tuple(tensor.new_zeros(shape) if flag else None for flag, (tensor, shape) in pairs)


def save_inputs(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    """A `setup_context` that saves an op's tensor inputs."""
    ctx.save_for_backward(*(x for x in inputs if isinstance(x, Tensor)))
