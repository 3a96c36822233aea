import numpy as np
import pytest
import torch
from scipy import ndimage

from grabtorch import GRAB, AdaptiveGRAB, grab_histograms

SETTINGS = {"grid": (2, 3), "blur": 1, "patterns": "uniform", "temperature": 0.02}
SCALES, THRESHOLDS = [3, (5.5, 7)], [0.011, -0.021]
ALL_PARTS = ["scales", "threshold", "temperature", "filters", "displacements"]


@pytest.fixture
def images():
    return torch.randint(256, (4, 25, 21), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture
def layer():
    torch.manual_seed(0)
    layer = AdaptiveGRAB(SCALES, threshold=THRESHOLDS, learn=ALL_PARTS, **SETTINGS)
    for parameter in layer.parameters():
        parameter.data.normal_(std=0.02)
    return layer.eval()


def test_a_new_layer_equals_plain_grab(images):
    mask = torch.rand(25, 21)
    settings = SETTINGS | {"threshold": THRESHOLDS, "mask": mask}
    expected = GRAB(SCALES, **settings)(images.view(2, 2, 25, 21))
    actual = AdaptiveGRAB(SCALES, **settings)(images.view(2, 2, 25, 21).numpy())
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_images_are_displaced_and_filtered_as_by_scipy(images, layer):
    layer.predictor.weight.data.zero_()
    layer.learned["displacements"].data[:] = torch.tensor([0.15, -0.25])[:, None, None]
    shifted = ndimage.shift(images[0].numpy() / 255, (3, -1.5), order=1, mode="nearest")
    filters = layer.filters.detach().numpy()
    expected = [ndimage.correlate(shifted, kernel, mode="nearest") for kernel in filters]
    np.testing.assert_allclose(layer.adapt_images(images[0]).detach(), expected, atol=1e-5)
    np.testing.assert_allclose(filters.sum((1, 2)), 1, atol=1e-5)


def test_a_mirrored_image_gets_the_mirrored_field(images, layer):
    field, mirrored = layer.predictor(images), layer.predictor(images.flip(-1)).flip(-1)
    assert field.std(0).min() > 0
    torch.testing.assert_close(mirrored * torch.tensor([-1, 1])[:, None, None], field)


@pytest.mark.parametrize("autocast", [False, True])
def test_every_parameter_and_the_images_get_a_gradient(images, layer, autocast):
    floats = (images / 255).requires_grad_()
    expected = layer(images)
    with torch.autocast("cpu", enabled=autocast):
        torch.testing.assert_close(layer(floats), expected)
        layer.train()(floats).square().sum().backward()
    for tensor in (floats, *layer.parameters()):
        assert tensor.grad.isfinite().all()
        assert tensor.grad.any()


def test_half_precision_and_empty_batches(images, layer):
    expected = layer(images)
    assert layer.train()(images[:0]).shape == (0, 2, 6, 59)
    actual = layer.eval().bfloat16()(images)
    torch.testing.assert_close(actual, expected.bfloat16(), atol=0.01, rtol=0)


def test_a_nan_image_affects_no_other_image_and_no_state(images, layer):
    floats = images / 255
    floats[0, 5, 5] = torch.nan
    histograms = layer.train()(floats)
    assert histograms[0].isnan().all()
    assert histograms[1:].isfinite().all()
    assert layer.predictor.mean.isfinite().all()


def test_the_hard_layer_is_the_limit_of_the_soft_one(images, layer):
    hard = layer.to_hard()
    assert layer.temperature is not None
    layer.learned["temperature"].data -= 12
    torch.testing.assert_close(hard(images), layer(images).detach(), atol=0.015, rtol=0)
    assert not any(parameter.requires_grad for parameter in hard.parameters())


def test_plain_grab_has_a_hard_form(images):
    layer = GRAB(SCALES, threshold=THRESHOLDS, learn=["scales", "threshold"], **SETTINGS)
    layer.learned["scales"].data += 2
    settings = SETTINGS | {"temperature": None, "threshold": THRESHOLDS}
    expected = grab_histograms(images, [5, (7.5, 9)], **settings)
    torch.testing.assert_close(layer.to_hard()(images), expected)
