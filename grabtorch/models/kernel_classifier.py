"""An RBF classifier of feature vectors, which selects its hyperparameters on its training set."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.precision import use_full_precision
from grabtorch._core.validation import check_choice
from grabtorch.models.svm import compute_kernel, fit_svc

Solver = Literal["ridge", "svm"]

_MAX_SEARCH_SIZE = 1500
_ROWS_PER_BATCH = 1024
# Gamma is in units of 1 / the mean squared distance between training samples.
_GAMMAS = (0.1, 0.4, 1.6, 6.4)
_RIDGES = tuple(10 ** (exponent / 2) for exponent in range(-8, 1))
_PENALTIES = (1.0, 10.0, 100.0, 1000.0, 10000.0)
_FOLD_COUNT = 5
_STEP_COUNT, _LEARNING_RATE = 15, 0.3
_PRIOR_PRECISION = 3.0  # of each group's log weight


@dataclass(repr=False, eq=False)
class KernelClassifier(ClassifierMixin, BaseEstimator):
    r"""A scikit-learn classifier with the kernel below, and no hyperparameter to set.

    $$k(x, y) = \exp\Big(-\gamma \sum_g w_g \lVert x_g - y_g \rVert^2\Big)$$

    The weights $w$, $\gamma$ and the regularization are selected on up to 1,500 training samples.
    The final fit takes 16 bytes for each pair of training samples.

    Args:
        solver: `"ridge"` for kernel ridge regression on one-hot labels, tuned by its leave-one-out
            error; or `"svm"` for libsvm's one-against-one SVM, tuned by 5-fold cross-validation.
        groups: The name and the length of each consecutive run of features, such as the histogram
            of one scale. Each gets a learned weight, which increases the marginal likelihood of a
            linear Gaussian process on the labels. If None, all features have equal weight.

    Attributes:
        classes_: The distinct labels, sorted.
        weights_: Each group's $w_g$ by name, with a geometric mean of 1.
        gamma_: The selected $\gamma$.
        C_: The selected penalty of the SVM, or the reciprocal of the ridge.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(60, 4))
        >>> classifier = KernelClassifier(groups={"signal": 1, "noise": 3}).fit(X, X[:, 0] > 0)
        >>> classifier.weights_["signal"] > classifier.weights_["noise"]
        True
    """

    solver: Solver = "ridge"
    _: KW_ONLY
    groups: Mapping[str, int] | None = None

    @use_full_precision()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Selects the hyperparameters, and fits all samples with them.

        Args:
            X: `(N, D)` features.
            y: `(N,)` labels.

        Returns:
            This classifier.

        Raises:
            ValueError: If a feature is not finite, `y` has one class, or `groups` does not cover D.
        """
        check_choice("solver", self.solver, Solver)
        rows, y = validate_data(self, X, y, dtype=[np.float32, np.float64])
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y must have at least 2 classes, got 1 class")
        lengths = [*(self.groups or {}).values()]
        if lengths and (sum(lengths) != rows.shape[1] or min(lengths) < 1):
            raise ValueError(f"groups must divide the {rows.shape[1]} features, got {lengths}")
        features, labels = torch.tensor(rows), torch.from_numpy(indices)
        self._mean, self._factors = features.mean(0), torch.ones_like(features[0])
        features -= self._mean
        subset, self.weights_ = _sample_classes_evenly(labels), {}
        if self.groups:
            weights = _learn_weights(features[subset].split(lengths, 1), labels[subset])
            self.weights_ = dict(zip(self.groups, weights.tolist(), strict=True))
            self._factors = weights.sqrt().repeat_interleave(torch.tensor(lengths)).to(features)
        self._support = features.mul_(self._factors)
        distances = _compute_distances(features, features)
        unit = float(distances.mean()) or 1.0
        search = _search_ridge if self.solver == "ridge" else _search_svm
        gamma, self.C_ = search(distances[subset[:, None], subset] / unit, labels[subset])
        self.gamma_ = gamma / unit
        kernel = compute_kernel(distances, self.gamma_)
        del distances
        if self.solver == "svm":
            self._solution = fit_svc(kernel.numpy(), labels, self.C_)
        else:
            kernel.diagonal().add_(1 / self.C_)
            self._solution = torch.linalg.solve(kernel, _encode_labels(labels).double())
        return self

    @use_full_precision()
    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Scores each class.

        Args:
            X: `(N, D)` features.

        Returns:
            `(N, classes)` scores; or, with two classes, `(N,)` scores in favour of the second.
        """
        check_is_fitted(self)
        rows, scores = validate_data(self, X, reset=False, dtype=[np.float32, np.float64]), []
        for start in range(0, len(rows), _ROWS_PER_BATCH):
            batch = torch.tensor(rows[start : start + _ROWS_PER_BATCH]).to(self._mean)
            distances = _compute_distances((batch - self._mean) * self._factors, self._support)
            kernel = compute_kernel(distances, self.gamma_)
            if isinstance(self._solution, Tensor):
                values = (kernel @ self._solution).numpy()
                scores.append(values[:, 1] - values[:, 0] if values.shape[1] == 2 else values)
            else:
                scores.append(self._solution.decision_function(kernel.numpy()))
        return np.concatenate(scores)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Returns the class with the highest score.

        Args:
            X: `(N, D)` features.

        Returns:
            `(N,)` labels.
        """
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


def _compute_distances(first: Tensor, second: Tensor) -> Tensor:
    """Returns the squared distances between the rows."""
    distances = torch.addmm(second.norm(dim=1).square(), first, second.T, alpha=-2)
    return distances.add_(first.norm(dim=1, keepdim=True).square()).clamp_min_(0)


def _encode_labels(labels: Tensor) -> Tensor:
    targets = F.one_hot(labels).float()
    return targets - 1 / targets.shape[1]


def _sample_classes_evenly(labels: Tensor) -> Tensor:
    """Returns up to `_MAX_SEARCH_SIZE` indices, sorted by label and shuffled within each."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    order, counts = order[labels[order].argsort(stable=True)], labels.bincount()
    positions = torch.arange(len(labels)) - (counts.cumsum(0) - counts)[labels[order]]
    # In runs of five, so that with many classes, those in the subset have several samples.
    selected = (positions // _FOLD_COUNT).argsort(stable=True)[:_MAX_SEARCH_SIZE]
    return order[selected.sort().values]


@torch.inference_mode(False)
@torch.enable_grad()
def _learn_weights(groups: tuple[Tensor, ...], labels: Tensor) -> Tensor:
    """Returns a weight for each of the `(N, length)` groups of centred features."""
    grams, targets = torch.stack([x @ x.T for x in groups]), _encode_labels(labels).double()
    variances = grams.diagonal(dim1=1, dim2=2).mean(1)
    if not variances.any() or labels.bincount().max() < 2:
        return torch.ones(len(groups))
    log_weights = torch.zeros_like(variances, requires_grad=True)
    log_noise = torch.tensor(-3.0, requires_grad=True)
    optimizer = torch.optim.Adam([log_weights, log_noise], _LEARNING_RATE, betas=(0.7, 0.9))
    for _ in range(_STEP_COUNT):
        weights = log_weights.exp()
        kernel = torch.tensordot(weights / (weights @ variances), grams, 1).double() + 1
        kernel = kernel + log_noise.exp() * torch.eye(len(kernel))
        # The gradient of the negative log likelihood, with the kernel's amplitude maximized out.
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel.detach()))
        solution = inverse @ targets
        gradient = inverse - len(kernel) * (solution @ solution.T) / (solution * targets).sum()
        loss = (len(labels.unique()) - 1) * (kernel * gradient).sum()
        optimizer.zero_grad()
        (loss + _PRIOR_PRECISION * log_weights.square().sum()).backward()
        optimizer.step()
    return (log_weights - log_weights.mean()).detach().exp()


def _search_ridge(distances: Tensor, labels: Tensor) -> tuple[float, float]:
    """Returns the gamma and 1 / ridge with the least squared leave-one-out error."""
    targets, errors = _encode_labels(labels).double(), {}
    for gamma in _GAMMAS:
        values, vectors = torch.linalg.eigh(compute_kernel(distances, gamma))
        projected, squares = vectors.T @ targets, vectors.square()
        for ridge in (x * min(gamma, 1) for x in _RIDGES):
            inverses = 1 / (values.clamp_min(0) + ridge)[:, None]
            residuals = vectors @ (inverses * projected) / (squares @ inverses)
            errors[gamma, 1 / ridge] = float(residuals.square().sum())
    return min(errors, key=errors.__getitem__)


def _search_svm(distances: Tensor, labels: Tensor) -> tuple[float, float]:
    """Returns the gamma and C with the fewest errors. Sorted `labels` stratify the folds."""
    folds = torch.arange(len(labels)) % _FOLD_COUNT
    errors = dict.fromkeys(itertools.product(_GAMMAS, _PENALTIES[::-1]), 0)
    for gamma, fold in itertools.product(_GAMMAS, folds.unique()):
        is_training = folds != fold
        if len(labels[is_training].unique()) < 2:
            continue
        kernel = compute_kernel(distances[:, is_training], gamma)
        training, test, max_coefficient = (
            kernel[is_training].numpy(),
            kernel[~is_training],
            math.inf,
        )
        for previous, penalty in itertools.pairwise((0.0, *_PENALTIES)):
            if max_coefficient >= previous:  # with no coefficient at its bound, C has no effect
                svc = fit_svc(training, labels[is_training], penalty)
                max_coefficient = np.abs(svc.dual_coef_).max()
                error_count = (svc.predict(test.numpy()) != labels[~is_training].numpy()).sum()
            errors[gamma, penalty] += error_count
    return min(errors, key=errors.__getitem__)
