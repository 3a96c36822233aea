"""Joint Bayesian scoring (Chen, Cao, Wang, Wen and Sun, 2012) of whitened unit vectors."""

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import TensorLike
from grabtorch.models.cosine import MetricHead
from grabtorch.models.scatter import Scatter, compute_whitening

_RIDGE = 2.0


class BayesHead(MetricHead):
    r"""A `MetricHead` that scores by a likelihood ratio instead of the cosine.

    An embedding is the sum of a Gaussian identity term and Gaussian noise. On axes where the noise
    has variance 1 and the identity term has variances $v_k$, the log ratio is, up to a constant,

    $$\sum_k \frac{v_k}{2 v_k + 1} \left(x_k y_k - \frac{v_k (x_k^2 + y_k^2)}{2 v_k + 2}\right)$$

    Args:
        length: The number of features.
        dimensions: The number of principal components.
        ridge: Added to the within-class variances, as a fraction of their mean.
    """

    def __init__(self, length: int, dimensions: int = 500, ridge: float = 0.3) -> None:
        super().__init__(length, dimensions, ridge)
        count = self.projection.shape[1]
        self.centre, self.variances = nn.Buffer(torch.zeros(count)), nn.Buffer(torch.ones(count))
        self.rotation = nn.Buffer(torch.eye(count))

    def embed(self, features: TensorLike) -> Tensor:
        return (super().embed(features) - self.centre) @ self.rotation

    def score_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        cross_weights = self.variances / (2 * self.variances + 1)
        square_weights = cross_weights * self.variances / (2 * self.variances + 2)
        squares = first.square() + second.square()
        return (first * cross_weights * second - square_weights * squares).sum(-1)

    def solve_coordinates(self, coordinates: Tensor, scatter: Scatter | None) -> None:
        assert scatter is not None
        super().solve_coordinates(coordinates, scatter)
        units = super().embed(coordinates)
        self.centre.copy_(units.mean(0))
        whitening = compute_whitening(scatter(units), _RIDGE) * (1 + _RIDGE) ** 0.5
        whitened = (units - self.centre) @ whitening
        total_variances, axes = torch.linalg.eigh((whitened.T @ whitened).double() / len(units))
        self.rotation.copy_(whitening @ axes.to(whitening))
        self.variances.copy_((total_variances - 1).clamp_min(1e-3))
