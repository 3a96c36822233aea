"""GRAB codes and histograms as functions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, TensorLike, to_images, to_tensor
from grabtorch._core.dtypes import get_result_dtype, to_unit_range
from grabtorch._core.op_registry import is_func_transform_active, needs_gradient
from grabtorch._core.validation import can_read_values, flatten_images
from grabtorch.features.arguments import (
    CodeArguments,
    PerScale,
    PoolingArguments,
    detach_fields,
    prepare_codes,
    prepare_images,
    prepare_pooling,
)
from grabtorch.features.definition import Norm
from grabtorch.features.invalid_pixels import clear_unread_pixels
from grabtorch.features.lighting import Lighting, apply_lighting
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.ops import hard, soft
from grabtorch.features.options import check_options
from grabtorch.features.patterns import BitOrder, Patterns
from grabtorch.features.plans import find_plan
from grabtorch.features.scales import Blur, Scales


def _restore_batch(result: Tensor, images: Tensor) -> Tensor:
    return result if images.ndim == 3 else result.view(*images.shape[:-2], *result.shape[1:])


def grab_codes(
    images: ImageLike,
    scales: Scales | None = None,
    *,
    blur: Blur = 3,
    threshold: PerScale = 0.0,
    bit_order: BitOrder = "grab",
    neighbourhood: Neighbourhood = "square",
    lighting: Lighting = None,
    scale_map: TensorLike | None = None,
) -> Tensor:
    r"""Computes each pixel's 8-bit GRAB code at each scale.

    $$c(p) = \sum_{i=0}^{7} 2^i \, [B(p) - B(p + r d_i) \ge t], \quad r = \max(1, (k - 1) / 2)$$

    $B$ is the box-blurred image, sampled bilinearly with its edge replicated, $d_i$ the direction
    of neighbour $i$, $k$ the scale along each axis and $t$ the threshold. The bit values $2^i$ are:

    ```text
    "grab"   1   2   8      "lbp"    1   2   4
             4   .  32             128   .   8
            16  64 128              64  32  16
    ```

    Args:
        images: `(..., H, W)`. uint8 and uint16 span their dtype's range and floats span 0 to 1, so
            `x` and `x / 255` give the same codes; at threshold 0, so does `x.float()`. Values are
            never clamped. Signed integers from 0 to 255 count as uint8; others need threshold 0.
        scales: A list such as `[3, 9, (7, 9)]`, or an `(S, 2)` tensor; horizontal first. A scale
            is `2 * radius + 1`.
        blur: The odd side of the box; `"scale"` for a box as large as the scale; or `"block"`
            for boxes that tile without overlap, as in MB-LBP.
        threshold: A fraction of the images' range, such as `4 / 255`: one value, or one per scale.
        bit_order: `"grab"` or `"lbp"`, as drawn above.
        neighbourhood: `"square"` puts the diagonal neighbours at $d_i = (\pm 1, \pm 1)$, and
            `"circle"` at $(\pm 1, \pm 1) / \sqrt{2}$: an ellipse, for a pair of scales.
        lighting: A filter to apply first: `"self_quotient"`, or a `kind` of `second_derivative`.
        scale_map: A scale per pixel instead of `scales` (piecewise GRAB, with S = 1): `(H, W)` or
            `(H, W, 2)`, horizontal first, optionally with the leading dimensions of `images`.

    Returns:
        `(..., S, H, W)` uint8.

    Raises:
        TypeError: If the dtype of `images` is unsupported.
        ValueError: If a shape or an option is invalid, or a CPU tensor has an invalid value, such
            as a NaN pixel. On other devices, the codes of that image or scale are 0.

    Examples:
        >>> ramp = torch.arange(9, dtype=torch.uint8).view(3, 3)
        >>> grab_codes(ramp, [3], blur=1)[0, 1, 1]  # 1 + 2 + 8 + 4: the four darker neighbours
        tensor(15, dtype=torch.uint8)
    """
    images = prepare_images(images, threshold, None)
    check_options(bit_order, lighting=lighting, neighbourhood=neighbourhood)
    code = prepare_codes(images, scales, scale_map, blur, threshold, None, bit_order, neighbourhood)
    with torch.no_grad():
        return _restore_batch(hard.compute_hard_codes(apply_lighting(code, lighting)), images)


def grab_histograms(
    images: ImageLike,
    scales: Scales | None = None,
    *,
    grid: Sequence[int] = (8, 8),
    blur: Blur = 3,
    threshold: PerScale = 0.0,
    bit_order: BitOrder = "grab",
    neighbourhood: Neighbourhood = "square",
    temperature: PerScale | None = None,
    straight_through: bool = False,
    patterns: Patterns = "all",
    norm: Norm = "l1",
    mask: ImageLike | None = None,
    regions: TensorLike | None = None,
    lighting: Lighting = None,
    scale_map: TensorLike | None = None,
) -> Tensor:
    r"""Computes the histogram of `grab_codes` for each scale and region, without storing the codes.

    $$h_c = \sum_{p \in R} m(p) \prod_{i=0}^{7} q_i(p)^{c_i} (1 - q_i(p))^{1 - c_i}$$

    $R$ is the region, $m$ the mask and $c_i$ bit $i$ of the code $c$. With the margin
    $z_i = B(p) - B(p + r d_i) - t$ of `grab_codes`, a hard bit is $q_i = [z_i \ge 0]$, and a soft
    bit at temperature $T$ is $q_i = \sigma(z_i / T)$.

    Args:
        images: `(..., H, W)`, as in `grab_codes`.
        scales: As in `grab_codes`.
        grid: `(rows, columns)` of the regions, which partition the image; see `grid_boxes`.
        blur: As in `grab_codes`.
        threshold: As in `grab_codes`.
        bit_order: As in `grab_codes`.
        neighbourhood: As in `grab_codes`.
        temperature: Selects soft histograms. A fraction of the range: one value, or one per scale.
        straight_through: Whether to return the hard values with the soft gradient.
        patterns: `"all"` for 256 bins. `"uniform"` for 59: the 58 codes with at most two
            transitions around the ring, in ascending order, and one bin for all others.
            `"rotation-invariant"` for 36, in the order of the smallest `"lbp"` code among a
            code's rotations. `"rotation-invariant-uniform"` for 10: a uniform code's number of set
            bits, and 9 for all others. Or 256 integers from 0 to 255, the bin of each code, for
            `max(patterns) + 1` bins; they are read on the host.
        norm: `"counts"` for $h$, `"l1"` for $h / \sum_c h_c$, or `"sqrt"` for the root of that.
        mask: Pixel weights, `(H, W)` or with the leading dimensions of `images`.
        regions: Boxes `(x0, y0, x1, y1)` instead of `grid`: `(R, 4)`, or with the leading
            dimensions of `images`. A box holds the pixels with `x0 <= x < x1` and `y0 <= y < y1`.
            Boxes may overlap, and an empty one gives zeros.
        lighting: As in `grab_codes`.
        scale_map: As in `grab_codes`.

    Returns:
        `(..., S, R, bins)` float32, or float64 for float64 images; NaN for an image with a NaN or
        infinite pixel, unless it is on the CPU and no counted code reads that pixel. Soft
        histograms are differentiable with respect to `images`, `threshold`, `temperature`, `mask`,
        and scales of 3 or more.

    Raises:
        TypeError: If the dtype of `images` is unsupported.
        ValueError: If a shape or an option is invalid, or an input of hard histograms requires a
            gradient. On the CPU, also for an invalid scale, threshold, temperature or box; on
            other devices, its histograms are NaN.

    Examples:
        >>> flat = torch.zeros(4, 8, 8)  # every comparison is a tie
        >>> histograms = grab_histograms(flat, [3, (7, 9)], grid=(1, 2), norm="counts")
        >>> histograms.shape, histograms[0, 0, :, 255]
        (torch.Size([4, 2, 2, 256]), tensor([32., 32.]))
        >>> grab_histograms(flat, [3], temperature=0.1).unique() * 256  # each soft bit is 1/2
        tensor([1.])
    """
    images = prepare_images(images, threshold, temperature)
    is_hard = temperature is None and not straight_through
    if is_hard and mask is None and regions is None and lighting is None and scale_map is None:
        settings = scales, threshold, grid, patterns, blur, bit_order, neighbourhood, norm
        if plan := find_plan(images, *settings):
            return plan(images)
    check_options(bit_order, norm=norm, lighting=lighting, neighbourhood=neighbourhood)
    code = prepare_codes(
        images, scales, scale_map, blur, threshold, temperature, bit_order, neighbourhood
    )
    dtype = get_result_dtype(images.dtype)
    pooling = prepare_pooling(images, grid, regions, mask, patterns, bit_order, norm, dtype)
    if temperature is None and straight_through:
        raise ValueError("straight_through requires a temperature, got None")
    inputs = (code.images, code.scales, code.scale_map, code.thresholds, code.temperatures)
    if temperature is None and needs_gradient(*inputs, pooling.mask):
        raise ValueError(
            "hard histograms have no gradient, but an input requires one: "
            "pass temperature= for soft histograms, or detach the input"
        )
    if straight_through and not (
        is_func_transform_active() or needs_gradient(*inputs, pooling.mask)
    ):
        code, straight_through = code._replace(temperatures=None), False
    options = (pooling, lighting, straight_through)
    if (mask is None and regions is None) or not (images.is_floating_point() and images.is_cpu):
        return _restore_batch(_compute_histograms(code, *options), images)
    if can_read_values(code.images):  # valid images then skip the search
        histograms = _compute_histograms(code, *options)
        if not histograms.detach()[:, :1, :1, :1].isnan().any():
            return _restore_batch(histograms, images)
    code = clear_unread_pixels(code, pooling, lighting)
    return _restore_batch(_compute_histograms(code, *options), images)


def _compute_histograms(
    code: CodeArguments, pooling: PoolingArguments, lighting: Lighting, straight_through: bool
) -> Tensor:
    if code.temperatures is None:
        return hard.compute_hard_histograms(apply_lighting(code, lighting), pooling)
    soft_code = code._replace(images=to_unit_range(apply_lighting(code, lighting).images))
    histograms = soft.dispatch_soft_histograms(soft_code, pooling)
    if not straight_through:
        return histograms
    hard_code = detach_fields(code._replace(temperatures=None))
    hard_values = _compute_histograms(hard_code, detach_fields(pooling), lighting, False)
    return hard_values + (histograms - histograms.detach())


def pool_codes(
    codes: ImageLike,
    *,
    grid: Sequence[int] = (8, 8),
    bit_order: BitOrder = "grab",
    patterns: Patterns = "all",
    norm: Norm = "l1",
    mask: ImageLike | None = None,
    regions: TensorLike | None = None,
) -> Tensor:
    r"""Computes the histogram of precomputed codes for each region.

    $$h_c = \sum_{p \in R} m(p) \, [\text{codes}(p) = c]$$

    Args:
        codes: `(..., H, W)` uint8, or signed integers from 0 to 255.
        grid: As in `grab_histograms`.
        bit_order: The bit order of `codes`, which determines the bins of named `patterns`.
        patterns: As in `grab_histograms`.
        norm: As in `grab_histograms`.
        mask: The pixel weights $m$, as in `grab_histograms`.
        regions: As in `grab_histograms`.

    Returns:
        `(..., R, bins)` float32, or float64 for a float64 `mask`.

    Raises:
        TypeError: If `codes` has other values or another dtype.
        ValueError: If a shape or an option is invalid, or `mask` requires a gradient. On the CPU,
            also if a box is not finite; on other devices, its histogram is NaN.

    Examples:
        >>> pool_codes(torch.tensor([[0, 0, 0, 2]], dtype=torch.uint8), grid=(1, 1))[0, :3]
        tensor([0.7500, 0.0000, 0.2500])
    """
    codes = to_tensor(codes, "codes")
    dtype = codes.dtype
    if (codes := to_images(codes, needs_range=False)).dtype != torch.uint8:
        raise TypeError(f"codes must be uint8, or signed integers from 0 to 255, got {dtype}")
    mask = None if mask is None else to_tensor(mask, "mask")
    check_options(bit_order, norm=norm)
    flat_codes = flatten_images(codes)
    if needs_gradient(mask):
        raise ValueError("mask must not require a gradient: detach it, or use soft grab_histograms")
    dtype = torch.float32 if mask is None else get_result_dtype(mask.dtype)
    pooling = prepare_pooling(codes, grid, regions, mask, patterns, bit_order, norm, dtype)
    return _restore_batch(hard.pool_codes(flat_codes, pooling), codes)
