"""The subspace head: one Gram matrix serves all folds, and a fit reads only its own entries."""

from functools import partial

import torch
from torch import Tensor

from grabtorch.data.dataset import TrainingSet
from grabtorch.descriptors.feature_set import FeatureSet
from grabtorch.models.bayes import BayesHead
from grabtorch.models.calibration import calibrate_head
from grabtorch.models.cosine import MetricHead
from grabtorch.models.scatter import build_label_scatter, build_pair_scatter
from grabtorch.models.subspace import Subspace, compute_gram
from grabtorch.pipeline.config.schema import Method
from grabtorch.pipeline.estimators.base import Estimator, RunOptions, hold_out_pairs

MAX_IMAGE_COUNT = 40_000  # a Gram matrix of 6.4 GB


class SubspaceEstimator(Estimator):
    needs_pairs, removes_nuisance = False, True
    head: MetricHead

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        assert method.subspace is not None
        self.settings, self.labels = method.subspace, method.subspace.labels
        if (self.labels, self.settings.score) == ("none", "bayes"):
            raise ValueError("with no labels, subspace.score must be cosine")

    def build_head(self, state: dict[str, Tensor]) -> MetricHead:
        head_type = BayesHead if self.settings.score == "bayes" else MetricHead
        length, dimensions = state["projection"].shape
        return head_type(length, dimensions, self.settings.ridge)

    def fit(self, features: FeatureSet, training: TrainingSet, run: RunOptions) -> None:
        count = len(features.all_indices)
        views = features.iterate_views(features.all_indices)
        blocks = run.progress.track_items(views, "Describing images", len(features.descriptors))
        compute = partial(compute_gram, blocks, count, features.device, self.nuisance)
        self.gram = (
            features.cache.get_value("gram", compute) if self.nuisance is None else compute()
        )

        training, held_out = hold_out_pairs(training, self.labels)
        (indices, pairs), labels = training.reindex(), training.labels
        scatter = None
        if self.labels != "none":
            scatter = build_pair_scatter(pairs) if pairs else build_label_scatter(labels[indices])

        self.subspace, coordinates = Subspace.fit(self.gram, indices, self.settings.dimensions)
        self.head = self.build_head({"projection": torch.eye(coordinates.shape[1])})
        self.head.to(coordinates.device).solve_coordinates(coordinates, scatter)
        if held_out is not None:
            scores = self.score_pairs(features, held_out)  # not yet calibrated
            calibrate_head(self.head, scores, None if self.labels == "none" else held_out.same)

    def embed(self, features: FeatureSet, indices: Tensor) -> Tensor:
        return self.head.embed(self.subspace.compute_coordinates(self.gram, indices))

    def export_head(self, features: FeatureSet) -> MetricHead:
        """Expands the subspace over the features, so that the head needs no training image."""
        coefficients = self.subspace.coefficients @ self.head.projection
        views = features.iterate_views(self.subspace.indices, centre=True)
        blocks = [(view.T @ coefficients.to(view.device)).to(features.device) for view in views]
        projection = torch.cat(blocks)
        if self.nuisance is not None:
            projection -= self.nuisance @ (self.nuisance.T @ projection)
        state = self.head.state_dict() | {"projection": projection}
        head = self.build_head(state)
        head.load_state_dict(state)
        return head
