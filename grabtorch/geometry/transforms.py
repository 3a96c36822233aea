"""Fits, inverts and applies 2D affine transforms."""

from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch.geometry import definition
from grabtorch.geometry.ops import transforms as ops
from grabtorch.geometry.validation import check_shape


def compute_similarity(points: Tensor, target: Tensor, skip_nan: bool, invert: bool) -> Tensor:
    """As `fit_similarity`, with no checks, and inverted if `invert`.

    Without `skip_nan`, a pair with a non-finite point makes the result NaN.
    """
    # Stored models depend on the order in which torch sums over three or more points on the CPU.
    count = points.shape[-2]
    has_kernel = (count == 2 or not points.is_cpu) and count == target.shape[-2]
    if has_kernel and ops.can_fuse(points, target):
        return ops.fused_fit_similarity(points, target, skip_nan, invert)
    matrices = definition.fit_similarity(points, target, skip_nan)
    return invert_affine(matrices) if invert else matrices


def fit_similarity(points: TensorLike, target: TensorLike) -> Tensor:
    r"""Fits least-squares similarity transforms: a rotation, a uniform scale and a translation.

    $$\min_{s, R, t} \sum_n \| s R p_n + t - q_n \|^2$$

    Args:
        points: $p$, of shape `(..., N, 2)`.
        target: $q$, of shape `(..., N, 2)`. A pair with a non-finite point is omitted.

    Returns:
        `(..., 2, 3)` matrices $(s R \mid t)$; NaN where fewer than two distinct `points` remain.

    Raises:
        ValueError: If a shape is invalid.

    Examples:
        >>> import torch
        >>> fit_similarity(torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[5.0, 6], [8, 10]]))
        tensor([[ 3., -4.,  5.],
                [ 4.,  3.,  6.]])
    """
    points = to_floats(points, "points")
    target = to_floats(target, "target", points.device)
    check_shape("points", points, None, (2,))
    check_shape("target", target, None, (2,))
    return compute_similarity(points, target, skip_nan=True, invert=False)


def fit_inverse_similarity(points: Tensor, target: Tensor) -> Tensor:
    """Returns `invert_affine(fit_similarity(points, target))`, in one launch on a GPU."""
    check_shape("points", points, None, (2,))
    check_shape("target", target, None, (2,))
    return compute_similarity(points, target, skip_nan=True, invert=True)


def invert_affine(matrices: Tensor) -> Tensor:
    """Returns the inverses of `(..., 2, 3)` affine `matrices`; a singular one's is not finite."""
    check_shape("matrices", matrices, 2, (3,))
    if ops.can_fuse(matrices, matrices):
        return ops.fused_invert_affine(matrices)
    return definition.invert_affine(matrices)


def transform_points(matrices: TensorLike, points: TensorLike) -> Tensor:
    r"""Applies affine transforms to points.

    $$p' = A p + t$$

    Args:
        matrices: $(A \mid t)$, of shape `(..., 2, 3)`.
        points: `(..., N, 2)`. The leading dimensions broadcast with those of `matrices`.

    Returns:
        `(..., N, 2)`. Differentiable.

    Examples:
        >>> import torch
        >>> transform_points(torch.tensor([[2.0, 0, 10], [0, 3, 20]]), torch.ones(1, 2))
        tensor([[12., 23.]])
    """
    matrices = to_floats(matrices, "matrices")
    points = to_floats(points, "points", matrices.device)
    has_kernel_shapes = matrices.shape[-2:] == (2, 3) and points.ndim >= 2 and points.shape[-1] == 2
    if has_kernel_shapes and ops.can_fuse(matrices, points):
        return ops.fused_transform_points(matrices, points)
    return definition.transform_points(matrices, points)
