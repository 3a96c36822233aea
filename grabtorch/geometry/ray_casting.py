"""Orthographic ray casting against a mesh."""

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch.geometry.raster import Fragments, interpolate, rasterize
from grabtorch.geometry.validation import check_points


def cast_rays(vertices: Tensor, triangles: Tensor, positions: Tensor) -> Fragments:
    """Returns the first intersection of a ray along z at (N, 2) `positions`, as N 1×1 images."""
    return rasterize(vertices - F.pad(positions, (0, 1))[:, None], triangles, (1, 1))


def shoot_grid(
    vertices: TensorLike, triangles: TensorLike, count: int = 40, cutoff: float = 0.6
) -> Tensor:
    """Casts a grid of rays along z, and returns their first intersections with a mesh.

    The rays pass through the cell centres of a grid over the bounding box of the vertices with
    $z < cutoff$ (thesis §3.1.3). This synchronizes with the host.

    Args:
        vertices: `(V, 3)`.
        triangles: `(T, 3)` vertex indices.
        count: The number of rays along each axis.
        cutoff: The depth from which intersections are dropped. The default keeps a `Head`'s face.

    Returns:
        `(N, 3)` points, in row-major order, with `N <= count * count`.

    Raises:
        ValueError: If the mesh is invalid, as in `rasterize`, or has no area nearer than `cutoff`.

    Examples:
        >>> square = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 4, 0], [4, 4, 0]])
        >>> shoot_grid(square, torch.tensor([[0, 1, 2], [1, 2, 3]]), count=2)[:, :2].tolist()
        [[1.0, 1.0], [3.0, 1.0], [1.0, 3.0], [3.0, 3.0]]
    """
    vertices = to_floats(vertices, "vertices")
    check_points("vertices", vertices, None, (3,))
    front = vertices.detach()[vertices[:, 2] < cutoff]
    low, high = front.aminmax(dim=0) if len(front) else vertices.new_zeros(2, 3)
    if not (high > low)[:2].all():
        raise ValueError(f"cutoff must exceed the depth of part of the mesh, got {cutoff}")
    in_cells = (vertices[:, :2] - low[:2]) / (high - low)[:2] * count - 0.5
    grid_vertices = torch.cat([in_cells, vertices[:, 2:]], 1)
    fragments = rasterize(grid_vertices[None], triangles, (count, count))
    return interpolate(vertices, triangles, fragments)[fragments.depth < cutoff]
