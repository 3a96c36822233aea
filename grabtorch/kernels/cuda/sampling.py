"""Samples a pixel's neighbours. Directions are compile-time constants, so that the compiler merges
the coordinates that neighbours share: a square needs five for each axis, or three if integer.
"""

import triton
import triton.language as tl

from grabtorch.kernels.cuda.indexing import is_finite


@triton.jit
def load_scale_pair(pointer, dtype: tl.constexpr):
    """Returns the horizontal and vertical scale at each pointer, and whether both are valid."""
    x, y = tl.load(pointer).to(dtype), tl.load(pointer + 1).to(dtype)
    return (x, y), ((x >= 1) & is_finite(x)) & ((y >= 1) & is_finite(y))


@triton.jit
def compute_radius_slope(scale):
    """Returns the right-hand derivative of the radius in `locate_taps`."""
    return tl.where(scale >= 3, 0.5, 0)


@triton.jit
def locate_taps(position, scale, length, stride, DIRECTION: tl.constexpr):
    """Returns a neighbour's near and far position on one axis, and the far one's weight.

    Positions are coordinates times `stride`. The taps of an invalid scale stay in bounds.
    The rule is that of `features.neighbourhoods.split_offsets`.
    """
    radius = tl.where(scale > 3, (scale - 1) * 0.5, 1)
    offset = radius * tl.full((), -DIRECTION if DIRECTION < 0 else DIRECTION, scale.dtype)
    integer_part = tl.floor(offset)
    step, last = tl.minimum(integer_part, length).to(tl.int32) * stride, (length - 1) * stride
    if DIRECTION < 0:
        near = tl.maximum(position - step, 0)
        far = tl.maximum(near - stride, 0)
    elif DIRECTION > 0:
        near = tl.minimum(position + step, last)
        far = tl.minimum(near + stride, last)
    else:
        near, far = position, position
    return near, far, offset - integer_part


@triton.jit
def load_level(plane, row, x):
    level = tl.load(plane + row + x)
    if level.dtype == tl.int16:
        level = level.to(tl.uint16).to(tl.int32)  # never negative, and unsigned loads widen freely
    return level


@triton.jit
def _interpolate_row(plane, centre, row, columns, IS_FRACTIONAL: tl.constexpr):
    difference = centre - load_level(plane, row, columns[0])
    slope = tl.zeros_like(difference)
    if IS_FRACTIONAL:
        slope = centre - load_level(plane, row, columns[1]) - difference
        difference += columns[2] * slope
    return difference, slope


@triton.jit
def _interpolate_symmetric(plane, centre, rows, columns):
    """As `compute_difference`, with rounding that is the same with x and y swapped."""
    first, along_x = load_level(plane, rows[0], columns[0]), load_level(plane, rows[0], columns[1])
    along_y, last = load_level(plane, rows[1], columns[0]), load_level(plane, rows[1], columns[1])
    slope_x, slope_y, cross = along_x - first, along_y - first, (first + last) - (along_x + along_y)
    linear = columns[2] * slope_x + rows[2] * slope_y
    difference = (centre - first) - (linear + columns[2] * rows[2] * cross)
    return difference, -(slope_x + rows[2] * cross), -(slope_y + columns[2] * cross)


@triton.jit
def compute_difference(
    plane, centre, row, x, scale, size,
    DIRECTION_X: tl.constexpr, DIRECTION_Y: tl.constexpr, IS_INTEGER: tl.constexpr,
):  # fmt: skip
    """Returns `centre - neighbour`, and its slopes away from the centre along x and y.

    The order of operations is that of `features.definition`, so results round identically.
    """
    height, width = size
    columns = locate_taps(x, scale[0], width, 1, DIRECTION_X)
    rows = locate_taps(row, scale[1], height, width, DIRECTION_Y)
    has_far_x: tl.constexpr = not IS_INTEGER and DIRECTION_X != 0
    if DIRECTION_X % 1 != 0:  # a diagonal of a circle
        difference, slope_x, slope_y = _interpolate_symmetric(plane, centre, rows, columns)
    else:
        difference, slope_x = _interpolate_row(plane, centre, rows[0], columns, has_far_x)
        slope_y = tl.zeros_like(difference)
        if not IS_INTEGER and DIRECTION_Y != 0:
            far, far_slope_x = _interpolate_row(plane, centre, rows[1], columns, has_far_x)
            slope_y = far - difference
            difference += rows[2] * slope_y
            if has_far_x:
                slope_x += rows[2] * (far_slope_x - slope_x)
    return difference, slope_x, slope_y
