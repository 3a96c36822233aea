import pytest
import torch
from oracles import build_region_masks, compute_naive_soft_counts, normalize_counts

from grabtorch import GRAB, grab_histograms

BOXES = torch.tensor(
    [[[0, 0, 19, 9], [3, 2, 4, 3], [4, 4, 4, 9]], [[-2, 5, 8, 30], [2, 1, 19, 4], [0, 0, 3, 9]]]
)


def compute_relative_error(actual, expected):
    return float(
        (actual.detach().cpu() - expected.detach()).abs().max() / expected.detach().abs().max()
    )


def create_inputs(dtype=torch.float64, size=(9, 19)):
    values = [
        torch.rand(2, *size),
        torch.tensor([[4.3, 6.6], [3.4, 24.5]]),
        torch.tensor([0.01, -0.02]),
        torch.tensor([0.05, 0.02]),
        torch.rand(2, *size) + 0.1,
    ]
    return [value.to(dtype).requires_grad_() for value in values]


def compute_soft_histograms(images, scales, threshold, temperature, mask=None, **options):
    return grab_histograms(
        images, scales, threshold=threshold, temperature=temperature, mask=mask, **options
    )


@pytest.mark.parametrize(
    ("options", "has_mask", "has_boxes", "is_integer"),
    [
        ({}, False, False, True),
        ({"norm": "sqrt", "patterns": "uniform"}, True, True, False),
        ({"norm": "l1", "blur": 5}, True, False, False),
        ({"norm": "counts", "bit_order": "lbp", "blur": 1}, True, False, False),
    ],
)
def test_float32_matches_the_naive_float64_oracle(device, options, has_mask, has_boxes, is_integer):
    inputs64 = create_inputs(size=(5, 11))[: 4 + has_mask]
    if is_integer:  # the right-hand derivative, and none below 3
        inputs64[1] = torch.tensor([[3.0, 7], [2, 5]], dtype=torch.float64, requires_grad=True)
    images, scales, thresholds, temperatures, masks = [*inputs64, [None, None]][:5]
    operator = {key: value for key, value in options.items() if key in ("blur", "bit_order")}
    counts = [
        compute_naive_soft_counts(
            images[i], scales[s], thresholds[s], temperatures[s],
            build_region_masks((5, 11), (1, 1), BOXES[i] if has_boxes else None),
            masks[i], **operator,
        )
        for i in (0, 1)
        for s in (0, 1)
    ]  # fmt: skip
    pooling = {key: value for key, value in options.items() if key != "blur"}
    expected = normalize_counts(torch.stack(counts).unflatten(0, (2, 2)), **pooling)
    grad_output = torch.randn_like(expected)

    inputs32 = [value.detach().float().to(device).requires_grad_() for value in inputs64]
    actual = compute_soft_histograms(
        *inputs32, grid=(1, 1), regions=BOXES if has_boxes else None, **options
    )
    assert compute_relative_error(actual, expected) < 1e-4
    gradients = torch.autograd.grad(actual, inputs32, grad_output.to(actual))
    for gradient, reference in zip(
        gradients, torch.autograd.grad(expected, inputs64, grad_output), strict=True
    ):
        assert compute_relative_error(gradient, reference) < 1e-4


@pytest.mark.slow
def test_face_sized_batches_agree_across_threads_and_windows(threads):
    threads(2)
    images = torch.rand(3, 150, 130, requires_grad=True)
    actual = grab_histograms(images, [3, (5, 9)], blur="scale", temperature=0.01)[2]
    region_masks = build_region_masks((150, 130), (8, 8))
    counts = [
        compute_naive_soft_counts(images[2], k, 0, 0.01, region_masks, blur=k)
        for k in [(3, 3), (5, 9)]
    ]
    expected, grad_output = normalize_counts(torch.stack(counts)), torch.randn(2, 64, 256)
    assert compute_relative_error(actual, expected) < 1e-4
    actual, reference = (
        torch.autograd.grad((x * grad_output).sum(), images)[0] for x in (actual, expected)
    )
    assert compute_relative_error(actual, reference) < 1e-4


@pytest.mark.parametrize("width", [9, 19, 40])
def test_an_images_result_is_independent_of_its_batch_index(threads, width):
    threads(1)
    images, masks = torch.rand(2, 200, 6, width)
    images[0], masks[-3] = torch.nan, torch.inf

    def compute_last_result(images, masks):
        images = images.clone().requires_grad_()
        result = compute_soft_histograms(images, [3], 0.0, 0.1, masks, grid=(2, 3))
        return result[-1], torch.autograd.grad(result[-1].square().sum(), images)[0][-1]

    torch.testing.assert_close(
        compute_last_result(images[:-1], masks[:-1]),
        compute_last_result(images[-2:-1], masks[-2:-1]),
    )


@pytest.mark.parametrize("norm", ["l1", "sqrt"])
def test_gradcheck_and_double_backward(norm):
    def compute_output(*values):
        return compute_soft_histograms(*values, grid=(2, 1), norm=norm, patterns="uniform")

    values = create_inputs(size=(5, 6))
    assert torch.autograd.gradcheck(compute_output, values, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_output, values, fast_mode=True)


def test_float64_gradients_on_every_back_end(device):
    values = [x.detach().to(device).requires_grad_() for x in create_inputs(size=(4, 5))]
    loss = compute_soft_histograms(*values, grid=(1, 1)).square().sum()
    fused = torch.autograd.grad(loss, values, retain_graph=True)
    torch.testing.assert_close(fused, torch.autograd.grad(loss, values, create_graph=True))


def test_a_mask_made_from_the_image_is_counted_once_in_double_backward():
    image = torch.rand(6, 6, dtype=torch.float64, requires_grad=True)
    loss = compute_soft_histograms(image, [3], 0.0, 0.1, image, grid=(1, 1)).square().sum()
    expected = torch.autograd.grad(loss, image, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, image, create_graph=True), expected)


def test_soft_tends_to_hard_away_from_ties_and_a_tie_is_a_half():
    image = torch.randint(0, 256, (20, 20), dtype=torch.uint8)
    nearly_hard = grab_histograms(image, [5], threshold=1 / 4590, temperature=1e-6)
    torch.testing.assert_close(nearly_hard, grab_histograms(image, [5], threshold=1 / 4590))
    flat = grab_histograms(torch.full((9, 9), 0.3), [4], temperature=1e-6)
    torch.testing.assert_close(flat, torch.full_like(flat, 1 / 256))


def test_straight_through_has_hard_values_and_the_soft_gradient():
    images, grad_output = torch.rand(2, 12, 12, requires_grad=True), torch.randn(2, 1, 4, 256)
    options = {"scales": [4], "grid": (2, 2), "norm": "sqrt"}
    actual = grab_histograms(images, temperature=0.05, straight_through=True, **options)
    assert torch.equal(actual, grab_histograms(images.detach(), **options))
    soft = grab_histograms(images, temperature=0.05, **options)
    assert torch.equal(*(torch.autograd.grad(x, images, grad_output)[0] for x in (actual, soft)))
    with pytest.raises(ValueError, match="requires a temperature"):
        grab_histograms(images, straight_through=True, **options)


def test_empty_bins_add_nothing_to_the_gradient_of_the_square_root(device):
    images = (torch.rand(1, 6, 6) / 20).to(device).requires_grad_()
    regions = torch.tensor([[0, 0, 6, 6], [2, 2, 2, 2]])
    actual = grab_histograms(images, [3], temperature=1e-4, norm="sqrt", regions=regions)
    assert actual[0, 0, 1].eq(0).all()
    region_masks = build_region_masks((6, 6), boxes=regions)
    counts = compute_naive_soft_counts(images[0].cpu(), (3, 3), 0, 1e-4, region_masks)
    expected = torch.autograd.grad(normalize_counts(counts, norm="sqrt").sum(), images)[0].cpu()
    assert compute_relative_error(torch.autograd.grad(actual.sum(), images)[0], expected) < 1e-2


def test_saved_tensors_take_little_more_memory_than_the_images():
    images, saved = torch.rand(4, 150, 130, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.nbytes), lambda x: x):
        grab_histograms(images, [3, 5, 7, 9, 11, 13, 15], blur="scale", temperature=0.02)
    assert images.nbytes <= sum(saved) < 1.1 * images.nbytes


@pytest.mark.parametrize("temperature", [0.0, -1.0, float("nan"), torch.tensor(0.0)])
def test_an_invalid_temperature_raises(temperature):
    for build in (
        GRAB,
        lambda *args, **options: grab_histograms(torch.rand(9, 9), *args, **options),
    ):
        with pytest.raises(ValueError, match="temperature must be positive"):
            build([3], temperature=temperature)
