import numpy as np
import pytest
import torch
from oracles import build_region_masks, compute_naive_codes, compute_naive_counts, normalize_counts

from grabtorch import GRAB, grab_codes, grab_histograms, pool_codes

BOXES = torch.tensor(
    [
        [[0, 0, 21, 9], [2.5, 1.2, 7.5, 6], [-4, -4, 3, 3], [5, 5, 5, 8], [30, 2, 40, 5]],
        [[1, 1, 2, 2], [19, 0, 99, 99], [8, 6, 3, 2], [0, 4, 21, 5], [3, 9, 8, 12]],
    ]
)


@pytest.mark.parametrize(
    ("options", "has_mask", "has_boxes"),
    [
        ({}, False, False),
        ({"norm": "counts"}, False, True),
        ({"norm": "sqrt", "patterns": "uniform"}, False, True),
        ({"patterns": "uniform", "bit_order": "lbp"}, True, False),
        ({"norm": "sqrt"}, True, True),
        ({"norm": "counts"}, True, False),
    ],
)
def test_histograms_match_counts_of_naive_codes(device, options, has_mask, has_boxes):
    images = torch.randint(0, 256, (2, 9, 21), dtype=torch.uint8)
    masks = torch.rand(2, 9, 21) * (torch.rand(2, 9, 21) > 0.3) if has_mask else [None, None]
    scales, order = [3, (5, 4)], options.get("bit_order", "grab")
    codes = torch.stack(
        [torch.stack([compute_naive_codes(x, k, bit_order=order) for k in scales]) for x in images]
    )
    region_masks = [
        build_region_masks((9, 21), (2, 2), boxes if has_boxes else None) for boxes in BOXES
    ]
    counts = [
        torch.stack([compute_naive_counts(c, region_masks[i], masks[i]) for c in codes[i]])
        for i in (0, 1)
    ]
    expected = normalize_counts(torch.stack(counts), **options).float()

    options = options | {
        "grid": (2, 2),
        "regions": BOXES if has_boxes else None,
        "mask": masks if has_mask else None,
    }
    torch.testing.assert_close(
        grab_histograms(images.to(device), scales, **options).cpu(), expected
    )
    torch.testing.assert_close(pool_codes(codes[:, 1].to(device), **options).cpu(), expected[:, 1])


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(("shape", "grid"), [((1, 900, 400), (3, 2)), ((9, 150, 130), (8, 8))])
def test_bands_and_threads_drop_no_pixel(threads, count, has_mask, shape, grid):
    threads(count)
    images = torch.randint(0, 256, shape, dtype=torch.uint8)
    mask = torch.rand(shape[1:]) if has_mask else None
    codes = grab_codes(images, [3, (5, 9)], blur="scale")
    counts = compute_naive_counts(codes[-1, 1], build_region_masks(shape[1:], grid), mask)
    for options in ({}, {"norm": "sqrt", "patterns": "uniform"}):
        expected = normalize_counts(counts, **options).float()
        actual = grab_histograms(images, [3, (5, 9)], blur="scale", grid=grid, mask=mask, **options)
        torch.testing.assert_close(actual[-1, 1], expected)
        torch.testing.assert_close(
            pool_codes(codes[:, 1], grid=grid, mask=mask, **options), actual[:, 1]
        )


def test_numpy_numbers_are_valid_settings():
    image, three = torch.rand(9, 9), np.int64(3)
    actual = GRAB(np.array([[3, 5]]), grid=(three, three), blur=three, threshold=np.float32(0))(
        image
    )
    assert torch.equal(actual, grab_histograms(image, [(3, 5)], grid=(3, 3)))


def test_one_bin_counts_every_pixel_of_a_large_image():
    counts = grab_histograms(
        torch.zeros(600, 600, dtype=torch.uint8), [3], grid=(1, 1), norm="counts"
    )
    assert counts[0, 0, 255] == counts.sum() == 360_000


@pytest.mark.parametrize("temperature", [None, 0.05])
class TestHardAndSoftHistograms:
    def test_any_leading_dimensions_and_strides(self, temperature):
        layer = GRAB([3, 5], grid=(2, 3), temperature=temperature)
        images = torch.rand(2, 20, 24, 3).permute(0, 3, 1, 2)[..., 1::2, 2:]
        actual = layer(images)
        assert actual.shape == (2, 3, 2, 6, 256)
        torch.testing.assert_close(actual[1, 2], layer(images[1, 2].clone()))
        torch.testing.assert_close(layer(images[0, 0].expand(2, -1, -1))[1], actual[0, 0])

    def test_an_empty_batch(self, device, temperature):
        images = torch.zeros(0, 3, 9, 9, device=device, requires_grad=temperature is not None)
        actual = grab_histograms(images, [3], temperature=temperature, lighting="self_quotient")
        assert actual.shape == (0, 3, 1, 64, 256)
        assert grab_codes(images, [3]).shape == (0, 3, 1, 9, 9)
        if temperature:
            assert torch.autograd.grad(actual.sum(), images)[0].shape == images.shape

    def test_nan_affects_only_its_image(self, device, temperature):
        images = torch.rand(3, 6, 7, device=device)
        expected = grab_histograms(images, [3], grid=(2, 1), temperature=temperature)
        images[1, 5, 6] = torch.nan
        actual = grab_histograms(images, [3], grid=(2, 1), temperature=temperature)
        assert actual[1].isnan().all()
        assert torch.equal(actual[::2], expected[::2])

    @pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.uint8])
    def test_result_dtype_under_autocast(self, device, temperature, dtype):
        images = (torch.rand(1, 6, 6) * 3).to(device, dtype)
        layer = GRAB([3], grid=(1, 1), temperature=temperature, patterns="uniform")
        with torch.autocast(device, torch.bfloat16):
            actual = layer(images)
        assert actual.dtype == (dtype if dtype == torch.float64 else torch.float32)
        assert torch.equal(actual, layer(images))

    def test_per_image_masks_and_regions_cover_channels(self, temperature):
        layer = GRAB([3], temperature=temperature)
        images, masks = torch.rand(2, 2, 9, 21), torch.rand(2, 1, 9, 21)
        actual = layer(images, mask=masks, regions=BOXES[:, None])
        torch.testing.assert_close(
            actual[1, 0], layer(images[1, 0], mask=masks[1, 0], regions=BOXES[1])
        )
        torch.testing.assert_close(
            layer(images[:, :1], mask=masks[:, 0], regions=BOXES), actual[:, :1]
        )
        with pytest.raises(ValueError, match="regions must have no leading dimensions"):
            layer(images, regions=BOXES)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"scales": [0.5]}, "at least 1, got 0.5"),
            ({"scales": [(3, float("nan"))]}, "at least 1"),
            ({"scales": torch.tensor([[3.0, 0.0]])}, r"at least 1, got \[3.0, 0.0\]"),
            ({"scales": torch.tensor([3.0, 5.0])}, r"\(S, 2\)"),
            ({"scales": (7, 9)}, "ambiguous"),
            ({"scales": [(torch.tensor(3.0), 5)]}, "torch.stack"),
            ({"threshold": [torch.tensor(0.1)]}, "torch.stack"),
            ({"scales": []}, "empty"),
            ({"scales": [(3, 5, 7)]}, "horizontal, vertical"),
            ({"scales": [4], "blur": "scale"}, "odd integer scales, got 4"),
            ({"blur": 2}, "odd size"),
            ({"blur": 1001}, "1001"),
            ({"grid": (11, 2)}, r"grid \(11, 2\) is finer"),
            ({"grid": (0, 2)}, "at least 1"),
            ({"grid": 4}, "rows, columns"),
            ({"norm": "l2"}, "norm must be one of"),
            ({"threshold": float("nan")}, "threshold must be finite"),
            ({"threshold": [0.1, 0.2]}, r"threshold must have shape \(\) or \(1,\)"),
            ({"mask": torch.ones(3, 3)}, "mask must end"),
            ({"regions": torch.ones(3, 3)}, "regions must have shape"),
            ({"regions": torch.full((1, 4), torch.nan)}, "regions must be finite"),
            ({"images": torch.zeros(10, 10, dtype=torch.complex64)}, "complex64"),
            ({"images": torch.zeros(10)}, "H, W"),
            ({"images": torch.zeros(1).expand(2**16, 2**16)}, r"H \* W <= 1,073,741,824"),
        ],
    )
    def test_invalid_input_raises(self, temperature, options, message):
        arguments = {"images": torch.rand(10, 10), "scales": [3], "temperature": temperature}
        with pytest.raises((ValueError, TypeError), match=message):
            grab_histograms(**arguments | options)


def test_hard_histograms_reject_inputs_that_require_a_gradient():
    images = torch.rand(9, 9, requires_grad=True)
    with pytest.raises(ValueError, match="temperature"):
        grab_histograms(images, [3])
    with pytest.raises(ValueError, match="temperature"):
        grab_histograms(images.detach(), [3], mask=images)
    with torch.no_grad():
        assert torch.equal(grab_histograms(images, [3]), grab_histograms(images.detach(), [3]))
    assert torch.equal(grab_codes(images, [3]), grab_codes(images.detach(), [3]))


@pytest.mark.parametrize("shape", [(2**25, 8, 8), (2**12, 2**13, 2**13), (2**16, 2**16)])
def test_input_above_a_size_limit_raises(shape):
    with pytest.raises(ValueError, match=r"images must have .* <= "):
        grab_histograms(torch.zeros(()).expand(shape), [3])
