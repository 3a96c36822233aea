"""Repeated calls with constant settings, which skip the argument checks."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from backends import use_definitions

from grabtorch import grab_histograms


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((37, 45), {}),
        ((2, 3, 19, 7), {"grid": (7, 3), "norm": "sqrt", "blur": "scale"}),
        ((3, 40, 16), {"grid": (5, 1), "norm": "counts", "threshold": [0.01, -0.3]}),
    ],
)
def test_repeated_calls_equal_the_definition(dtype, shape, options):
    batches = [torch.randint(0, 256, (*shape[:-2], shape[-1], shape[-2])).mT for _ in range(3)]
    batches = [(x // 50 * 50 if dtype == torch.uint8 else x / 255).to(dtype) for x in batches]
    actual = [grab_histograms(images, [3, (5, 7)], **options) for images in batches]
    with use_definitions():
        expected = [grab_histograms(images, [3, (5, 7)], **options) for images in batches]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_settings_that_change_in_place_take_effect():
    image, scales, threshold = torch.rand(9, 9), [3], torch.tensor(0.0)
    for scale, value in ((3, 0.0), (3, 0.1), (5, 0.1)):
        scales[0] = scale
        threshold.fill_(value)
        expected = grab_histograms(image, torch.full((1, 2), scale), threshold=value)
        assert torch.equal(grab_histograms(image, scales, threshold=threshold), expected)
        assert torch.equal(grab_histograms(image, scales, threshold=value), expected)


def test_checks_of_pixel_values_run_on_every_call():
    images = torch.rand(2, 9, 9)
    grab_histograms(255 * images, [3], threshold=4)
    with pytest.raises(ValueError, match="4 grey levels"):
        grab_histograms(images, [3], threshold=4)
    expected, invalid = grab_histograms(images, [3]), images.clone()
    invalid[0, 4, 4] = torch.nan
    assert grab_histograms(invalid, [3])[0].isnan().all()
    assert torch.equal(grab_histograms(images, [3]), expected)


def test_concurrent_calls_share_no_scratch_memory():
    images = torch.randint(0, 256, (40, 200, 200), dtype=torch.uint8)
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(lambda image: grab_histograms(image, [3, 5]), images))
    assert torch.equal(torch.stack(actual), grab_histograms(images, [3, 5]))
