"""Triangle rasterization, and interpolation of vertex attributes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_tensor
from grabtorch._core.dtypes import get_result_dtype
from grabtorch.geometry import scan
from grabtorch.geometry.ops.raster import interpolate_mesh, rasterize_mesh
from grabtorch.geometry.validation import check_mesh_attributes, check_size
from grabtorch.kernels import can_use_kernels
from grabtorch.kernels.specs import MeshAttributes


class Fragments(NamedTuple):
    """The result of `rasterize`: the nearest triangle at each pixel."""

    triangle: Tensor
    """`(B, H, W)` int64: the triangle's index, or -1."""
    barycentric: Tensor
    """`(B, H, W, 3)`: the weights of its vertices, in their order, or zeros."""
    depth: Tensor
    """`(B, H, W)`: its z (0 for a 2D mesh), or infinity."""

    @property
    def mask(self) -> Tensor:
        """`(B, H, W)` bool: the covered pixels, usable as the `mask` of `grab_histograms`."""
        return self.triangle >= 0


def _convert_triangles(triangles: TensorLike, device: torch.device) -> Tensor:
    triangles = to_tensor(triangles, "triangles")
    if triangles.ndim != 2 or triangles.shape[1] != 3 or triangles.is_floating_point():
        raise ValueError(
            f"triangles must be (T, 3) integers, got {triangles.dtype} {tuple(triangles.shape)}"
        )
    return triangles.to(device, torch.int64)


def pack_mesh(attributes: Tensor, triangles: TensorLike, fragments: Fragments) -> MeshAttributes:
    """Checks the shapes of `triangles` and `fragments`, and converts dtypes for the ops."""
    indices, weights = fragments.triangle, fragments.barycentric
    if indices.ndim != 3 or weights.shape != (*indices.shape, 3):
        raise ValueError(
            "fragments must have a (B, H, W) triangle and a (B, H, W, 3) barycentric, "
            f"got {tuple(indices.shape)} and {tuple(weights.shape)}"
        )
    dtype = get_result_dtype(torch.promote_types(attributes.dtype, weights.dtype))
    return MeshAttributes(
        (attributes if attributes.ndim == 3 else attributes[None]).to(dtype),
        _convert_triangles(triangles, indices.device),
        indices.long(),
        weights.to(dtype),
    )


def rasterize(vertices: TensorLike, triangles: TensorLike, size: Sequence[int]) -> Fragments:
    r"""Finds each pixel's nearest triangle, with its barycentric weights and depth.

    $$(x, y, \text{depth}) = \sum_{i=0}^{2} \lambda_i v_i, \quad \sum_{i=0}^{2} \lambda_i = 1$$

    A triangle with vertices $v_i$, of either winding and nonzero area, covers the pixel centres
    $(x, y)$ where all $\lambda_i \ge 0$. The smallest depth is selected, compared in float32, and
    then the lowest index. Time and memory are proportional to the covered pixels.

    Args:
        vertices: `(B, V, 2)` or `(B, V, 3)`, as `(x, y)` in pixels and optionally z.
        triangles: `(T, 3)` vertex indices.
        size: The image's `(H, W)`.

    Returns:
        The fragments. Their weights and depth are differentiable with respect to `vertices`.

    Raises:
        ValueError: If a shape or dtype is invalid. On the CPU, also if a vertex is not finite or an
            index is out of range; elsewhere that item has no triangle, and NaN weights and depth.

    Examples:
        >>> vertices = torch.tensor([[[0.0, 0.0], [2.0, 0.0], [0.0, 2.0]]])
        >>> fragments = rasterize(vertices, torch.tensor([[0, 1, 2]]), (2, 3))
        >>> fragments.triangle.tolist(), fragments.barycentric[0, 1, 0].tolist()
        ([[[0, 0, 0], [0, 0, -1]]], [0.5, 0.0, 0.5])
    """
    vertices = to_tensor(vertices, "vertices")
    if vertices.ndim != 3 or vertices.shape[-1] not in (2, 3):
        raise ValueError(f"vertices must have shape (B, V, 2 or 3), got {tuple(vertices.shape)}")
    triangles = _convert_triangles(triangles, vertices.device)
    check_size(size)
    vertices = vertices.to(get_result_dtype(vertices.dtype))
    if can_use_kernels(vertices):
        return Fragments(*rasterize_mesh(vertices, triangles, list(size)))
    indices = rasterize_mesh(vertices.detach(), triangles, list(size))[0]
    return Fragments(indices, *scan.compute_weights_and_depth(vertices, triangles, indices))


def interpolate(attributes: TensorLike, triangles: TensorLike, fragments: Fragments) -> Tensor:
    r"""Interpolates vertex attributes over the pixels, by their barycentric weights.

    $$a(p) = \sum_{i=0}^{2} \lambda_i(p) \, a_{\text{triangles}[\text{triangle}(p), i]}$$

    Args:
        attributes: `(B, V, C)`, or `(V, C)` for all images.
        triangles: `(T, 3)` vertex indices.
        fragments: The result of `rasterize` for `triangles`.

    Returns:
        `(B, H, W, C)`, 0 where there is no triangle. Differentiable with respect to `attributes`
        and `fragments.barycentric`.

    Raises:
        ValueError: If a shape is invalid. On the CPU, also if an index is out of range; elsewhere
            the pixels that use it are NaN.

    Examples:
        >>> triangles = torch.tensor([[0, 1, 2]])
        >>> fragments = rasterize(torch.tensor([[[0.0, 0], [2, 0], [0, 2]]]), triangles, (2, 3))
        >>> interpolate(torch.tensor([[10.0], [20], [40]]), triangles, fragments).squeeze().tolist()
        [[10.0, 15.0, 20.0], [25.0, 30.0, 0.0]]
    """
    attributes = to_tensor(attributes, "attributes", fragments.triangle.device)
    batch = fragments.triangle.shape[0]
    if attributes.ndim not in (2, 3) or attributes.shape[:-2] not in ((), (1,), (batch,)):
        raise ValueError(
            f"attributes must have shape (V, C) or ({batch}, V, C), got {tuple(attributes.shape)}"
        )
    mesh = pack_mesh(attributes, triangles, fragments)
    if can_use_kernels(attributes):
        return interpolate_mesh(mesh)
    check_mesh_attributes(mesh)
    return scan.interpolate_attributes(*mesh)
