"""Filters that remove gradual illumination from an image before its codes are computed."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, to_images
from grabtorch._core.batching import apply_in_chunks
from grabtorch._core.dtypes import HALF_DTYPES, get_result_dtype, to_unit_range
from grabtorch._core.op_registry import is_func_transform_active, needs_gradient, register
from grabtorch._core.validation import can_read_values, check_choice, flatten_images
from grabtorch.features import definition
from grabtorch.features.arguments import CodeArguments
from grabtorch.features.levels import WHITE, choose_levels, to_levels
from grabtorch.features.ops.box_sum import compute_box_sum
from grabtorch.features.ops.hard import to_kernel_input
from grabtorch.features.scales import MAX_WINDOW
from grabtorch.kernels import get_backend
from grabtorch.kernels.specs import Levels

Derivative = Literal["dxx", "dyy", "laplacian"]
Lighting = Literal["self_quotient", Derivative, None]

_DERIVATIVE_WINDOWS = {"dxx": (3, 1), "dyy": (1, 3), "laplacian": (3, 3)}


def apply_lighting(code: CodeArguments, lighting: Lighting) -> CodeArguments:
    if lighting is None:
        return code
    if code.temperatures is None and can_read_values(code.images):
        code = to_kernel_input(code)  # so that floats from 0 to 255 round as uint8 does
    images = code.images[:, None]  # so that a batch of narrow images is not channels-last
    if lighting == "self_quotient":
        return code._replace(images=self_quotient(images)[:, 0])
    return code._replace(images=second_derivative(images, lighting)[:, 0])


def self_quotient(images: ImageLike, window: int = 9) -> Tensor:
    r"""Divides each image by a smoothed copy of its magnitude, which cancels gradual illumination.

    $$Q = I / \max(M * M * M * |I|, 1 / 65535)$$

    $M$ is a box mean with the edge replicated. Three of them approximate a Gaussian of standard
    deviation `window / 2` and, unlike a convolution, round identically on every device.

    Args:
        images: `(..., H, W)`, as in `grab_codes`.
        window: The side of the box in pixels: odd, from 3 to 255.

    Returns:
        `(..., H, W)` float32, or float64 for float64 images. Differentiable.

    Raises:
        TypeError: If the dtype of `images` is unsupported.
        ValueError: If the shape of `images` or `window` is invalid.

    Examples:
        >>> step = torch.tensor([[0.1, 0.1, 0.4, 0.4]])
        >>> self_quotient(torch.stack([step, 2 * step]), 3).squeeze()  # independent of the gain
        tensor([[0.6429, 0.4737, 1.3846, 1.1613],
                [0.6429, 0.4737, 1.3846, 1.1613]])
    """
    images = to_images(images, needs_range=False)
    if not isinstance(window, int) or window % 2 == 0 or not 3 <= window <= MAX_WINDOW:
        raise ValueError(f"window must be an odd size from 3 to {MAX_WINDOW}, got {window!r}")
    if _needs_definition(images):
        return compute_reference_quotient(images, window)
    return compute_self_quotient(flatten_images(images).detach(), window).view(images.shape)


def _needs_definition(images: Tensor) -> bool:
    return is_func_transform_active() or needs_gradient(images)


def compute_reference_quotient(images: Tensor, window: int) -> Tensor:
    """The tensor-op definition of `self_quotient`."""

    def divide_levels(levels: Tensor) -> Tensor:
        smoothed = levels.abs() if images.is_floating_point() else levels
        for _ in range(3):
            smoothed = _sum_window(smoothed, window, window)
        # At least one 16-bit level, so that black does not divide by zero.
        return levels / smoothed.mul_(window**-6).clamp_min_(1)

    return _filter_levels(divide_levels, images)


def _allocate_filtered(images: Tensor, _: object) -> Tensor:
    return images.new_empty(images.shape, dtype=get_result_dtype(images.dtype))


def _prepare_kernel_input(images: Tensor) -> tuple[Tensor, Levels]:
    pixels = images.float() if images.is_cpu and images.dtype in HALF_DTYPES else images
    return pixels.contiguous(), choose_levels(images.dtype, (1, 1))


@register(fake=_allocate_filtered)
def compute_self_quotient(images: Tensor, window: int) -> Tensor:
    """As the definition, to the bit, for (B, H, W) images, with no gradient."""
    kernel = getattr(get_backend(images), "compute_self_quotient", None)
    if kernel is None or images.numel() == 0:
        return compute_reference_quotient(images, window).contiguous()
    return kernel(*_prepare_kernel_input(images), window)


def second_derivative(images: ImageLike, kind: Derivative = "laplacian") -> Tensor:
    """Computes a second derivative of each smoothed image, which cancels a linear intensity ramp.

    $$D = 3 (M * G - G)$$

    $G$ is the image after two 3×3 box means, and $M$ a box mean with the edge replicated. The codes
    of $D$ describe ridges and blobs, whereas those of the image describe edges.

    Args:
        images: `(..., H, W)`, as in `grab_codes`.
        kind: The width × height of $M$: 3×1 for `"dxx"`, 1×3 for `"dyy"` or 3×3 for `"laplacian"`.

    Returns:
        `(..., H, W)` float32, or float64 for float64 images, as a fraction of the images' range
        per squared pixel. Differentiable.

    Raises:
        TypeError: If the dtype of `images` is unsupported.
        ValueError: If the shape of `images` or `kind` is invalid.

    Examples:
        >>> parabola = (torch.arange(9.0) - 4).square()[None] / 16
        >>> second_derivative(parabola, "dxx")[0, 4]
        tensor(0.1250)
    """
    images = to_images(images)
    check_choice("kind", kind, Derivative)
    window = _DERIVATIVE_WINDOWS[kind]
    if _needs_definition(images):
        return compute_reference_derivative(images, window)
    return compute_second_derivative(flatten_images(images).detach(), window).view(images.shape)


def _compute_derivative_factor(window: Sequence[int]) -> float:
    """Returns the factor from sums of levels to `3 * (mean - centre)`; the smoothing sums 81."""
    return 3 / (window[0] * window[1] * 81 * WHITE)


def compute_reference_derivative(images: Tensor, window: Sequence[int]) -> Tensor:
    """The tensor-op definition of `second_derivative`."""
    width, height = window

    def differentiate_levels(levels: Tensor) -> Tensor:
        smoothed = _sum_window(_sum_window(levels, 3, 3), 3, 3)
        excess = _sum_window(smoothed, width, height).sub_(smoothed * (width * height))
        return excess.mul_(_compute_derivative_factor(window))

    return _filter_levels(differentiate_levels, images)


@register(fake=_allocate_filtered)
def compute_second_derivative(images: Tensor, window: Sequence[int]) -> Tensor:
    """As the definition, to the bit, for (B, H, W) images: one launch on a GPU, no gradient."""
    kernel = getattr(get_backend(images), "compute_second_derivative", None)
    if kernel is None or images.numel() == 0:
        return compute_reference_derivative(images, window).contiguous()
    return kernel(*_prepare_kernel_input(images), tuple(window), _compute_derivative_factor(window))


def _sum_window(images: Tensor, width: int, height: int) -> Tensor:
    function = definition.compute_box_sum if is_func_transform_active() else compute_box_sum
    return function(images, [width, height])


def _filter_levels(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    flat_images, area = flatten_images(images), images.shape[-2] * images.shape[-1]
    result = apply_in_chunks(lambda chunk: function(_compute_levels(chunk)), area, flat_images)
    return result.reshape(images.shape)


def _compute_levels(images: Tensor) -> Tensor:
    """Returns 16-bit levels as floats: equal for `x` and `x / 255` unless a gradient is needed."""
    if images.requires_grad and torch.is_grad_enabled():
        return to_unit_range(images) * WHITE
    levels = to_levels(images.detach(), choose_levels(images.dtype, (1, 1)))
    if is_func_transform_active() and images.is_floating_point():
        return levels + (images - images.detach()) * WHITE  # snapping discards the tangent
    return levels
