import itertools

import numpy as np
import pytest
import torch
from pair_tasks import build_pairs, compute_reference_margins
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

from grabtorch import Pairs, PairSVM, sample_pairs
from grabtorch.models import svm, svm_solver


@pytest.fixture
def task():
    """The features of 90 labels with two images each, and three folds of their pairs."""
    features = (torch.randn(90, 1, 12) + torch.randn(90, 2, 12)).flatten(0, 1) / 4
    pairs = build_pairs(30)
    return features, [Pairs(pairs.photos + 60 * fold, pairs.same) for fold in range(3)]


def test_margins_equal_those_of_the_scikit_learn_rbf_kernel(task, monkeypatch):
    monkeypatch.setattr(svm, "_COLUMNS_PER_BLOCK", 5)
    features, folds = task
    expected = compute_reference_margins(features, Pairs.join(folds[::2]), folds[1], 2, 0.5)
    head, (first, second) = (
        PairSVM.fit(features, Pairs.join(folds[::2]), 2, 0.5),
        features[folds[1].photos.T],
    )
    np.testing.assert_allclose(head(first, second), expected, atol=2e-3)
    np.testing.assert_allclose(head.score_gallery(first, second).diagonal(), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("C", "gamma", "weights"), [(2, 0.5, None), (300, 0.2, "balanced"), (0.01, 1, None)]
)
def test_decomposition_equals_libsvm_without_the_whole_kernel(task, monkeypatch, C, gamma, weights):
    sizes, compute_kernel = [], svm.compute_kernel
    monkeypatch.setattr(
        svm, "compute_kernel", lambda x, y: sizes.append(x.numel()) or compute_kernel(x, y)
    )
    for name, value in {
        "MAX_DENSE_PAIRS": 99,
        "_COLUMNS_PER_BLOCK": 20,
        "_ROWS_PER_BLOCK": 25,
    }.items():
        monkeypatch.setattr(svm, name, value)
    monkeypatch.setattr(svm_solver, "_WORKING_SET_SIZE", 32)
    features, folds = task
    train, test = Pairs.join(folds[:2])[15:], folds[2]
    head = PairSVM.fit(features, train, C, gamma, balanced=bool(weights))
    train_rows, test_rows = (features[x.photos].diff(dim=1).abs()[:, 0] for x in (train, test))
    reference = SVC(C=C, gamma=gamma, class_weight=weights).fit(train_rows, train.same)
    actual = head(*features[test.photos.T])
    np.testing.assert_allclose(actual, reference.decision_function(test_rows), atol=5e-3)
    assert max(sizes) == 32**2


def test_features_that_are_not_finite_are_rejected(task):
    features, folds = task
    features[3, 3] = torch.nan
    with pytest.raises(ValueError, match="features must be finite"):
        PairSVM.fit(features, folds[0], 2, 0.5)


def test_the_hyperparameter_search_equals_an_exhaustive_search(task):
    features, folds = task
    Cs, gammas = [512, 0.125, 8, 2048], [0.01, 0.5, 8]
    accuracies = {
        (C, gamma): np.mean(
            [
                (compute_reference_margins(features, train, test, C, gamma) > 0)
                == test.same.numpy()
                for train, test in itertools.permutations(folds[:2])
            ]
        )
        for C, gamma in sorted(itertools.product(Cs, gammas))
    }
    actual = svm.search_hyperparameters(features, folds[:2], Cs, gammas)
    assert actual[:2] == max(accuracies, key=accuracies.get)
    assert actual.development_accuracy == pytest.approx(max(accuracies.values()))


def test_one_vs_rest_scores_equal_those_of_scikit_learn():
    labels = torch.arange(24) % 4
    gallery, probes = (torch.randn(4, 10)[labels] + torch.randn(24, 10) + 3).split([16, 8])
    classifier = OneVsRestClassifier(SVC(C=10, kernel="linear"))
    reference = make_pipeline(StandardScaler(with_std=False), Normalizer(), classifier)
    expected = reference.fit(gallery.numpy(), labels[:16].numpy()).decision_function(probes.numpy())
    np.testing.assert_allclose(
        svm.score_one_vs_rest(probes, gallery, labels[:16]), expected, atol=2e-3
    )


@pytest.mark.parametrize("unit", [1, 256])
def test_fit_searches_for_c_and_gamma_at_any_unit_of_the_features(unit):
    labels = torch.arange(120) // 3
    features = unit * (torch.randn(40, 8)[labels] + 0.3 * torch.randn(120, 8)) / 3
    training, test = sample_pairs(labels[:90], 120), sample_pairs(labels[90:], 60)
    head = PairSVM.fit(features, training)
    assert ((head(*features[90:][test.photos.T]) > 0) == test.same).float().mean() > 0.9
    expected = PairSVM.fit(features, training, head.search.C, head.search.gamma)
    torch.testing.assert_close(head.state_dict(), expected.state_dict())
    assert PairSVM.fit(features, training, 8, [1e4, unit**-2]).search[:2] == (8, unit**-2)
