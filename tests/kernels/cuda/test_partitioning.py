"""How the Triton kernels split their work among programs, and sum the parts."""

import pytest
import torch
from oracles import build_region_masks, compute_naive_counts, normalize_counts

from grabtorch import grab_codes, grab_histograms

pytestmark = pytest.mark.parametrize("device", ["triton"], indirect=True)


@pytest.mark.parametrize(("width", "column_count"), [(29, 11), (23, 3), (8, 8)])
def test_tiles_of_cells_cover_any_grid_and_an_odd_batch(device, width, column_count):
    images, grid = torch.randint(0, 256, (3, 4, width), dtype=torch.uint8), (1, column_count)
    members = build_region_masks((4, width), grid)
    codes = grab_codes(images.to(device), [3], threshold=0.02).cpu()
    expected = normalize_counts(torch.stack([compute_naive_counts(x[0], members) for x in codes]))
    actual = grab_histograms(images.to(device), [3], threshold=0.02, grid=grid)
    torch.testing.assert_close(actual[:, 0].cpu(), expected.float())


@pytest.mark.parametrize("temperature", [None, 0.1])
def test_chunks_sum_to_the_unsplit_histogram(device, temperature, monkeypatch):
    from grabtorch.kernels.cuda import hard

    images = torch.rand(1, 7, 9, device=device, requires_grad=temperature is not None)

    def run_layer():
        options = {"grid": (1, 1), "norm": "sqrt", "blur": "scale", "temperature": temperature}
        output = grab_histograms(images, [1, 3], **options)
        return [output, *(torch.autograd.grad(output.sum(), images) if temperature else ())]

    expected = run_layer()
    for module in ("hard", "soft"):
        monkeypatch.setattr(f"grabtorch.kernels.cuda.{module}._CHUNK_AREAS", range(31, 32))
    monkeypatch.setattr(hard, "_plan_tiles", hard._plan_tiles.__wrapped__)  # not the cached plans
    torch.testing.assert_close(run_layer(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("learns_mask", [False, True])
def test_fixed_point_gradients_adapt_to_the_loss_scale_of_each_image(device, learns_mask):
    images = torch.rand(4, 5, device=device).expand(3, -1, -1).requires_grad_()
    mask = torch.rand(3, 4, 5, device=device, requires_grad=True) if learns_mask else None
    inputs = [images, mask] if learns_mask else [images]
    # At this temperature the root's slope reaches 1e15, far above any pixel's gradient.
    output = grab_histograms(images, [3], grid=(1, 1), temperature=0.01, norm="sqrt", mask=mask)
    loss_scales = torch.tensor([1e-12, 1e12, torch.inf], device=device)[:, None, None]
    grad_output = torch.randn_like(output) * loss_scales[..., None]
    expected = torch.autograd.grad(output, inputs, grad_output, retain_graph=True)
    torch.use_deterministic_algorithms(True)
    try:
        actual = torch.autograd.grad(output, inputs, grad_output)
    finally:
        torch.use_deterministic_algorithms(False)
    for fixed, floating in zip(actual, expected, strict=True):
        assert not fixed[2].isfinite().any()
        errors = (fixed - floating)[:2].abs().amax((1, 2))
        assert (errors <= 1e-5 * floating[:2].abs().amax((1, 2))).all()
