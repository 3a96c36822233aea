"""Cosine similarity after PCA and within-class whitening."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.batching import choose_batch_size, choose_storage_device
from grabtorch._core.dtypes import get_result_dtype
from grabtorch._core.pca import compute_pca
from grabtorch._core.precision import use_full_precision
from grabtorch.data.pairs import Pairs
from grabtorch.models.calibration import CalibratedHead, calibrate_head
from grabtorch.models.scatter import Scatter, build_pair_scatter, compute_whitening


class MetricHead(CalibratedHead):
    r"""Scores two `(N, ...)` batches of centred features by their whitened cosine.

    $$\text{log odds} = e^s \, (\cos(W^\top x, W^\top y) - t)$$

    `solve` computes the projection $W$ in closed form, and `calibrate` fits $s$ and $t$. Gradients
    pass through $W$, but it is a buffer: gradient steps would memorize the training pairs.

    Args:
        length: The number of features.
        dimensions: The number of principal components.
        ridge: Added to the within-class variances, as a fraction of their mean.
    """

    is_solved_by_learner = False
    """Whether a `ScaleLearner` set the projection, so that further training solves it again."""

    def __init__(self, length: int, dimensions: int = 500, ridge: float = 0.3) -> None:
        super().__init__()
        self.ridge = ridge
        self.projection = nn.Buffer(torch.zeros(length, min(dimensions, length)))

    @classmethod
    def from_state_dict(cls, state: dict[str, Tensor]) -> Self:
        return cls(*state["projection"].shape)

    def embed(self, features: TensorLike) -> Tensor:
        rows = self._convert_features(features).flatten(1).to(self.projection.dtype)
        return F.normalize(rows @ self.projection, dim=1)

    def score_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(-1)

    @torch.no_grad()
    @use_full_precision()
    def solve(self, features: TensorLike, pairs: Pairs) -> None:
        """Sets the projection: principal components, whitened by the matched pairs' covariance.

        Args:
            features: `(N, ...)` centred features, on any device.
            pairs: Pairs of their rows.

        Raises:
            ValueError: If `pairs` lacks matched or mismatched pairs.
        """
        features = to_floats(features, "features")
        scatter, device = build_pair_scatter(pairs), self.projection.device
        if features.device != device:
            device = choose_storage_device(features.nbytes, device)
        features = features.flatten(1).to(device, get_result_dtype(self.projection.dtype))
        components, _ = compute_pca(features, self.projection.shape[1], iteration_count=1)
        whitening = compute_whitening(scatter(features @ components), self.ridge)
        self.projection.zero_()[:, : len(whitening)].copy_(components @ whitening)
        self.is_solved_by_learner = False

    def solve_coordinates(self, coordinates: Tensor, scatter: Scatter | None) -> None:
        """As `solve`, for features that are already principal coordinates.

        Args:
            coordinates: `(N, length)`, with `length` equal to `dimensions`.
            scatter: Estimates the within-class covariance. None whitens the total variance.
        """
        covariance = coordinates.var(0).diag() if scatter is None else scatter(coordinates)
        self.projection.copy_(compute_whitening(covariance, self.ridge))

    @torch.no_grad()
    @use_full_precision()
    def calibrate(self, features: TensorLike, pairs: Pairs) -> None:
        """Sets the threshold and the sharpness.

        Args:
            features: `(N, ...)` centred features, on any device.
            pairs: Pairs of their rows that `solve` has not seen.

        Raises:
            ValueError: If `pairs` lacks matched or mismatched pairs.
        """
        features = to_floats(features, "features")
        pairs.check_trainable()
        device = self.projection.device
        batch_size = len(features) if features.device == device else choose_batch_size(device)
        batches = features.split(batch_size)
        embeddings = torch.cat([self.embed(batch.to(self.projection)) for batch in batches])
        calibrate_head(self, self.score_embeddings(*embeddings[pairs.photos.T]), pairs.same)
