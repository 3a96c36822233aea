import torch

from grabtorch.models.scatter import build_label_scatter


def test_label_scatter_is_the_pooled_covariance():
    rows = torch.randn(8, 2)
    expected = (3 * rows[:4].T.cov() + 2 * rows[4:7].T.cov()) / 5
    torch.testing.assert_close(
        build_label_scatter(torch.tensor([5] * 4 + [2] * 3 + [9]))(rows), expected
    )
