import numpy as np
import pytest
import torch
from backends import skip_if_interpreted, use_definitions, with_kernels
from oracles import compute_naive_codes, create_tied_images, list_neighbours
from torch.nn import functional as F

from grabtorch import grab_bits, grab_codes, grab_histograms

BIT_VALUES = 2 ** torch.arange(8.0)


def sample_differences(image, scale, neighbourhood, bit_order):
    """Returns (8, H, W) differences from the neighbours, sampled by `grid_sample`."""
    height, width = image.shape
    directions = torch.tensor([(dx, dy) for _, dy, dx in sorted(list_neighbours(bit_order))])
    directions = directions.double()
    if neighbourhood == "circle":
        directions = F.normalize(directions)
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    positions = pixels + (directions * (torch.tensor(scale).double() - 1) / 2)[:, None]
    grid = 2 * positions / torch.tensor([width - 1, height - 1]) - 1
    samples = F.grid_sample(image[None, None], grid[None], "bilinear", "border", True)
    return image - samples.view(8, height, width)


def test_hard_bits_are_those_of_the_exact_codes(device):
    images = create_tied_images(2, 1, 6, 7)
    bits = grab_bits(images.to(device), [3, (5, 4)]).cpu()
    assert (bits.shape, bits.dtype) == ((2, 1, 2, 8, 6, 7), torch.float32)
    assert bits.unique().tolist() == [0, 1]
    actual = torch.einsum("sbhw,b->shw", bits[1, 0], BIT_VALUES).byte()
    expected = torch.stack([compute_naive_codes(images[1, 0], k) for k in (3, (5, 4))])
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("scales", [[(3, 3), (7, 5)], [(4.5, 3), (6, 41.3)]])
@pytest.mark.parametrize("neighbourhood", ["square", "circle"])
@pytest.mark.parametrize("bit_order", ["grab", "lbp"])
def test_soft_bits_match_grid_sample(device, scales, neighbourhood, bit_order):
    skip_if_interpreted((bit_order == "lbp") == (neighbourhood == "square"))
    images, thresholds, temperatures = torch.rand(2, 9, 11).double(), [0.1, -0.05], [0.2, 0.05]
    options = {"neighbourhood": neighbourhood, "bit_order": bit_order}
    actual = grab_bits(
        images.to(device), scales, blur=1, threshold=thresholds, temperature=temperatures, **options
    ).cpu()
    for index, scale in enumerate(scales):
        differences = sample_differences(images[1], scale, **options)
        expected = ((differences - thresholds[index]) / temperatures[index]).sigmoid()
        torch.testing.assert_close(actual[1, index], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"scales": [3, 5], "blur": "scale"},
        {"scales": [4.5], "lighting": "self_quotient"},
        {"scale_map": torch.linspace(3, 7, 42).view(6, 7)},
    ],
)
def test_products_of_soft_bits_give_the_soft_histograms(options):
    images = torch.randint(256, (2, 6, 7), dtype=torch.uint8)
    bits = grab_bits(images, temperature=0.05, **options)[:, :, None]
    is_set = (torch.arange(256)[:, None] >> torch.arange(8) & 1).bool()[..., None, None]
    actual = torch.where(is_set, bits, 1 - bits).prod(3).mean((-2, -1))
    with use_definitions():
        expected = grab_histograms(images, grid=(1, 1), temperature=0.05, **options)[:, :, 0]
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("neighbourhood", ["square", "circle"])
def test_gradients_match_finite_differences(neighbourhood):
    def compute_bits(images, scales, threshold, temperature):
        options = {"threshold": threshold, "temperature": temperature}
        return grab_bits(images, scales, neighbourhood=neighbourhood, **options)

    values = (torch.rand(2, 4, 5), [[3.4, 4.5], [6.2, 3.7]], [0.01, -0.02], 0.3)
    inputs = [torch.as_tensor(x).double().requires_grad_() for x in values]
    assert torch.autograd.gradcheck(compute_bits, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(compute_bits, inputs, fast_mode=True)


@with_kernels
@pytest.mark.parametrize(
    ("options", "learned", "size"),
    [
        ({"scales": [3, 5], "blur": "scale"}, ["images"], (5, 7)),
        ({"scales": [3, 4]}, ["images", "temperature"], (70, 45)),
        ({"neighbourhood": "circle"}, ["images", "scales", "threshold", "temperature"], (5, 7)),
        ({}, ["scales"], (10, 15)),
    ],
)
def test_kernel_gradients_match_the_definition(device, options, learned, size):
    skip_if_interpreted(size[0] > 9)
    values = {
        "images": torch.rand(2, *size),
        "scales": torch.tensor([[3, 5], [2, 40.5]]),
        "threshold": torch.tensor([0.02, -0.01]),
        "temperature": torch.tensor([0.05, 0.1]),
    }
    grad_output = torch.randn(2, 2, 8, *size)

    def compute_gradients(device):
        inputs = {k: x.to(device).detach().requires_grad_(k in learned) for k, x in values.items()}
        bits = grab_bits(**inputs | options)
        return bits, *torch.autograd.grad(bits, [inputs[k] for k in learned], grad_output.to(bits))

    torch.use_deterministic_algorithms("neighbourhood" not in options)
    try:
        actual = compute_gradients(device)
    finally:
        torch.use_deterministic_algorithms(False)
    with use_definitions():
        expected = compute_gradients("cpu")
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_device=False)


def test_nan_stays_near_its_pixel(device):
    images = torch.rand(9, 9, device=device)
    images[0, 0] = torch.nan
    is_nan = grab_bits(images, [3], temperature=0.1).isnan()
    assert is_nan[..., :2, :2].all()
    assert not is_nan[..., 4:, :].any()


def test_straight_through_has_hard_values_and_soft_gradients():
    images, weights = torch.rand(2, 7, 8, requires_grad=True), torch.randn(8, 7, 8)
    soft = grab_bits(images, [5], temperature=0.1)
    mixed = grab_bits(images, [5], temperature=0.1, straight_through=True)
    assert torch.equal(mixed, grab_bits(images.detach(), [5]))
    gradients = (torch.autograd.grad((x * weights).sum(), images) for x in (mixed, soft))
    torch.testing.assert_close(*gradients)


def test_flat_images_give_ties():
    flat = torch.full((5, 6), 0.3)
    assert grab_bits(flat, [3, 4.5]).unique().tolist() == [1]
    assert grab_bits(flat, [3, 4.5], temperature=1e-6).unique().tolist() == [0.5]


@pytest.mark.parametrize("temperature", [None, 0.05])
def test_input_forms_and_autocast_give_float32(temperature):
    images = torch.randint(256, (2, 9, 9), dtype=torch.uint8)
    expected = grab_bits(images, [3, 4], temperature=temperature)
    with torch.autocast("cpu"):
        for form in (images.numpy(), images / 255, images.numpy().astype(np.int64)):
            torch.testing.assert_close(grab_bits(form, [3, 4], temperature=temperature), expected)
    assert grab_bits((images / 255).half(), [3], temperature=temperature).dtype == torch.float32
    assert grab_bits(images[:0], [4], temperature=temperature).shape == (0, 1, 8, 9, 9)


def test_compiles_to_one_graph():
    def compute_bits(images, scales):
        return grab_bits(images, scales, temperature=0.1), grab_bits(images, [3])

    inputs = torch.rand(2, 8, 8), torch.tensor([[3.5, 5]])
    compiled = torch.compile(compute_bits, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), compute_bits(*inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "hard bits have no gradient.*temperature"),
        ({"straight_through": True}, "straight_through requires a temperature"),
        ({"temperature": torch.tensor(-1.0)}, "temperature must be positive"),
        ({"temperature": 0.1, "scales": torch.zeros(1, 2)}, "at least 1"),
        ({"temperature": 0.1, "neighbourhood": "ring"}, "neighbourhood must be one of"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        grab_bits(torch.rand(5, 5, requires_grad=True), **{"scales": [3]} | options)


def test_circle_bits_are_those_of_the_codes():
    images = torch.rand(7, 8)
    bits = grab_bits(images, [5], neighbourhood="circle")
    expected = grab_codes(images, [5], neighbourhood="circle")
    assert torch.equal(torch.einsum("sbhw,b->shw", bits, BIT_VALUES).byte(), expected)
