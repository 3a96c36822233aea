"""The head of a saved model, which is not fitted again."""

from torch import Tensor

from grabtorch.data.dataset import TrainingSet
from grabtorch.descriptors.feature_set import FeatureSet
from grabtorch.pipeline.estimators.base import Estimator, RunOptions


class SavedEstimator(Estimator):
    labels, needs_pairs = "unfitted", False

    def fit(self, features: FeatureSet, training: TrainingSet, run: RunOptions) -> None:
        self.is_identification = training.pairs is None
        self.head.to(features.device)

    def embed(self, features: FeatureSet, indices: Tensor) -> Tensor:
        embed = super().embed
        if not self.is_identification:  # an image is in one fold, but in every split
            return embed(features, indices)
        cache, all_indices = features.cache, features.all_indices
        return cache.get_value("embeddings", lambda: embed(features, all_indices))[indices]
