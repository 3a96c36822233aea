"""Soft histograms of continuous values."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_tensor
from grabtorch._core.batching import apply_in_chunks
from grabtorch._core.dtypes import choose_sum_dtype, get_result_dtype
from grabtorch._core.gradients import Gradients, differentiate_definition, needs_definition
from grabtorch._core.op_registry import needs_gradient
from grabtorch._core.validation import can_read_values, check_positive
from grabtorch.kernels import get_backend

Layout = tuple[float, float, int]
"""The lowest edge, the width of a bin, and the number of bins."""

_MAX_BINS = 2**24


def soft_histogram(
    values: TensorLike,
    bins: int,
    range: Sequence[float] = (0.0, 1.0),
    *,
    temperature: float | Tensor | None = None,
    weights: TensorLike | None = None,
) -> Tensor:
    r"""Computes a differentiable histogram with equal bins, which sums to the total weight.

    $$h_b = \sum_n w_n (F(e_{b+1} - x_n) - F(e_b - x_n))$$

    $e$ are the bin edges. The outer two are infinite, so values outside `range` count in the end
    bins. $F(u)$ is $\text{clamp}(u / \text{bin width} + 1/2, 0, 1)$, or $\sigma(u / T)$.

    Args:
        values: $x$, of shape `(..., N)`.
        bins: The number of bins.
        range: The `(low, high)` interval that the bins divide.
        temperature: $T$, in the units of `values`: smooth, in O(N * bins) time and memory. None
            interpolates linearly between the two nearest bin centres, in O(N).
        weights: $w$, broadcast to `values`; 1 by default.

    Returns:
        `(..., bins)` float32, or float64 for float64 values. A row with a NaN is all NaN.

    Raises:
        TypeError: If `values` is a scalar, or has integers and the default `range`.
        ValueError: If `bins`, `range` or a Python number as `temperature` is invalid.

    Examples:
        >>> soft_histogram(torch.tensor([-3.0, 0.25, 0.625]), 2)
        tensor([2.2500, 0.7500])
    """
    values = to_tensor(values, "values")
    weights = None if weights is None else to_tensor(weights, "weights")
    if not isinstance(bins, int) or not 1 <= bins <= _MAX_BINS:
        raise ValueError(f"bins must be an integer from 1 to {_MAX_BINS:,}, got {bins!r}")
    if len(range) != 2 or not -math.inf < range[0] < range[1] < math.inf:
        raise ValueError(f"range must be finite (low, high) with low < high, got {range}")
    if values.ndim == 0:
        raise TypeError(f"values must have shape (..., N), got the scalar {values}")
    if not values.is_floating_point() and tuple(range) == (0, 1):
        raise TypeError(
            f"values of {values.dtype} need a range in their own units, such as range=(0, 256)"
        )
    values = values.to(get_result_dtype(values.dtype))
    weights = None if weights is None else weights.to(values).expand_as(values)
    layout = (float(range[0]), float(range[1] - range[0]) / bins, bins)
    if temperature is None and _can_use_kernel(values, weights):
        rows = [x if x is None else x.reshape(-1, values.shape[-1]) for x in (values, weights)]
        return _LinearHistogram.apply(*rows, layout).view(*values.shape[:-1], bins)
    count_values = functools.partial(_count_values, layout=layout, temperature=temperature)
    inputs = (values,) if weights is None else (values, weights)
    if values.ndim == 1 or isinstance(temperature, Tensor):  # a tensor may differ by row
        return count_values(*inputs)
    return apply_in_chunks(count_values, math.prod(values.shape[1:]), *inputs)


def _count_values(
    values: Tensor,
    weights: Tensor | None = None,
    *,
    layout: Layout,
    temperature: float | Tensor | None = None,
) -> Tensor:
    """The tensor-op definition of `soft_histogram`."""
    low, width, bins = layout
    weights = values.new_ones(()) if weights is None else weights
    if temperature is None:
        position = ((values - low) / width - 0.5).clamp(0, bins - 1)
        lower_bin = position.detach().nan_to_num().long()
        upper_weights = (position - lower_bin) * weights
        upper_bin = (lower_bin + 1).clamp(max=bins - 1)
        dtype = choose_sum_dtype(values, values.shape[-1])
        counts = values.new_zeros(*values.shape[:-1], bins, dtype=dtype)
        counts = counts.scatter_add(-1, lower_bin, (weights - upper_weights).to(dtype))
        counts = counts.scatter_add(-1, upper_bin, upper_weights.to(dtype)).to(values.dtype)
    else:
        edges = low + width * torch.arange(1, bins, dtype=values.dtype, device=values.device)
        counts = (compute_bin_weights(values, edges, temperature) * weights[..., None]).sum(-2)
    return torch.where(values.isnan().any(-1, keepdim=True), torch.nan, counts)


def _can_use_kernel(values: Tensor, weights: Tensor | None) -> bool:
    """Returns whether this is an eager CPU call. A compiler fuses the definition itself."""
    if not can_read_values(values) or values.numel() == 0 or needs_gradient(weights):
        return False
    return hasattr(get_backend(values), "count_linear_bins")


class _LinearHistogram(torch.autograd.Function):
    """The kernels of `soft_histogram` with no temperature, for (B, N) values."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor | None, layout: Layout) -> Tensor:
        counts = get_backend(values).count_linear_bins(values, weights, layout)
        ctx.save_for_backward(values, weights)
        ctx.layout, ctx.has_nan = layout, counts[:, :1].isnan()
        return counts

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Gradients:
        values, weights = ctx.saved_tensors
        if needs_definition(grad_output):
            definition = functools.partial(_count_values, layout=ctx.layout)
            inputs, needs = (values, weights), (True, False)
            return *differentiate_definition(definition, inputs, needs, grad_output), None
        slopes = grad_output.diff(append=grad_output[:, -1:]).masked_fill_(ctx.has_nan, 0)
        grad = get_backend(values).select_bin_slopes(values, slopes / ctx.layout[1], ctx.layout)
        return grad if weights is None else grad.mul_(weights), None, None


def compute_bin_weights(values: Tensor, edges: Tensor, temperature: float | Tensor) -> Tensor:
    """Returns each value's (..., bins) weights, which sum to 1, given the inner bin `edges`."""
    if isinstance(temperature, Tensor):
        temperature = torch.where(temperature > 0, temperature, torch.nan)
    else:
        check_positive("temperature", temperature)
    cumulative = ((edges - values[..., None]) / temperature).sigmoid()
    ones = values.new_ones(*values.shape, 1)
    return torch.cat([0 * ones, cumulative, ones], -1).diff()
