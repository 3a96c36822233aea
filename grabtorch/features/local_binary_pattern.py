"""scikit-image's `local_binary_pattern`, for arrays and for batches of tensors."""

import functools
import math
from numbers import Integral, Real
from typing import Any, Literal, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from grabtorch import kernels
from grabtorch._core.arrays import ImageLike, check_layout, to_tensor
from grabtorch._core.constants import cache_tensors
from grabtorch._core.op_registry import register, view_as_array
from grabtorch._core.validation import MAX_SIDE, check_choice, flatten_images
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.ring import METHODS, TIE_TOLERANCE, WEIGHT_SUM, WEIGHT_UNIT, Ring

Method = Literal["default", "ror", "uniform", "nri_uniform", "var"]

_MAX_POINTS = 32
_STEPS_PER_PIXEL = 100_000  # scikit-image rounds each offset to five decimals
_KERNEL_DTYPES = (torch.uint8, torch.uint16, torch.float32, torch.float64)
_KERNEL_ARRAY_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "float32", "float64")))


@overload
def local_binary_pattern(image: Tensor, P: int, R: float, method: Method = ...) -> Tensor: ...
@overload
def local_binary_pattern(
    image: ImageLike, P: int, R: float, method: Method = ...
) -> Tensor | NDArray[np.float64]: ...
def local_binary_pattern(
    image: ImageLike, P: int, R: float, method: Method = "default"
) -> Tensor | NDArray[np.float64]:
    r"""Computes the result of `skimage.feature.local_binary_pattern`, for any number of images.

    $$c(y, x) = \sum_{i=0}^{P-1} 2^i \, [I(y - R \sin \theta_i, x + R \cos \theta_i) \ge I(y, x)],
    \quad \theta_i = 2 \pi i / P$$

    Offsets are rounded to five decimals, and $I$ is sampled bilinearly, with 0 outside the image.
    A tie sets its bit, where scikit-image leaves it to rounding error: 8- and 16-bit pixels are
    compared exactly, and others with a relative tolerance of $2^{-50}$. A NaN sets no bit.

    Args:
        image: `(..., H, W)`, of any real dtype. Values are not rescaled.
        P: The number of neighbours, from 1 to 32.
        R: The radius in pixels.
        method: `"default"` for $c$. `"ror"` for the minimum of its rotations. `"uniform"` for its
            number of set bits, or `P + 1` if it has more than two transitions. `"nri_uniform"`
            for one of `P * (P - 1) + 3` labels, the last for those other codes. `"var"` for the
            neighbours' variance, or NaN where it is 0. With `P=32`, $c$ is a signed 32-bit
            integer, as in scikit-image, and `"ror"` is then not invariant to rotation.

    Returns:
        `(..., H, W)` float64, with no gradient: a tensor on the device of a tensor `image`, or
        else a NumPy array.

    Raises:
        TypeError: If `image` is not an array of real numbers.
        ValueError: If `P`, `R`, `method` or the shape of `image` is invalid.

    Examples:
        >>> ramp = np.arange(9, dtype=np.uint8).reshape(3, 3)
        >>> local_binary_pattern(ramp, 4, 1)[1]  # at the centre, right and below are brighter
        array([9., 9., 8.])
        >>> local_binary_pattern(torch.rand(5, 32, 32), 24, 3, "uniform").shape
        torch.Size([5, 32, 32])
    """
    name = method.lower() if isinstance(method, str) else method
    check_choice("method", name, METHODS)
    if not isinstance(P, (int, Integral)) or not 1 <= P <= _MAX_POINTS:
        raise ValueError(f"P must be an integer from 1 to {_MAX_POINTS}, got {P!r}")
    if not isinstance(R, (int, float, Real)) or not 0 < R < math.inf:
        raise ValueError(f"R must be a positive and finite number, got {R!r}")
    if kernel := _find_array_kernel(image):
        # The conversions below would take as long as the kernel does on a small image.
        source = np.ascontiguousarray(image)
        output = np.empty(source.shape)
        kernel(source[None], _get_host_ring(int(P), float(R)), name, output[None])
        return output
    pixels = to_tensor(image, "image").detach()
    check_layout(pixels.shape)
    if pixels.is_complex():
        raise TypeError(f"image must have a real dtype, got {pixels.dtype}")
    if pixels.dtype not in _KERNEL_DTYPES:
        pixels = pixels.double()
    ring = _get_ring(int(P), float(R), pixels.device)
    labels = compute_ring_labels(flatten_images(pixels), ring, name).view(pixels.shape)
    return labels if isinstance(image, Tensor) else view_as_array(labels.cpu())


def _find_array_kernel(image: object) -> Any:
    """Returns the kernel that reads `image` as it is, if it is one NumPy image, or None."""
    if type(image) is not np.ndarray or torch.compiler.is_compiling():
        return None
    is_plain = image.ndim == 2 and image.size > 0 and image.dtype in _KERNEL_ARRAY_DTYPES
    return getattr(kernels.load_backend("cpu"), "label_arrays", None) if is_plain else None


@functools.lru_cache(256)
def _get_host_ring(point_count: int, radius: float) -> Ring:
    return _get_ring(point_count, radius, torch.device("cpu")).to_arrays()


@cache_tensors(256)
def _get_ring(point_count: int, radius: float, device: torch.device) -> Ring:
    steps, weights, limit = [], [], (MAX_SIDE + 1) * _STEPS_PER_PIXEL

    def split_offset(offset: float) -> tuple[int, int, int]:
        units = round(min(max(offset * _STEPS_PER_PIXEL, -limit), limit))
        floor, fraction = divmod(units, _STEPS_PER_PIXEL)
        return floor, floor + (fraction > 0), fraction

    for index in range(point_count):
        angle = 2 * math.pi * index / point_count
        top, bottom, y = split_offset(-radius * math.sin(angle))
        left, right, x = split_offset(radius * math.cos(angle))
        steps.append((top, bottom, left, right))
        rows, columns = (_STEPS_PER_PIXEL - y, y), (_STEPS_PER_PIXEL - x, x)
        weights.append([row * column * WEIGHT_UNIT for row in rows for column in columns])
    return Ring(
        torch.tensor(steps, dtype=torch.int32, device=device),
        torch.tensor(weights, dtype=torch.float64, device=device),
        min(math.ceil(radius), MAX_SIDE + 1),
    )


def _sample_point(padded: Tensor, ring: Ring, index: int) -> Tensor:
    """Returns `WEIGHT_SUM` times one neighbour of each pixel. `padded` has a border of zeros."""

    def shift_axis(images: Tensor, step: Tensor, dim: int) -> Tensor:
        last = images.shape[dim] - 1
        positions = torch.arange(1, last, device=images.device) + step
        return images.index_select(dim, positions.clamp(0, last))

    rows = [shift_axis(padded, step, 1) for step in ring.steps[index, :2]]
    taps = [shift_axis(row, step, 2) for row in rows for step in ring.steps[index, 2:]]
    return sum(tap * weight for tap, weight in zip(taps, ring.weights[index], strict=True))  # type: ignore[return-value]


def compute_reference_labels(images: Tensor, ring: Ring, method: str) -> Tensor:
    """The tensor-op definition of `local_binary_pattern`, for (B, H, W) images."""
    count, padded = ring.steps.shape[0], F.pad(images.double(), (1, 1, 1, 1))
    samples = (_sample_point(padded, ring, index) for index in range(count))
    if method == "var":
        first = next(samples)
        total = squares = first - first
        for sample in samples:
            total, squares = total + (sample - first), squares + (sample - first).square()
        variance = (squares - total * total / count) / count
        is_flat = variance <= (TIE_TOLERANCE * first).square()
        return torch.where(is_flat, torch.nan, variance / WEIGHT_SUM**2)
    centres = images.double() * WEIGHT_SUM
    thresholds = centres - TIE_TOLERANCE * centres.abs()
    bits = [(sample >= thresholds).int() for sample in samples]
    if method in ("default", "ror"):
        labels = code = sum((bit << index for index, bit in enumerate(bits)), 0 * bits[0])
        for _ in range(count - 1 if method == "ror" else 0):
            code = code >> 1 | (code & 1) << count - 1
            labels = labels.minimum(code)
        return labels.double()
    starts = [bit > bits[index - 1] for index, bit in enumerate(bits)]  # of the runs of set bits
    ones: Any = sum(bits)
    run_count: Any = sum(starts)
    if method == "uniform":
        return torch.where(run_count > 1, count + 1, ones).double()
    rotation = sum(start * (-index % count) for index, start in enumerate(starts))
    labels = torch.where(ones == 0, 0, 1 + (ones - 1) * count + rotation)
    return torch.where(run_count > 1, count * (count - 1) + 2, labels).double()


def _allocate_labels(images: Tensor, *_: object) -> Tensor:
    return allocate_output(images, images.shape, torch.float64)


@register(fake=_allocate_labels, per_image=["images"])
def compute_ring_labels(images: Tensor, ring: Ring, method: str) -> Tensor:
    """Returns the (B, H, W) result of `local_binary_pattern`."""
    backend = kernels.get_backend(images)
    if backend is None or images.numel() == 0:
        return compute_reference_labels(images, ring, method).contiguous()
    output = _allocate_labels(images)
    backend.compute_ring_labels(images.contiguous(), ring, method, output)
    return output
