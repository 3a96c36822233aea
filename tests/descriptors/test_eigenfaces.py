import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from grabtorch.descriptors.eigenfaces import Eigenfaces
from grabtorch.descriptors.inputs import Inputs


@pytest.mark.parametrize("standardize", [False, True])
def test_features_equal_scikit_learn_pca(standardize):
    patterns = torch.rand(8, 12, 10) * torch.linspace(1, 0.2, 8)[:, None, None]
    images = (50 * torch.einsum("nk,khw->nhw", torch.rand(90, 8), patterns)).byte()
    pixels = images.flatten(1).numpy() / 255
    pixels = scale(pixels, axis=1) if standardize else pixels
    expected = PCA(5, svd_solver="full").fit(pixels[:70]).transform(pixels[70:])

    descriptor = Eigenfaces((12, 10), 5, standardize)
    descriptor.fit(Inputs(images[:70]), None)
    actual = descriptor(images[70:]).numpy()
    np.testing.assert_allclose(actual * np.sign((actual * expected).sum(0)), expected, atol=2e-3)


def test_features_beyond_training_rank_are_zero():
    descriptor = Eigenfaces((4, 4), 10)
    descriptor.fit(Inputs(torch.rand(4, 4, 4)), None)
    assert descriptor(torch.rand(2, 3, 4, 4)).any(0).any(0).tolist() == [True] * 3 + [False] * 7
