import pytest
import torch
from backends import use_definitions
from oracles import create_tied_images

from grabtorch import grab_codes, second_derivative, self_quotient


@pytest.mark.parametrize(
    ("kind", "dtype", "shape"),
    [
        ("laplacian", torch.uint8, (2, 27, 55)),
        ("dxx", torch.uint16, (1, 52, 2)),
        ("dyy", torch.float32, (2, 1, 30, 26)),
        ("laplacian", torch.float64, (1, 29)),
        ("dxx", torch.float16, (9, 1)),
        ("dyy", torch.uint8, (0, 4, 4)),
    ],
)
def test_second_derivatives_equal_the_definition_to_the_bit(device, kind, dtype, shape):
    images = torch.rand(shape, dtype=torch.float64).mT.contiguous().mT
    if dtype.is_floating_point:
        images[..., ::3, :] = (images[..., ::3, :] * 255).round() / 255  # these snap to levels
        images[..., -1, -1] = torch.inf
    images = (images if dtype.is_floating_point else images * torch.iinfo(dtype).max).to(dtype)
    actual = second_derivative(images.to(device), kind).cpu()
    with use_definitions():
        expected = second_derivative(images, kind)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_self_quotient_divides_by_three_box_means():
    from scipy.ndimage import uniform_filter

    image = torch.rand(20, 24, dtype=torch.float64) + 0.1
    smooth = image.numpy()
    for _ in range(3):
        smooth = uniform_filter(smooth, 5, mode="nearest")
    torch.testing.assert_close(
        self_quotient(image, 5), image / torch.tensor(smooth), rtol=1e-5, atol=0
    )
    assert torch.autograd.gradcheck(lambda x: self_quotient(x, 5), image[:4, :7].requires_grad_())


def test_self_quotient_cancels_an_illumination_gradient():
    texture = 0.3 + 0.05 * torch.rand(64, 64)
    illuminated = texture * torch.linspace(0.3, 3, 64)

    def compute_agreement(**options):
        return (
            (grab_codes(texture, [5], **options) == grab_codes(illuminated, [5], **options))
            .float()
            .mean()
        )

    assert compute_agreement(lighting="self_quotient") > 0.65 > 0.3 > compute_agreement()
    image = create_tied_images(30, 30)
    assert torch.equal(self_quotient(image), self_quotient(image / 255))
    assert self_quotient(torch.zeros(4, 4)).eq(0).all()


@pytest.mark.parametrize(
    ("kind", "stencil"),
    [
        ("dxx", [[1, -2, 1]]),
        ("dyy", [[1], [-2], [1]]),
        ("laplacian", [[1 / 3] * 3, [1 / 3, -8 / 3, 1 / 3], [1 / 3] * 3]),
    ],
)
def test_second_derivatives_match_scipy(kind, stencil):
    from scipy.ndimage import correlate, uniform_filter

    image = create_tied_images(20, 24)
    smooth = image.numpy() / 255
    for _ in range(2):
        smooth = uniform_filter(smooth, 3, mode="nearest")
    actual = second_derivative(image, kind)
    expected = torch.tensor(correlate(smooth, stencil, mode="nearest"))
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=1e-6)
    assert torch.equal(actual, second_derivative(image / 255, kind))
    assert torch.equal(grab_codes(image, [5], lighting=kind), grab_codes(actual, [5]))
    # `fold_mirror` relies on this.
    torch.testing.assert_close(second_derivative(image.flip(1), kind).flip(1), actual)
    small = torch.rand(4, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: second_derivative(x, kind), small)


@pytest.mark.parametrize("kind", ["dxx", "dyy", "laplacian"])
def test_a_linear_ramp_changes_no_code_of_a_second_derivative(kind):
    texture = torch.randint(0, 20, (40, 40), dtype=torch.uint8)
    illuminated = texture + (2 * torch.arange(40) + 3 * torch.arange(40)[:, None]).byte()
    plain, ramped = (
        grab_codes(x, [5], lighting=kind)[0, 6:-6, 6:-6] for x in (texture, illuminated)
    )
    assert torch.equal(plain, ramped)
    assert len(plain.unique()) > 50


@pytest.mark.parametrize(
    ("window", "dtype", "shape"),
    [
        (9, torch.uint8, (2, 27, 55)),
        (9, torch.float32, (2, 300, 330)),  # several bands
        (5, torch.bfloat16, (1, 52, 2)),
        (31, torch.float32, (1, 3)),
    ],
)
def test_self_quotients_equal_the_definition_to_the_bit(window, dtype, shape):
    images = torch.randn(shape)
    images[..., ::3, :] = (images[..., ::3, :] * 255).round() / 255
    if dtype.is_floating_point and len(shape) == 3:
        images[0, -1, -1] = torch.inf
    images = (images if dtype.is_floating_point else (images * 99).clamp(0, 255)).to(dtype)
    actual = self_quotient(images, window), second_derivative(images, "dyy")
    with use_definitions():
        expected = self_quotient(images, window), second_derivative(images, "dyy")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
