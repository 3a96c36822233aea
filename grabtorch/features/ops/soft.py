"""The ops for soft histograms and their gradients."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from grabtorch import kernels
from grabtorch._core.gradients import (
    MaskedGradient,
    allocate_needed,
    differentiate_definition,
    needs_definition,
)
from grabtorch._core.op_registry import is_func_transform_active, register
from grabtorch.features import definition
from grabtorch.features.arguments import CodeArguments, PoolingArguments
from grabtorch.features.ops.box_sum import backpropagate_box_sum
from grabtorch.features.ops.hard import allocate_histograms
from grabtorch.features.ops.kernel_args import build_pooling, build_stencils
from grabtorch.features.scales import check_scale_map
from grabtorch.kernels import get_backend
from grabtorch.kernels.specs import SoftNeeds, SoftOutput

_FIELDS = (*CodeArguments._fields, *PoolingArguments._fields)
_PARAMETER_ROWS: dict[str, slice | int] = {
    "scales": slice(0, 2),
    "thresholds": 2,
    "temperatures": 3,
}


def dispatch_soft_histograms(code: CodeArguments, pooling: PoolingArguments) -> Tensor:
    """Returns the (B, S, R, bins) soft histograms of float images, from a kernel if possible."""
    has_kernel = code.images.is_meta or kernels.has_kernels(code.images.device.type)
    if has_kernel and not is_func_transform_active():
        return compute_soft_histograms(code, pooling)[0]
    if code.scale_map is not None and code.scale_map.is_cpu and not torch.compiler.is_compiling():
        check_scale_map(torch.func.debug_unwrap(code.scale_map))
    return definition.compute_soft_histograms(code, pooling)


def _allocate_output(code: CodeArguments, pooling: PoolingArguments) -> tuple[Tensor, Tensor]:
    histograms = allocate_histograms(code, pooling)
    return histograms, histograms.new_empty(histograms.shape[:3])


def _allocate_gradients(grad_output: Tensor, needs: Sequence[bool], images: Tensor) -> Any:
    shapes = (images.shape, (4, grad_output.shape[1]), (*images.shape, 2), images.shape)
    return allocate_needed(needs, *((images, shape) for shape in shapes))


@register(fake=lambda grad, needs, _, code, __: _allocate_gradients(grad, needs, code.images))
def compute_soft_gradients(
    grad_output: Tensor,
    needs: Sequence[bool],
    output: SoftOutput,
    code: CodeArguments,
    pooling: PoolingArguments,
) -> tuple[MaskedGradient, MaskedGradient, MaskedGradient, MaskedGradient]:
    """Returns the fields of `SoftGradients`, for all scales and before the blur."""
    if grad_output.numel() == 0:
        return _allocate_gradients(grad_output, needs, code.images)
    backend, images = get_backend(code.images), code.images.contiguous()
    arguments = build_pooling(images, pooling), output, grad_output.contiguous(), SoftNeeds(*needs)
    totals: Any = (None,) * len(needs)
    for stencil in build_stencils(code):
        part = backend.compute_soft_gradients(images, stencil, *arguments)
        if part.blurred is not None:
            part = part._replace(blurred=backpropagate_box_sum(part.blurred, stencil.window))
        totals = tuple(map(_combine_gradients, part._fields, totals, part))
    return totals


def _combine_gradients(name: str, total: Tensor | None, part: Any) -> Tensor | None:
    """Accumulates one stencil's `part` of the `SoftGradients` field `name`."""
    if total is None:
        return part
    return torch.cat([total, part], 1) if name == "parameters" else total.add_(part)


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    arguments = dict(zip(_FIELDS, inputs, strict=True))
    learns_mask = arguments["mask"] is not None and arguments["mask"].requires_grad
    needs_histograms = arguments["norm"] == "sqrt" or (arguments["norm"] == "l1" and learns_mask)
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[0] if needs_histograms else None, output[1], *tensors.values())
    ctx.tensor_names, ctx.settings = tuple(tensors), arguments | dict.fromkeys(tensors)


def _group_arguments(values: Sequence[Any]) -> tuple[CodeArguments, PoolingArguments]:
    count = len(CodeArguments._fields)
    return CodeArguments._make(values[:count]), PoolingArguments._make(values[count:])


def _run_definition(*values: Any) -> Tensor:
    return definition.compute_soft_histograms(*_group_arguments(values))


def _compute_backward(ctx: Any, grad_output: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return (None,) * len(_FIELDS)
    histograms, totals, *tensors = ctx.saved_tensors
    arguments = ctx.settings | dict(zip(ctx.tensor_names, tensors, strict=True))
    inputs = [*arguments.values()]
    if needs_definition(grad_output):
        return differentiate_definition(_run_definition, inputs, ctx.needs_input_grad, grad_output)

    names = set(itertools.compress(_FIELDS, ctx.needs_input_grad))
    learns_parameters = not _PARAMETER_ROWS.keys().isdisjoint(names)
    needs = ["images" in names, learns_parameters, "scale_map" in names, "mask" in names]
    output = SoftOutput(histograms, totals)
    results = compute_soft_gradients(grad_output, needs, output, *_group_arguments(inputs))
    images, parameters, scale_map, mask = results
    gradients = {"images": images, "scale_map": scale_map, "mask": mask}
    for name in _PARAMETER_ROWS.keys() & names:
        # Autograd casts a gradient's dtype and sums its broadcast axes, but keeps its device.
        gradients[name] = parameters[_PARAMETER_ROWS[name]].t().to(arguments[name].device)
    return tuple(map(gradients.get, _FIELDS))


@register(fake=_allocate_output, autograd=(_save_context, _compute_backward))
def compute_soft_histograms(
    code: CodeArguments, pooling: PoolingArguments
) -> tuple[Tensor, Tensor]:
    """Returns the fields of `SoftOutput`."""
    histograms, totals = _allocate_output(code, pooling)
    backend, images = get_backend(code.images), code.images.contiguous()
    arguments = (build_pooling(images, pooling), SoftOutput(histograms, totals))
    for stencil in build_stencils(code) if histograms.numel() else []:
        backend.compute_soft_histograms(images, stencil, *arguments)
    return histograms, totals
