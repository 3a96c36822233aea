"""Allocates, converts and fills the arrays that kernels take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.intrinsics import Array, Pointer, kernel, subroutine


@kernel
def _find_aligned_index(array: Array) -> Any:
    return -np.intp(array.ctypes.data) % 64 // array.itemsize


def allocate_aligned(count: int, dtype: DTypeLike) -> Array:
    """Returns zeros that start on a cache line. Vector stores across lines take twice as long."""
    memory = np.zeros(count + 64, dtype)
    return memory[_find_aligned_index(memory) :]


def convert_tensor(tensor: Tensor) -> Array:
    return np.ascontiguousarray(view_as_array(tensor))


def convert_optional(tensor: Tensor | None, empty_shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Converts None to an empty array, so that one compiled kernel serves both cases."""
    return np.empty(empty_shape, dtype) if tensor is None else convert_tensor(tensor)


@subroutine
def fill_zeros(target: Pointer, count: int) -> None:
    for index in range(count):
        target[index] = 0


@subroutine
def copy_elements(source: Pointer, count: int, target: Pointer) -> None:
    for index in range(count):
        target[index] = source[index]
