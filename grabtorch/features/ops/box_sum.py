"""The fused, differentiable box sum."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.op_registry import register
from grabtorch.features import definition
from grabtorch.kernels import get_backend


def _save_window(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.window = inputs[1]


@register(
    fake=lambda images, window: images.new_empty(images.shape),
    per_image=["images"],
    autograd=(_save_window, lambda ctx, grad: (backpropagate_box_sum(grad, ctx.window), None)),
)
def compute_box_sum(images: Tensor, window: Sequence[int]) -> Tensor:
    """Sums (B, H, W) floats over a (width, height) window, with the edge replicated."""
    backend = get_backend(images)
    if backend is None or images.numel() == 0:
        return definition.compute_box_sum(images, window).contiguous()
    return backend.box_sum(images.detach().contiguous(), tuple(window))


def backpropagate_box_sum(grad: Tensor, window: Sequence[int]) -> Tensor:
    """Returns the gradient of the input of `compute_box_sum`, given that of its output."""
    if tuple(window) == (1, 1):
        return grad
    if all(side in (1, 3) for side in window):  # with the edge replicated, these are self-adjoint
        return compute_box_sum(grad, list(window))
    (left, right), (top, bottom) = (((side - 1) // 2, side // 2) for side in window)
    # At least one zero on each side, so that replicating the edge adds nothing.
    sums = compute_box_sum(F.pad(grad, (right + 1, left + 1, bottom + 1, top + 1)), window)
    for dim, before in ((-1, left), (-2, top)):
        length = grad.shape[dim]
        # The gradient of the replicated margins belongs to the edge pixels.
        leading, interior, trailing = sums.tensor_split([before + 1, before + 1 + length], dim)
        sums = interior.clone(memory_format=torch.contiguous_format)
        sums.select(dim, 0).add_(leading.sum(dim))
        sums.select(dim, -1).add_(trailing.sum(dim))
    return sums
