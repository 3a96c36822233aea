import itertools

import pytest
import torch

from grabtorch import grab_histograms

MASK = torch.zeros(40, 40, dtype=torch.bool)
MASK[2:10, 2:10] = True


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, -3e38])
@pytest.mark.parametrize(
    "options",
    [
        {"mask": MASK},
        {"regions": torch.tensor([[2, 2, 10, 10]])},
        {"mask": MASK, "lighting": "self_quotient"},
        {"mask": MASK, "temperature": 0.1},
        {"mask": MASK, "temperature": 0.1, "straight_through": True, "lighting": "dxx"},
    ],
)
def test_only_a_pixel_that_is_read_has_an_effect(options, value):
    clean = torch.rand(3, 40, 40)
    images = clean.clone()
    images[0, 30:], images[1, 5, 5] = value, value
    is_soft = "temperature" in options
    actual, expected = (
        grab_histograms(x.requires_grad_(is_soft), [3, 6], **options) for x in (images, clean)
    )
    assert torch.equal(actual[::2], expected[::2])
    assert actual[1].isnan().all()
    if is_soft:
        (actual[0].square().sum() + expected[0].square().sum()).backward()
        assert torch.equal(images.grad[0], clean.grad[0])


def test_the_pixels_that_are_read_are_the_nine_blur_windows():
    images, mask = torch.rand(15 * 15, 15, 15), torch.zeros(15, 15)
    images.flatten(1).fill_diagonal_(torch.nan)
    mask[7, 7] = 1
    actual = grab_histograms(images, [11], grid=(1, 1), mask=mask)[:, 0, 0, 0].isnan()
    lines = [7 + 5 * side + tap for side in (-1, 0, 1) for tap in (-1, 0, 1)]
    assert actual.view(15, 15).nonzero().tolist() == [*map(list, itertools.product(lines, lines))]


def test_compiled_code_and_vmap_ignore_unread_pixels():
    def compute_histograms(images):
        return grab_histograms(images, [3], mask=MASK)

    clean = torch.rand(2, 40, 40)
    compiled = torch.compile(compute_histograms, fullgraph=True, backend="eager")
    for function in (compiled, torch.vmap(compute_histograms)):
        actual = function(clean.index_fill(1, torch.tensor(30), torch.nan))
        assert torch.equal(actual, compute_histograms(clean))
