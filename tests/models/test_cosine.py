import numpy as np
import pytest
import torch
from scipy.linalg import solve

from grabtorch import BayesHead, MetricHead, Pairs


def test_scores_are_cosines_under_the_inverse_covariance_of_matched_pairs():
    features = torch.randn(80, 6) * torch.arange(1, 7)
    pairs = Pairs(torch.arange(80).view(40, 2), torch.arange(40) < 30)
    head = MetricHead(6, ridge=0.2)
    head.solve(features, pairs)
    differences = (features[0:60:2] - features[1:60:2]).numpy()
    covariance = differences.T @ differences / 30
    gram = features.numpy() @ solve(
        covariance + 0.2 * np.trace(covariance) / 6 * np.eye(6), features.T
    )
    expected = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    np.testing.assert_allclose(head.embed(features) @ head.embed(features).T, expected, atol=1e-4)


def test_gallery_scores_are_the_dot_products_of_embeddings():
    probes, gallery = torch.randn(3, 6), torch.randn(5, 6)
    torch.testing.assert_close(MetricHead(6).score_gallery(probes, gallery), probes @ gallery.T)


@pytest.mark.parametrize("head_type", [MetricHead, BayesHead])
def test_from_state_dict_creates_a_head_that_loads_the_state(head_type):
    expected = head_type(6, dimensions=4)
    expected.projection.normal_()
    actual = head_type.from_state_dict(expected.state_dict())
    actual.load_state_dict(expected.state_dict())
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
