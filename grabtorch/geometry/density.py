"""Mesh density: the distribution of a model's projected, visible points over image regions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_floats, to_tensor
from grabtorch._core.constants import get_constant
from grabtorch._core.dtypes import choose_sum_dtype
from grabtorch._core.op_registry import needs_gradient
from grabtorch.features.arguments import check_grid
from grabtorch.features.definition import normalize_counts
from grabtorch.features.regions import compute_grid_edges
from grabtorch.features.soft_histogram import compute_bin_weights
from grabtorch.geometry.raster import rasterize
from grabtorch.geometry.validation import check_points


def mesh_density(
    points: TensorLike,
    size: Sequence[int],
    grid: Sequence[int] = (8, 8),
    *,
    temperature: float | Tensor | None = None,
    weights: TensorLike | None = None,
) -> Tensor:
    r"""Computes each region's fraction of the points inside the image (thesis eq. 3.6).

    $$x_r = \frac{\sum_n w_n [p_n \in R_r]}{\sum_s \sum_n w_n [p_n \in R_s]}$$

    Args:
        points: $p$, of shape `(..., N, 2)`, or `(..., N, 3)` with z ignored.
        size: The image's `(H, W)`.
        grid: `(rows, columns)` of the regions, as in `grid_boxes`.
        temperature: Replaces each region edge by a sigmoid of this scale, in pixels, so that the
            result is differentiable with respect to `points`.
        weights: $w$, of shape `(..., N)`, such as the result of `visible_points`; 1 by default.

    Returns:
        `(..., rows * columns)`, which sums to 1, or is 0 if no point is inside.

    Raises:
        ValueError: If a shape or an option is invalid, or `points` requires a gradient with no
            `temperature`. On the CPU, also if a point is not finite; elsewhere its item is NaN.

    Examples:
        >>> mesh_density(torch.tensor([[0.0, 0], [1, 3], [3, 0], [1, 1], [9, 9]]), (4, 4), (1, 2))
        tensor([0.7500, 0.2500])
    """
    points = to_floats(points, "points")
    weights = None if weights is None else to_tensor(weights, "weights", points.device)
    check_points("points", points, None, (2, 3))
    check_grid(grid, size)
    if temperature is None and needs_gradient(points):
        raise ValueError("hard density has no gradient: pass temperature=, or detach the points")

    def compute_memberships(values: Tensor, length: int, cell_count: int) -> Tensor:
        """Returns each value's membership of each cell, as (..., cell_count, N)."""
        positions = tuple(edge - 0.5 for edge in compute_grid_edges(length, cell_count))
        edges = get_constant(positions, values.dtype, values.device)
        if temperature is None:
            return (values.contiguous()[..., None, :] < edges[:, None]).to(values).diff(dim=-2)
        # The first and last bin are outside the image.
        return compute_bin_weights(values, edges, temperature)[..., 1:-1].mT

    rows = compute_memberships(points[..., 1], size[0], grid[0])
    columns = compute_memberships(points[..., 0], size[1], grid[1])
    if weights is not None:
        rows = rows * weights[..., None, :]
    dtype = choose_sum_dtype(rows, rows.shape[-1])
    with torch.autocast(points.device.type, enabled=False):
        counts = (rows.to(dtype) @ columns.to(dtype).mT).flatten(-2)
    density = normalize_counts(counts, "l1").to(points.dtype)
    if points.is_cpu:
        return density
    return density + (0 * points.detach()).flatten(-2).sum(-1, keepdim=True).to(density)


@torch.no_grad()
def visible_points(
    points: TensorLike, vertices: TensorLike, triangles: TensorLike, size: Sequence[int]
) -> Tensor:
    r"""Returns which points a mesh does not occlude.

    A point is visible if $z \le 1 + \max_q \text{depth}(q)$ over the four pixels $q$ around it.
    The depth is infinite outside the mesh and outside the image.

    Args:
        points: `(B, N, 3)`, in pixels.
        vertices: `(B, V, 3)`, in pixels.
        triangles: `(T, 3)` vertex indices.
        size: The image's `(H, W)`.

    Returns:
        `(B, N)` bool.

    Raises:
        ValueError: As in `rasterize`, for `points` too.

    Examples:
        >>> vertices = torch.tensor([[[0.0, 0, 0], [8, 0, 0], [0, 8, 0]]])
        >>> points = torch.tensor([[[1.0, 1, -5], [1, 1, 5], [6, 6, 5]]])  # near, far, outside
        >>> visible_points(points, vertices, torch.tensor([[0, 1, 2]]), (8, 8))
        tensor([[ True, False,  True]])
    """
    points = to_floats(points, "points")
    vertices = to_floats(vertices, "vertices", points.device)
    check_points("points", points, None, (3,))
    depth = F.pad(rasterize(vertices, triangles, size).depth, (1, 1, 1, 1), value=math.inf)
    pixels = points[..., :2].nan_to_num().floor()
    x, y = (pixels[..., axis].clamp(-1, size[1 - axis] - 1).long() for axis in (0, 1))
    stride = size[1] + 2
    # From a pixel's index in the image to those of its 2×2 block in the padded depth.
    offsets = tuple((row * stride + column,) for row in (1, 2) for column in (1, 2))
    indices = x.add(y, alpha=stride)[:, None] + get_constant(offsets, torch.int64, points.device)
    block_depths = depth.flatten(1).gather(1, indices.flatten(1)).view_as(indices)
    return points[..., 2] <= block_depths.amax(1) + 1
