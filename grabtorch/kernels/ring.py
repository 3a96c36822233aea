"""The arguments and the arithmetic of the `local_binary_pattern` kernels.

A bilinear weight is an integer up to 1e10, times `WEIGHT_UNIT`. So the interpolation of 16-bit
pixels is exact in float64, in any order and with or without fused multiplication.
"""

from typing import Any, NamedTuple

from torch import Tensor

METHODS = ("default", "ror", "uniform", "nri_uniform", "var")
WEIGHT_UNIT = 2.0**-34  # keeps the sum below 1, so that no finite pixel overflows
WEIGHT_SUM = 1e10 * WEIGHT_UNIT
TIE_TOLERANCE = 2.0**-50
"""Relative: above the rounding error of four products, and below one unit for 16-bit pixels."""


class Ring(NamedTuple):
    """P neighbours on a circle. Tensors are contiguous and on the images' device."""

    steps: Tensor
    """(P, 4) int32 offsets: top, bottom, left and right. A pair is equal at an integer offset."""
    weights: Tensor
    """(P, 4) float64: top left, top right, bottom left and bottom right."""
    max_offset: int

    def to_arrays(self) -> Any:
        return Ring(self.steps.numpy(), self.weights.numpy(), self.max_offset)  # type: ignore[arg-type]
