import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from grabtorch.models import kernel_classifier
from grabtorch.models.kernel_classifier import KernelClassifier


def generate_samples(count, noise_count=0):
    """Three classes in the first two features, and features of noise."""
    generator, labels = np.random.default_rng(0), np.arange(count) % 3
    signal = np.eye(3)[labels, :2] + generator.normal(0, 0.25, (count, 2))
    return np.hstack([signal, generator.normal(0, 2, (count, noise_count))]), labels


def test_scores_equal_scikit_learn_s_at_the_selected_values():
    X, y = generate_samples(90)
    ridge, svm = (KernelClassifier(solver).fit(X[:60], y[:60]) for solver in ("ridge", "svm"))
    oracle = KernelRidge(1 / ridge.C_, kernel="rbf", gamma=ridge.gamma_)
    expected = oracle.fit(X[:60], np.eye(3)[y[:60]] - 1 / 3).predict(X[60:])
    np.testing.assert_allclose(ridge.decision_function(X[60:]), expected, atol=1e-6)
    expected = SVC(C=svm.C_, gamma=svm.gamma_).fit(X[:60], y[:60]).decision_function(X[60:])
    np.testing.assert_allclose(svm.decision_function(X[60:]), expected, atol=0.01)


@pytest.mark.parametrize("solver", ["ridge", "svm"])
def test_learned_weights_suppress_a_group_of_noise(solver):
    X, y = generate_samples(260, noise_count=60)
    with torch.inference_mode():
        weighted = KernelClassifier(solver, groups={"signal": 2, "noise": 60}).fit(X[:60], y[:60])
    plain = KernelClassifier(solver).fit(X[:60], y[:60])
    assert weighted.score(X[60:], y[60:]) > 0.85 > 0.6 > plain.score(X[60:], y[60:])


@pytest.mark.parametrize("solver", ["ridge", "svm"])
def test_one_sample_a_class_and_constant_features_are_accepted(solver):
    X, groups = np.hstack([np.eye(3), np.ones((3, 1))]), {"a": 3, "constant": 1}
    assert KernelClassifier(solver, groups=groups).fit(X, [*"abc"]).score(X, [*"abc"]) == 1
    flat = KernelClassifier(solver, groups=groups).fit(np.ones((4, 4)), [0, 0, 1, 1])
    assert np.isfinite(flat.decision_function(X)).all()


def test_the_search_subset_is_spread_over_the_classes(monkeypatch):
    monkeypatch.setattr(kernel_classifier, "_MAX_SEARCH_SIZE", 23)
    labels = torch.tensor([0] * 100 + [1] * 3 + [2] * 50)
    assert labels[kernel_classifier._sample_classes_evenly(labels)].bincount().tolist() == [
        10,
        3,
        10,
    ]


def test_estimator_checks():
    check_estimator(KernelClassifier(), on_skip=None)
