"""Linear contrast changes, which also keep an image's precision when it is converted to 8 bits."""

import torch
from torch import Tensor

from grabtorch._core.dtypes import FULL_SCALE, get_result_dtype, to_uint8

_MIN_RANGE = 0.4  # as a fraction of the dtype's range
_STANDARD_MEAN, _STANDARD_DEVIATION = 128, 32


def subsample_image(image: Tensor, max_side: int) -> Tensor:
    """Returns evenly spaced pixels of `(H, W)` `image` as float32, at most `max_side` a side."""
    row_step, column_step = (-(-side // max_side) for side in image.shape)
    return image[::row_step, ::column_step].float().contiguous()


def stretch_to_uint8(image: Tensor, low: float, high: float) -> Tensor:
    """Converts `image` to uint8, mapping `low` to 0 and `high` to 255 if their range is narrow.

    `low` and `high` are in the units of `image`. An empty or a wide range is not stretched.
    """
    white = FULL_SCALE[image.dtype]
    if image.dtype == torch.uint16:  # it often holds fewer bits, and then equals its 8-bit copy
        maximum = float(image.float().max())
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if maximum < 2**bits)
    if not 0 < high - low < _MIN_RANGE * white:
        if white == FULL_SCALE[image.dtype]:
            return to_uint8(image)
        low, high = 0, white
    shifted = image.to(get_result_dtype(image.dtype)) - low
    return shifted.div_(high - low).mul_(255).round_().clamp_(0, 255).to(torch.uint8)


def standardize_contrast(images: Tensor) -> Tensor:
    """Returns `(B, H, W)` images as uint8, with a fixed mean and deviation in the central half."""
    pixels, rows, columns = images.float(), images.shape[1] // 4, images.shape[2] // 4
    centres = pixels[:, rows : -rows or None, columns : -columns or None]
    deviations, means = torch.std_mean(centres, (1, 2), correction=0, keepdim=True)
    scores = (pixels - means) / deviations.clamp_min(1e-5 * FULL_SCALE[images.dtype])
    # One launch scales and shifts, and the cast truncates, so the added half rounds.
    return (
        torch.rsub(scores, _STANDARD_MEAN + 0.5, alpha=-_STANDARD_DEVIATION).clamp_(0, 255).byte()
    )
