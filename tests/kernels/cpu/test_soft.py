"""The CPU's soft kernels with scale maps and in several bands, against the definition."""

from unittest import mock

import pytest
import torch

from grabtorch import grab_histograms, kernels
from grabtorch.kernels.cpu import soft

SIZE = (61, 19)
BOXES = torch.tensor(
    [
        [[0, 0, 19, 61], [3, 5, 4, 50], [2, 30, 2, 40], [4, 44, 9, 44], [-5, 40, 30, 99]],
        [[1, 1, 18, 9], [0, 36, 19, 37], [5, 20, 16, 60], [5, 20, 16, 60], [0, 60, 1, 61]],
    ]
)


def build_scale_map(kind):
    noise = torch.rand(2, *SIZE, 2, dtype=torch.float64)
    scale_maps = {
        "integer": 3 + 2 * (2 * noise).floor(),
        "random": 1 + 4.5 * noise,
        "shared": 3 + 2.5 * noise[0],
        "beyond the image": 1 + 150 * noise**4,
    }
    return scale_maps[kind].float()


def differentiate(inputs, dtype, **options):
    """Returns the histograms, and the gradient of a fixed projection for each input."""
    inputs = {name: x.detach().to(dtype).requires_grad_() for name, x in inputs.items()}
    histograms = grab_histograms(**inputs, **options)
    grad_output = torch.rand(histograms.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(histograms, [*inputs.values()], grad_output.to(dtype))
    return {"histograms": histograms.detach(), **dict(zip(inputs, gradients, strict=True))}


@pytest.mark.parametrize("band_pixels", [1, 2**17])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (None, {"regions": BOXES, "patterns": "uniform", "norm": "sqrt"}),
        (None, {"grid": (1, 1), "blur": 1}),
        ("integer", {"grid": (3, 2), "norm": "counts", "blur": 1}),
        ("random", {"regions": BOXES, "bit_order": "lbp"}),
        ("shared", {"grid": (5, 1), "patterns": "uniform", "norm": "sqrt"}),
        ("beyond the image", {"grid": (1, 2), "blur": 5}),
    ],
)
def test_values_and_gradients_match_the_definition(
    monkeypatch, band_pixels, dtype, tolerance, kind, options
):
    monkeypatch.setattr(soft, "_BAND_PIXELS", band_pixels)
    scales = {"scales": torch.tensor([[3, 5], [4.2, 3.6]])}
    inputs = {
        "images": torch.rand(2, *SIZE),
        "mask": torch.rand(2, *SIZE) + 0.1,
        "threshold": torch.tensor(0.02),
        "temperature": torch.tensor(0.1),
        **(scales if kind is None else {"scale_map": build_scale_map(kind)}),
    }
    with mock.patch.object(kernels, "has_kernels", return_value=False):
        expected = differentiate(inputs, torch.float64, **options)
    for name, actual in differentiate(inputs, dtype, **options).items():
        assert (actual - expected[name]).abs().max() <= tolerance * expected[name].abs().max(), name


@pytest.mark.parametrize("has_scale_map", [False, True])
def test_bands_are_bitwise_equal_on_any_thread_count_and_isolate_nan(
    monkeypatch, threads, has_scale_map
):
    monkeypatch.setattr(soft, "_BAND_PIXELS", 1)
    inputs = {"images": torch.rand(2, 200, 50)}
    inputs["images"][1, 150, 7] = torch.nan
    if has_scale_map:
        inputs["scale_map"] = 3 + 3 * torch.rand(2, 200, 50, 2)
    options = {"temperature": 0.05, "grid": (2, 2), "scales": None if has_scale_map else [4.5]}
    results = []
    for thread_count in (1, 3):
        threads(thread_count)
        results.append(differentiate(inputs, torch.float32, **options))
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
    for name, values in results[0].items():
        assert values[0].isfinite().all(), name
        assert values[1].isnan().all(), name
