"""The thesis's classifier: an RBF SVM on the absolute difference of two images' features."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import sklearn
import torch
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.batching import map_in_threads
from grabtorch._core.modules import FullPrecisionModule
from grabtorch._core.precision import use_full_precision
from grabtorch._core.validation import check_positive
from grabtorch.data.pair_folds import label_components, split_in_halves
from grabtorch.data.pairs import Pairs
from grabtorch.models.base import PairHead
from grabtorch.models.subspace import compute_gram

MAX_THREADS = 4  # libsvm releases the GIL, but each thread holds a kernel matrix
MAX_DENSE_PAIRS = 9000  # the whole kernel matrix takes 12 bytes an entry, so 1 GB
MAX_PAIRS_PER_KIND = 3600  # in a search, which fits an SVM for every point of the grid
_THESIS_CS, _THESIS_GAMMAS = ([2.0**k for k in range(*x, 2)] for x in ((-5, 16), (-15, 4)))
_COLUMNS_PER_BLOCK = 8192
_ROWS_PER_BLOCK = 1024


class SearchResult(NamedTuple):
    C: float
    gamma: float
    development_accuracy: float


def _compute_differences(features: Tensor, pairs: Pairs) -> Tensor:
    return features[pairs.photos[:, 0]].sub_(features[pairs.photos[:, 1]]).abs_()


def compute_squared_distances(features: Tensor, pairs: Pairs) -> Tensor:
    """Returns the `(P, P)` squared distances between the pairs' absolute feature differences."""
    column_blocks = features.flatten(1).split(_COLUMNS_PER_BLOCK, dim=1)
    differences = (_compute_differences(columns, pairs) for columns in column_blocks)
    gram = compute_gram(differences, len(pairs), features.device)
    squared_norms = gram.diagonal().clone()
    return gram.mul_(-2).add_(squared_norms).add_(squared_norms[:, None]).clamp_min_(0)


def compute_kernel(squared_distances: Tensor, gamma: float | Tensor) -> Tensor:
    return squared_distances.to(torch.float64, copy=True).mul_(-gamma).exp_()


def fit_svc(kernel: np.ndarray, targets: Tensor, C: float, *, balanced: bool = False) -> SVC:
    with sklearn.config_context(assume_finite=True):
        svc = SVC(C=C, kernel="precomputed", class_weight="balanced" if balanced else None)
        return svc.fit(kernel, targets.cpu().numpy())


def _solve_by_decomposition(
    features: Tensor, pairs: Pairs, C: float, gamma: float, *, balanced: bool
) -> tuple[np.ndarray, float]:
    """Returns each pair's coefficient, and the intercept, with memory linear in the pair count."""
    from grabtorch.models.svm_solver import solve_dual  # imports Numba

    column_blocks = features.split(_COLUMNS_PER_BLOCK // 4, dim=1)

    @use_full_precision()
    def compute_block(*index_sets: np.ndarray) -> np.ndarray:
        subsets = [pairs[torch.from_numpy(indices)] for indices in index_sets]
        distances = torch.zeros(tuple(map(len, subsets)), device=features.device)
        squared_norms = [distances.new_zeros(len(subset)) for subset in subsets]
        for columns in column_blocks:
            first, second = (_compute_differences(columns, x).float() for x in subsets)
            distances.addmm_(first, second.T, alpha=-2)
            for total, rows in zip(squared_norms, (first, second), strict=True):
                total += rows.square_().sum(1)
        distances.add_(squared_norms[0][:, None]).add_(squared_norms[1]).clamp_min_(0)
        return compute_kernel(distances, gamma).cpu().numpy()

    same = pairs.same.cpu().numpy()
    weights = compute_sample_weight("balanced" if balanced else None, same)
    return solve_dual(compute_block, np.where(same, 1.0, -1.0), C * weights)


def search_hyperparameters(
    features: Tensor, halves: Sequence[Pairs], Cs: Sequence[float], gammas: Sequence[float]
) -> SearchResult:
    """Selects C and gamma by two-fold cross-validation. Ties go to the smallest C, then gamma.

    Matched and mismatched pairs have equal total weight, in the fits and in the accuracy.
    """
    for half in halves:
        half.check_trainable()
    pairs, Cs = Pairs.join(halves), sorted(Cs)
    distances = compute_squared_distances(features, pairs)
    slices = (slice(len(halves[0])), slice(len(halves[0]), None))
    weights = compute_sample_weight("balanced", pairs.same.numpy())

    def evaluate_gamma(gamma: float) -> list[SearchResult]:
        correct_counts = np.zeros(len(Cs))
        for train, test in itertools.permutations(slices):
            train_kernel, test_kernel = (
                compute_kernel(distances[rows, train], gamma).cpu().numpy()
                for rows in (train, test)
            )
            for index, C in enumerate(Cs):
                svc = fit_svc(train_kernel, pairs.same[train], C, balanced=True)
                is_correct = svc.predict(test_kernel) == pairs.same[test].numpy()
                correct_count = weights[test][is_correct].sum()
                # If no coefficient is at its bound, every larger C has the same solution.
                if np.abs(svc.dual_coef_).max() < C * svc.class_weight_.min():
                    correct_counts[index:] += correct_count
                    break
                correct_counts[index] += correct_count
        accuracies = (correct_counts / len(pairs)).tolist()
        return [SearchResult(C, gamma, x) for C, x in zip(Cs, accuracies, strict=True)]

    results = itertools.chain.from_iterable(map_in_threads(evaluate_gamma, gammas, MAX_THREADS))
    return max(results, key=lambda x: (x.development_accuracy, -x.C, -x.gamma))


def subsample_pairs(pairs: Pairs, max_per_kind: int) -> Pairs:
    order = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))
    kinds = [order[pairs.same[order] == kind][:max_per_kind] for kind in (True, False)]
    return pairs[torch.cat(kinds).sort().values]


def _search_pairs(
    features: Tensor, pairs: Pairs, Cs: list[float] | None, gammas: list[float] | None
) -> SearchResult:
    """Searches on two halves of `pairs`, which share no identity that matched pairs reveal."""
    pairs = Pairs(pairs.photos.cpu(), pairs.same.cpu())
    labels = label_components(len(features), pairs.photos[pairs.same].numpy())
    halves = split_in_halves(subsample_pairs(pairs, MAX_PAIRS_PER_KIND), torch.from_numpy(labels))
    if gammas is None:
        # The thesis's grid suits features with a total variance near 1.
        variance = float(features.var(0).sum()) or 1.0
        gammas = [gamma / 4 ** round(math.log(variance, 4)) for gamma in _THESIS_GAMMAS]
    return search_hyperparameters(features, halves, Cs or _THESIS_CS, gammas)


def _parse_candidates(name: str, values: float | Sequence[float] | None) -> list[float] | None:
    if values is None:
        return None
    if not (candidates := np.asarray(values, float).ravel().tolist()):
        raise ValueError(f"{name} must be a number, a list of numbers or None, got {values}")
    check_positive("C and gamma", *candidates)
    return candidates


class PairSVM(PairHead, FullPrecisionModule):
    r"""The thesis's classifier: an RBF SVM on the absolute difference of two feature vectors.

    $$f(x, y) = b + \sum_i a_i \exp(-\gamma \lVert \, |x - y| - s_i \rVert^2)$$

    Create one with `PairSVM.fit`. Its score is this margin, which is not calibrated.

    Args:
        support: `(M, D)` support vectors $s_i$.
        coefficients: `(M,)` float64 $a_i$.
        intercept: The scalar $b$.
        gamma: The scalar $\gamma$.
    """

    search: SearchResult | None = None
    """The `C`, `gamma` and balanced `development_accuracy` that `fit` selected, if it searched."""

    def __init__(self, support: Tensor, coefficients: Tensor, intercept: Tensor, gamma: Tensor):
        super().__init__()
        self.support, self.coefficients = nn.Buffer(support), nn.Buffer(coefficients)
        self.intercept, self.gamma = nn.Buffer(intercept), nn.Buffer(gamma)

    @classmethod
    def fit(
        cls,
        features: TensorLike,
        pairs: Pairs,
        C: float | Sequence[float] | None = None,
        gamma: float | Sequence[float] | None = None,
        *,
        balanced: bool = False,
    ) -> Self:
        """Trains an SVM, after a search for `C` and `gamma` unless both are numbers.

        The search cross-validates every combination on two halves of up to 7,200 of `pairs`. The
        halves share no identity that the matched pairs reveal, if enough pairs remain.

        libsvm solves up to 9,000 pairs. More are solved to the same tolerance by decomposition,
        which needs under 1 GB beyond `features` and the support vectors. Time grows at least
        quadratically with the number of pairs.

        Args:
            features: `(N, ...)`.
            pairs: Pairs of their rows.
            C: The penalty on margin violations, or candidates. None tries 2⁻⁵, 2⁻³, ..., 2¹⁵.
            gamma: The kernel's coefficient, or candidates. None tries 2⁻¹⁵, 2⁻¹³, ..., 2³, divided
                by the power of 4 nearest to the features' total variance.
            balanced: Give the matched and the mismatched pairs equal total weight. A search
                always does, and so does the fit after it.

        Returns:
            The fitted head, on the device of `features`.

        Raises:
            ValueError: If `pairs` lacks matched or mismatched pairs, if `C` or `gamma` is not
                positive, or if a feature is not finite.
        """
        pairs.check_trainable()
        Cs, gammas = _parse_candidates("C", C), _parse_candidates("gamma", gamma)
        features = to_floats(features, "features").detach().flatten(1)
        if not torch.stack(features.aminmax()).isfinite().all():
            raise ValueError("features must be finite, got NaN or infinity")
        if Cs is None or gammas is None or len(Cs) * len(gammas) > 1:
            search = _search_pairs(features.float(), pairs, Cs, gammas)
            head = cls.fit(features, pairs, search.C, search.gamma, balanced=True)
            head.search = search
            return head
        (C,), (gamma,) = Cs, gammas
        if len(pairs) > MAX_DENSE_PAIRS:
            dual, intercept = _solve_by_decomposition(features, pairs, C, gamma, balanced=balanced)
            indices, coefficients = np.flatnonzero(dual), dual[dual != 0]
        else:
            kernel = compute_kernel(compute_squared_distances(features, pairs), gamma)
            svc = fit_svc(kernel.cpu().numpy(), pairs.same, C, balanced=balanced)
            indices, coefficients, intercept = svc.support_, svc.dual_coef_[0], svc.intercept_[0]
        support = features.new_empty(len(indices), features.shape[1])
        batches = torch.from_numpy(indices).long().split(_ROWS_PER_BLOCK)
        for rows, batch in zip(support.split(_ROWS_PER_BLOCK), batches, strict=True):
            rows.copy_(_compute_differences(features, pairs[batch]))
        values = (coefficients, np.float64(intercept), np.float64(gamma))
        return cls(support, *(torch.tensor(x, device=support.device) for x in values))

    def _compute_margins(self, differences: Tensor) -> Tensor:
        margins = self.intercept
        blocks = (x.split(_ROWS_PER_BLOCK) for x in (self.support, self.coefficients))
        for support, coefficients in zip(*blocks, strict=True):
            kernel = compute_kernel(torch.cdist(differences, support).square(), self.gamma)
            margins = margins + kernel @ coefficients
        return margins.float()

    def score_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        differences = (first.to(self.support) - second.to(self.support)).abs()
        batches = differences.reshape(-1, first.shape[-1]).split(_ROWS_PER_BLOCK)
        return torch.cat([*map(self._compute_margins, batches)]).view(differences.shape[:-1])


def score_one_vs_rest(probes: Tensor, gallery: Tensor, labels: Tensor, C: float = 10.0) -> Tensor:
    """Returns the `(P, L)` margins of a linear SVM for each label (thesis §2.3).

    The `(P, K)` probes and `(G, K)` gallery are centred on the gallery, and normalized.
    """
    mean = gallery.mean(0)
    units = F.normalize(gallery - mean).double().cpu().numpy()
    kernel = units @ units.T

    def fit_hyperplane(label: int) -> np.ndarray:
        svc = fit_svc(kernel, labels == label, C)
        return np.append(svc.dual_coef_[0] @ units[svc.support_], svc.intercept_)

    fits = map_in_threads(fit_hyperplane, range(int(labels.max()) + 1), MAX_THREADS)
    hyperplanes = torch.from_numpy(np.stack(list(fits)))
    return F.linear(
        F.normalize(probes - mean).double().cpu(), hyperplanes[:, :-1], hyperplanes[:, -1]
    )
