"""Converts NumPy arrays, PIL images and nested lists to tensors, at the public entry points.

A tensor that needs no conversion is returned as it is, and its values are not read.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grabtorch._core.dtypes import FULL_SCALE, get_result_dtype

if TYPE_CHECKING:
    from PIL.Image import Image

TensorLike: TypeAlias = Tensor | NDArray[Any] | Sequence[Any]
"""A tensor, a NumPy array, or a list of numbers, arrays or tensors."""
ImageLike: TypeAlias = Union[TensorLike, "Image"]
"""As `TensorLike`, or a PIL image or a list of them."""

_MAX_CHANNELS = 4
_MIN_CHANNELS_LAST_SIDE = 8  # smaller shapes, such as (N, 3, 3), are batches of patches
_LUMA_WEIGHTS = (19595 / 65536, 38470 / 65536, 7471 / 65536)  # ITU-R 601, as Pillow rounds it
_MAX_OVERSHOOT = 0.5  # of the range: resampling and noise move floats past black and white


def to_tensor(value: ImageLike, name: str, device: torch.device | None = None) -> Tensor:
    """Returns a tensor unchanged, and anything else as a tensor on `device`.

    An array keeps its dtype, and shares its memory where torch can. A PIL image becomes `(H, W)`
    luma at its own depth; its EXIF orientation is not applied. A list of arrays is stacked.

    Raises:
        TypeError: If `value`, the argument `name`, is not a rectangular array of real numbers.
    """
    if isinstance(value, Tensor):
        return value
    source: Any = value
    if isinstance(source, (list, tuple)) and source and _is_array(source[0]):
        entries = [to_tensor(entry, name, device) for entry in source]
        if len(layouts := {(tuple(entry.shape), entry.dtype) for entry in entries}) > 1:
            raise ValueError(f"the entries of {name} must have one shape and dtype, got {layouts}")
        return torch.stack(entries)
    if _is_pil_image(source) and not source.mode.startswith(("I", "F")):  # "L" would clip these
        source = source.convert("L")
    try:
        array = np.asarray(source)
        # torch supports no negative stride, read-only memory or foreign byte order.
        if not array.flags.writeable or not array.flags.c_contiguous or not array.dtype.isnative:
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        tensor = torch.from_numpy(array)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a tensor or a rectangular array of numbers, got {type(value).__name__}"
        ) from error
    if isinstance(value, (list, tuple)) and tensor.is_floating_point():
        tensor = tensor.to(get_result_dtype(torch.get_default_dtype()))
    return tensor.to(device)


def _is_pil_image(value: object) -> bool:
    return hasattr(value, "getbands")  # without importing Pillow


def _is_array(value: object) -> bool:
    return isinstance(value, (Tensor, np.ndarray)) or _is_pil_image(value)


def to_floats(value: TensorLike, name: str, device: torch.device | None = None) -> Tensor:
    """As `to_tensor`, for coordinates and other real values: integers become float32."""
    tensor = value if isinstance(value, Tensor) else to_tensor(value, name, device)
    return tensor if tensor.is_floating_point() else tensor.float()


def to_images(images: ImageLike, *, needs_range: bool = True) -> Tensor:
    """Returns `(..., H, W)` images as a tensor of a dtype in `FULL_SCALE`.

    Other integers have no standard white level, so their values are read. Those from 0 to 255
    become uint8, as do booleans. A caller whose result is independent of the white level sets
    `needs_range=False`, and gets all others as uint16, or as floats in units of 65535.

    Raises:
        TypeError: If `images` is not an array of real numbers.
        ValueError: If the layout is channels-last, or the white level is needed and unknown.
    """
    if not isinstance(images, Tensor):
        images = to_tensor(images, "images")
    check_layout(images.shape)
    return images if images.dtype in FULL_SCALE else _convert_integers(images, needs_range)


def check_layout(shape: torch.Size) -> None:
    """Raises `ValueError` if the `shape` of a batch of images is `(..., H, W, C)`."""
    is_narrow = len(shape) > 2 and 0 < shape[-1] <= _MAX_CHANNELS
    if is_narrow and min(shape[-3], shape[-2]) >= _MIN_CHANNELS_LAST_SIDE:
        raise ValueError(
            f"images must have shape (..., H, W), but {tuple(shape)} looks channels-last, "
            "(..., H, W, C): convert them to greyscale, or pass torch.as_tensor(images)"
            f".movedim(-1, -3). For a batch with W = {shape[-1]}, pass images[..., None, :, :]"
        )


def resample_integers(resample: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Returns `resample(images)` in the dtype of `images`, which is not in `FULL_SCALE`."""
    result = resample(_convert_integers(images, needs_range=False))
    if images.dtype == torch.bool:
        return result > 127
    return ((result * 65535).round() if result.is_floating_point() else result).to(images.dtype)


def _convert_integers(images: Tensor, needs_range: bool) -> Tensor:
    if images.dtype == torch.bool:
        return images.to(torch.uint8) * 255
    if images.is_floating_point() or images.is_complex():
        raise TypeError(f"images must be integers or floats of 16 to 64 bits, got {images.dtype}")
    values = images if images.dtype.is_signed else images.long()  # uint32 has no reductions
    low, high = map(int, values.aminmax()) if values.numel() else (0, 0)
    if low >= 0 and high <= 255:
        return values.to(torch.uint8)
    if needs_range:
        raise ValueError(
            f"images of {images.dtype} from {low} to {high} have no known white level: pass "
            "uint16 for 16-bit data, or divide by the white level, such as images / 4095"
        )
    if low >= 0 and high <= 65535:
        return values.to(torch.uint16)
    return values.to(torch.float32 if max(-low, high) <= 65535 else torch.float64) / 65535


def to_greyscale_image(image: ImageLike) -> Tensor:
    """Returns one photo as `(H, W)`: uint8, uint16, or floating point with white near 1.

    Accepts greyscale, RGB and either with alpha, which is ignored, as `(H, W, C)` or `(C, H, W)`
    with any leading dimensions of size 1. The white level of floats and signed integers is
    inferred: 1, 255 or 65535. Values that fit none, such as standardized ones, are mapped linearly
    to 0 to 1. An image with a NaN or infinite pixel is not rescaled.

    Raises:
        TypeError: If `image` is not an array of real numbers.
        ValueError: If `image` is empty, or its shape is not that of one image.
    """
    pixels = to_tensor(image, "image")
    shape = tuple(pixels.shape)
    while pixels.ndim > 2 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.shape[2] <= min(_MAX_CHANNELS, len(pixels) - 1):
        pixels = pixels.movedim(2, 0)
    elif pixels.ndim != 2 and (pixels.ndim != 3 or len(pixels) not in (3, 4)):
        raise ValueError(f"image must have shape (H, W), (H, W, C) or (3, H, W), got {shape}")
    if pixels.numel() == 0:
        raise ValueError(f"image must not be empty, got shape {shape}")
    if pixels.ndim == 2 or len(pixels) < 3:
        return _normalize_range(pixels if pixels.ndim == 2 else pixels[0])
    channels = _normalize_range(pixels[:3])
    dtype = get_result_dtype(channels.dtype)
    red, green, blue = (x.to(dtype) * w for x, w in zip(channels, _LUMA_WEIGHTS, strict=True))
    luma = red + green + blue
    return luma if channels.is_floating_point() else (luma + 0.5).floor().to(channels.dtype)


def _normalize_range(pixels: Tensor) -> Tensor:
    """Converts one image to a dtype in `FULL_SCALE`, with its white at that dtype's level."""
    if pixels.dtype not in FULL_SCALE:
        pixels = _convert_integers(pixels, needs_range=False)
        if pixels.is_floating_point():
            pixels = pixels * 65535
    if not pixels.is_floating_point():
        return pixels
    low, high = map(float, pixels.detach().aminmax())
    if not math.isfinite(high - low):
        return pixels
    if low >= -_MAX_OVERSHOOT / 2 * max(high, 1):
        if high <= 1 + _MAX_OVERSHOOT:
            return pixels
        for dtype in (torch.uint8, torch.uint16):
            if high <= (white := FULL_SCALE[dtype]) * (1 + _MAX_OVERSHOOT):
                is_integer = low >= 0 and high <= white and not pixels.frac().any()
                floats = pixels.to(get_result_dtype(pixels.dtype))
                return floats.to(dtype) if is_integer else floats / white
    return (pixels.to(get_result_dtype(pixels.dtype)) - low) / (high - low or 1)
