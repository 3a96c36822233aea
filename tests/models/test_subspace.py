import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from grabtorch.models.subspace import Subspace, compute_gram


def test_coordinates_equal_those_of_scikit_learn_pca():
    features = torch.randn(60, 200) * torch.linspace(3, 0.1, 200) + 2
    gram = compute_gram(features.split(70, dim=1), 60, features.device)
    subspace, training_coordinates = Subspace.fit(gram, torch.arange(40), 5)
    actual = subspace.compute_coordinates(gram, torch.arange(60))
    expected = PCA(5, svd_solver="full").fit(features[:40].numpy()).transform(features.numpy())
    np.testing.assert_allclose(actual.abs(), np.abs(expected), atol=0.02)
    torch.testing.assert_close(training_coordinates, actual[:40], atol=1e-3, rtol=0)


def test_equal_features_are_rejected():
    with pytest.raises(ValueError, match="equal features"):
        Subspace.fit(torch.full((6, 6), 0.7), torch.arange(6), 3)


def test_the_gram_matrix_omits_the_excluded_directions():
    rows, excluded = torch.randn(9, 12), torch.linalg.qr(torch.randn(12, 3)).Q
    projected = rows @ (torch.eye(12) - excluded @ excluded.T)
    actual = compute_gram(rows.split([5, 7], 1), 9, rows.device, excluded)
    torch.testing.assert_close(actual, projected @ projected.T)
