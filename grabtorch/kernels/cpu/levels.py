"""Detects float images that hold integer grey levels. Any other exits at its first fraction."""

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.intrinsics import Array, Pointer, get_pointer, kernel, subroutine

_BLOCK = 64


@subroutine
def _find_white_level(pixels: Pointer, count: int) -> int:
    peak = np.int32(0)
    for start in range(0, count, _BLOCK):
        block, is_rejected = pixels + start, np.int32(0)
        for index in range(min(_BLOCK, count - start)):
            magnitude = abs(block[index])
            level = np.int32(magnitude if magnitude < np.float32(65535) else np.float32(65535))
            is_rejected = np.int32(is_rejected | np.int32(np.float32(level) != magnitude))
            peak = max(peak, level)
        if is_rejected:
            return 1
    return 1 if peak <= 1 else 255 if peak <= 255 else 65535


@kernel
def _find_white_levels(images: Array, out: Array) -> bool:
    is_scaled = False
    for index in range(len(images)):
        out[index] = _find_white_level(get_pointer(images[index]), images[index].size)
        is_scaled |= out[index] != 1
    return is_scaled


def normalize_integer_floats(images: Tensor, thresholds: Tensor) -> Tensor:
    """As in `features.levels`, for contiguous images. Returns `images` itself if none changes."""
    if any(thresholds.tolist()):
        return images
    source = view_as_array(images)
    whites = np.empty(len(source), source.dtype)
    is_scaled = _find_white_levels(source, whites)
    return images / torch.from_numpy(whites)[:, None, None] if is_scaled else images
