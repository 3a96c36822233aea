"""Numba kernels: serial, compiled on first use, cached on disk, and run on a thread pool."""

# ruff: noqa: F401 (these imports are the back end's interface)
from grabtorch.kernels.cpu.bits import compute_bit_gradients, compute_soft_bits
from grabtorch.kernels.cpu.blur import box_sum
from grabtorch.kernels.cpu.hard import (
    compute_codes,
    compute_histograms,
    pool_codes,
    prepare_histograms,
)
from grabtorch.kernels.cpu.interpolation import interpolate, interpolate_backward
from grabtorch.kernels.cpu.levels import normalize_integer_floats
from grabtorch.kernels.cpu.lighting import compute_second_derivative, compute_self_quotient
from grabtorch.kernels.cpu.linear_histogram import count_linear_bins, select_bin_slopes
from grabtorch.kernels.cpu.pose import search_view_frames
from grabtorch.kernels.cpu.raster import rasterize, rasterize_backward
from grabtorch.kernels.cpu.ring import compute_ring_labels, label_arrays
from grabtorch.kernels.cpu.soft import compute_soft_gradients, compute_soft_histograms
from grabtorch.kernels.cpu.transforms import fit_similarity, invert_affine, transform_points
from grabtorch.kernels.cpu.warp import warp_images, warp_images_backward
