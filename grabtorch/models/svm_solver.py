"""Solves an SVM's dual problem without its whole kernel matrix, by working-set decomposition.

Each round optimizes the coefficients of a few thousand samples by sequential minimal optimization,
and then updates all residuals with matrix products. scikit-learn's `SVC` needs either the whole
matrix, or float64 samples whose kernel it computes one entry at a time.
"""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_WORKING_SET_SIZE = 4096
_TOLERANCE = 1e-3  # libsvm's, for the largest violation of the optimality conditions
_SUBPROBLEM_REDUCTION = 0.1  # of the violation, in one round
_MAX_STEPS_PER_ROUND = 1_000_000  # Python handles signals only between rounds


@numba.njit(nogil=True, error_model="numpy")
def _optimize_subproblem(
    kernel: Floats, values: Floats, residuals: Floats, low: Floats, high: Floats, tolerance: float
) -> None:
    """Moves weight between two `values` at a time, selected by their second-order gain."""
    count = len(values)
    for _ in range(_MAX_STEPS_PER_ROUND):
        first, maximum = 0, -np.inf
        for index in range(count):
            if residuals[index] > maximum and values[index] < high[index]:
                first, maximum = index, residuals[index]
        second, violation, best_gain, step = 0, 0.0, 0.0, 0.0
        for index in range(count):
            gap = (maximum - residuals[index]) * (values[index] > low[index])
            violation = max(violation, gap)
            curvature = max(2 - 2 * kernel[first, index], 1e-12)
            if gap * abs(gap) > best_gain * curvature:
                second, best_gain, step = index, gap * gap / curvature, gap / curvature
        if violation < tolerance:
            return
        rise, fall = high[first] - values[first], values[second] - low[second]
        step = min(step, rise, fall)
        values[first] = high[first] if step == rise else values[first] + step
        values[second] = low[second] if step == fall else values[second] - step
        for index in range(count):
            residuals[index] -= step * (kernel[first, index] - kernel[second, index])


def _select_working_set(rising: Floats, falling: Floats, previous: Indices) -> Indices:
    """Returns the worst violators in both directions, and then some of the previous set."""
    order = np.stack([np.argsort(-rising, kind="stable"), np.argsort(falling, kind="stable")], 1)
    violators = order.ravel()[: _WORKING_SET_SIZE // 2]
    candidates = np.concatenate([violators, previous, order.ravel()])
    positions = np.sort(np.unique(candidates, return_index=True)[1])
    return candidates[positions[:_WORKING_SET_SIZE]]


def solve_dual(
    compute_kernel: Callable[[Indices, Indices], Floats], signs: Floats, penalties: Floats
) -> tuple[Floats, float]:
    """Returns each sample's signed coefficient, and the intercept.

    Args:
        compute_kernel: Returns the kernel between two sets of samples. Its diagonal must be 1.
        signs: `(P,)` labels, 1 or -1.
        penalties: `(P,)` values of C.
    """
    low, high = np.minimum(signs * penalties, 0), np.maximum(signs * penalties, 0)
    coefficients, residuals = np.zeros(len(signs)), signs.copy()  # signs - kernel @ coefficients
    blocks = np.array_split(np.arange(len(signs)), -(-len(signs) // _WORKING_SET_SIZE))
    working = np.empty(0, np.int64)
    while True:
        rising = np.where(coefficients < high, residuals, -np.inf)
        falling = np.where(coefficients > low, residuals, np.inf)
        if not (violation := rising.max() - falling.min()) >= _TOLERANCE:
            return coefficients, float(rising.max() + falling.min()) / 2
        working = _select_working_set(rising, falling, working)
        values, tolerance = (
            coefficients[working],
            max(_SUBPROBLEM_REDUCTION * violation, _TOLERANCE / 2),
        )
        _optimize_subproblem(
            compute_kernel(working, working),
            values,
            residuals[working],
            low[working],
            high[working],
            tolerance,
        )
        changes = values - coefficients[working]
        coefficients[working], is_changed = values, changes != 0
        for block in blocks:
            residuals[block] -= compute_kernel(block, working[is_changed]) @ changes[is_changed]
