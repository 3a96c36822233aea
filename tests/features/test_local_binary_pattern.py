import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from backends import skip_if_interpreted
from oracles import create_tied_images
from PIL import Image
from skimage import feature

from grabtorch import local_binary_pattern

pytestmark = pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern` to floating")

METHODS = ["default", "ror", "uniform", "nri_uniform", "var"]


def compute_exact_codes(image, point_count, radius):
    """Returns the default codes, in rational arithmetic."""
    pixels, codes = dict(np.ndenumerate(image.astype(object))), np.zeros(image.shape)
    for (y, x), index in itertools.product(pixels, range(point_count)):
        angle = 2 * math.pi * index / point_count
        row = y + Fraction(f"{-radius * math.sin(angle):.5f}")
        column = x + Fraction(f"{radius * math.cos(angle):.5f}")
        taps = itertools.product(*((math.floor(v), math.floor(v) + 1) for v in (row, column)))
        sample = sum(
            (1 - abs(row - j)) * (1 - abs(column - i)) * pixels.get((j, i), 0) for j, i in taps
        )
        codes[y, x] += 2**index * (sample >= pixels[y, x])
    return codes


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("point_count", "radius"),
    [(1, 1), (2, 0.3), (5, 1.7), (8, 1), (16, 2), (24, 3), (31, 2.5), (32, 4), (6, 15.5), (3, 1e9)],
)
def test_matches_scikit_image(device, point_count, radius, method):
    skip_if_interpreted(point_count not in (5, 32))
    # A ramp makes uniform patterns common, and negative pixels compare with the border's 0.
    image = torch.rand(13, 17).double() + (torch.arange(17) - 8).abs() / 2 - 1
    actual = local_binary_pattern(image.to(device), point_count, radius, method)
    expected = feature.local_binary_pattern(image.numpy(), point_count, radius, method)
    np.testing.assert_allclose(actual.cpu(), expected, rtol=1e-9 * (method == "var"), strict=True)


@pytest.mark.parametrize("method", ["uniform", "nri_uniform", "ror"])
def test_every_code_has_scikit_images_label(method):
    image = np.random.default_rng(0).random((150, 130))
    assert len(np.unique(local_binary_pattern(image, 8, 3))) == 256
    expected = feature.local_binary_pattern(image, 8, 3, method)
    np.testing.assert_array_equal(local_binary_pattern(image, 8, 3, method), expected)


@pytest.mark.parametrize(("point_count", "radius"), [(8, 1), (12, 1.5)])
def test_ties_are_exact(device, point_count, radius):
    image = create_tied_images(9, 10)
    expected = compute_exact_codes(image.numpy(), point_count, radius)
    for form in (image, (image.int() * 322).to(torch.uint16), image.double() / 255):
        actual = local_binary_pattern(form.to(device), point_count, radius)
        np.testing.assert_array_equal(actual.cpu(), expected)


@pytest.mark.parametrize("level", [0.0, 0.1, -77.7, 1e100])
def test_flat_images_set_every_bit_and_have_no_variance(device, level):
    image = torch.full((7, 7), level, dtype=torch.float64, device=device)
    assert local_binary_pattern(image, 7, 2)[2:-2, 2:-2].eq(127).all()
    assert local_binary_pattern(image, 7, 2, "var")[2:-2, 2:-2].isnan().all()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("method", ["default", "var"])
def test_nan_affects_the_pixels_that_read_it(device, method):
    image = torch.rand(9, 9).double()
    image[4, 4] = torch.nan
    actual = local_binary_pattern(image.to(device), 8, 2, method).cpu()
    np.testing.assert_allclose(actual, feature.local_binary_pattern(image.numpy(), 8, 2, method))


def test_batches_equal_single_images(device, threads):
    threads(2)
    images = torch.rand(2, 2, 6, 5).double().mT.to(device).requires_grad_()
    actual = local_binary_pattern(images, 4, 1.5)
    assert (actual.shape, actual.device, actual.requires_grad) == (images.shape, images.device, 0)
    assert torch.equal(actual[1, 0], local_binary_pattern(images[1, 0], 4, 1.5))
    assert local_binary_pattern(images[:0], 4, 1).shape == (0, 2, 5, 6)


def test_threads_share_the_bands_of_a_large_image(threads):
    threads(2)
    image = np.random.default_rng(0).random((300, 290))
    expected = feature.local_binary_pattern(image, 8, 9.5)
    np.testing.assert_array_equal(local_binary_pattern(image, 8, 9.5), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.uint32, np.float16, bool])
def test_arrays_give_writable_arrays_in_their_own_units(dtype):
    image = np.random.default_rng(0).integers(0, 2 if dtype is bool else 200, (9, 8))
    image = image.astype(dtype)[::-1]
    actual = local_binary_pattern(image, np.int64(4), np.float32(1), method="VAR")
    assert type(actual) is np.ndarray
    assert actual.flags.writeable
    expected = feature.local_binary_pattern(image, 4, 1, "var")
    np.testing.assert_allclose(actual, expected, strict=True)


def test_pil_images_give_arrays():
    image = create_tied_images(9, 8).numpy()
    actual = local_binary_pattern(Image.fromarray(image), 8, 1)
    np.testing.assert_array_equal(actual, local_binary_pattern(image, 8, 1), strict=True)


def test_large_results_stay_valid_after_later_calls():
    images = np.random.default_rng(0).integers(0, 256, (2, 512, 512), dtype=np.uint8)
    first = local_binary_pattern(images[0], 4, 1)
    expected = first.copy()
    local_binary_pattern(images[1], 4, 1)
    np.testing.assert_array_equal(first, expected)


def test_compiles_to_one_graph():
    images = torch.rand(2, 7, 7).double()
    compiled = torch.compile(local_binary_pattern, fullgraph=True, backend="eager")
    assert torch.equal(compiled(images, 8, 1.5), local_binary_pattern(images, 8, 1.5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((9, 9)), 33, 1), "P must be an integer from 1 to 32, got 33"),
        ((np.zeros((9, 9)), 1.5, 8), "P must be an integer"),
        ((np.zeros((9, 9)), 8, 0), "R must be a positive"),
        ((np.zeros((9, 9)), 8, 1, "rot"), "method must be one of"),
        ((np.zeros((9, 9, 3)), 8, 1), "channels-last"),
        ((np.zeros(9), 8, 1), r"shape \(..., H, W\)"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        local_binary_pattern(*arguments)
