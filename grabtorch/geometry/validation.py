"""Argument checks for geometry operators.

Shapes and dtypes are checked on every device. Values are checked only in CPU tensors, since
reading them elsewhere synchronizes the host; there, an invalid value propagates as NaN.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.validation import MAX_PIXELS, can_check_values, get_host_values, raise_if_any
from grabtorch.kernels.specs import MeshAttributes


def check_shape(name: str, tensor: Tensor, rows: int | None, columns: tuple[int, ...]) -> None:
    """Raises unless `tensor` has the shape `(..., rows, one of columns)`. None allows any rows."""
    shape = tensor.shape
    if len(shape) < 2 or shape[-1] not in columns or rows not in (None, shape[-2]):
        expected_shape = f"(..., {rows or 'N'}, {' or '.join(map(str, columns))})"
        raise ValueError(f"{name} must have shape {expected_shape}, got {tuple(shape)}")


def check_point_shape(
    name: str, points: Tensor, count: int | None, dimensions: tuple[int, ...]
) -> None:
    """As `check_shape`, and raises unless `points` is floating point."""
    check_shape(name, points, count, dimensions)
    if not points.is_floating_point():
        raise TypeError(f"{name} must be floating point, got {points.dtype}")


def check_points(name: str, points: Tensor, count: int | None, dimensions: tuple[int, ...]) -> None:
    """As `check_point_shape`; on the CPU, also raises if a coordinate is not finite."""
    check_point_shape(name, points, count, dimensions)
    check_finite(points, f"{name} has a NaN or infinite point")


def check_finite(tensor: Tensor, message: str) -> None:
    """On the CPU, raises with `message` if a value of `tensor` is NaN or infinite."""
    if can_check_values(tensor):
        raise_if_any(~(abs(get_host_values(tensor)) < math.inf), message)


def check_size(size: Sequence[int]) -> None:
    if len(size) != 2 or min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"size must be (H, W) with 1 to {MAX_PIXELS:,} pixels, got {size}")


def check_mesh(vertices: Tensor, triangles: Tensor) -> None:
    """As `check_points` for `vertices`; on the CPU, also raises for an index out of range."""
    check_points("vertices", vertices, None, (2, 3))
    _check_vertex_indices(triangles, vertices.shape[-2])


def _check_vertex_indices(triangles: Tensor, vertex_count: int) -> None:
    if can_check_values(triangles):
        indices = get_host_values(triangles)
        message = f"triangles has a vertex index outside 0 to {vertex_count - 1}"
        raise_if_any((indices < 0) | (indices >= vertex_count), message)


def check_mesh_attributes(mesh: MeshAttributes) -> None:
    """On the CPU, raises if a vertex index or a triangle index of `mesh` is out of range."""
    _check_vertex_indices(mesh.triangles, mesh.attributes.shape[1])
    if can_check_values(mesh.indices) and mesh.indices.numel():
        count = mesh.triangles.shape[0]
        message = f"fragments has a triangle index above {count - 1}"
        raise_if_any(get_host_values(mesh.indices).max() >= count, message)


def check_source_mesh(mesh: MeshAttributes) -> None:
    """As `check_mesh_attributes`, where the attributes are a warp's finite `source` points."""
    check_points("source", mesh.attributes, None, (2,))
    check_mesh_attributes(mesh)


def validate_values(values: Tensor, is_invalid: Tensor, message: str) -> Tensor:
    """Raises on the CPU if `is_invalid`; elsewhere, fills those items of `values` with NaN."""
    if values.is_cpu:
        raise_if_any(is_invalid, message)
        return values
    trailing_shape = (1,) * (values.ndim - is_invalid.ndim)
    return values.masked_fill(is_invalid.view(is_invalid.shape + trailing_shape), torch.nan)


def validate_points(
    name: str, points: Tensor, count: int | None, dimensions: tuple[int, ...]
) -> Tensor:
    """As `check_points`. On other devices, an infinite coordinate becomes NaN."""
    check_points(name, points, count, dimensions)
    return points if points.is_cpu else points + 0 * points.detach()
