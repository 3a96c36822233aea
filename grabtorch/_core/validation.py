"""Argument checks that every package shares."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grabtorch._core.dtypes import FULL_SCALE
from grabtorch._core.op_registry import (
    assert_in_graph,
    is_func_transform_active,
    is_tracing,
    view_as_array,
)

MAX_PIXELS = 2**30
MAX_SIDE = 2**20
MAX_BATCH = 2**24
MAX_BATCH_PIXELS = 2**36
_NUMPY_DTYPES = (torch.float32, torch.float64, torch.int64)


def check_choice(name: str, value: object, choices: Any) -> None:
    """Raises `ValueError` unless `value` is among `choices`, a collection or a `Literal` type."""
    options = tuple(getattr(choices, "__args__", choices))
    if value not in options:
        raise ValueError(f"{name} must be one of {options}, got {value!r}")


def check_positive(name: str, *values: float) -> None:
    """Raises `ValueError` unless there is at least one value, and all are positive and finite."""
    if not values or not all(0 < value < math.inf for value in values):
        actual = ", ".join(map(str, values)) or "no value"
        raise ValueError(f"{name} must be positive and finite, got {actual}")


def flatten_images(images: Tensor) -> Tensor:
    """Checks the dtype and size of (..., H, W) `images`, and returns them as (B, H, W)."""
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a tensor, got {type(images).__name__}")
    if images.dtype not in FULL_SCALE:  # other integer types have no known range
        raise TypeError(f"images must be uint8, uint16 or floating point, got {images.dtype}")
    shape = images.shape
    if len(shape) < 2 or shape[-2] == 0 or shape[-1] == 0:
        raise ValueError(f"images must have shape (..., H, W) with H, W >= 1, got {tuple(shape)}")
    if shape[-2] * shape[-1] > MAX_PIXELS or max(shape[-2], shape[-1]) > MAX_SIDE:
        raise ValueError(
            f"images must have H * W <= {MAX_PIXELS:,} and max(H, W) <= {MAX_SIDE:,}, "
            f"got H={shape[-2]}, W={shape[-1]}"
        )
    count = math.prod(shape[:-2])
    # Compiled code would take these comparisons as bounds on a dynamic batch size.
    if not torch.compiler.is_compiling() and (
        count > MAX_BATCH or images.numel() > MAX_BATCH_PIXELS
    ):
        raise ValueError(
            f"images must have B <= {MAX_BATCH:,} and B * H * W <= {MAX_BATCH_PIXELS:,}, "
            f"got shape {tuple(shape)}"
        )
    return images if len(shape) == 3 else images.reshape(count, *shape[-2:])


def can_check_values(tensor: Tensor) -> bool:
    """Returns whether invalid values of `tensor` raise. If not, they must propagate as NaN."""
    return tensor.is_cpu


def can_read_values(tensor: Tensor) -> bool:
    """Returns whether Python may branch on `tensor`: it is on the CPU, and no tracer is active."""
    return tensor.is_cpu and not (
        is_tracing() or is_func_transform_active() or torch.jit.is_tracing()
    )


def get_host_values(tensor: Tensor) -> Any:
    """Returns a CPU tensor as a NumPy array where possible, since small arrays check faster."""
    is_plain = type(tensor) is Tensor and tensor.dtype in _NUMPY_DTYPES
    return view_as_array(tensor) if is_plain and can_read_values(tensor) else tensor.detach()


def raise_if_any(is_invalid: Tensor | NDArray[np.bool_], message: str) -> None:
    """Raises `ValueError` with `message` and the first true index of `is_invalid`, on the CPU.

    Does nothing on other devices: test the device first, to skip computing `is_invalid` there.
    Compiled code cannot branch on a value, so it asserts.
    """
    if isinstance(is_invalid, Tensor):
        if not can_check_values(is_invalid):
            return
        if torch.compiler.is_compiling():
            assert_in_graph(~is_invalid.any(), message)
            return
        is_invalid = torch.func.debug_unwrap(is_invalid)  # under vmap, all samples at once
    if is_invalid.any() if isinstance(is_invalid, Tensor) else np.count_nonzero(is_invalid):
        index = torch.as_tensor(is_invalid).nonzero()[0].tolist()
        raise ValueError(f"{message}, at index {index}" if index else message)
