"""GPU speed against targets and baselines: `python benchmarks/gpu.py [SECTION ...]`.

The targets are for an H200, and a missed one gives exit status 1. Every time is wall time through
the public functions.
"""

import argparse
import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from baselines import libraries, plain_torch
from cases import build_cases
from cases.base import SEVEN_SCALES, TEMPERATURE, generate_images
from harness import Call, capture_graph, measure_peak_megabytes, print_times, time_interleaved
from results import Results
from torch import Tensor, nn

import grabtorch
from grabtorch import GRAB, grab_histograms

HARD_OPERATORS = ("grab_histograms", "GRAB", "grab_codes", "pool_codes")
LEARNED = ("scales", "threshold", "temperature")


def tile_images(count: int, size: tuple[int, int] = (150, 130)) -> Tensor:
    """Returns uint8 images on the GPU, tiled from a few generated ones."""
    tile = [min(side, 500) for side in size]
    repeats = [-(-n // m) for n, m in zip((count, *size), (16, *tile), strict=True)]
    tiled = generate_images(16, (tile[0], tile[1]))[:count].cuda().repeat(*repeats)
    return tiled[:count, : size[0], : size[1]].contiguous()


def build_soft_layer(**settings: object) -> nn.Module:
    return GRAB(**{"scales": SEVEN_SCALES, "temperature": TEMPERATURE} | settings).cuda()


def build_learned_layer() -> nn.Module:
    return build_soft_layer(scales=[(k + 0.5, k + 0.8) for k in SEVEN_SCALES], learn=LEARNED)


def build_step(layer: Callable[..., Tensor], images: Tensor, *extra: Tensor) -> Call:
    """Returns the forward and backward pass, with gradients for the images and all parameters."""
    inputs = [images.detach().requires_grad_(), *extra]
    if isinstance(layer, nn.Module):
        inputs += [parameter for parameter in layer.parameters() if parameter.requires_grad]
    grad_output = torch.randn_like(layer(inputs[0]))
    return lambda: torch.autograd.grad(layer(inputs[0]), inputs, grad_output, allow_unused=True)


@contextlib.contextmanager
def use_deterministic_algorithms() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def benchmark_hard(results: Results) -> None:
    images, count = tile_images(4096), 4096 * len(SEVEN_SCALES)
    output = grab_histograms(images, SEVEN_SCALES)
    seconds = time_interleaved(
        {
            "uint8": partial(grab_histograms, images, SEVEN_SCALES),
            "float32": partial(grab_histograms, images / 255, SEVEN_SCALES),
            "zeroing the output": output.zero_,
        }
    )
    print_times("Hard, batch 4,096, seven scales, per call", seconds)
    results.check_target("uint8, M image-scales/s", count / seconds["uint8"] / 1e6, ">= 20")
    results.check_target("float32, M image-scales/s", count / seconds["float32"] / 1e6, ">= 12")
    fraction = seconds["zeroing the output"] / seconds["uint8"]
    print(f"  uint8 reaches {fraction:.0%} of the output's write bandwidth")

    single = images[:1]
    seconds = time_interleaved(
        {
            "function": partial(grab_histograms, single, SEVEN_SCALES),
            "module": partial(GRAB(SEVEN_SCALES), single),
            "function, float32": partial(grab_histograms, single / 255, SEVEN_SCALES),
            "CUDA graph": capture_graph(partial(grab_histograms, single, SEVEN_SCALES)),
        }
    )
    print_times("Hard, one image, per call", seconds)
    results.check_target("host time, µs", 1e6 * seconds["function"], "<= 70")
    cases = build_cases("operators", "cuda") | build_cases("options", "cuda")
    calls = {
        name: case.to_batch(4096, "cuda").run
        for name, case in cases.items()
        if name.startswith("hard") or name in HARD_OPERATORS
    }
    print_times("Hard options, batch 4,096, per call", time_interleaved(calls))


def benchmark_soft(results: Results) -> None:
    images, count = tile_images(1024) / 255, 1024 * len(SEVEN_SCALES)
    layers = {"fixed": build_soft_layer(), "learned": build_learned_layer()}
    calls = {name: build_step(layer, images) for name, layer in layers.items()}
    for name in layers:
        calls[f"{name}, deterministic"] = use_deterministic_algorithms()(calls[name])
        calls[f"{name}, forward only"] = torch.no_grad()(partial(layers[name], images))
    options = {
        "uniform patterns, square root": {"patterns": "uniform", "norm": "sqrt"},
        "learned mask": {"mask": torch.rand(150, 130), "learn": ["mask"]},
        "straight-through": {"straight_through": True},
    }
    calls |= {name: build_step(build_soft_layer(**x), images) for name, x in options.items()}
    calls["learned mask, deterministic"] = use_deterministic_algorithms()(calls["learned mask"])
    seconds = time_interleaved(calls)
    print_times("Soft, forward and backward, batch 1,024, seven scales, per call", seconds)
    for name in layers:
        results.check_target(f"{name}, k image-scales/s", count / seconds[name] / 1e3, ">= 750")
    for name in (*layers, "learned mask"):
        slowdown = seconds[f"{name}, deterministic"] / seconds[name]
        results.check_target(f"{name}, deterministic over default", slowdown, "<= 2")

    calls = {name: build_step(layer, images[:8]) for name, layer in layers.items()}
    seconds = time_interleaved(
        calls | {f"{name}, CUDA graph": capture_graph(calls[name]) for name in layers}
    )
    print_times("The same, batch 8", seconds)
    for name in layers:
        results.check_target(f"{name}, ms", 1e3 * seconds[name], "<= 0.6")

    random_map = 3 + 12 * torch.rand(1024, 150, 130, 2, device="cuda")
    block_map = random_map[:, ::10, ::10].repeat_interleave(10, 1).repeat_interleave(10, 2)
    calls = {"one fractional scale": build_step(build_soft_layer(scales=[8.5]), images)}
    for name, values in (("10-pixel blocks", block_map), ("random pixels", random_map)):
        layer = partial(grab_histograms, scale_map=values, temperature=TEMPERATURE)
        calls[name] = build_step(layer, images, values.requires_grad_())
    seconds = time_interleaved(calls)
    print_times("Soft with a learned scale_map, batch 1,024, per call", seconds)
    for name in list(calls)[1:]:
        results.check_target(
            f"{name}, over one scale", seconds[name] / seconds["one fractional scale"], "<= 3"
        )


def benchmark_sizes(results: Results) -> None:
    """Times other grids and sizes per pixel, against faces on the 8×8 grid."""
    shapes = [
        (1024, (150, 130), (8, 8)),
        (1024, (150, 130), (1, 1)),
        (1024, (150, 130), (7, 5)),
        (1024, (150, 130), (16, 16)),
        (400, (224, 224), (4, 4)),
        (20_000, (32, 32), (2, 2)),
        (10, (1080, 1920), (9, 16)),
        (1, (3000, 4000), (1, 1)),
        (1, (3000, 4000), (8, 8)),
    ]
    for kind in ("Hard", "Soft"):
        print(f"\n{kind}, seven scales: time per pixel over that of the first row")
        calls, pixel_counts = {}, {}
        for count, size, grid in shapes:
            name = f"{count:,} of {size[1]}x{size[0]}, grid {grid[0]}x{grid[1]}"
            images, pixel_counts[name] = tile_images(count, size), count * size[0] * size[1]
            if kind == "Hard":
                calls[name] = partial(GRAB(SEVEN_SCALES, grid=grid), images)
            else:
                calls[name] = build_step(build_soft_layer(grid=grid), images / 255)
        seconds = time_interleaved(calls)
        per_pixel = {name: seconds[name] / pixel_counts[name] for name in calls}
        for name, value in per_pixel.items():
            label = f"{name}, {1e3 * seconds[name]:.2f} ms"
            results.check_target(label, value / next(iter(per_pixel.values())), "<= 2")


def benchmark_baselines(results: Results) -> None:
    images = tile_images(4096)
    for scales, targeted_baseline, target in (
        (SEVEN_SCALES, "scatter_add", 15),
        ([9], "compiled", 2.5),
    ):
        baseline = plain_torch.build_scatter_add(images, scales)
        calls = {
            "grabtorch": partial(grab_histograms, images, scales),
            "scatter_add": baseline,
            "compiled": partial(torch.compile(baseline.func, dynamic=False), *baseline.args),
        }
        seconds = time_interleaved(calls)
        print_times(f"Hard, batch 4,096, scales {scales}, per call", seconds)
        results.check_target(
            f"speedup over {targeted_baseline}",
            seconds[targeted_baseline] / seconds["grabtorch"],
            f">= {target}",
        )

    images = tile_images(128) / 255
    factored, unfactored = (
        plain_torch.build_soft_layer(images, SEVEN_SCALES, is_factored=x) for x in (True, False)
    )
    layers = {
        "grabtorch": build_soft_layer(),
        "256 codes per pixel": unfactored,
        "factored, compiled": torch.compile(factored),
    }
    seconds = time_interleaved({name: build_step(layer, images) for name, layer in layers.items()})
    print_times("Soft, forward and backward, batch 128, seven scales, per call", seconds)
    results.check_target(
        "speedup over 256 codes per pixel",
        seconds["256 codes per pixel"] / seconds["grabtorch"],
        ">= 45",
    )
    results.check_target(
        "speedup over compiled", seconds["factored, compiled"] / seconds["grabtorch"], ">= 3"
    )
    if importlib.util.find_spec("ptlbp"):
        layers = {
            "grabtorch": build_soft_layer(scales=[3]),
            "ptlbp": libraries.build_ptlbp_layer().cuda(),
        }
        calls = {name: build_step(layer, images[:, None]) for name, layer in layers.items()}
        print_times("The same at one scale", time_interleaved(calls))


def benchmark_training(results: Results) -> None:
    """Times a whole step: uint8 images, alignment, a convolution, soft GRAB, a loss and Adam."""
    for batch_size in (8, 128, 1024):
        images = tile_images(batch_size, (250, 250))
        eyes = (torch.tensor([[103.0, 113], [144, 113]]) + torch.randn(batch_size, 2, 2)).cuda()
        labels = torch.randint(100, (batch_size,), device="cuda")
        calls = {}
        for name in ("eager", "CUDA graph"):
            grab = build_soft_layer(patterns="uniform", norm="sqrt", learn=LEARNED)
            head = nn.Linear(grab.num_scales * grab.num_regions * grab.num_bins, 100)
            model = nn.Sequential(nn.Conv2d(1, 1, 5, padding=2), grab, nn.Flatten(), head).cuda()
            optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=True)
            call = partial(run_training_step, model, optimizer, images, eyes, labels)
            calls[name] = call if name == "eager" else capture_graph(call)
        print_times(
            f"A training step, batch {batch_size:,}, seven learned scales", time_interleaved(calls)
        )
    images = tile_images(256) / 255
    megabytes = measure_peak_megabytes(lambda: build_step(build_soft_layer(), images)(), "cuda")
    results.check_target("MB for soft GRAB on 256 faces", megabytes, "<= 1000")


def run_training_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, eyes: Tensor, labels: Tensor
) -> None:
    optimizer.zero_grad()
    crops, _ = grabtorch.align_faces(images, eyes)
    nn.functional.cross_entropy(model(crops[:, None] / 255), labels).backward()
    optimizer.step()


SECTIONS = {
    "hard": benchmark_hard,
    "soft": benchmark_soft,
    "sizes": benchmark_sizes,
    "training": benchmark_training,
    "peers": benchmark_baselines,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"SECTION must be one of {list(SECTIONS)}, got {sorted(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU. gpu_budget.py counts launches without one.")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    with Results() as all_results:
        for section in names:
            SECTIONS[section](all_results)
