import numpy as np
import pytest
import torch
from pair_tasks import build_pairs
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from grabtorch.models.euclidean import EuclideanHead


def test_scores_without_calibration_are_negative_distances():
    probes, gallery = torch.randn(4, 6), torch.randn(30, 6)
    head, expected = EuclideanHead.fit(gallery, None), -cdist(probes, gallery)
    np.testing.assert_allclose(head.score_gallery(probes, gallery), expected, rtol=1e-5)
    np.testing.assert_allclose(
        head.log_odds(probes[:, None], gallery).detach(), expected, rtol=1e-5
    )


def test_log_odds_are_those_of_a_logistic_regression_on_the_distance():
    features = (torch.randn(150, 1, 6) + torch.randn(150, 2, 6)).flatten(0, 1)
    pairs = build_pairs(150)  # more than one batch
    distances = cdist(features, features)[tuple(pairs.photos.T.numpy())][:, None]
    standardized = (distances - distances.mean()) / distances.std(ddof=1)
    expected = LogisticRegression().fit(standardized, pairs.same).decision_function(standardized)
    actual = EuclideanHead.fit(features, pairs)(*features[pairs.photos.T])
    np.testing.assert_allclose(actual.detach(), expected, atol=1e-4)


def test_fit_needs_both_kinds_of_pair():
    with pytest.raises(ValueError, match="no mismatched pairs"):
        EuclideanHead.fit(torch.randn(6, 2), build_pairs(3)[:3])
