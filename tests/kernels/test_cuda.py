"""Tests that require a GPU: inline PTX at full size, CUDA graphs, and no synchronization."""

import contextlib
import copy
import random

import pytest
import torch

from grabtorch import GRAB, grab_codes, grab_histograms, pool_codes
from grabtorch._core import constants

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")

LEARNED = ("scales", "threshold", "temperature")
SHAPES_AND_GRIDS = [
    ((5, 150, 130), (8, 8)),
    ((700, 150, 130), (8, 8)),
    ((3, 61, 203), (5, 19)),
    ((1, 700, 900), (1, 1)),
    ((2, 500, 640), (2, 3)),
    ((4, 9, 7), (9, 7)),
]
LAYERS = {
    "hard": {},
    "hard, uniform": {"patterns": "uniform", "norm": "sqrt", "threshold": 0.01},
    "soft": {"temperature": 0.05},
    "learned": {"temperature": 0.05, "patterns": "uniform", "norm": "sqrt", "learn": LEARNED},
    "straight-through": {"temperature": 0.05, "straight_through": True, "learn": LEARNED},
}


def create_images(shape):
    """Returns uint8 images with noise, ties and flat areas."""
    images = torch.randint(0, 256, shape, dtype=torch.uint8)
    images[..., : shape[-1] // 3] //= 100
    images[..., : shape[-2] // 5, :] = 255
    return images


def create_boxes(shape, count=6):
    corners = torch.rand(shape[0], count, 2, 2) * 1.2 - 0.1
    return (corners.sort(2).values * torch.tensor([shape[2], shape[1]])).flatten(2)


def to_cuda(options):
    return {name: x.cuda() if torch.is_tensor(x) else x for name, x in options.items()}


def compute_relative_error(actual, expected):
    return float(
        (actual.detach().cpu() - expected.detach()).abs().max() / expected.detach().abs().max()
    )


def run_step(layer, images):
    """Returns the output and, for a soft layer, every gradient of a fixed linear loss."""
    if layer.temperature is None:
        return [layer(images)]
    images = images.detach().requires_grad_()
    output = layer(images)
    grad_output = torch.arange(output.shape[-1], device=output.device).cos().expand_as(output)
    return [
        output.detach(),
        *torch.autograd.grad(output, [images, *layer.parameters()], grad_output),
    ]


@contextlib.contextmanager
def use_deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("seed", range(36))
def test_hard_results_equal_the_cpu_results(seed):
    torch.manual_seed(seed)
    choose, (shape, grid) = random.Random(seed).choice, SHAPES_AND_GRIDS[seed % 6]
    images = create_images(shape)
    images = choose([images, images, images / 255, torch.randn(shape), images.double() / 255])
    scale_map = 1 + 12 * torch.rand(*shape[1:], 2)
    operator = choose(
        [
            {"scales": [3, (5, 9), 999]},
            {"scales": [1, 7, 15], "blur": choose([1, 5, 7, 11, "scale", "block"])},
            {"scales": [(4.5, 7), 9]},
            {"scale_map": scale_map},
        ]
    )
    operator |= {
        "threshold": choose([0.0, 0.016, -0.03, 2.0]),
        "bit_order": choose(["grab", "lbp"]),
    }
    pooling = {"grid": grid, "patterns": choose(["all", "uniform"])}
    pooling |= {"norm": choose(["counts", "l1", "sqrt"])}
    boxes, mask = create_boxes(shape), torch.rand(shape)
    pooling |= choose([{}, {}, {"regions": boxes}, {"regions": boxes[0].long()}, {"mask": mask}])

    codes = grab_codes(images.cuda(), **to_cuda(operator))
    assert torch.equal(codes.cpu(), grab_codes(images, **operator))
    expected = grab_histograms(images, **operator, **pooling)
    tolerances = {} if "mask" in pooling else {"rtol": 0, "atol": 0}
    for _ in range(2):  # the second call takes the cached launch
        actual = grab_histograms(images.cuda(), **to_cuda(operator | pooling))
        torch.testing.assert_close(actual.cpu(), expected, **tolerances)
    pooled = pool_codes(codes[:, 0], bit_order=operator["bit_order"], **to_cuda(pooling))
    torch.testing.assert_close(pooled.cpu(), expected[:, 0].to(pooled.dtype))


@pytest.mark.parametrize("seed", range(18))
def test_soft_results_are_within_1e_4_of_float64(seed):
    torch.manual_seed(seed)
    choose, (shape, grid) = random.Random(seed).choice, SHAPES_AND_GRIDS[seed % 6]
    shape = (min(shape[0], 8), *shape[1:])
    # A normalized region of one pixel gives the mask a gradient of 0, which has no relative error.
    grid = (min(grid[0], shape[1] // 2), min(grid[1], shape[2] // 2))
    inputs = {
        "images": create_images(shape) / 255,
        "temperature": torch.tensor(choose([0.01, 0.1])),
    }
    inputs["threshold"] = torch.tensor(0.004)
    options = {"grid": grid, "blur": choose([1, 3, 3, 7]), "patterns": choose(["all", "uniform"])}
    options |= {"norm": choose(["counts", "l1", "sqrt"])}
    options |= choose([{}, {}, {"regions": create_boxes(shape)}])
    inputs |= choose([{}, {"mask": torch.rand(shape[1:])}])
    if seed // 6 == 0:
        options["scales"] = [3, (5, 9)]
    elif seed // 6 == 1:
        inputs["scales"] = torch.tensor([[3.0, 4.5], [8.25, 6.0]])
    else:
        inputs["scale_map"] = 2 + 9 * torch.rand(*shape, 2)

    doubles = {name: x.double().requires_grad_() for name, x in inputs.items()}
    expected = grab_histograms(**doubles, **options)
    grad_output = torch.randn_like(expected)
    expected_gradients = torch.autograd.grad(expected, [*doubles.values()], grad_output)
    floats = {name: x.cuda().requires_grad_() for name, x in inputs.items()}
    for mode in (contextlib.nullcontext, use_deterministic_algorithms):
        with mode():
            actual = grab_histograms(**floats, **to_cuda(options))
            gradients = torch.autograd.grad(actual, [*floats.values()], grad_output.to(actual))
        assert compute_relative_error(actual, expected) < 1e-4
        for name, *pair in zip(inputs, gradients, expected_gradients, strict=True):
            # A scalar's gradient is a sum of random signs, which can cancel to any degree.
            assert compute_relative_error(*pair) < (1e-4 if pair[0].ndim else 2e-3), name


@pytest.mark.parametrize("learns_mask", [False, True])
def test_deterministic_gradients_are_bitwise_equal(learns_mask):
    settings = {"mask": torch.rand(150, 130), "learn": ["mask", *LEARNED]} if learns_mask else {}
    layer = GRAB([3.5, 9], **LAYERS["learned"] | settings).cuda()
    images = torch.rand(64, 150, 130, device="cuda")
    with use_deterministic_algorithms():
        first, *others = (run_step(layer, images) for _ in range(4))
    torch.testing.assert_close(others, [first] * 3, rtol=0, atol=0)


@pytest.mark.parametrize("name", LAYERS)
def test_a_cuda_graph_replays_with_new_images_and_parameters(name):
    layer, images = GRAB([3, 7], **LAYERS[name]).cuda(), torch.rand(3, 40, 40, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run_step(layer, images)
    with torch.cuda.graph(graph, stream=stream):
        outputs = run_step(layer, images)

    constants._get_cached_tensor.cache_clear()  # the graph must keep its own tables alive
    with torch.cuda.stream(stream):
        _reused_memory = [torch.full((16,), torch.nan, device="cuda") for _ in range(999)]
    torch.cuda.synchronize()
    images.uniform_()
    for parameter in layer.parameters():
        parameter.data *= 1.3
    graph.replay()
    torch.testing.assert_close(outputs, run_step(layer, images), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_reduce_overhead_mode_records_a_cuda_graph(name):
    torch.compiler.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    layer = GRAB([3, 7], **LAYERS[name]).cuda()
    compiled = copy.deepcopy(layer)
    compiled.compile(mode="reduce-overhead", fullgraph=True)
    for _ in range(4):  # warm-up, recording, and replays
        images = torch.rand(3, 40, 40, device="cuda")
        for parameter in (*layer.parameters(), *compiled.parameters()):
            parameter.data *= 1.1
        torch.compiler.cudagraph_mark_step_begin()
        actual = [x.clone() for x in run_step(compiled, images)]
        torch.testing.assert_close(actual, run_step(layer, images), rtol=1e-3, atol=1e-3)
    assert counters["inductor"]["cudagraph_skips"] == 0
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).roots


@pytest.mark.parametrize("name", LAYERS)
def test_a_step_never_synchronizes(name):
    layer, images = GRAB([3, 7], **LAYERS[name]).cuda(), torch.rand(2, 20, 20, device="cuda")
    expected = [grab_codes(images, [3]), *run_step(layer, images)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = [grab_codes(images, [3]), *run_step(layer, images)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("temperature", [None, 0.05])
@pytest.mark.parametrize(
    ("name", "value"),
    [("scales", 0.5), ("scales", torch.inf), ("scales", torch.nan), ("threshold", torch.nan)],
)
def test_an_invalid_parameter_gives_nan_at_its_scale(name, value, temperature):
    images = create_images((3, 20, 20)).cuda()
    values = to_cuda({"scales": torch.full((2, 2), 5.0), "threshold": torch.zeros(2)})
    values[name][1] = value
    histograms = grab_histograms(images, temperature=temperature, **values)
    assert histograms.isnan().float().mean((0, 2, 3)).tolist() == [0, 1]
    assert grab_codes(images, **values).amax((0, 2, 3)).tolist() == [255, 0]


@pytest.mark.parametrize("temperature", [None, 0.05])
def test_an_invalid_box_or_map_gives_nan_where_it_is_used(temperature):
    images, boxes = create_images((2, 20, 20)).cuda(), create_boxes((2, 20, 20), 2).cuda()
    boxes[1, 0, 2] = torch.nan
    histograms = grab_histograms(images, [3], regions=boxes, temperature=temperature)
    assert histograms.isnan().float().mean((1, 3)).tolist() == [[0, 0], [1, 0]]
    scale_map = torch.full((2, 20, 20), 5.0, device="cuda")
    scale_map[0, 7, 7] = -torch.inf
    histograms = grab_histograms(images, scale_map=scale_map, temperature=temperature)
    assert histograms.isnan().float().mean((1, 2, 3)).tolist() == [1, 0]


def test_a_cached_launch_is_not_reused_for_a_misaligned_view():
    values = torch.rand(1 + 2 * 32 * 32, device="cuda")
    for images in (values[:-1], values[1:]):
        images = images.view(2, 32, 32)
        actual = grab_histograms(images, [3], mask=images)
        torch.testing.assert_close(
            actual.cpu(), grab_histograms(images.cpu(), [3], mask=images.cpu())
        )
