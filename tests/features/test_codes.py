from fractions import Fraction

import numpy as np
import pytest
import torch
from backends import use_definitions
from hypothesis import given
from hypothesis import strategies as st
from oracles import compute_naive_codes, create_tied_images
from skimage.feature import multiblock_lbp
from skimage.transform import integral_image

from grabtorch import GRAB, grab_codes, pool_codes


def compute_reference_codes(*args, **options):
    with use_definitions():
        return grab_codes(*args, **options)


@pytest.mark.parametrize(
    ("bit_order", "values"),
    [("grab", [1, 2, 8, 4, 32, 16, 64, 128]), ("lbp", [1, 2, 4, 128, 8, 64, 32, 16])],
)
def test_each_neighbour_has_its_documented_value(bit_order, values):
    for index, value in zip([0, 1, 2, 3, 5, 6, 7, 8], values, strict=True):
        image = torch.ones(9)
        image[4], image[index] = 0.5, 0
        assert grab_codes(image.view(3, 3), [1], blur=1, bit_order=bit_order)[0, 1, 1] == value


@pytest.mark.parametrize(
    ("scales", "options"),
    [
        ([2, (1, 5), (7, 5), 41], {}),
        ([4, (3.5, 6), 5], {}),
        ([3, (5, 3)], {"blur": 1, "bit_order": "lbp"}),
        ([1, (5, 3), 13, (9, 29)], {"blur": "scale"}),
        ([5], {"blur": 5, "threshold": Fraction(1, 255)}),
        ([4, 99], {"blur": 1, "threshold": Fraction(-2, 255)}),
    ],
)
def test_codes_match_a_naive_loop_for_every_dtype(device, scales, options):
    image = create_tied_images(7, 9)
    expected = torch.stack([compute_naive_codes(image, scale, **options) for scale in scales])
    options = options | {"threshold": float(options.get("threshold", 0))}
    for variant in (image, image / 255, (image.int() * 257).to(torch.uint16)):
        assert torch.equal(grab_codes(variant.to(device), scales, **options).cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_floats_are_never_clamped(device, dtype):
    image = (50 * torch.randn(6, 8)).to(dtype)
    actual = grab_codes(image.to(device), [(3, 4.5)], threshold=2.5).cpu()
    assert torch.equal(actual[0], compute_naive_codes(image, (3, 4.5), threshold=Fraction(5, 2)))


def test_adjacent_16_bit_levels_are_distinguished(device):
    image = (65532 + torch.randint(0, 4, (8, 9))).to(torch.uint16)
    for variant in (image, image.float() / 65535):
        actual = grab_codes(variant.to(device), [3], blur=5).cpu()
        assert torch.equal(actual[0], compute_naive_codes(image, 3, blur=5))


@pytest.mark.parametrize(
    "options", [{}, {"blur": 7}, {"lighting": "self_quotient"}, {"lighting": "laplacian"}]
)
def test_back_ends_round_identically(device, options):
    # Large values that differ in their last bits: any other order of operations flips bits.
    images = 300 + torch.rand(1, 12, 20) * 2e-4
    scales = [3, (4.3, 5.7)]
    actual = grab_codes(images.to(device), scales, **options).cpu()
    assert torch.equal(actual, compute_reference_codes(images, scales, **options))


@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 150)),
    scales=st.lists(
        st.tuples(st.floats(3, 200), st.sampled_from([1, 4, 8, 31])), min_size=1, max_size=3
    ),
    blur=st.sampled_from([1, 3, 5, 13, 17]),
    threshold=st.floats(-0.02, 0.02) | st.sampled_from([0, 0.999, -0.999]),
    is_integer=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_setting_gives_x_and_x_over_255_the_defined_codes(
    size, scales, blur, threshold, is_integer, seed
):
    torch.manual_seed(seed)
    images = create_tied_images(2, *size)
    scales = [(x // 2 * 2 + 1, y | 1) for x, y in scales] if is_integer else scales
    expected = compute_reference_codes(images, scales, blur=blur, threshold=threshold)
    for variant in (images, images / 255, images * (1 / 255)):
        assert torch.equal(grab_codes(variant, scales, blur=blur, threshold=threshold), expected)


def test_a_large_image_matches_the_definition_across_bands_and_threads(threads):
    threads(2)
    image = create_tied_images(700, 500)
    for variant in (image, image / 255):
        assert torch.equal(grab_codes(variant, [3, 8]), compute_reference_codes(image, [3, 8]))


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 3), (2, 4), (5, 2)])
def test_mb_lbp_matches_scikit_image(device, width, height):
    image = create_tied_images(18, 20)
    layer = GRAB.mb_lbp([(width, height)], grid=(1, 2))
    # scikit-image sets a bit for a brighter neighbour, and counts down from the top bit.
    codes = grab_codes((255 - image).to(device), layer.scales, blur="block", bit_order="lbp")
    integral = integral_image(image.numpy())
    for top, left in np.ndindex(19 - 3 * height, 21 - 3 * width):
        reference = multiblock_lbp(integral, top, left, width, height)
        actual = codes[0, top + height + (height - 1) // 2, left + width + (width - 1) // 2]
        assert int(f"{int(actual):08b}"[::-1], 2) == reference
    torch.testing.assert_close(layer((255 - image).to(device)), pool_codes(codes, grid=(1, 2)))


def test_the_lbp_preset_is_plain_lbp():
    image = create_tied_images(6, 7)
    codes = compute_naive_codes(image, 1, blur=1, bit_order="lbp")
    counts = GRAB.lbp(grid=(1, 1), norm="counts")(image)
    assert counts.flatten().tolist() == codes.flatten().bincount(minlength=256).tolist()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_a_non_finite_pixel_raises(device, value):
    images = torch.rand(3, 6, 6, device=device)
    images[1, 5, 5] = value
    if device == "cuda":  # raising would synchronize
        assert grab_codes(images, [3]).amax((1, 2, 3)).tolist() == [255, 0, 255]
        return
    with pytest.raises(ValueError, match=r"image 1 .* NaN or infinite"):
        grab_codes(images, [3])


@pytest.mark.parametrize("options", [{}, {"blur": 7}, {"blur": 1}])
def test_integer_valued_floats_give_the_codes_of_their_integers(device, options):
    images, scales = 251 + torch.randint(0, 4, (3, 8, 9), dtype=torch.uint8), [3, (4, 5.3)]
    deep = (images[2].int() + 65000).to(torch.uint16)
    floats = torch.stack([images[0].float(), images[1] / 255, deep.float()])
    expected = [compute_reference_codes(x, scales, **options) for x in (*images[:2], deep)]
    assert torch.equal(
        grab_codes(floats.to(device), scales, **options).cpu(), torch.stack(expected)
    )


def test_integer_valued_floats_have_their_threshold_in_grey_levels(device):
    image = torch.randint(0, 20, (8, 9), dtype=torch.uint8)
    actual = grab_codes(image.float().to(device), [3], threshold=4).cpu()
    assert torch.equal(actual[0], compute_naive_codes(image, 3, threshold=Fraction(4, 255)))


@pytest.mark.parametrize("lighting", ["self_quotient", "laplacian"])
def test_integer_valued_floats_give_equal_codes_after_lighting(lighting):
    image = 251 + torch.randint(0, 2, (40, 40), dtype=torch.uint8)
    actual, expected = (grab_codes(x, [3], lighting=lighting) for x in (image.float(), image))
    assert torch.equal(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "offset"), [(torch.int16, -1000), (torch.int16, 4000), (torch.int32, 2**30)]
)
def test_wide_signed_integers_need_threshold_zero(dtype, offset):
    image = create_tied_images(7, 9)
    wide = image.to(dtype) + offset
    assert torch.equal(grab_codes(wide, [5])[0], compute_naive_codes(image, 5))
    with pytest.raises(ValueError, match="no known white level"):
        grab_codes(wide, [5], threshold=0.01)


@pytest.mark.parametrize("scales", [[1, 2, 3], [1, 3, 5], np.array([2, 3]), [(1, 5), (3, 5)]])
def test_radii_as_scales_raise(scales):
    for call in (lambda: grab_codes(torch.zeros(9, 9), scales), lambda: GRAB(scales)):
        with pytest.raises(ValueError, match=r"2 \* radius \+ 1"):
            call()


@pytest.mark.parametrize("threshold", [4, -4.0, [0, 4], np.float32(4), torch.tensor(4)])
def test_grey_levels_as_a_threshold_raise(threshold):
    image = torch.randint(0, 256, (9, 9), dtype=torch.uint8)
    learned = GRAB([3, 5], threshold=threshold, temperature=0.1, learn=["threshold"])
    for variant in (image, image.int(), image / 255):
        with pytest.raises(ValueError, match="4 / 255"):
            grab_codes(variant, [3, 5], threshold=threshold)
        with pytest.raises(ValueError, match="4 / 255"):
            learned(variant)
