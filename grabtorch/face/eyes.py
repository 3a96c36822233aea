"""Validation of pairs of eye positions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.validation import can_check_values, get_host_values, raise_if_any
from grabtorch.geometry.validation import check_finite, check_point_shape

TargetEyes = tuple[tuple[float, float], tuple[float, float]]

MIN_EYE_DISTANCE = 1e-6
_MAX_LOOPED_SIZE = 128  # up to this many values, a Python loop is faster than array operations


def check_eyes(name: str, eyes: Tensor) -> None:
    """Checks `(..., 2, 2)` points; on the CPU, also raises if the two of a pair coincide."""
    check_point_shape(name, eyes, 2, (2,))
    if not can_check_values(eyes):
        return
    values = get_host_values(eyes)
    if not isinstance(values, Tensor) and values.size <= _MAX_LOOPED_SIZE:
        pairs = values.reshape(-1, 2, 2).tolist()
        if all(MIN_EYE_DISTANCE <= math.dist(*pair) < math.inf for pair in pairs):
            return
    check_finite(eyes, f"{name} has a NaN or infinite point")
    distance = abs(values[..., 0, :] - values[..., 1, :]).sum(-1)
    raise_if_any(distance < MIN_EYE_DISTANCE, f"{name} coincide")


def validate_eyes(name: str, eyes: Tensor) -> Tensor:
    """As `check_eyes`. On other devices, a pair that coincides or is not finite becomes NaN."""
    check_eyes(name, eyes)
    if eyes.is_cpu:
        return eyes
    distance = eyes.detach().diff(dim=-2).norm(dim=-1, keepdim=True)
    return eyes.where((distance >= MIN_EYE_DISTANCE) & (distance < torch.inf), torch.nan)


def parse_target_eyes(target: Sequence[Sequence[float]]) -> TargetEyes:
    """Returns `target` as a hashable pair of `(x, y)`, after checking it on the host."""
    if len(target) != 2 or len(target[0]) != 2 or len(target[1]) != 2:
        raise ValueError(f"target eyes must have shape (2, 2), got {target}")
    left_x, left_y, right_x, right_y = map(float, (*target[0], *target[1]))
    squared_distance = (right_x - left_x) ** 2 + (right_y - left_y) ** 2
    if not MIN_EYE_DISTANCE**2 <= squared_distance < math.inf:
        raise ValueError(f"target eyes coincide or are not finite, got {target}")
    return (left_x, left_y), (right_x, right_y)
