import pytest
import torch

from grabtorch import ScaleWeights


def test_scale_weights_start_as_the_identity_and_scale_dot_products():
    layer, histograms = ScaleWeights(3, 4), torch.rand(2, 3, 4, 5)
    torch.testing.assert_close(layer(histograms), histograms)
    for parameter in layer.parameters():
        parameter.data.normal_()
    torch.testing.assert_close(layer.weights.sum(0), torch.ones(4))
    expected = histograms.prod(0).sum(-1) * 3 * layer.weights * layer.importance
    torch.testing.assert_close(layer(histograms).prod(0).sum(-1), expected)
    with pytest.raises(ValueError, match=r"\(\.\.\., 3, 4, bins\)"):
        layer(histograms[:, :1])
