import math

import pytest
import torch
from oracles import create_tied_images, list_neighbours
from torch.nn import functional as F

from grabtorch import GRAB, grab_codes, grab_histograms


def compute_circle_differences(image, scale, bit_order="grab"):
    """Returns (8, H, W) differences for a (2,) or (H, W, 2) scale, sampled by `grid_sample`."""
    height, width = image.shape
    angles = [math.atan2(dy, dx) for _, dy, dx in sorted(list_neighbours(bit_order))]
    directions = image.new_tensor([[math.cos(angle), math.sin(angle)] for angle in angles])
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    positions = pixels + directions[:, None] * (scale.reshape(-1, 2) - 1) / 2
    grid = 2 * positions / torch.tensor([width - 1, height - 1]) - 1
    samples = F.grid_sample(
        image[None, None], grid[None], padding_mode="border", align_corners=True
    )
    return image - samples.view(8, height, width)


def pack_bits(bits):
    return (bits * 2 ** torch.arange(8)[:, None, None]).sum(0).byte()


@pytest.mark.parametrize("bit_order", ["grab", "lbp"])
def test_codes_sample_an_ellipse(device, bit_order):
    image, scales = torch.rand(7, 9), [(3, 3), (5, 7), (4.4, 3), (21, 17)]
    options = {"blur": 1, "threshold": 0.01, "bit_order": bit_order, "neighbourhood": "circle"}
    actual = grab_codes(image.to(device), scales, **options).cpu()
    for codes, scale in zip(actual, scales, strict=True):
        differences = compute_circle_differences(image.double(), torch.tensor(scale), bit_order)
        assert torch.equal(codes, pack_bits(differences >= 0.01))


def test_a_scale_map_samples_an_ellipse_for_each_pixel(device):
    image, scale_map = torch.rand(11, 21), 3 + 9 * torch.rand(11, 21, 2)
    scale_map[:4], scale_map[5, :15], scale_map[8:] = 7, 5.5, 90 * scale_map[8:] ** 0.1 - 90
    scale_map[-1] = 1e6
    options = {"blur": 1, "threshold": 0.01, "neighbourhood": "circle"}
    for scales in (scale_map, torch.randint(1, 5, (11, 21, 2)) * 2.0 + 1):
        actual = grab_codes(image.to(device), scale_map=scales, **options)[0].cpu()
        differences = compute_circle_differences(image.double(), scales.double())
        assert torch.equal(actual, pack_bits(differences >= 0.01))


def test_a_tie_on_a_diagonal_sets_its_bit(device):
    ramp = (7 * torch.arange(12) - 7 * torch.arange(12)[:, None] + 100).byte().to(device)
    for images in (ramp, ramp / 255):
        codes = grab_codes(images, [3, 5, 6.3], neighbourhood="circle")[:, 5:7, 5:7]
        assert (codes == 1 + 4 + 16 + 64 + 128).all()  # all but up, up right and right


def test_a_rotation_by_90_degrees_changes_no_bit(device):
    """At this threshold, a diagonal's difference is within rounding error of changing its bit."""
    patch, offset = torch.tensor([[30011, 51237], [12345, 60001]]), math.sqrt(0.5)
    weights = torch.tensor([1 - offset, offset], dtype=torch.float64)
    difference = float(patch[0, 0] - weights @ patch.double() @ weights) / 65535
    thresholds = [difference + 1e-6 + step * 1e-8 for step in range(-8, 9)]
    options = {"blur": 1, "threshold": thresholds, "neighbourhood": "circle", "bit_order": "lbp"}
    codes, rotated = (
        grab_codes(x.to(device) / 65535, [3] * 17, **options).cpu()
        for x in (patch, patch.rot90(-1))
    )
    assert len(codes[:, 0, 0].unique()) == 2
    assert torch.equal(codes << 2 | codes >> 6, rotated.rot90(1, (1, 2)))


@pytest.mark.parametrize("patterns", ["rotation-invariant", "rotation-invariant-uniform"])
def test_invariant_histograms_are_equal_for_rotated_images(patterns):
    layer = GRAB([3, 4.5, 9], grid=(1, 1), neighbourhood="circle", patterns=patterns)
    for image in (create_tied_images(70, 90), torch.randint(0, 256, (70, 90)).byte()):
        for count in range(1, 4):
            assert torch.equal(layer(image.rot90(count)), layer(image))


@pytest.mark.parametrize("shape", [(1, 2), (5, 6, 2)])
def test_soft_histograms_and_gradients_sample_an_ellipse(device, shape):
    inputs = torch.rand(5, 6), 3 + 4 * torch.rand(shape), torch.rand(5, 6)
    image, scale, mask = doubles = [x.double().requires_grad_() for x in inputs]
    on = (compute_circle_differences(image, scale) / 0.1).sigmoid()
    bits = (torch.arange(256)[:, None] >> torch.arange(8) & 1).bool()[..., None, None]
    expected = (torch.where(bits, on, 1 - on).prod(1) * mask)[:, 1:4, :5].sum((1, 2))

    floats = [x.to(device).requires_grad_() for x in inputs]
    options = {"scales" if len(shape) == 2 else "scale_map": floats[1], "mask": floats[2]}
    options |= {"regions": [[0, 1, 5, 4]], "blur": 1, "norm": "counts", "neighbourhood": "circle"}
    actual = grab_histograms(floats[0], temperature=0.1, **options)[0, 0]
    grad_output = torch.randn(256, dtype=torch.float64)
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual, floats, grad_output.to(actual))],
        [expected, *torch.autograd.grad(expected, doubles, grad_output)],
        atol=2e-4,
        rtol=1e-4,
        check_device=False,
        check_dtype=False,
    )


def test_an_unknown_neighbourhood_raises():
    with pytest.raises(ValueError, match="neighbourhood must be one of"):
        GRAB([3], neighbourhood="disc")
    with pytest.raises(ValueError, match="bit_order must be one of"):
        grab_codes(torch.rand(5, 5), [3], bit_order="grab circle")
