"""Compiles every Triton kernel for the GPUs named as arguments, on a machine with none."""

import contextlib
import sys
from unittest import mock

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import JITFunction

import grabtorch
from grabtorch import kernels
from grabtorch.kernels.cuda.launch import get_ptx_architecture
from grabtorch.kernels.specs import MeshAttributes


@contextlib.contextmanager
def compile_launches(architecture):
    """Routes CPU tensors to Triton, and compiles without launching. Yields the kernels."""
    if architecture.startswith("sm_"):
        target = GPUTarget("cuda", int(architecture[3:]), 32)
    else:
        target = GPUTarget("hip", architecture, 64)
    active = mock.Mock(get_current_target=lambda: target, get_current_device=lambda: architecture)
    driver.set_active(active)
    get_ptx_architecture.cache_clear()
    builds, run, backend = [], JITFunction.run, kernels.load_backend("cuda")

    def compile_kernel(kernel, *args, warmup, **keywords):
        builds.append(run(kernel, *args, warmup=True, **keywords))

    with (
        mock.patch.object(JITFunction, "run", compile_kernel),
        mock.patch.object(kernels, "load_backend", return_value=backend),
    ):
        yield builds


def launch_geometry_kernels(images):
    """Calls the back end directly, since the ops would validate results that were not computed."""
    backend, vertices = kernels.load_backend("cuda"), torch.rand(2, 6, 3)
    triangles, indices = torch.arange(6).view(2, 3), torch.zeros(2, 9, 9, dtype=torch.int64)
    weights, depth, matrices = torch.rand(2, 9, 9, 3), torch.rand(2, 9, 9), torch.rand(2, 2, 3)
    mesh = MeshAttributes(torch.rand(2, 6, 2), triangles, indices, weights)
    backend.rasterize(vertices, triangles, (indices, weights, depth))
    backend.rasterize_backward(vertices, triangles, indices, weights, depth)
    backend.interpolate(mesh, weights)
    backend.interpolate_backward(weights, mesh, True, True)
    backend.invert_affine(matrices, matrices)
    backend.fit_similarity(mesh.attributes, mesh.attributes, matrices, True, True)
    backend.transform_points(matrices, mesh.attributes, mesh.attributes)
    backend.warp_images(images[None], mesh, images[None])
    backend.warp_images_backward(weights, weights, matrices, True, True)


def launch_all_kernels():
    images = torch.zeros(2, 40, 30, dtype=torch.uint8)
    grabtorch.pool_codes(images.repeat(1, 10, 10), grid=(1, 1))  # in chunks
    grabtorch.grab_codes(images, scale_map=torch.full((40, 30), 4.5))
    launch_geometry_kernels(images)
    grabtorch.second_derivative(images / 255)
    grabtorch.fit_pose(torch.rand(4, 2), torch.rand(4, 3))
    grabtorch.grab_histograms(images, [3, 9])
    floats = (images / 255).requires_grad_()
    options = {"patterns": "uniform", "norm": "sqrt", "mask": floats, "blur": 7}
    options["neighbourhood"] = "circle"  # whose axes take the code path of a fractional square
    with torch.no_grad():
        grabtorch.grab_histograms(floats, [4, 99], **options)
    grabtorch.grab_histograms(floats, [3, 4], temperature=0.1, **options).sum().backward()
    scales = torch.full((1, 2), 4.0, requires_grad=True)
    grabtorch.grab_bits(floats.detach(), scales, temperature=0.1).sum().backward()
    grabtorch.local_binary_pattern(images, 8, 1, "nri_uniform")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with compile_launches(name) as builds:
            launch_all_kernels()
        print(name, *sorted({build.name for build in builds if build.kernel}))
