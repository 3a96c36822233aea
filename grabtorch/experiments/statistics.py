"""The statistics that a comparison reports."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn.metrics import auc, roc_curve
from torch import Tensor

from grabtorch.models.calibration import predict_matches

FALSE_ACCEPT_RATES = (0.01, 0.001)


class Roc(NamedTuple):
    false_accepts: NDArray[np.float64]
    true_accepts: NDArray[np.float64]
    auc: float
    eer: float
    mismatched_count: int

    def get_true_accept_rate(self, false_accept_rate: float) -> float | None:
        """Returns the highest rate within `false_accept_rate`, or None if that allows no error."""
        if self.mismatched_count * false_accept_rate < 1:
            return None
        return float(self.true_accepts[self.false_accepts <= false_accept_rate].max())


def compute_mean_and_sem(folds: Sequence[float]) -> tuple[float, float]:
    """Returns the mean over the folds and its standard error, as LFW defines them."""
    return float(np.mean(folds)), float(np.std(folds, ddof=1) / np.sqrt(len(folds)))


def compute_binomial_mean_and_sem(is_correct: Sequence[float]) -> tuple[float, float]:
    """Returns the fraction of independent trials that are correct, and its standard error."""
    return float(np.mean(is_correct)), float(np.std(is_correct) / np.sqrt(len(is_correct)))


def compute_paired_difference(
    first: Sequence[float], second: Sequence[float]
) -> tuple[float, float, float]:
    """Returns the mean of `first - second` over the same folds or trials, and its 95% interval."""
    if len(first) < 2:  # the interval is the whole range of a difference of two fractions
        return sum(first) - sum(second), -1.0, 1.0
    mean, sem = compute_mean_and_sem([a - b for a, b in zip(first, second, strict=True)])
    margin = float(stats.t.ppf(0.975, len(first) - 1)) * sem
    return mean, mean - margin, mean + margin


def compute_roc(same: ArrayLike, scores: ArrayLike) -> Roc:
    """Returns the ROC curve, the area under it, and the equal error rate."""
    fpr, tpr, _ = roc_curve(same, scores, drop_intermediate=False)
    eer = np.interp(1, fpr + tpr, fpr)  # the sum rises along the curve, and is 1 at the EER
    return Roc(fpr, tpr, float(auc(fpr, tpr)), float(eer), int(np.sum(np.equal(same, 0))))


def describe_decisions(scores: Tensor, same: Tensor) -> str:
    """Summarizes the `(P,)` scores of held-out pairs, at the default threshold and at any."""
    accepted = predict_matches(scores)
    accuracy, error = compute_binomial_mean_and_sem((accepted == same).tolist())
    counts = [f"{int(accepted[x].sum()):,} of {int(x.sum()):,}" for x in (same, ~same)]
    return (
        f"On {len(same):,} held-out pairs it scores {100 * accuracy:.2f} ± {100 * error:.2f}%\n"
        f"It accepts {counts[0]} matched pairs and {counts[1]} mismatched ones. "
        f"Its equal error rate is {100 * compute_roc(same.numpy(), scores.numpy()).eer:.2f}%"
    )
