"""Rasterization and interpolation in tensor ops: the definitions that the kernels must match."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.validation import can_check_values


def _compute_planes(corners: Tensor) -> tuple[Tensor, Tensor]:
    """Returns nine plane coefficients for each (..., 3, 3) triangle, and which have an area."""
    a, b, c = corners.unbind(-2)
    (bx, by, bz), (cx, cy, cz) = (b - a).unbind(-1), (c - a).unbind(-1)
    area = bx * cy - by * cx
    has_area = (area != 0) & area.isfinite()
    slopes = torch.stack([cy, -cx, -by, bx]) / torch.where(has_area, area, 1)
    return torch.stack([*a.unbind(-1), bz, cz, *slopes.unbind()]), has_area


def _compute_barycentric(planes: Sequence[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """Returns the weights of the second and third vertex, and the depth, at pixels `(x, y)`."""
    ax, ay, az, bz, cz, db_dx, db_dy, dc_dx, dc_dy = planes
    dx, dy = x - ax, y - ay
    weight_b, weight_c = db_dx * dx + db_dy * dy, dc_dx * dx + dc_dy * dy
    return weight_b, weight_c, az + weight_b * bz + weight_c * cz


def _select_vertices(values: Tensor, indices: Tensor) -> Tensor:
    """Returns `values[:, indices]` for `(B, V, C)` values, with NaN for an index out of range."""
    if can_check_values(values):
        return values[:, indices]
    count = values.shape[1]
    indices = torch.where((indices >= 0) & (indices < count), indices, count)
    return F.pad(values, (0, 0, 0, 1), value=torch.nan)[:, indices]


def _find_valid_meshes(vertices: Tensor, triangles: Tensor) -> Tensor:
    """Returns a `(B, 1, 1)` mask of the meshes with finite `vertices` and indices in range."""
    is_in_range = ((triangles >= 0) & (triangles < vertices.shape[1])).all()
    return (vertices.isfinite().flatten(1).all(1) & is_in_range)[:, None, None]


def _gather_corners(vertices: Tensor, triangles: Tensor) -> Tensor:
    """Returns (B, T, 3, 3) corners, with z = 0 for 2D meshes, in float64 where supported."""
    vertices = vertices if vertices.is_mps else vertices.double()
    return _select_vertices(F.pad(vertices, (0, 3 - vertices.shape[-1])), triangles)


def _list_integers(low: Tensor, high: Tensor, length: int) -> tuple[Tensor, ...]:
    """Returns the integers of `range(length)` in each closed interval, and its index for each."""
    start = low.clamp(0, length).ceil().long()
    counts = (high.clamp(-1, length - 1).floor().long() + 1 - start).clamp_min(0)
    interval = torch.repeat_interleave(counts)
    rank = torch.arange(len(interval), device=low.device) - (counts.cumsum(0) - counts)[interval]
    return start[interval] + rank, interval


def _intersect_row(upper: Tensor, lower: Tensor, y: Tensor) -> Tensor:
    """Returns an edge's x at row `y`. Both of its triangles get the same value, so no gap opens."""
    run, rise, _ = (lower - upper).unbind(-1)
    return upper[:, 0] + (y - upper[:, 1]) * run / rise


def find_nearest_triangles(vertices: Tensor, triangles: Tensor, height: int, width: int) -> Tensor:
    """Returns the (B, H, W) index of each pixel's nearest triangle (the lowest at a tie), or -1."""
    corners = _gather_corners(vertices, triangles).flatten(0, 1)
    planes, has_area = _compute_planes(corners)
    nondegenerate = has_area.nonzero()[:, 0]
    order = corners[nondegenerate, :, 1:2].argsort(dim=1, stable=True)
    ordered = corners[nondegenerate].take_along_dim(order, 1)

    y, triangle = _list_integers(ordered[:, 0, 1], ordered[:, 2, 1], height)
    top, middle, bottom = ordered[triangle].unbind(1)
    long_x, upper_x = _intersect_row(top, bottom, y), _intersect_row(top, middle, y)
    short_x = torch.where(y < middle[:, 1], upper_x, _intersect_row(middle, bottom, y))
    short_x = torch.where(y == middle[:, 1], middle[:, 0], short_x)
    x, row = _list_integers(long_x.minimum(short_x), long_x.maximum(short_x), width)
    y, triangle = y[row], nondegenerate[triangle[row]]

    count = max(len(triangles), 1)
    depth = _compute_barycentric(planes[:, triangle].unbind(), x, y)[2].float()
    pixel = (triangle // count * height + y) * width + x
    min_depth = depth.new_full((len(vertices) * height * width,), torch.inf)
    nearest = depth == min_depth.scatter_reduce_(0, pixel, depth, "amin")[pixel]  # the depth test
    result = torch.full_like(min_depth, -1, dtype=torch.int64)
    result.scatter_reduce_(0, pixel[nearest], triangle[nearest] % count, "amin", include_self=False)
    result = result.view(len(vertices), height, width)
    if can_check_values(vertices):
        return result
    return torch.where(_find_valid_meshes(vertices, triangles), result, -1)


def compute_weights_and_depth(
    vertices: Tensor, triangles: Tensor, nearest: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each pixel's weights and depth in its `nearest` triangle, differentiably."""
    planes, _ = _compute_planes(_gather_corners(vertices, triangles))
    slots = (nearest + 1).flatten(1)  # slot 0 is all zeros, for the empty pixels
    tables = F.pad(planes, (1, 0)).to(vertices.dtype)
    pixel_planes = [table.gather(1, slots).view_as(nearest) for table in tables]
    y, x = (torch.arange(n, device=nearest.device) for n in nearest.shape[1:])
    weight_b, weight_c, depth = _compute_barycentric(pixel_planes, x, y[:, None])
    is_covered = nearest >= 0
    weights = torch.stack([is_covered.to(depth) - weight_b - weight_c, weight_b, weight_c], -1)
    depth = torch.where(is_covered, depth, torch.inf)
    if can_check_values(vertices):
        return weights, depth
    is_invalid = ~_find_valid_meshes(vertices, triangles)
    weights = weights.masked_fill(is_invalid[..., None], torch.nan)
    return weights, depth.masked_fill(is_invalid, torch.nan)


def interpolate_attributes(
    attributes: Tensor, triangles: Tensor, indices: Tensor, weights: Tensor
) -> Tensor:
    """Blends vertex attributes into `(B, H, W, C)`. The arguments are a `MeshAttributes`."""
    batch_size, _, channels = attributes.shape
    if indices.shape[0] == 1 and batch_size != 1:  # shared fragments blend all images as channels
        stacked = attributes.transpose(0, 1).flatten(1)[None]
        blended = interpolate_attributes(stacked, triangles, indices, weights)[0]
        return blended.unflatten(-1, (batch_size, channels)).permute(2, 0, 1, 3)
    # Channels first: torch is slow over a last axis of two or three. Slot 0 is for empty pixels,
    # and the last slot for indices out of range.
    slots = (indices + 1).clamp(0, triangles.shape[0] + 1).flatten(1)[:, None]
    slots, result = slots.expand(-1, channels, -1), None
    tables = F.pad(_select_vertices(attributes, triangles.T).permute(1, 0, 3, 2), (1, 0))
    tables = F.pad(tables, (0, 1), value=torch.nan).expand(-1, indices.shape[0], -1, -1)
    for table, weight in zip(tables, weights.flatten(1, 2)[:, None].unbind(-1), strict=True):
        values = table.gather(2, slots)
        result = values * weight if result is None else result.addcmul(values, weight)
    assert result is not None
    return result.mT.unflatten(1, indices.shape[1:])
