import math

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.nn import functional as F

from grabtorch import MetricHead
from grabtorch.models.calibration import (
    CorrectedHead,
    LabelledRows,
    build_calibration,
    calibrate_head,
    compute_threshold,
    fit_calibration,
    fit_gallery_threshold,
    predict_matches,
)


def test_calibration_recovers_the_gaussian_likelihood_ratio_at_even_priors():
    # For N(7, 4) against N(3, 4), the log ratio is (score - 5) * (7 - 3) / 4.
    matched, mismatched = (
        norm(mean, 2).ppf((np.arange(count) + 0.5) / count)
        for mean, count in ((7, 1000), (3, 4000))
    )
    head = MetricHead(1)
    calibrate_head(head, torch.tensor(np.r_[matched, mismatched]), torch.arange(5000) < 1000)
    actual = head.log_odds(torch.tensor([[3.0], [5], [8]]), torch.ones(1))
    assert actual.tolist() == pytest.approx([-2, 0, 3], abs=0.03)


def test_calibration_without_labels_sets_the_threshold_to_the_median():
    head = MetricHead(1)
    calibrate_head(head, torch.tensor([9.0, 1, 2, 50, 3]), None)
    assert (head.threshold.item(), head.log_sharpness.item()) == (3, 0)


@pytest.mark.parametrize(("scores", "deviation"), [([0.0, 0, 3, 3], 3**0.5), ([2.0] * 4, 1)])
def test_inverted_or_constant_scores_get_the_minimum_positive_slope(scores, deviation):
    head = MetricHead(1)
    calibrate_head(head, torch.tensor(scores), torch.tensor([True, True, False, False]))
    assert head.log_sharpness.exp().item() == pytest.approx(0.1 / deviation)
    assert head.threshold.item() == pytest.approx(np.mean(scores), abs=1e-3)


def test_a_match_must_exceed_the_threshold():
    assert predict_matches(torch.tensor([-1.0, 0, 1])).tolist() == [False, False, True]
    assert predict_matches(torch.tensor([1.0, 2, 3]), 2).tolist() == [False, False, True]


def sample_features(label_count, shift=0.0, images_per_label=2):
    """Returns noisy copies of random identities, all moved by `shift`."""
    labels = torch.arange(label_count).repeat_interleave(images_per_label)
    rows = torch.randn(label_count, 48)[labels] + 0.4 * torch.randn(len(labels), 48) + shift
    return LabelledRows(rows, labels)


def compute_accept_rates(head, groups, threshold=0.0):
    """Returns the rates of impostor and of matched pairs, within each group."""
    impostors, matched = [], []
    for rows, labels in groups:
        embeddings, same = head.embed(rows), labels[:, None] == labels
        is_accepted = head.log_odds(embeddings[:, None], embeddings) > threshold
        impostors.append(is_accepted[(~same).triu(1)])
        matched.append(is_accepted[same.triu(1)])
    return [float(torch.cat(x).float().mean()) for x in (impostors, matched)]


@pytest.fixture(scope="module")
def corrected():
    """A cosine head, corrected for conditions that shift the first four features."""
    torch.manual_seed(0)
    head = MetricHead(48).requires_grad_(False)
    head.projection.copy_(torch.eye(48))
    head.threshold.fill_(0.45)
    degraded = [sample_features(16, sample_shift()) for _ in range(20)]
    calibration = build_calibration(head, sample_features(300), degraded)
    conditions = [sample_features(16, sample_shift()) for _ in range(60)]
    fit_calibration(head, calibration, sample_features(150), conditions)
    return CorrectedHead(head, calibration)


def sample_shift():
    return F.pad(5 * torch.randn(4), (0, 44))


def test_the_correction_rejects_impostors_under_new_conditions_and_keeps_matches(corrected):
    conditions = [sample_features(16, sample_shift()) for _ in range(40)]
    assert compute_accept_rates(corrected.head, conditions)[0] > 0.5
    assert compute_accept_rates(corrected, conditions)[0] < 0.01
    false_rate, true_rate = compute_accept_rates(corrected, [sample_features(150)])
    assert (false_rate < 0.015, true_rate > 0.95) == (True, True)


@pytest.mark.parametrize("rate", [0.1, 0.01, 0.001])
def test_a_threshold_keeps_its_false_accept_rate(corrected, rate):
    threshold = compute_threshold(corrected, rate)
    assert threshold == pytest.approx(norm.isf(rate) - norm.isf(0.01))
    assert compute_accept_rates(corrected, [sample_features(200)], threshold)[0] < 1.5 * rate


@pytest.mark.parametrize("rate", [0, 1, 5, math.nan])
def test_a_rate_must_be_a_fraction(corrected, rate):
    with pytest.raises(ValueError, match="between 0 and 1"):
        compute_threshold(corrected, rate)


def test_a_rate_needs_a_calibration():
    with pytest.raises(ValueError, match="needs a calibration"):
        compute_threshold(MetricHead(4), 0.01)


@pytest.mark.parametrize("count", [1, 3])
def test_a_gallery_divides_the_rate_among_its_images(corrected, count):
    rows, labels = sample_features(count)
    actual = fit_gallery_threshold(corrected, corrected.embed(rows), labels, 0.05)
    assert actual == pytest.approx(compute_threshold(corrected, 0.05 / len(rows)))


def test_a_gallery_of_similar_people_raises_its_threshold_and_a_wrong_label_does_not():
    # Inner products of these rows are close to normal, with a mean of 400 and a deviation of 20.
    rows = torch.cat([torch.randn(80, 400), torch.full((80, 1), 20.0)], 1)
    head, labels = MetricHead(401), torch.arange(80)
    expected = norm(400, 20).isf(0.02 / 80)
    assert fit_gallery_threshold(head, rows, labels) == pytest.approx(expected, abs=5)
    rows[:3] = rows[3:6]
    assert fit_gallery_threshold(head, rows, labels) == pytest.approx(expected, abs=5)
    assert fit_gallery_threshold(head, rows / 100, labels) == math.log(80)
