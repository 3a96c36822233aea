"""The position of each bit's neighbour: its direction, times the radius of the scale."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from grabtorch.kernels.specs import Directions

Neighbourhood = Literal["square", "circle"]

_DIAGONAL = math.sqrt(0.5)
_SQUARES: dict[str, Directions] = {
    "grab": ((-1, -1), (0, -1), (-1, 0), (1, -1), (-1, 1), (1, 0), (0, 1), (1, 1)),
    "lbp": ((-1, -1), (0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0)),
}
DIRECTIONS = _SQUARES | {
    f"{bit_order} circle": tuple(
        (x * _DIAGONAL, y * _DIAGONAL) if x and y else (x, y) for x, y in square
    )
    for bit_order, square in _SQUARES.items()
}
"""By the result of `get_directions_key`."""


def get_directions_key(bit_order: str, neighbourhood: str) -> str:
    return bit_order if neighbourhood == "square" else f"{bit_order} {neighbourhood}"


def get_signs(directions: Directions) -> tuple[tuple[int, int], ...]:
    return tuple((int(x > 0) - int(x < 0), int(y > 0) - int(y < 0)) for x, y in directions)


def split_offsets(scales: Tensor, lengths: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Returns the integer and fractional parts of `max(1, (scales - 1) / 2) * lengths`.

    `scales` and `lengths`, the absolute directions, are (..., 2) and broadcast. The fraction is
    differentiable, with the right-hand derivative at an integer offset.
    """
    radii = (scales - 1) / 2
    offsets = torch.where(radii < 1, 1, radii) * lengths  # unlike clamp, keeps the gradient at 1
    floors = offsets.detach().floor()
    # Beyond the image's size every neighbour is the replicated edge.
    x, y = floors.nan_to_num(1).unbind(-1)
    steps = torch.stack([x.clamp(max=size[1]), y.clamp(max=size[0])], -1)
    return steps.int(), offsets - floors
