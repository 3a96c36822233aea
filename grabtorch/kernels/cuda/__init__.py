"""Triton kernels. With `TRITON_INTERPRET=1` they also run on CPU tensors."""

# ruff: noqa: F401 (these imports are the back end's interface)
from grabtorch.kernels.cuda.bits import compute_bit_gradients, compute_soft_bits
from grabtorch.kernels.cuda.blur import box_sum
from grabtorch.kernels.cuda.hard import compute_codes, compute_histograms, pool_codes
from grabtorch.kernels.cuda.interpolation import interpolate, interpolate_backward
from grabtorch.kernels.cuda.lighting import compute_second_derivative
from grabtorch.kernels.cuda.pose import search_view_frames
from grabtorch.kernels.cuda.raster import rasterize, rasterize_backward
from grabtorch.kernels.cuda.ring import compute_ring_labels
from grabtorch.kernels.cuda.soft import compute_soft_histograms
from grabtorch.kernels.cuda.soft_backward import compute_soft_gradients
from grabtorch.kernels.cuda.transforms import fit_similarity, invert_affine, transform_points
from grabtorch.kernels.cuda.warp import warp_images, warp_images_backward
