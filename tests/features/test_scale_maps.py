import pytest
import torch

import grabtorch


def select_codes(images, scales, scale_indices, **settings):
    """As in the thesis, computes the codes at every scale, then selects a scale per pixel."""
    return grabtorch.grab_codes(images, scales, **settings).gather(1, scale_indices[:, None])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64])
@pytest.mark.parametrize(
    "scales",
    [[(1, 3), (5, 7), (9, 5)], [(1, 3), (5, 7), (9, 99)], [(2, 3.5), (4.25, 7), (9, 6.75)]],
)
def test_codes_match_a_selection_among_fixed_scales(device, dtype, scales):
    images = (torch.rand(2, 9, 37, device=device) * (255 if dtype == torch.uint8 else 1)).to(dtype)
    scale_indices = torch.randint(3, (2, 9, 37), device=device)
    scale_indices[0] = torch.arange(37) // 13  # long runs beside short ones
    scale_map = torch.tensor(scales, device=device)[scale_indices]
    settings = {"threshold": 0.01, "bit_order": "lbp"}
    codes = grabtorch.grab_codes(images, scale_map=scale_map, **settings)
    assert torch.equal(codes, select_codes(images, scales, scale_indices, **settings))
    pooling = {"grid": (2, 3), "patterns": "uniform", "norm": "sqrt"}
    histograms = grabtorch.grab_histograms(images, scale_map=scale_map, **settings, **pooling)
    assert histograms.dtype == (dtype if dtype == torch.float64 else torch.float32)
    expected = grabtorch.pool_codes(codes, bit_order="lbp", **pooling)
    torch.testing.assert_close(histograms.float(), expected)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_runs_of_any_length_match_fixed_scales(seed):
    torch.manual_seed(seed)
    height, width, run = int(torch.randint(1, 30, ())), int(torch.randint(1, 200, ())), seed + 1
    images = torch.randint(256, (2, height, width), dtype=torch.uint8)
    images = (images, images / 255, images.double() / 255)[seed % 3]
    scales = 2.0 * torch.randint(min(height, 6) + 1, (20, 2)) + 1
    scales[:3] = torch.tensor([[1, 2], [2.9, 1.5], [3, 1]])  # all one pixel away
    scale_indices = torch.randint(20, (2, height, width)).repeat_interleave(run, 2)[..., :width]
    settings = {"threshold": (0.0, -0.02, 0.999, 0.01)[seed % 4], "blur": (3, 1, 13)[seed // 4]}
    for table in (scales, scales + 0.5):
        codes = grabtorch.grab_codes(images, scale_map=table[scale_indices], **settings)
        assert torch.equal(codes, select_codes(images, table, scale_indices, **settings))


@pytest.mark.parametrize("value", [4.5, 1e30, 0.5, -5, torch.inf, torch.nan])
def test_one_outlier_at_the_end_of_an_integer_map_is_detected(value):
    images, scale_indices = (
        torch.randint(256, (1, 60, 60), dtype=torch.uint8),
        torch.zeros(1, 60, 60),
    )
    scale_indices[0, -1, -2] = 1
    scale_map = torch.tensor([5.0, value])[scale_indices.long()]
    if 1 <= value < torch.inf:
        codes = grabtorch.grab_codes(images, scale_map=scale_map)
        assert torch.equal(codes, select_codes(images, [5, value], scale_indices.long()))
    else:
        with pytest.raises(ValueError, match="finite and at least 1"):
            grabtorch.grab_codes(images, scale_map=scale_map)


def test_a_large_image_in_bands_and_a_map_for_all_channels(threads):
    threads(2)
    images, scale_indices = (torch.rand(3, 700, 300) * 255).byte(), torch.randint(2, (700, 300))
    codes = grabtorch.grab_codes(images[None], scale_map=3 + 8 * scale_indices)
    assert torch.equal(codes[0], select_codes(images, [3, 11], scale_indices.expand(3, -1, -1)))


@pytest.mark.slow
def test_soft_histograms_equal_a_sum_over_masks_and_pass_gradcheck():
    images, left = torch.rand(2, 6, 8).double(), (torch.arange(8) < 3).double().expand(6, 8)
    settings = {"temperature": 0.1, "grid": (1, 2), "norm": "counts"}
    scale_map = (3.5 + 1.25 * left).requires_grad_()
    parts = [
        grabtorch.grab_histograms(images, [scale], mask=mask, **settings)
        for scale, mask in ((4.75, left), (3.5, 1 - left))
    ]

    def compute_soft(images, scale_map):
        return grabtorch.grab_histograms(images, scale_map=scale_map, **settings)

    torch.testing.assert_close(compute_soft(images, scale_map), sum(parts))
    assert torch.autograd.gradcheck(
        compute_soft, (images.requires_grad_(), scale_map), fast_mode=True
    )


def test_soft_map_gradients_match_the_definition_in_float64(device):
    inputs = [torch.rand(2, 4, 5), 2.5 + 4 * torch.rand(4, 5, 2)]  # one map serves both images
    inputs64 = [x.double().requires_grad_() for x in inputs]
    inputs32 = [x.to(device).requires_grad_() for x in inputs]

    def compute_loss(images, scale_map):
        options = {"grid": (1, 1), "temperature": 0.1, "norm": "sqrt"}
        return grabtorch.grab_histograms(images, scale_map=scale_map, **options)[..., ::3].sum()

    expected = torch.func.grad(compute_loss, (0, 1))(*inputs64)  # torch.func takes the definition
    for actual, reference in zip(
        torch.autograd.grad(compute_loss(*inputs32), inputs32), expected, strict=True
    ):
        assert (actual.cpu() - reference).abs().max() < 1e-4 * reference.abs().max()


def test_nan_affects_only_its_image(device):
    images, scale_map = torch.rand(2, 8, 8, device=device), torch.full((8, 8), 5.0)
    images[1, 2, 2] = torch.nan
    histograms = grabtorch.grab_histograms(images, scale_map=scale_map, grid=(1, 1))
    assert histograms.isnan().flatten(1).float().mean(1).tolist() == [0, 1]
    if device == "cuda":  # raising would synchronize
        assert grabtorch.grab_codes(images, scale_map=scale_map).amax((1, 2, 3)).tolist() == [
            255,
            0,
        ]
        return
    with pytest.raises(ValueError, match="image 1"):
        grabtorch.grab_codes(images, scale_map=scale_map)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either scales or scale_map"),
        ({"scales": [3], "scale_map": torch.ones(8, 8)}, "either scales or scale_map"),
        ({"scale_map": torch.ones(8, 7)}, r"must end in \(8, 8, 2\)"),
        ({"scale_map": torch.zeros(8, 8)}, "at least 1"),
        ({"scale_map": torch.full((8, 8), torch.nan)}, "finite"),
        ({"scale_map": torch.zeros(8, 8), "temperature": 0.1}, "at least 1"),
        ({"scale_map": torch.ones(8, 8), "blur": "scale"}, "fixed blur"),
        ({"scale_map": torch.ones(8, 8, requires_grad=True)}, "temperature"),
    ],
)
def test_invalid_maps_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        grabtorch.grab_histograms(torch.rand(8, 8), **settings)


def test_maps_compile_and_vmap():
    images, maps = torch.rand(3, 2, 9, 9), 3 + 4 * torch.rand(3, 2, 9, 9, 2)

    def extract(images, maps):
        return grabtorch.grab_histograms(images, scale_map=maps, grid=(2, 2))

    for transform in (torch.vmap(extract), torch.compile(extract, fullgraph=True, backend="eager")):
        assert torch.equal(transform(images, maps), extract(images, maps))
