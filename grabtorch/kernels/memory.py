"""A memory pool for CPU outputs, whose page faults can take longer than the kernel.

The pool shares ordinary storages with its results, since memory from NumPy cannot be resized.
"""

import ctypes
import functools
import math
import mmap
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from grabtorch._core.op_registry import count_references, is_tracing

MIN_POOLED_BYTES = 2**21  # one huge page
_MAX_POOLED_BYTES, _MAX_TOTAL_BYTES = 2**26, 2**28
_storages: deque[UntypedStorage] = deque(maxlen=8)


@functools.cache
def _load_madvise() -> Any:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))


def _allocate_storage(size: int) -> UntypedStorage:
    storage = UntypedStorage(size, device="cpu")
    if hasattr(mmap, "MADV_HUGEPAGE"):  # Linux
        padding = -storage.data_ptr() % mmap.PAGESIZE
        _load_madvise()(storage.data_ptr() + padding, size - padding, mmap.MADV_HUGEPAGE)
    return storage


@functools.cache
def _count_unused_references() -> tuple[int, int]:
    storage = UntypedStorage(device="cpu")
    return count_references(storage)


def _acquire_storage(size: int) -> UntypedStorage:
    """Removes a storage of `size` bytes that nothing else uses from the pool, or allocates one."""
    unused_counts = _count_unused_references()
    for _ in range(len(_storages)):
        try:
            storage = _storages.pop()  # the latest, which is the likeliest to be in a cache
        except IndexError:  # another thread took it
            break
        if not storage.resizable() or storage.is_shared():  # after `numpy()` or `share_memory_()`
            continue
        if storage.nbytes() == size and count_references(storage) == unused_counts:
            return storage
        _storages.appendleft(storage)
    return _allocate_storage(size)


def allocate_output(reference: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """As `reference.new_empty`, but a large CPU tensor reuses the memory of a freed one."""
    is_plain_cpu = type(reference) is Tensor and reference.is_cpu
    size = math.prod(shape) * dtype.itemsize if is_plain_cpu else 0
    if size < MIN_POOLED_BYTES or is_tracing():
        return reference.new_empty(shape, dtype=dtype)
    storage = _acquire_storage(size)
    output = reference.new_empty(0, dtype=dtype).set_(storage, 0, tuple(shape))  # type: ignore[call-overload]
    if size <= _MAX_POOLED_BYTES:
        if size + sum(map(UntypedStorage.nbytes, list(_storages))) > _MAX_TOTAL_BYTES:
            _storages.clear()
        _storages.append(storage)
    return output
