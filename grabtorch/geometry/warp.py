"""Affine and piecewise affine warps."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from grabtorch import kernels
from grabtorch._core.arrays import (
    ImageLike,
    TensorLike,
    check_layout,
    resample_integers,
    to_floats,
    to_tensor,
)
from grabtorch._core.dtypes import FULL_SCALE, HALF_DTYPES, get_result_dtype
from grabtorch.geometry import definition
from grabtorch.geometry.ops.warp import warp_by_matrices, warp_by_mesh
from grabtorch.geometry.raster import Fragments, pack_mesh, rasterize
from grabtorch.geometry.validation import check_point_shape, check_source_mesh


def check_images(images: Tensor) -> None:
    """Raises unless `images` has a shape that the warps accept."""
    if images.ndim not in (3, 4) or 0 in images.shape[-2:]:
        shape = tuple(images.shape)
        hint = ": pass images[None] for one image" if images.ndim == 2 else ""
        raise ValueError(f"images must have shape (B, H, W) or (B, C, H, W), got {shape}{hint}")
    check_layout(images.shape)


def _apply_warp(warp: Callable[..., Tensor], images: Tensor, *arguments: object) -> Tensor:
    """Returns `warp(images, *arguments)`, computed in float32 for half-precision `images`."""
    if images.dtype in HALF_DTYPES:
        return warp(images.float(), *arguments).to(images.dtype)
    return warp(images, *arguments)


def sample_images(images: Tensor, positions: Tensor) -> Tensor:
    """Samples `images` at `(B, h, w, 2)` pixel positions, as `warp_affine` does."""
    check_images(images)
    return definition.convert_samples(definition.sample_bilinear(images, positions), images)


def warp_affine(images: ImageLike, matrices: TensorLike, size: Sequence[int]) -> Tensor:
    r"""Applies an affine transform to each image, with bilinear sampling and edge replication.

    $$I'(p) = I(A^{-1} (p - t))$$

    Args:
        images: `(B, H, W)` or `(B, C, H, W)`; integers or floating point.
        matrices: $(A \mid t)$, of shape `(B, 2, 3)`, from input to output pixels `(x, y)`.
        size: The output's `(height, width)`.

    Returns:
        `(B, [C,] height, width)` in the dtype of `images`; integers round half to even. For
        floating-point images, differentiable with respect to `images` and `matrices`.

    Raises:
        ValueError: If a shape or dtype is invalid. On the CPU, also if a matrix is singular or not
            finite; elsewhere its image is NaN, or 0 for an integer dtype.

    Examples:
        >>> double = torch.tensor([[[2.0, 0, 0], [0, 2, 0]]])
        >>> warp_affine(torch.tensor([[[10.0, 20]]]), double, (1, 4))
        tensor([[[10., 15., 20., 20.]]])
    """
    images, matrices = to_tensor(images, "images"), to_tensor(matrices, "matrices")
    check_images(images)
    if images.dtype not in FULL_SCALE:
        return resample_integers(lambda x: warp_affine(x, matrices, size), images)
    if matrices.shape != (images.shape[0], 2, 3):
        expected, actual = (images.shape[0], 2, 3), tuple(matrices.shape)
        raise ValueError(f"matrices must have shape {expected}, one per image, got {actual}")
    if len(size) != 2:
        raise ValueError(f"size must be (height, width), got {size}")
    matrices = matrices.to(images.device, get_result_dtype(matrices.dtype))
    if not images.is_floating_point() and kernels.has_kernels(images.device.type):
        matrices = matrices.detach()  # rounding has no gradient, so the op is valid in torch.func
    elif not kernels.can_use_kernels(images):
        return definition.warp_affine(images, matrices, size)
    return _apply_warp(warp_by_matrices, images, matrices, list(size))


def _check_batch(name: str, points: Tensor, batch_size: int) -> None:
    if points.shape[:-2] not in ((), (1,), (batch_size,)):
        raise ValueError(f"{name} must have a batch of 1 or {batch_size}, got {(*points.shape,)}")


def warp_piecewise(
    images: ImageLike,
    source: TensorLike,
    target: TensorLike,
    triangles: TensorLike,
    size: Sequence[int] | None = None,
) -> Tensor:
    r"""Maps each triangle of the images from its `source` vertices to its `target` vertices.

    $$I'(p) = I(\lambda_0 s_0 + \lambda_1 s_1 + \lambda_2 s_2)$$

    $\lambda$ are the barycentric weights of $p$ in its target triangle, and $s$ the source vertices
    of that triangle. Sampling is as in `warp_affine`.

    Args:
        images: `(B, H, W)` or `(B, C, H, W)`; integers or floating point.
        source: `(B, V, 2)`, or `(V, 2)` for all images.
        target: `(B, V, 2)`, or `(V, 2)` for all images, which is rasterized only once.
        triangles: `(T, 3)` vertex indices.
        size: The output's `(height, width)`; `(H, W)` by default.

    Returns:
        `(B, [C,] height, width)` in the dtype of `images`, 0 outside the target's triangles. For
        floating-point images, differentiable with respect to `images`, `source` and `target`.

    Raises:
        ValueError: If a shape or another dtype is invalid. On the CPU, also if a vertex is not
            finite or an index is out of range; elsewhere that image is NaN, or 0 for integers.

    Examples:
        >>> source, triangles = torch.tensor([[0.0, 0], [1, 0], [0, 1]]), torch.tensor([[0, 1, 2]])
        >>> warp_piecewise(torch.tensor([[[10.0, 20]]]), source, 2 * source, triangles, (1, 4))
        tensor([[[10., 15., 20.,  0.]]])
    """
    images = to_tensor(images, "images")
    source = to_floats(source, "source", images.device)
    target = to_floats(target, "target", images.device)
    check_images(images)
    check_point_shape("source", source, target.shape[-2], (2,))
    _check_batch("target", target, images.shape[0])
    vertices = target if target.ndim == 3 else target[None]
    fragments = rasterize(vertices, triangles, size or images.shape[-2:])
    return warp_to_fragments(images, source, triangles, fragments)


def warp_to_fragments(
    images: Tensor, source: Tensor, triangles: TensorLike, fragments: Fragments
) -> Tensor:
    """As `warp_piecewise`, in one launch on a GPU, for a target that is already rasterized.

    `fragments` is `rasterize(target, triangles, size)` for a batch of B or 1. Its depth is unused.
    """
    check_images(images)
    if images.dtype not in FULL_SCALE:
        return resample_integers(
            lambda x: warp_to_fragments(x, source, triangles, fragments), images
        )
    check_point_shape("source", source, None, (2,))
    _check_batch("source", source, images.shape[0])
    mesh = pack_mesh(source, triangles, fragments)
    _check_batch("target", mesh.indices, images.shape[0])
    if kernels.can_use_kernels(images):
        return _apply_warp(warp_by_mesh, images, mesh)
    check_source_mesh(mesh)
    return definition.warp_mesh(images, *mesh)


def triangulate(points: Tensor) -> Tensor:
    """Returns the (T, 3) Delaunay triangles of (V, 2) `points`."""
    from scipy.spatial import Delaunay

    # A symmetric shape has ties, which rounding would break differently on each machine.
    x, y = points.detach().cpu().double().T
    sheared = torch.stack([x - 1e-4 * y, y], 1)
    return torch.from_numpy(Delaunay(sheared.numpy()).simplices).long()
