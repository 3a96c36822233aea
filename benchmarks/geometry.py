"""Rasterization and warps against their baselines: `python benchmarks/geometry.py`.

With a GPU, it first times them there, eagerly and as CUDA graphs.
"""

from functools import partial

import torch
from baselines import libraries
from baselines.definition import build_tensor_ops
from cases import build_cases
from cases.base import FACE_SIZE, generate_meshes
from harness import Call, capture_graph, measure_statement, print_times, time_interleaved
from results import Results
from session import Baseline, Session, build_parser

from grabtorch import rasterize

BACKWARD_KERNEL_CASES = ("rasterize", "interpolate", "align_faces, float", "warp_piecewise")
TENSOR_OPS = Baseline("The tensor-op definition", build_tensor_ops, ">= 3")


def run_suite(session: Session) -> None:
    opencv = Baseline("A loop of `cv2.fillConvexPoly`", libraries.build_opencv_polygons)
    for name, target in (("100", ">= 1"), ("3,400", ">= 5")):
        session.measure_case(f"rasterize, {name} triangles", 1, [opencv], 9)
        session.measure_case(
            f"rasterize, {name} triangles", 32, [opencv._replace(target=target)], 9
        )
    skimage = Baseline("scikit-image's estimate and warp", libraries.build_skimage_warp, ">= 10")
    session.measure_case("warp_piecewise, 100 triangles per image", 32, [skimage], 3)
    for name in BACKWARD_KERNEL_CASES:
        for batch_size in session.get_batch_sizes(session.find_case(name)[1]):
            session.measure_case(name, batch_size, [TENSOR_OPS], 3 if batch_size > 64 else 9)
    session.measure_group("sizes", "rasterize")
    if session.options.cases:
        return

    setup = (
        "import grabtorch; x = torch.rand(1, 30_000, 2); t = torch.arange(30_000).view(-1, 3); "
        "grabtorch.rasterize(x, t, (1, 1))"
    )
    _, megabytes = measure_statement("grabtorch.rasterize(x * 1000, t, (1000, 1000))", setup)
    name = "MB to rasterize 10,000 overlapping triangles into a 24 MB result"
    session.check_target(name, megabytes, "<= 30")


def measure_gpu(results: Results) -> None:
    calls: dict[str, Call] = {}
    sizes = ((3440, 128, FACE_SIZE), (100, 128, FACE_SIZE), (2, 1, (2000, 2000)))
    for count, batch_size, size in sizes:
        vertices, triangles = generate_meshes(count, batch_size, size)
        call = partial(rasterize, vertices.cuda(), triangles.cuda(), size)
        assert torch.equal(call().triangle.cpu(), rasterize(vertices, triangles, size).triangle)
        calls[f"rasterize, {count} triangles, {batch_size} of {size[1]}×{size[0]}"] = call
    cases = build_cases("operators", "cuda")
    for name in ("align_faces", "align_landmarks", "normalize_pose", *BACKWARD_KERNEL_CASES):
        suffix = ", with backward" if cases[name].has_backward else ""
        calls[name + suffix] = cases[name].to_batch(128, "cuda").run
    title = f"{torch.cuda.get_device_name()}, per call, batch 128 unless given"
    print_times(title, time_interleaved(calls, 3))
    graphs = {name: capture_graph(call) for name, call in calls.items()}
    print_times("The same as CUDA graphs", time_interleaved(graphs, 3))
    for name in BACKWARD_KERNEL_CASES:
        case = cases[name].to_batch(1024, "cuda")
        seconds = time_interleaved({"kernels": case.run, "tensor ops": build_tensor_ops(case)}, 3)
        print_times(f"{name}, with backward, batch 1,024, per call", seconds)
        speedup = seconds["tensor ops"] / seconds["kernels"]
        results.check_target(f"Speedup of {name} on the GPU", speedup, TENSOR_OPS.target)


if __name__ == "__main__":
    with Session(build_parser(__doc__).parse_args()) as main_session:
        if torch.cuda.is_available():
            measure_gpu(main_session)
        run_suite(main_session)
