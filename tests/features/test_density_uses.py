import torch

from grabtorch import apply_density


def test_the_three_uses_of_density():
    histograms, density = torch.tensor([[[1.0, 2], [3, 4]]]), torch.tensor([0.25, 0.75])
    assert apply_density(histograms, density, "append").tolist() == [[[1, 2, 0.25], [3, 4, 0.75]]]
    assert apply_density(histograms, density, "multiply").tolist() == [[[0.25, 0.5], [2.25, 3]]]
    assert apply_density(histograms, density, "boost", 2).tolist() == [[[1.5, 3], [7.5, 10]]]
