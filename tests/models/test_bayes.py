import numpy as np
import torch
from scipy.stats import multivariate_normal

from grabtorch import BayesHead


def test_scores_are_gaussian_log_likelihood_ratios_up_to_a_constant():
    head, (first, second) = BayesHead(3, 3), torch.randn(2, 5, 3)
    head.variances.copy_(torch.tensor([0.5, 2, 7]))
    matched, mismatched = (
        multivariate_normal(cov=torch.eye(6) + torch.kron(coupling, head.variances.diag()))
        for coupling in (torch.ones(2, 2), torch.eye(2))
    )
    samples = torch.cat([first, second], 1)
    expected = matched.logpdf(samples) - mismatched.logpdf(samples)
    actual = head.score_embeddings(first, second)
    np.testing.assert_allclose(actual.diff(), np.diff(expected), atol=1e-4)
