"""The interface of a head: from features to embeddings, and from two embeddings to a score."""

from collections.abc import Callable
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import TensorLike, to_tensor

_GPU_ELEMENTS_PER_BATCH = 2**26


class PairHead(nn.Module):
    """Scores pairs of feature vectors. A subclass implements `fit` and `score_embeddings`."""

    needs_pairs: ClassVar[bool] = True
    """If false, `fit` also accepts None for `pairs`, so the head can serve identification."""

    fit: ClassVar[Callable[..., "PairHead"]]
    """A class method: `fit(features, pairs, **options)`, where `pairs` index `(N, D)` features."""

    @classmethod
    def from_state_dict(cls, state: dict[str, Tensor]) -> Self:
        """Creates a head to load `state` into. By default, that is `cls(**state)`.

        Args:
            state: A head's `state_dict()`.

        Returns:
            A head whose tensors have the shapes of those in `state`.
        """
        return cls(**state)

    def _convert_features(self, features: TensorLike) -> Tensor:
        """Returns a tensor as it is, and an array with the head's device and dtype."""
        if isinstance(features, Tensor):
            return features
        state = (x for x in self.state_dict().values() if x.is_floating_point())
        return to_tensor(features, "features").to(next(state, torch.empty(0)))

    def embed(self, features: TensorLike) -> Tensor:
        """Computes the part of the score that depends on one image.

        Args:
            features: `(N, ...)`.

        Returns:
            `(N, K)` embeddings.
        """
        return self._convert_features(features).flatten(1)

    def score_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        """Scores pairs of embeddings, before calibration.

        Args:
            first: `(..., K)`.
            second: `(..., K)`, broadcast against `first`.

        Returns:
            `(...)` scores. Higher is more similar.
        """
        raise NotImplementedError

    def log_odds(self, first: Tensor, second: Tensor) -> Tensor:
        """Scores pairs of embeddings, so that a score above 0 predicts a match.

        Args:
            first: `(..., K)`.
            second: `(..., K)`, broadcast against `first`.

        Returns:
            `(...)` log odds of a match at even priors. A head with no calibration, such as
            `PairSVM`, returns its margin instead.
        """
        return self.score_embeddings(first, second)

    def score_gallery(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """Scores each probe against each gallery image, before calibration.

        Args:
            probes: `(P, K)` embeddings.
            gallery: `(G, K)` embeddings.

        Returns:
            `(P, G)` scores.
        """
        batch_size = 1 if gallery.is_cpu else max(_GPU_ELEMENTS_PER_BATCH // gallery.numel(), 1)
        batches = probes[:, None].split(batch_size)
        return torch.cat([self.score_embeddings(batch, gallery) for batch in batches])

    def forward(self, first: TensorLike, second: TensorLike) -> Tensor:
        """Scores pairs of features.

        Args:
            first: `(N, ...)`.
            second: `(N, ...)`.

        Returns:
            The `(N,)` `log_odds` of their embeddings.
        """
        first, second = self._convert_features(first), self._convert_features(second)
        return self.log_odds(self.embed(first), self.embed(second))
