"""Fits a method to a training set, and runs it over folds."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from grabtorch._core.batching import map_in_threads
from grabtorch._core.precision import use_full_precision
from grabtorch.data.dataset import TrainingSet
from grabtorch.data.pairs import Pairs, TooFewPairsError
from grabtorch.descriptors.feature_set import FeatureSet
from grabtorch.pipeline.builders import build_estimator
from grabtorch.pipeline.config.schema import Method
from grabtorch.pipeline.estimators.base import Estimator, RunOptions
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.model import Model, load_model

Result = TypeVar("Result")


class FittedPipeline(NamedTuple):
    model: Model
    features: FeatureSet
    estimator: Estimator

    @torch.no_grad()
    def embed(self, indices: Tensor) -> Tensor:
        return self.estimator.embed(self.features, indices)

    @torch.no_grad()
    @use_full_precision()
    def score_pairs(self, pairs: Pairs) -> Tensor:
        return self.estimator.score_pairs(self.features, pairs).cpu()

    @torch.no_grad()
    @use_full_precision()
    def export_model(self) -> Model:
        self.model.head = self.estimator.export_head(self.features)
        return self.model.to(self.features.device)


class Pipeline:
    """A method's descriptors and estimator, before fitting. A saved model is loaded here, once."""

    def __init__(self, method: Method) -> None:
        self.method, self.estimator = method, build_estimator(method)
        self.model = load_model(method.model) if method.model else Model(method)
        if method.model:
            if self.model.head is None:
                raise ValueError(
                    f"method {method.name!r}: {method.model} has no head to score with"
                )
            self.estimator.head = self.model.get_head()

    def _fit_descriptors(
        self, cache: FeatureCache, training: TrainingSet
    ) -> tuple[Model, FeatureSet]:
        model = self.model if self.method.model else copy.deepcopy(self.model)
        return model, cache.fit_descriptors(model, training, self.method.model)

    @use_full_precision()
    def tune(self, cache: FeatureCache) -> dict[str, float]:
        """Selects the head's hyperparameters on the development pairs, and returns them."""

        def get_features(pairs: Pairs) -> FeatureSet:
            labels = torch.full_like(cache.dataset.labels, -1)
            return self._fit_descriptors(cache, TrainingSet(pairs, labels))[1]

        return self.estimator.tune(get_features, cache.dataset.splits)

    @use_full_precision()
    def fit(
        self,
        cache: FeatureCache,
        training: TrainingSet,
        run: RunOptions,
        find_nuisance: Callable[[Model], Tensor] | None = None,
    ) -> FittedPipeline:
        """`find_nuisance` computes the estimator's `nuisance` from the fitted descriptors."""
        is_filtered = bool(cache.dataset.splits.separation) and not self.method.model
        estimator, pairs = copy.copy(self.estimator), training.pairs
        try:
            if is_filtered and pairs is not None:
                pairs.check_trainable()
            model, features = self._fit_descriptors(cache, training)
            if find_nuisance and estimator.removes_nuisance:
                estimator.nuisance = find_nuisance(model)
            estimator.fit(features, training, run)
        except TooFewPairsError as error:
            if not is_filtered:
                raise
            raise ValueError(
                f"method {self.method.name!r} has too few training pairs in {cache.dataset.title}: "
                f"{error}. A training set excludes each pair that shares a person or an image with "
                "the test fold. List pairs of more people, use more folds or folds with fewer "
                "people each, or evaluate a saved model, which needs no training pairs"
            ) from error
        return FittedPipeline(model, features, estimator)

    @use_full_precision()
    def cross_validate(
        self,
        cache: FeatureCache,
        training_sets: Sequence[TrainingSet],
        evaluate: Callable[[int, FittedPipeline], Result],
    ) -> list[Result]:
        """Returns `evaluate(index, fitted)` for a fit to each of `training_sets`."""

        def run_fold(index: int) -> Result:
            fitted = self.fit(cache, training_sets[index], RunOptions(cache.progress))
            return evaluate(index, fitted)

        shares_features = not any(descriptor.needs_fit for descriptor in self.model.descriptors)
        max_threads = self.estimator.max_threads if shares_features else 1  # bounds the memory
        results = map_in_threads(run_fold, range(len(training_sets)), max_threads)
        return list(cache.progress.track_items(results, "Folds", len(training_sets)))
