"""Parses the `scales` and `blur` keywords into scale pairs and blur windows."""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.constants import get_constant
from grabtorch.kernels.specs import Window

Scale = float | Sequence[float]
Scales = float | Sequence[Scale | Tensor] | Tensor
Blur = int | Literal["scale", "block"]
ParsedScales = tuple[tuple[tuple[float, float], ...], tuple[int, ...], bool]

MAX_WINDOW = 255


def to_scale_pairs(scales: Scales) -> list[tuple[float, float]]:
    """Checks `scales` on the host, and returns each as (horizontal, vertical)."""
    if isinstance(scales, tuple) and len(scales) == 2 and all(isinstance(k, Real) for k in scales):
        raise ValueError(
            f"scales={scales} is ambiguous: write [{scales}] for one scale with separate "
            f"horizontal and vertical sizes, or {list(scales)} for two scales"
        )
    entries: Any
    if isinstance(scales, Tensor):
        entries = _check_scale_tensor(scales).tolist()
    else:
        entries = [scales] if isinstance(scales, Real) else scales
    pairs = []
    for entry in entries:
        pair: Any = (entry, entry) if isinstance(entry, (Real, Tensor)) else entry
        if isinstance(pair, str) or len(pair) != 2:
            raise ValueError(f"a scale must be a number or (horizontal, vertical), got {entry!r}")
        if isinstance(pair[0], Tensor) or isinstance(pair[1], Tensor):
            raise TypeError(f"scales must be numbers or one tensor (torch.stack), got {entry}")
        check_scale(pair, entry)
        pairs.append((float(pair[0]), float(pair[1])))
    if not pairs:
        raise ValueError(f"scales must not be empty, got {scales}")
    return pairs


def check_scale(pair: Sequence[float], entry: object) -> None:
    """Raises `ValueError` for an invalid `pair`, which the caller wrote as `entry`."""
    if not (1 <= pair[0] < math.inf and 1 <= pair[1] < math.inf):
        raise ValueError(f"a scale must be finite and at least 1, got {entry}")


def _check_scale_tensor(scales: Tensor) -> Tensor:
    """Returns (S, 2) scales as floats. Their values are not read, which could synchronize."""
    if scales.ndim != 2 or scales.shape[1] != 2 or scales.shape[0] == 0:
        raise ValueError(f"a scales tensor must have shape (S, 2), got {tuple(scales.shape)}")
    return scales if scales.is_floating_point() else scales.float()


def check_scale_map(scale_map: Tensor) -> float:
    """Raises `ValueError` for an invalid value in a CPU `scale_map`, and returns its maximum."""
    low, high = map(float, scale_map.detach().aminmax()) if scale_map.numel() else (1.0, 1.0)
    if not 1 <= low <= high < math.inf:
        raise ValueError(f"scale_map must be finite and at least 1, got {low:g} to {high:g}")
    return high


def has_integer_radii(pairs: Sequence[tuple[float, float]]) -> bool:
    """Returns whether `split_offsets` gives these scales no fraction at a length of 1."""
    return all((x <= 3 or x % 2 == 1) and (y <= 3 or y % 2 == 1) for x, y in pairs)


def compute_window_sides(scales: Scales | None, blur: Blur, count: int) -> tuple[int, ...]:
    """Returns the width and height of the blur window of each of `count` scales, flattened."""
    if isinstance(blur, str) and blur in ("scale", "block") and scales is not None:
        return tuple(_compute_side(k, blur) for pair in to_scale_pairs(scales) for k in pair)
    if not isinstance(blur, (int, np.integer)) or blur % 2 == 0 or not 1 <= blur <= MAX_WINDOW:
        raise ValueError(
            f'blur must be an odd size from 1 to {MAX_WINDOW}, "scale" or "block", got {blur!r}'
        )
    return (int(blur),) * (2 * count)


def prepare_scales(
    scales: Scales | None, blur: Blur, device: torch.device
) -> tuple[Tensor | None, tuple[int, ...], bool]:
    """Returns the `scales`, `window_sides` and `has_integer_radii` of `CodeArguments`."""
    if scales is None:
        return None, compute_window_sides(None, blur, 1), False
    if isinstance(scales, Tensor):
        tensor = _check_scale_tensor(scales)
        return tensor, compute_window_sides(tensor, blur, tensor.shape[0]), False
    parsed = None
    if not torch.compiler.is_compiling() and type(scales) is list:
        with contextlib.suppress(TypeError):  # an entry is not hashable
            parsed = _get_cached_scales(tuple(scales), blur)
    pairs, window_sides, is_integer = parsed or _parse_scales(scales, blur)
    return get_constant(pairs, device=device), window_sides, is_integer


def _parse_scales(scales: Scales, blur: Blur) -> ParsedScales:
    pairs = to_scale_pairs(scales)
    window_sides = compute_window_sides(pairs, blur, len(pairs))
    check_distinct_radii(pairs, window_sides)
    return tuple(pairs), window_sides, has_integer_radii(pairs)


def check_distinct_radii(pairs: Sequence[tuple[float, float]], window_sides: Sequence[int]) -> None:
    """Raises `ValueError` if different scales give the same codes, as radii such as 1 and 2 do."""
    first_pairs: dict[tuple[float, ...], tuple[float, float]] = {}
    for index, (x, y) in enumerate(pairs):
        stencil = (max(x, 3), max(y, 3), *window_sides[2 * index : 2 * index + 2])
        if (first := first_pairs.setdefault(stencil, (x, y))) != (x, y):
            sides = [(2 * a + 1, 2 * b + 1) for a, b in pairs]
            raise ValueError(
                f"scales {_format_pair(first)} and {_format_pair((x, y))} give the same codes, "
                "since a scale is 2 * radius + 1 and no radius is below 1: if these are radii, "
                f"pass scales=[{', '.join(map(_format_pair, sides))}]"
            )


def _format_pair(pair: tuple[float, float]) -> str:
    return f"{pair[0]:g}" if pair[0] == pair[1] else f"({pair[0]:g}, {pair[1]:g})"


@functools.lru_cache(256, typed=True)
def _get_cached_scales(entries: tuple[Any, ...], blur: Blur) -> ParsedScales:
    return _parse_scales(list(entries), blur)


def _compute_side(scale: float, blur: str) -> int:
    if scale % 2 != 1:
        raise ValueError(f"blur={blur!r} requires odd integer scales, got {scale:g}")
    side = int(scale) if blur == "scale" else max(int(scale) // 2, 1)
    if side > MAX_WINDOW:
        raise ValueError(
            f"blur={blur!r} must give a side <= {MAX_WINDOW}, got {side} at {scale=:g}"
        )
    return side


def find_window_runs(window_sides: Sequence[int]) -> list[tuple[Window, range]]:
    """Returns each run of consecutive scales that share a blur window, as (window, indices)."""
    runs, first = [], 0
    for window, run in itertools.groupby(zip(window_sides[0::2], window_sides[1::2], strict=True)):
        stop = first + len(list(run))
        runs.append((window, range(first, stop)))
        first = stop
    return runs


def format_scale(scale: Scale) -> str:
    """Returns the thesis's name for a scale.

    >>> format_scale(9), format_scale((7, 9))
    ('GRAB-9', 'GRAB-7-9')
    """
    x, y = to_scale_pairs([scale])[0]
    return f"GRAB-{x:g}" if x == y else f"GRAB-{x:g}-{y:g}"
