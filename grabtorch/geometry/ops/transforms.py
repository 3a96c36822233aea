"""One-launch ops with no gradient for affine matrices and points."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.op_registry import register
from grabtorch.kernels import can_use_kernels, get_backend

_KERNEL_DTYPES = (torch.float32, torch.float64)


def can_fuse(first: Tensor, second: Tensor) -> bool:
    """Returns whether the ops of this module can take these inputs."""
    return (
        first.dtype == second.dtype
        and first.dtype in _KERNEL_DTYPES
        and first.is_cpu == second.is_cpu
        and not ((first.requires_grad or second.requires_grad) and torch.is_grad_enabled())
        and can_use_kernels(first)
    )


def _broadcast_batch(first: Tensor, second: Tensor) -> Sequence[int]:
    first_shape, second_shape = first.shape[:-2], second.shape[:-2]
    if not first_shape or not second_shape or first_shape == second_shape:
        return first_shape or second_shape
    return torch.broadcast_tensors(first[..., :0, :0], second[..., :0, :0])[0].shape[:-2]


def _call_backend(name: str, inputs: Sequence[Tensor], out: Tensor, *options: bool) -> Tensor:
    """Calls the back end's function `name` with one batch dimension, and returns `out`."""
    tensors = [*inputs, out]
    if out.ndim > 3:
        tensors = [x.expand(*out.shape[:-2], -1, -1).flatten(0, -3) for x in tensors]
    if out.numel():
        getattr(get_backend(out), name)(*[x if x.ndim == 3 else x[None] for x in tensors], *options)
    return out


def _allocate_similarities(points: Tensor, target: Tensor, *_: bool) -> Tensor:
    return points.new_empty((*_broadcast_batch(points, target), 2, 3))


@register(fake=_allocate_similarities)
def fused_fit_similarity(points: Tensor, target: Tensor, skip_nan: bool, invert: bool) -> Tensor:
    out = _allocate_similarities(points, target)
    return _call_backend("fit_similarity", (points, target), out, skip_nan, invert)


@register(fake=lambda matrices: matrices.new_empty(matrices.shape))
def fused_invert_affine(matrices: Tensor) -> Tensor:
    return _call_backend("invert_affine", (matrices,), matrices.new_empty(matrices.shape))


def _allocate_points(matrices: Tensor, points: Tensor) -> Tensor:
    return points.new_empty((*_broadcast_batch(matrices, points), *points.shape[-2:]))


@register(fake=_allocate_points)
def fused_transform_points(matrices: Tensor, points: Tensor) -> Tensor:
    return _call_backend("transform_points", (matrices, points), _allocate_points(matrices, points))
