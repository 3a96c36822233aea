import numpy as np
import pytest
import torch
from matplotlib import pyplot

import grabtorch


@pytest.fixture
def descriptor():
    weights = grabtorch.ScaleWeights(2, 6)
    weights.local_logits.data[0, 1] = np.log(3)
    grab = grabtorch.GRAB([3, (7, 9)], grid=(2, 3), temperature=0.02, learn=["scales"])
    yield grabtorch.Descriptor(grab, weights)
    pyplot.close("all")


def test_panels_show_the_weights_on_the_grid_of_the_descriptor(descriptor):
    first, second, importance, _ = grabtorch.plot_scale_weights(
        descriptor, image=torch.rand(8, 9)
    ).axes
    assert [first.get_title(), second.get_title()] == ["GRAB-3", "GRAB-7-9"]
    np.testing.assert_allclose(first.images[-1].get_array(), [[1, 1.5, 1], [1, 1, 1]], rtol=1e-6)
    np.testing.assert_allclose(importance.images[-1].get_array(), np.ones((2, 3)), rtol=1e-6)


def test_bare_weights_get_a_nearly_square_grid(descriptor):
    assert grabtorch.plot_scale_weights(descriptor.weights).axes[0].images[0].get_shape() == (3, 2)


def test_arguments_must_fit_the_weights(descriptor):
    with pytest.raises(ValueError, match=r"6 regions, got 2 scales and grid=\(4, 4\)"):
        grabtorch.plot_scale_weights(descriptor, (4, 4))
    with pytest.raises(ValueError, match="GRAB has no ScaleWeights"):
        grabtorch.plot_scale_weights(descriptor.grab)
