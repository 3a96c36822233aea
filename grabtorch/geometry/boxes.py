"""Boxes centred on points."""

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.constants import get_constant


def boxes_around(points: TensorLike, cells: int, side: int) -> Tensor:
    r"""Returns a block of `cells` × `cells` square boxes centred on each point.

    The block of a point $p$ starts at $\text{round}(p + 1/2 - cells \cdot side / 2)$.

    Args:
        points: `(..., N, 2)`, as `(x, y)`.
        cells: The number of boxes along each side of a block.
        side: The side of a box, in pixels.

    Returns:
        `(..., N * cells * cells, 4)` int32 `regions`, by point and then in row-major order.

    Examples:
        >>> boxes_around(torch.tensor([[9.5, 19.5]]), 2, 4)[:2].tolist()
        [[6, 16, 10, 20], [10, 16, 14, 20]]
    """
    points = to_floats(points, "points")
    steps = [side * index for index in range(cells)]
    offsets = tuple((x, y, x + side, y + side) for y in steps for x in steps)
    origin = (points + 0.5 - cells * side / 2).round().int()[..., None, :]
    boxes = torch.cat([origin, origin], -1) + get_constant(offsets, torch.int32, points.device)
    return boxes.flatten(-3, -2)
