"""The SVM head: a grid search, and one kernel matrix for all folds."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from grabtorch.data.dataset import Splits, TrainingSet
from grabtorch.data.pair_folds import split_in_halves
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.feature_set import FeatureSet
from grabtorch.models import svm
from grabtorch.models.base import PairHead
from grabtorch.models.svm import MAX_PAIRS_PER_KIND
from grabtorch.pipeline.estimators.base import Estimator, RunOptions


class SVMEstimator(Estimator):
    """Selects C and gamma on the development pairs, or without those, on each training set.

    In the first case `fit` only records the pairs if one kernel matrix can score all folds.
    """

    head_type, max_threads = svm.PairSVM, svm.MAX_THREADS

    def _search_grid(self, features: FeatureSet, halves: Sequence[Pairs]) -> None:
        assert self.method.svm is not None
        indices, pairs = Pairs.join(halves).reindex()
        halves, grid = (pairs[: len(halves[0])], pairs[len(halves[0]) :]), self.method.svm
        matrix = features.compute_matrix(indices)
        result = svm.search_hyperparameters(matrix, halves, grid.C, grid.gamma)
        self.C, self.gamma, self.chosen = result.C, result.gamma, result._asdict()

    def tune(self, get_features: Callable[[Pairs], FeatureSet], splits: Splits) -> dict[str, float]:
        self.is_nested, self.fold_pairs = not splits.development, Pairs.join(splits.folds)
        self.shares_kernel = not self.is_nested and len(self.fold_pairs) <= svm.MAX_DENSE_PAIRS
        if not self.shares_kernel:
            self.max_threads = 1  # bounds the memory
        if halves := list(splits.development):
            if sum(map(len, halves)) > svm.MAX_DENSE_PAIRS:
                halves = [svm.subsample_pairs(half, MAX_PAIRS_PER_KIND // 2) for half in halves]
            self._search_grid(get_features(splits.development[0]), halves)
        return self.chosen

    def fit(self, features: FeatureSet, training: TrainingSet, run: RunOptions) -> None:
        assert training.pairs is not None
        self.pairs = training.pairs
        self.pairs.check_trainable()
        if self.is_nested:
            sample = svm.subsample_pairs(self.pairs, MAX_PAIRS_PER_KIND)
            self._search_grid(features, split_in_halves(sample, training.labels))
            self.head = head = self._fit_head(features)
            # The margins' scale depends on each fold's C and gamma, and the ROC curve pools them.
            scale = float(self.score_pairs(features, sample).std()) or 1.0
            head.coefficients.div_(scale)
            head.intercept.div_(scale)
        elif not self.shares_kernel:
            self.head = self._fit_head(features)

    def score_pairs(self, features: FeatureSet, pairs: Pairs) -> Tensor:
        if not self.shares_kernel:
            return super().score_pairs(features, pairs)

        def compute_kernel() -> np.ndarray:
            indices, fold_pairs = self.fold_pairs.reindex()
            distances = svm.compute_squared_distances(features.compute_matrix(indices), fold_pairs)
            return svm.compute_kernel(distances, self.gamma).cpu().numpy()

        kernel = features.cache.get_value(("kernel", self.gamma), compute_kernel)
        rows = {tuple(pair): row for row, pair in enumerate(self.fold_pairs.photos.tolist())}
        train, test = ([rows[a, b] for a, b in x.photos.tolist()] for x in (self.pairs, pairs))
        svc = svm.fit_svc(kernel[np.ix_(train, train)], self.pairs.same, self.C, balanced=True)
        return torch.from_numpy(svc.decision_function(kernel[np.ix_(test, train)]))

    def _fit_head(self, features: FeatureSet) -> svm.PairSVM:
        indices, pairs = self.pairs.reindex()
        matrix = features.compute_matrix(indices)
        return svm.PairSVM.fit(matrix, pairs, self.C, self.gamma, balanced=True)

    def export_head(self, features: FeatureSet) -> PairHead:
        return self._fit_head(features) if self.shares_kernel else self.head
