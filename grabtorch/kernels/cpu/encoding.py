"""Compares the pixels of a blurred band with their neighbours, one vector of pixels at a time."""

from typing import Any

import numpy as np

from grabtorch.kernels.cpu.blur import Band
from grabtorch.kernels.cpu.intrinsics import (
    Array,
    Pointer,
    cast_like,
    get_pointer,
    inline,
    subroutine,
)
from grabtorch.kernels.cpu.simd import (
    Vector,
    count_lanes,
    load,
    multiply_unfused,
    select_if_less,
    splat,
    store_bytes,
    store_codes,
)
from grabtorch.kernels.specs import HostTables

Steps = tuple[int, int]
"""The integer parts of the horizontal and the vertical radius, as offsets in the band."""
Fractions = tuple[Vector, Vector]


def compute_bit_values(host: HostTables) -> Array:
    """Returns the value of each neighbour's bit, as a row-major 3×3 table of the levels' dtype."""
    bit_values = np.zeros(9, host.level_thresholds.numpy().dtype)
    for bit, (sign_x, sign_y) in enumerate(host.signs):
        bit_values[4 + sign_x + 3 * sign_y] = 1 << bit
    return bit_values


@inline
def _lerp(near: Vector, far: Vector, fraction: Vector) -> Vector:
    return near + multiply_unfused(fraction, far - near)


@inline
def _interpolate_by_axis(centre: Vector, near: Pointer, far: Steps, fractions: Fractions) -> Vector:
    upper = _lerp(centre - load(near, 0), centre - load(near, far[0]), fractions[0])
    lower = _lerp(centre - load(near, far[1]), centre - load(near, far[0] + far[1]), fractions[0])
    return _lerp(upper, lower, fractions[1])


@inline
def _interpolate_symmetric(
    centre: Vector, near: Pointer, far: Steps, fractions: Fractions
) -> Vector:
    """Rounds as `features.definition` does, which is the same with x and y swapped."""
    first, along_x, along_y = load(near, 0), load(near, far[0]), load(near, far[1])
    cross = (first + load(near, far[0] + far[1])) - (along_x + along_y)
    linear = multiply_unfused(fractions[0], along_x - first)
    linear += multiply_unfused(fractions[1], along_y - first)
    return (centre - first) - (linear + multiply_unfused(multiply_unfused(*fractions), cross))


@inline
def encode_vector(
    pixel: Pointer, pitch: int, threshold: Vector, bit_values: Pointer, steps: Steps,
    fractions: Fractions | None, diagonals: tuple[Steps, Fractions] | None,
) -> Vector:  # fmt: skip
    """Returns the codes from `pixel` on. Only a circle has separate offsets for its `diagonals`."""
    centre = load(pixel, 0)
    code = zero = splat(cast_like(pixel, 0))
    for index in (0, 1, 2, 3, 5, 6, 7, 8):
        x, y = index % 3 - 1, index // 3 - 1
        near, far = pixel + (x * steps[0] + y * steps[1]), (x, y * pitch)
        difference = centre - load(near, 0)
        if fractions is not None:
            if x and y:
                difference = _interpolate_by_axis(centre, near, far, fractions)
            else:
                fraction = fractions[0] if x else fractions[1]
                difference = _lerp(difference, centre - load(near, x + y * pitch), fraction)
        if diagonals is not None:  # noqa: SIM102 (Numba prunes this branch only if it stands alone)
            if x and y:
                near = pixel + (x * diagonals[0][0] + y * diagonals[0][1])
                difference = _interpolate_symmetric(centre, near, far, diagonals[1])
        code += select_if_less(difference, threshold, zero, splat(bit_values[index]))
    return code


def build_scale_tables(host: HostTables, band: Band, is_integer: bool, is_circle: bool) -> tuple:
    """Returns the trailing arguments of `encode_band`."""
    steps, fractions = host.steps.numpy().astype(np.intp) * (1, band.pitch), host.fractions.numpy()
    tables = host.level_thresholds.numpy(), steps.sum(2)
    if is_integer:
        return *tables, None, None
    right, below, corner = map(host.signs.index, [(1, 0), (0, 1), (1, 1)])
    axes = (table[:, [right, below], [0, 1]].copy() for table in (steps, fractions))
    diagonals = (steps[:, corner].copy(), fractions[:, corner].copy()) if is_circle else None
    return *tables, (*axes, compute_bit_values(host)), diagonals


@inline
def _load_offsets(tables: Any, scale: int) -> tuple[Steps, Fractions]:
    steps, fractions = tables[0][scale], tables[1][scale]
    return (steps[0], steps[1]), (splat(fractions[0]), splat(fractions[1]))


@subroutine
def encode_band(
    first: Pointer, length: int, pitch: int, scale: int, out: Pointer,
    thresholds: Array, offsets: Array, axes: tuple | None, diagonals: tuple | None,
) -> None:  # fmt: skip
    """Writes the codes of `length` pixels, and up to one vector more, as bytes."""
    threshold, lanes = splat(thresholds[scale]), count_lanes(first)
    if axes is not None:
        (steps, fractions), bit_values = _load_offsets(axes, scale), get_pointer(axes[2])
        constants = pitch, threshold, bit_values, steps, fractions
        if diagonals is not None:
            corner = _load_offsets(diagonals, scale)
            for i in range(0, length, lanes):
                store_bytes(out, i, encode_vector(first + i, *constants, corner))
            return
        if axes[1][scale, 0] or axes[1][scale, 1]:
            for i in range(0, length, lanes):
                store_bytes(out, i, encode_vector(first + i, *constants, None))
            return
    row = offsets[scale]
    # Locals, since the compiler must assume that stores to `out` can change an array.
    a, b, c, d = first + row[0], first + row[1], first + row[2], first + row[3]
    e, f, g, h = first + row[4], first + row[5], first + row[6], first + row[7]
    for i in range(0, length, lanes):
        store_codes(
            out, i, load(first, i), threshold, load(a, i), load(b, i), load(c, i), load(d, i),
            load(e, i), load(f, i), load(g, i), load(h, i),
        )  # fmt: skip
