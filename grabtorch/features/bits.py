"""The bits of GRAB codes as image planes, for the input of a convolution."""

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, TensorLike
from grabtorch._core.dtypes import get_result_dtype, to_unit_range
from grabtorch._core.op_registry import is_func_transform_active, needs_gradient
from grabtorch._core.validation import can_read_values
from grabtorch.features import definition
from grabtorch.features.arguments import (
    CodeArguments,
    PerScale,
    check_values,
    detach_fields,
    prepare_codes,
    prepare_images,
)
from grabtorch.features.lighting import Lighting, apply_lighting
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.ops.bits import compute_soft_bits
from grabtorch.features.ops.hard import compute_hard_codes
from grabtorch.features.options import check_options
from grabtorch.features.patterns import BitOrder
from grabtorch.features.scales import Blur, Scales, check_scale_map
from grabtorch.kernels import can_use_kernels
from grabtorch.kernels.memory import allocate_output


def grab_bits(
    images: ImageLike,
    scales: Scales | None = None,
    *,
    blur: Blur = 3,
    threshold: PerScale = 0.0,
    bit_order: BitOrder = "grab",
    neighbourhood: Neighbourhood = "square",
    temperature: PerScale | None = None,
    straight_through: bool = False,
    lighting: Lighting = None,
    scale_map: TensorLike | None = None,
) -> Tensor:
    r"""Computes the eight bits of each pixel's code at each scale, or their probabilities.

    $$b_i(p) = [D_i(p) \ge t] \quad \text{or} \quad \sigma((D_i(p) - t) / T)$$

    $D_i(p) = B(p) - B(p + r d_i)$ is the difference from neighbour $i$, as in `grab_codes`, where
    plane $i$ has the value $2^i$. For `(B, C, H, W)` images, `.flatten(1, -3)` of the result has
    `C * S * 8` channels.

    Args:
        images: `(..., H, W)`, as in `grab_codes`.
        scales: As in `grab_codes`.
        blur: As in `grab_codes`.
        threshold: $t$, as in `grab_codes`.
        bit_order: As in `grab_codes`.
        neighbourhood: As in `grab_codes`.
        temperature: $T$, which selects soft bits. A fraction of the images' range: one value, or
            one per scale.
        straight_through: Whether to return the hard values with the soft gradient.
        lighting: As in `grab_codes`.
        scale_map: As in `grab_codes`.

    Returns:
        `(..., S, 8, H, W)` float32, or float64 for float64 images. Soft bits are differentiable
        with respect to `images`, `threshold`, `temperature` and scales of 3 or more, and are NaN
        where they read a NaN pixel.

    Raises:
        TypeError: If the dtype of `images` is unsupported.
        ValueError: As `grab_codes` does, or if an input of hard bits requires a gradient.

    Examples:
        >>> ramp = torch.arange(9, dtype=torch.uint8).view(3, 3)
        >>> grab_bits(ramp, [3], blur=1)[0, :, 1, 1]  # the four darker neighbours
        tensor([1., 1., 1., 1., 0., 0., 0., 0.])
        >>> grab_bits(torch.rand(4, 3, 32, 32), [3, 7], temperature=0.02).flatten(1, -3).shape
        torch.Size([4, 48, 32, 32])
    """
    images = prepare_images(images, threshold, temperature)
    check_options(bit_order, lighting=lighting, neighbourhood=neighbourhood)
    code = prepare_codes(
        images, scales, scale_map, blur, threshold, temperature, bit_order, neighbourhood
    )
    if temperature is None and straight_through:
        raise ValueError("straight_through requires a temperature, got None")
    inputs = (code.images, code.scales, code.scale_map, code.thresholds, code.temperatures)
    if temperature is None and needs_gradient(*inputs):
        raise ValueError(
            "hard bits have no gradient, but an input requires one: "
            "pass temperature= for soft bits, or detach the input"
        )
    if temperature is not None and not straight_through:
        bits = _compute_soft_bits(code, lighting)
    else:
        bits = _compute_hard_bits(detach_fields(code._replace(temperatures=None)), lighting)
    if straight_through and (is_func_transform_active() or needs_gradient(*inputs)):
        probabilities = _compute_soft_bits(code, lighting)
        bits = bits + (probabilities - probabilities.detach())
    return bits.view(*images.shape[:-2], *bits.shape[1:])


def _compute_hard_bits(code: CodeArguments, lighting: Lighting) -> Tensor:
    codes = compute_hard_codes(apply_lighting(code, lighting))
    values = definition.get_bit_values(torch.uint8, codes.device)
    bits, dtype = (codes[:, :, None] & values).sign_(), get_result_dtype(code.images.dtype)
    if not can_read_values(bits):
        return bits.to(dtype)
    return allocate_output(bits, bits.shape, dtype).copy_(bits)


def _compute_soft_bits(code: CodeArguments, lighting: Lighting) -> Tensor:
    code = code._replace(images=to_unit_range(apply_lighting(code, lighting).images))
    if code.scale_map is None and (code.images.is_meta or can_use_kernels(code.images)):
        return compute_soft_bits(code)
    if can_read_values(code.images):
        check_values(code.scales, code.thresholds, code.temperatures)
        if code.scale_map is not None:
            check_scale_map(code.scale_map)
    return definition.compute_soft_bits(code)
