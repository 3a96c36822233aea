"""The thesis's three ways to combine mesh density with histograms."""

from typing import Literal

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.validation import check_choice

DensityUse = Literal["append", "multiply", "boost"]


def apply_density(
    histograms: TensorLike, density: TensorLike, use: DensityUse, c: float = 1.0
) -> Tensor:
    """Combines histograms with each region's mesh density (thesis eqs. 3.7 and 3.8).

    Args:
        histograms: $h$, of shape `(..., S, R, bins)`.
        density: $x$, of shape `(..., R)`, such as the result of `mesh_density`.
        use: `"append"` for $(h, x)$, `"multiply"` for $x h$, or `"boost"` for $(1 + c x) h$.
        c: The gain of `"boost"`.

    Returns:
        `(..., S, R, bins)`, with one more bin for `"append"`.

    Raises:
        ValueError: If `use` is invalid, or the two tensors differ in `R`.

    Examples:
        >>> apply_density(torch.tensor([[[2.0, 4.0]]]), torch.tensor([0.5]), "boost")
        tensor([[[3., 6.]]])
    """
    histograms = to_floats(histograms, "histograms")
    density = to_floats(density, "density", histograms.device)
    check_choice("use", use, DensityUse)
    if density.shape[-1] != histograms.shape[-2]:
        expected, actual = histograms.shape[-2], tuple(density.shape)
        raise ValueError(f"density must have shape (..., {expected}), got {actual}")
    x = density[..., None, :, None].to(histograms.dtype)
    if use == "append":
        return torch.cat([histograms, x.expand(*histograms.shape[:-1], 1)], -1)
    return histograms * (x if use == "multiply" else 1 + c * x)
