import numpy as np
import pytest
import torch
from oracles import build_random_mesh
from skimage.transform import PiecewiseAffineTransform, warp

from grabtorch import warp_affine, warp_piecewise

ONE_TRIANGLE = torch.tensor([[0, 1, 2]])


def test_the_piecewise_warp_matches_scikit_image():
    target, triangles = build_random_mesh(12, (30, 34), 1e-6, 0)
    sources = target + 5 + torch.randn(2, *target.shape)
    images = torch.rand(2, 3, 40, 44, dtype=torch.float64)
    actual = warp_piecewise(images, sources, target, triangles, (30, 34))
    reference = PiecewiseAffineTransform.from_estimate(target.numpy(), sources[1].numpy())
    expected = warp(images[1, 2].numpy(), reference, output_shape=(30, 34), mode="edge", order=1)
    np.testing.assert_allclose(actual[1, 2], expected, atol=1e-8)
    per_image = warp_piecewise(images, sources, target.expand(2, -1, -1), triangles, (30, 34))
    torch.testing.assert_close(per_image, actual)
    assert torch.autograd.gradcheck(
        lambda s, t: warp_piecewise(images, s, t, triangles, (9, 9)),
        (sources.requires_grad_(), (target * 1.1 - 0.37).requires_grad_()),
        fast_mode=True,
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
def test_an_identity_warp_zeroes_the_pixels_outside_the_mesh(dtype):
    images, corners = torch.randint(1, 256, (1, 5, 5)), torch.tensor([[0.0, 0], [4, 0], [4, 4]])
    assert torch.equal(
        warp_piecewise(images.to(dtype), corners, corners, ONE_TRIANGLE), images.triu().to(dtype)
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
@pytest.mark.parametrize("size", [(2, 3, 40, 31), (2, 1, 1), (2, 1, 9)])
def test_the_integer_warp_rounds_the_float_one(dtype, size):
    white = torch.iinfo(dtype).max
    images, matrices = torch.randint(white + 1, size), torch.eye(2, 3) + torch.rand(2, 2, 3) / 2
    warped = warp_affine(images.to(dtype), matrices, (50, 45))
    expected = warp_affine(images.double(), matrices.double(), (50, 45))
    assert (warped.double() - expected).abs().max() < 0.5 + 2e-5 * white
    with pytest.raises(ValueError, match="invertible"):
        warp_affine(images.to(dtype), 0 * matrices, (5, 5))
