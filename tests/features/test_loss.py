import pytest
import torch
from oracles import build_region_masks, compute_naive_soft_counts
from torch import nn

from grabtorch import GRABLoss


def test_loss_is_the_chi_squared_distance_of_naive_histograms(device):
    images, masks = torch.rand(2, 6, 8), build_region_masks((6, 8), (1, 2))
    first, second = (
        torch.stack([compute_naive_soft_counts(x, (k, k), 0, 0.1, masks, blur=1) for k in (3, 4)])
        / 24
        for x in images
    )
    expected = ((first - second).square() / (first + second)).sum() / (2 * 2 * 2)
    actual = GRABLoss([3, 4], grid=(1, 2), temperature=0.1)(*images.to(device))
    assert actual.item() == pytest.approx(expected.item(), rel=1e-3)


def test_reductions_follow_torch():
    images, targets = torch.rand(2, 4, 3, 12, 12)
    losses = GRABLoss([3], reduction="none")(images, targets)
    assert losses.shape == (4, 3)
    torch.testing.assert_close(losses[2, 1], GRABLoss([3])(images[2, 1], targets[2, 1]))
    torch.testing.assert_close(GRABLoss([3])(images, targets), losses.mean())
    torch.testing.assert_close(GRABLoss([3], reduction="sum")(images, targets), losses.sum())


def test_gradients_of_both_images_match_finite_differences():
    inputs = [torch.rand(1, 2, 5, 6, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    criterion = GRABLoss([3, 4.5], grid=(1, 2), temperature=0.2)
    assert torch.autograd.gradcheck(criterion, inputs, fast_mode=True)


@pytest.mark.parametrize("temperature", [1e-4, 0.02])
def test_flat_and_equal_images_have_finite_gradients(temperature):
    criterion, noise = GRABLoss([3, 5], temperature=temperature), torch.rand(1, 1, 16, 16)
    for images in (torch.zeros_like(noise), torch.ones_like(noise), noise, noise.round()):
        inputs = images.clone().requires_grad_()
        loss = criterion(inputs, images)
        assert loss == 0
        assert not torch.autograd.grad(loss, inputs)[0].any()
        assert torch.autograd.grad(criterion(inputs, noise.mT), inputs)[0].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_computes_in_float32(dtype):
    images, targets = torch.rand(2, 2, 1, 16, 16).to(dtype)
    floats = images.float().requires_grad_()
    expected = GRABLoss([3])(floats, targets.float())
    with torch.autocast("cpu", dtype):
        actual = GRABLoss([3])(images.requires_grad_(), targets)
    assert (actual.dtype, actual.item()) == (torch.float32, expected.item())
    (actual + expected).backward()
    assert torch.equal(images.grad, floats.grad.to(dtype))
    cast = nn.ModuleList([GRABLoss([3])]).to(dtype)[0](images, targets)
    assert (cast.dtype, cast.item()) == (dtype, expected.to(dtype).item())


def test_targets_may_be_uint8_arrays_and_the_module_has_no_state():
    images, targets = torch.rand(2, 9, 9), torch.randint(256, (2, 9, 9), dtype=torch.uint8)
    criterion = GRABLoss([3])
    torch.testing.assert_close(criterion(images, targets.numpy()), criterion(images, targets / 255))
    assert criterion.state_dict() == {}


def test_mask_excludes_pixels():
    images, mask = torch.rand(16, 16), torch.zeros(16, 16)
    targets, mask[:, :7] = torch.cat([images[:, :8], torch.rand(16, 8)], 1), 1
    assert GRABLoss([3])(images, targets, mask=mask) == 0 < GRABLoss([3])(images, targets)


def test_rotation_invariant_patterns_ignore_a_quarter_turn():
    images = torch.rand(1, 12).expand(12, 12) + torch.rand(12, 12) / 9
    options = {"grid": (1, 1), "neighbourhood": "circle"}
    assert GRABLoss([5], patterns="rotation-invariant", **options)(images.rot90(), images) < 1e-6
    assert GRABLoss([5], **options)(images.rot90(), images) > 0.1


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match=r"one shape, got \(2, 1, 8, 8\) and \(2, 8, 8\)"):
        GRABLoss([3])(torch.rand(2, 1, 8, 8), torch.rand(2, 8, 8))
    with pytest.raises(ValueError, match="reduction must be one of"):
        GRABLoss([3], reduction="average")
    with pytest.raises(ValueError, match="temperature must be positive"):
        GRABLoss([3], temperature=None)
