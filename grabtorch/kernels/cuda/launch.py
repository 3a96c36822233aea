"""Launches kernels with little host time."""

import functools
from typing import Any

import torch
import triton
from torch import Tensor

_MAX_PROGRAMS = 2**31 - 1
_MAX_CACHED_LAUNCHES = 4096

_RUNTIME_INTEGERS = """
    batch_size channels height width columns pixel_count point_count vertex_count triangle_count
    first_scale scale_count first_output_scale output_scale_count scales_per_program region_count
    grid_rows grid_columns column_multiplier chunk_count group_count worker_count program_count
    map_stride regions_stride mask_stride attributes_stride indices_stride batch_stride row_stride
    column_stride points_batch_stride points_row_stride points_column_stride skip_nan invert
"""

jit_entry_point = triton.jit(do_not_specialize=_RUNTIME_INTEGERS.split())
"""For launched kernels. Triton would recompile where such an integer is 1 or a multiple of 16."""

_cached_launches: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}


@functools.cache
def _find_tensor_indices(types: tuple[type, ...]) -> list[int]:
    return [index for index, value_type in enumerate(types) if issubclass(value_type, Tensor)]


def launch(kernel: Any, program_count: int, first: Tensor, /, *args: Any, **options: Any) -> None:
    """Runs `program_count` programs on the device of the kernel's first argument.

    Triton derives a kernel's specialization from its arguments on every call, which takes longer
    than the launch. So the compiled kernel is cached by all that a specialization can depend on:
    each tensor's dtype and alignment, and every other argument's value. Pass tensors positionally.
    """
    if program_count > _MAX_PROGRAMS:
        raise ValueError(
            f"a launch must have at most {_MAX_PROGRAMS:,} GPU programs, got {program_count:,}: "
            "split the batch"
        )
    device_index, values = first.get_device(), [first, *args]
    types = tuple(map(type, values))
    descriptions = values.copy()
    for index in _find_tensor_indices(types):
        tensor = values[index]
        values[index] = address = tensor.data_ptr()
        descriptions[index] = tensor.dtype, tensor.get_device(), address % 16
    key = (kernel.fn, program_count, types, *descriptions, *options.items())
    cached = _cached_launches.get(key)
    if cached and device_index == torch.cuda.current_device():
        cached[0](*values, *cached[1])
        return
    with torch.cuda.device_of(first):
        compiled = kernel[(program_count,)](first, *args, **options)
        if compiled is not None and first.is_cuda:  # the interpreter compiles nothing
            if len(_cached_launches) >= _MAX_CACHED_LAUNCHES:
                _cached_launches.clear()
            trailing_arguments = [
                options.get(p.name, p.default) for p in kernel.params[len(values) :]
            ]
            _cached_launches[key] = compiled[program_count, 1, 1], trailing_arguments


@functools.cache
def get_ptx_architecture(device_index: int) -> int:
    """Returns a compute capability such as 90, or 0 where inline PTX cannot run."""
    if triton.knobs.runtime.interpret:
        return 0
    with torch.cuda.device(device_index):
        target = triton.runtime.driver.active.get_current_target()
    return target.arch if target.backend == "cuda" else 0


def get_batch_stride(table: Tensor | None) -> int:
    """Returns the stride from one image's entry to the next: 0 if all images share one."""
    return 0 if table is None or table.shape[0] == 1 else table.stride(0)


def ceil_div(numerator: int, denominator: int) -> int:
    """Replaces `triton.cdiv`, which takes microseconds on the host."""
    return -(-numerator // denominator)
