"""The arithmetic of a tile of logits, in the factored 16×16 form of a soft histogram.

Products of probabilities can underflow, so callers run it after `flush_subnormals`.
"""

from grabtorch.kernels.cpu import simd
from grabtorch.kernels.cpu import soft_tiles as tiles
from grabtorch.kernels.cpu.intrinsics import Array, Pointer, inline, subroutine
from grabtorch.kernels.cpu.simd import Vector, count_lanes, load, select_if_less, splat, store
from grabtorch.kernels.cpu.soft_tiles import (
    GRAD_NIBBLES,
    LOGIT,
    NIBBLES,
    PAIRS,
    ROW,
    WEIGHT,
    fill_vector,
)

Quad = tuple[Vector, ...]
"""Four vectors. For a pair of bits, one for each of its values."""


@inline
def _load_quad(first: Pointer, stride: int) -> Quad:
    return load(first, 0), load(first, stride), load(first, 2 * stride), load(first, 3 * stride)


@inline
def _store_quad(first: Pointer, stride: int, quad: Quad) -> None:
    for index in range(4):
        store(first, index * stride, quad[index])


@inline
def _scale_quad(quad: Quad, factor: Vector) -> Quad:
    return quad[0] * factor, quad[1] * factor, quad[2] * factor, quad[3] * factor


@inline
def _add_scaled(sums: Quad, quad: Quad, factor: Vector) -> Quad:
    terms = _scale_quad(quad, factor)
    return sums[0] + terms[0], sums[1] + terms[1], sums[2] + terms[2], sums[3] + terms[3]


@inline
def _sum_products(left: Quad, right: Quad) -> Vector:
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2] + left[3] * right[3]


@subroutine
def _compute_odds(logits: Pointer, length: int, out: Pointer) -> None:
    """Exponentiates 8 rows. In a loop of its own, the long dependency chains overlap better."""
    lanes = count_lanes(logits)
    limit = 43.0 if lanes == 8 else 350.0  # a product of two odds must be finite
    minimum, maximum = fill_vector(logits, -limit), fill_vector(logits, limit)
    for first in range(0, 8 * ROW, 4 * ROW):
        for index in range(first, first + length, lanes):
            for row, logit in enumerate(_load_quad(logits + index, ROW)):
                clamped = select_if_less(minimum, logit, logit, minimum)
                clamped = select_if_less(clamped, maximum, clamped, maximum)
                store(out, index + row * ROW, simd.exp(clamped))


@inline
def _combine_odds(low: Vector, high: Vector, one: Vector) -> Quad:
    """Returns the probabilities of a pair of bits, with one division for both."""
    low_total = one + low
    both_off = one / (low_total + low_total * high)
    return both_off, both_off * low, both_off * high, both_off * low * high


@inline
def _compute_pairs(odds: Pointer) -> tuple[Quad, Quad]:
    """Returns the probabilities of the low and the high pair of bits, for four rows of odds."""
    one, (a, b, c, d) = fill_vector(odds, 1), _load_quad(odds, ROW)
    return _combine_odds(a, b, one), _combine_odds(c, d, one)


@inline
def _store_nibble(first: Pointer, low_pair: Quad, high_pair: Quad) -> None:
    for index in range(4):
        _store_quad(first + 4 * index * ROW, ROW, _scale_quad(low_pair, high_pair[index]))


@subroutine
def count_tile(rows: Pointer, length: int) -> None:
    """Adds each code's weighted probability to its vector of `MATRIX`, lane by lane."""
    lanes = count_lanes(rows)
    _compute_odds(rows + LOGIT, length, rows + LOGIT)
    for half in range(2):
        for index in range(0, length, lanes):
            column = rows + index
            low_pair, high_pair = _compute_pairs(column + (LOGIT + 4 * half * ROW))
            if half:
                high_pair = _scale_quad(high_pair, load(column, WEIGHT))
            _store_nibble(column + (NIBBLES + 16 * half * ROW), low_pair, high_pair)
    for high in range(0, 16, 2):
        for low in range(0, 16, 4):  # a 2×4 block stays in registers
            sums = rows + (tiles.MATRIX + (16 * high + low) * lanes)
            first, second = _load_quad(sums, lanes), _load_quad(sums + 16 * lanes, lanes)
            lows, highs = rows + (NIBBLES + low * ROW), rows + (NIBBLES + (16 + high) * ROW)
            for index in range(0, length, lanes):
                quad = _load_quad(lows + index, ROW)
                first = _add_scaled(first, quad, load(highs, index))
                second = _add_scaled(second, quad, load(highs, index + ROW))
            _store_quad(sums, lanes, first)
            _store_quad(sums + 16 * lanes, lanes, second)


@inline
def _splat_quad(first: Pointer, stride: int) -> Quad:
    return splat(first[0]), splat(first[stride]), splat(first[2 * stride]), splat(first[3 * stride])


@inline
def _multiply_nibble(
    matrix: Pointer, strides: tuple[int, int], nibble: Pointer, out: Pointer
) -> None:
    """Multiplies a 16×16 `matrix` by two vectors of each of the 16 rows of `nibble`."""
    lanes = count_lanes(nibble)
    for row in range(0, 16, 4):  # a 4×2 block stays in registers
        block = matrix + row * strides[0]
        quad = _splat_quad(block, strides[0])
        first, second = _scale_quad(quad, load(nibble, 0)), _scale_quad(quad, load(nibble, lanes))
        for column in range(1, 16):
            quad = _splat_quad(block + column * strides[1], strides[0])
            first = _add_scaled(first, quad, load(nibble, column * ROW))
            second = _add_scaled(second, quad, load(nibble, column * ROW + lanes))
        _store_quad(out + row * ROW, ROW, first)
        _store_quad(out + (row * ROW + lanes), ROW, second)


@inline
def _differentiate_pair(grad: Quad, pair: Quad) -> tuple[Vector, Vector]:
    """Returns the gradients of a pair's two logits, from those of its probabilities."""
    low = (pair[1] + pair[3]) * ((grad[1] - grad[0]) * pair[0] + (grad[3] - grad[2]) * pair[2])
    high = (pair[2] + pair[3]) * ((grad[2] - grad[0]) * pair[0] + (grad[3] - grad[1]) * pair[1])
    return low, high


@inline
def _differentiate_nibble(grad_nibble: Pointer, pairs: Pointer) -> tuple[Quad, Vector]:
    """Returns the gradients of a nibble's four logits, and that of the pixel's weight."""
    low_pair, high_pair = _load_quad(pairs, ROW), _load_quad(pairs + 4 * ROW, ROW)
    a, b = _load_quad(grad_nibble, ROW), _load_quad(grad_nibble + 4 * ROW, ROW)
    c, d = _load_quad(grad_nibble + 8 * ROW, ROW), _load_quad(grad_nibble + 12 * ROW, ROW)
    grad_low = _add_scaled(_scale_quad(a, high_pair[0]), b, high_pair[1])
    grad_low = _add_scaled(_add_scaled(grad_low, c, high_pair[2]), d, high_pair[3])
    grad_high = (
        _sum_products(a, low_pair), _sum_products(b, low_pair),
        _sum_products(c, low_pair), _sum_products(d, low_pair),
    )  # fmt: skip
    gradients = _differentiate_pair(grad_low, low_pair) + _differentiate_pair(grad_high, high_pair)
    return gradients, _sum_products(grad_high, high_pair)


@subroutine
def differentiate_tile(
    rows: Pointer, length: int, grad_counts: Pointer, needs_slopes: bool, sums: Array
) -> None:
    """Computes the gradients of the logits, the weights and, if needed, the radii, in place.

    The row of centres receives the sum of the logits' gradients. Two vectors of pixels go through
    all the steps together, in the first columns of the scratch rows, which stay in the L1 cache.
    """
    lanes = count_lanes(rows)
    zero = sum_x = sum_y = sum_centre = sum_logit = fill_vector(rows, 0)
    _compute_odds(rows + LOGIT, length, rows + tiles.ODDS)
    for start in range(0, length, 2 * lanes):
        for part in range(4):
            half, scratch = part // 2, rows + part % 2 * lanes
            low_pair, high_pair = _compute_pairs(scratch + (start + tiles.ODDS + 4 * half * ROW))
            _store_quad(scratch + (PAIRS + 8 * half * ROW), ROW, low_pair)
            _store_quad(scratch + (PAIRS + (8 * half + 4) * ROW), ROW, high_pair)
            _store_nibble(scratch + (NIBBLES + 16 * half * ROW), low_pair, high_pair)
        _multiply_nibble(grad_counts, (16, 1), rows + NIBBLES, rows + (GRAD_NIBBLES + 16 * ROW))
        _multiply_nibble(grad_counts, (1, 16), rows + (NIBBLES + 16 * ROW), rows + GRAD_NIBBLES)
        for index in range(start, min(start + 2 * lanes, length), lanes):
            column, scratch = rows + index, rows + (index - start)
            weight, grad_x, grad_y, grad_centre = load(column, WEIGHT), zero, zero, zero
            for half in range(2):
                gradients, grad_weight = _differentiate_nibble(
                    scratch + (GRAD_NIBBLES + 16 * half * ROW), scratch + (PAIRS + 8 * half * ROW)
                )
                gradients, bits = _scale_quad(gradients, weight), column + 4 * half * ROW
                grad_centre += (gradients[0] + gradients[1]) + (gradients[2] + gradients[3])
                if needs_slopes:
                    grad_x += _sum_products(gradients, _load_quad(bits + tiles.SLOPE_X, ROW))
                    grad_y += _sum_products(gradients, _load_quad(bits + tiles.SLOPE_Y, ROW))
                    sum_logit += _sum_products(gradients, _load_quad(bits + LOGIT, ROW))
                _store_quad(bits + LOGIT, ROW, gradients)
                store(column, WEIGHT, grad_weight)
            store(column, tiles.CENTRE, grad_centre)
            if needs_slopes:
                store(column, tiles.SLOPE_X, grad_x)
                store(column, tiles.SLOPE_Y, grad_y)
                sum_x, sum_y, sum_centre = sum_x + grad_x, sum_y + grad_y, sum_centre + grad_centre
    if needs_slopes:
        for index, vector in enumerate((sum_x, sum_y, sum_centre, sum_logit)):
            sums[index] += simd.sum_lanes(vector)
