"""Processing in batches: their sizes, their storage, and threads.

One rule bounds GPU memory: an array that would take more than a quarter of the free memory is
stored on the host. Its rows then pass through the GPU in batches, and matrix products over the
whole array run on the CPU.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

_CPU_BATCH_SIZE, _MAX_BATCH_SIZE = 64, 1024
_GPU_BYTES_PER_ROW = 2**26
_FREE_MEMORY_FRACTION = 0.25  # the remainder holds temporaries derived from the array

# Past about 32 MB, each temporary is fresh memory, whose page faults cost more than the arithmetic.
_CHUNK_PIXEL_COUNT = 2**20

Item = TypeVar("Item")
Result = TypeVar("Result")


def _get_memory_limit(device: torch.device) -> int:
    """Returns the bytes that this process may allocate on a GPU in total."""
    index = torch.cuda.current_device() if device.index is None else device.index
    total_bytes = torch.cuda.get_device_properties(index).total_memory
    return int(total_bytes * torch.cuda.get_per_process_memory_fraction(index))


def _get_free_memory(device: torch.device) -> int:
    """Returns the bytes that this process can still allocate on a GPU, cached blocks included."""
    available_bytes = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return min(available_bytes, _get_memory_limit(device)) - torch.cuda.memory_allocated(device)


def choose_batch_size(device: torch.device) -> int:
    """Returns the images per batch: cache-sized on the CPU, and in proportion to a GPU's memory."""
    if device.type != "cuda":
        return _CPU_BATCH_SIZE
    row_count = _get_memory_limit(device) // _GPU_BYTES_PER_ROW
    return min(max(row_count, _CPU_BATCH_SIZE), _MAX_BATCH_SIZE)


def choose_storage_device(byte_count: int, device: torch.device) -> torch.device:
    """Returns `device` if a new array of `byte_count` bytes may be stored there, else the CPU."""
    if device.type == "cuda" and byte_count <= _FREE_MEMORY_FRACTION * _get_free_memory(device):
        return device
    return torch.device("cpu")


def concatenate_batches(batches: Iterable[Tensor], row_count: int, device: torch.device) -> Tensor:
    """Concatenates `row_count` rows, one batch at a time, on `device` if they fit there."""
    output, start = None, 0
    for batch in batches:
        if output is None:
            shape = (row_count, *batch.shape[1:])
            storage = choose_storage_device(math.prod(shape) * batch.element_size(), device)
            output = batch.new_empty(shape, device=storage)
        output[start : start + len(batch)].copy_(batch)
        start += len(batch)
    assert output is not None
    return output


@torch.no_grad()
def compute_in_batches(
    function: Callable[[Tensor], Tensor], indices: Tensor, device: torch.device
) -> Tensor:
    """Concatenates `function` of each batch of `indices`, in the default floating-point dtype."""
    batches = indices.split(choose_batch_size(device))
    outputs = (function(batch).to(torch.get_default_dtype()) for batch in batches)
    return concatenate_batches(outputs, len(indices), device)


def select_rows(array: Tensor, indices: Tensor, device: torch.device) -> Tensor:
    """Returns `array[indices]` on `device`, without host synchronization if `array` is there."""
    rows = array[indices.to(array.device, non_blocking=array.is_cuda)]
    return rows.to(device)


def apply_in_chunks(function: Callable[..., Tensor], row_size: int, *batches: Tensor) -> Tensor:
    """Returns `function(*batches)`, computed in chunks on the CPU. A row has `row_size` pixels."""
    if torch.compiler.is_compiling() or not batches[0].is_cpu:
        return function(*batches)
    row_count = max(_CHUNK_PIXEL_COUNT // max(row_size, 1), 1)
    if len(batches[0]) <= 2 * row_count:
        return function(*batches)
    chunks = zip(*(batch.split(row_count) for batch in batches), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks])


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], max_threads: int, prefetch: int = 1
) -> Iterator[Result]:
    """Yields `function` of each item in order, on up to `torch.get_num_threads()` threads.

    At most `prefetch` items are queued beyond those in progress. With one item, or `max_threads`
    of 1, the calling thread does the work.
    """
    if min(len(items), max_threads) == 1:
        yield from map(function, items)
        return
    thread_count, pending = min(torch.get_num_threads(), max_threads), deque[Future[Result]]()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > thread_count + prefetch:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def map_batches(
    function: Callable[[Sequence[Item]], Result],
    items: Sequence[Item],
    batch_size: int,
    prefetch: int = 1,
) -> Iterator[Result]:
    """As `map_in_threads`, for a `function` of up to `batch_size` items."""
    batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
    return map_in_threads(function, batches, sys.maxsize, prefetch)
