import numpy as np
import pytest
from scipy import stats

from grabtorch.experiments.statistics import compute_paired_difference, compute_roc


def test_the_paired_interval_equals_that_of_scipy():
    first, second = np.random.default_rng(0).random((2, 10))
    assert compute_paired_difference(first, second)[1:] == pytest.approx(
        stats.ttest_rel(first, second).confidence_interval()
    )


def test_eer_and_auc_of_a_known_curve():
    curve = compute_roc([1, 1, 1, 0, 1, 0, 0, 0], [8, 7, 6, 5, 4, 3, 2, 1])
    assert (curve.eer, curve.auc) == pytest.approx((1 / 4, 15 / 16))


def test_the_true_accept_rate_equals_a_count_above_the_threshold():
    generator = np.random.default_rng(0)
    mismatched, matched = (
        generator.normal(size=999).round(1),
        generator.normal(2, size=300).round(1),
    )
    roc = compute_roc(np.arange(1299) >= 999, np.concatenate([mismatched, matched]))
    assert roc.get_true_accept_rate(0.01) == (matched > np.sort(mismatched)[-10]).mean()
    assert roc.get_true_accept_rate(0.001) is None
