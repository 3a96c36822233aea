"""A point distribution model: generalized Procrustes alignment, then principal components."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.constants import get_constant
from grabtorch._core.pca import compute_pca
from grabtorch.geometry.transforms import (
    fit_inverse_similarity,
    fit_similarity,
    invert_affine,
    transform_points,
)

RIGID_MODE_COUNT = 4
"""The first modes are translation in x and y, scale and rotation."""

_RIGID_DEVIATION = 10.0  # large enough that the prior does not constrain the rigid modes
_POINT_DEVIATION = 0.02  # the noise of a known point
_MIN_VARIANCE = 1e-8


def _align_shapes(shapes: Tensor, target: Tensor) -> Tensor:
    # The inverse fit keeps the scale of `target`; a fit from `shapes` would be biased low.
    return transform_points(fit_inverse_similarity(target, shapes), shapes)


class ShapeModel(nn.Module):
    """Models an aligned shape as `mean + parameters @ modes`, where `modes` is orthonormal.

    Args:
        reference: The `(V, 2)` shape that defines the model frame. Its extent should be near 1.
        mode_count: The number of non-rigid modes.
    """

    def __init__(self, reference: Tensor, mode_count: int) -> None:
        super().__init__()
        if not 0 <= mode_count <= (max_count := reference.numel() - RIGID_MODE_COUNT):
            raise ValueError(f"mode_count must be from 0 to {max_count}, got {mode_count}")
        self.reference = nn.Buffer(reference, persistent=False)
        self.mean = nn.Buffer(reference.clone())
        self.modes = nn.Buffer(torch.zeros(RIGID_MODE_COUNT + mode_count, reference.numel()))
        self.deviations = nn.Buffer(torch.full((len(self.modes),), _RIGID_DEVIATION))

    def fit(self, shapes: Tensor) -> None:
        """Fits the model to `(N, V, 2)` `shapes` with no missing point."""
        mean = reference = self.reference.to(shapes)
        for _ in range(3):  # generalized Procrustes analysis
            aligned = _align_shapes(shapes, mean)
            mean = _align_shapes(aligned.nanmean(0), reference)
        self.mean.copy_(aligned.mean(0))
        x, y = (self.mean - self.mean.mean(0)).T
        motions = [(1 + 0 * x, 0 * y), (0 * x, 1 + 0 * y), (x, y), (-y, x)]
        rigid = torch.stack([torch.stack(motion, 1).flatten() for motion in motions])
        rigid = F.normalize(rigid, dim=1)
        offsets = (aligned - self.mean).flatten(1)
        offsets = offsets - offsets @ rigid.T @ rigid
        components, variances = compute_pca(offsets, len(self.modes) - RIGID_MODE_COUNT)
        # Modes beyond the rank are zero; an arbitrary direction could overlap the rigid modes.
        components = components * (variances > _MIN_VARIANCE)
        padding = (0, len(self.modes) - RIGID_MODE_COUNT - len(variances))
        self.modes.copy_(torch.cat([rigid, F.pad(components, padding).T]))
        variances = F.pad(variances, padding).clamp_min(_MIN_VARIANCE)
        self.deviations[RIGID_MODE_COUNT:] = variances.sqrt()

    def encode(self, shapes: Tensor) -> Tensor:
        """Returns the parameters of `shapes`, which are in the model frame."""
        return (shapes - self.mean).flatten(-2) @ self.modes.T

    def decode(self, parameters: Tensor) -> Tensor:
        return self.mean + (parameters @ self.modes).unflatten(-1, (-1, 2))

    def compute_alignment(self, shapes: Tensor) -> Tensor:
        """Returns the `(..., 2, 3)` similarity transforms from `shapes` to the model frame."""
        return fit_inverse_similarity(self.mean, shapes)

    def compute_crop_matrices(
        self, shapes: Tensor, scale: float, origin: tuple[float, float]
    ) -> tuple[Tensor, Tensor]:
        """Returns the transforms to the model frame, and to a crop with `scale` and `origin`."""
        matrices = self.compute_alignment(shapes)
        shift = get_constant(tuple((0, 0, x) for x in origin), matrices.dtype, matrices.device)
        return matrices, matrices * scale + shift

    def apply_in_frame(self, function: Callable[[Tensor], Tensor], shapes: Tensor) -> Tensor:
        """Applies `function` to `shapes` in the model frame, and transforms the result back."""
        matrices = self.compute_alignment(shapes)
        result = function(transform_points(matrices, shapes))
        return transform_points(invert_affine(matrices), result)

    def align_mean_shape(self, known: Tensor) -> Tensor:
        """Returns the mean shape aligned to `(B, V, 2)` `known`, which is NaN where missing."""
        return transform_points(fit_similarity(self.mean, known), self.mean)

    def complete_shapes(self, known: Tensor, initial: Tensor | None = None) -> Tensor:
        """Fills the NaNs of `(B, V, 2)` `known` by the maximum a posteriori update of `initial`."""
        initial = self.align_mean_shape(known) if initial is None else initial
        matrices = self.compute_alignment(initial)
        aligned = transform_points(matrices, initial)
        residuals = (transform_points(matrices, known) - aligned).flatten(1)
        modes = self.modes * residuals.isfinite()[:, None]
        hessian = modes @ modes.mT + (_POINT_DEVIATION / self.deviations).square().diag()
        update = torch.linalg.solve_ex(hessian, modes @ residuals.nan_to_num()[..., None]).result
        updated = aligned + (update[..., 0] @ self.modes).view_as(aligned)
        return torch.where(known.isnan(), transform_points(invert_affine(matrices), updated), known)
