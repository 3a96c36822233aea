"""Hard codes and histograms: blur a band once, then encode and count it at every scale."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import allocate_aligned
from grabtorch.kernels.cpu.blur import Band, blur_band, convert_levels, copy_rows, plan_band
from grabtorch.kernels.cpu.encoding import build_scale_tables, encode_band
from grabtorch.kernels.cpu.intrinsics import Array, get_pointer, kernel, subroutine
from grabtorch.kernels.cpu.pooling import RowRange, allocate_banks, normalize_histograms, pool_band
from grabtorch.kernels.cpu.scale_map import compute_mapped_codes
from grabtorch.kernels.cpu.threads import (
    can_split,
    claim_tasks,
    count_threads,
    create_tasks,
    run_parallel,
)
from grabtorch.kernels.memory import allocate_output
from grabtorch.kernels.specs import Pooling, Stencil

Launcher = Callable[[Array, Array], None]
"""Fills its second argument, (B, S, R, bins), from its first, (B, H, W)."""
Norm = tuple[bool, bool]
"""`Pooling.divide` and `Pooling.root`."""

_COUNTS = (False, False)
_MAX_RETAINED_BYTES = 2**18  # of each half of the scratch memory that a launcher keeps


@subroutine
def _locate_task(task: int, part_count: int, height: int) -> tuple[int, RowRange]:
    """Returns a task's image, and the rows of its part of that image."""
    image, part = divmod(task, part_count)
    return image, (height * part // part_count, height * (part + 1) // part_count)


@kernel
def _extract_features(
    tasks: Array, part_count: int, out: Array, norm: Norm, images: Array, is_valid: Array,
    pooling: tuple | None, band_fields: tuple, levels: tuple[float, ...] | None, first_scale: int,
    tables: tuple, scratch: Array, band_codes: Array,
) -> None:  # fmt: skip
    """Writes each task's histograms to its own row of `out`; or codes, with no `pooling`.

    `tables` and `pooling` are the trailing arguments of `encode_band` and `pool_band`.
    """
    band, codes = Band(*band_fields), get_pointer(band_codes)
    first = get_pointer(scratch) + band.origin + band.margin_y * band.pitch
    for task in claim_tasks(tasks):
        image, task_rows = _locate_task(task, part_count, images.shape[1])
        for top in range(task_rows[0], task_rows[1], band.row_count):
            bottom = min(top + band.row_count, task_rows[1])
            if not blur_band(images[image], top, bottom, band, levels, scratch):
                is_valid[image] = False
            length = (bottom - top - 1) * band.pitch + images.shape[2]
            for scale in range(len(tables[0])):
                encode_band(first, length, band.pitch, scale, codes, *tables)
                if pooling is None:
                    copy_rows(codes, band.pitch, out[image, first_scale + scale, top:bottom])
                if pooling is not None:
                    target = out[task, first_scale + scale]
                    rows = (top, bottom), task_rows
                    pool_band(codes, band.pitch, *rows, image, target, norm, *pooling)


@kernel
def _pool_codes(
    tasks: Array, part_count: int, out: Array, norm: Norm, codes: Array, pooling: tuple
) -> None:
    for task in claim_tasks(tasks):
        image, rows = _locate_task(task, part_count, codes.shape[1])
        start = get_pointer(codes[image, rows[0]])
        pool_band(start, codes.shape[2], rows, rows, image, out[task, 0], norm, *pooling)


def _count_parts(images: Array, work: int) -> int:
    """Returns the number of tasks per image: more than 1 where threads would otherwise idle."""
    if (thread_count := count_threads(work)) == 1:
        return 1
    batch_size, height, width = images.shape
    is_unbalanced = batch_size < 4 * thread_count and batch_size % thread_count
    return min(count_threads(height * width), height) if is_unbalanced else 1


def _convert_pooling(pooling: Pooling, dtype: np.dtype) -> tuple[Any, ...]:
    """Returns one thread's trailing arguments of `pool_band`."""
    tensors = pooling.host_boxes, pooling.mask, pooling.bin_table
    arrays = [None if tensor is None else view_as_array(tensor) for tensor in tensors]
    return *arrays, allocate_banks(weighted=pooling.mask is not None), np.empty(256, dtype)


def _run_pooled(
    job: Callable[..., None], images: Array, pooling: Pooling, out: Array, scales: slice
) -> None:
    """Runs `job(tasks, part_count, out, norm)`, and merges the parts of split images."""
    work, norm = images.size * (scales.stop - scales.start), (pooling.divide, pooling.root)
    if (part_count := _count_parts(images, work)) == 1:
        run_parallel(lambda tasks: job(tasks, 1, out, norm), len(out), work)
        return
    partials = np.empty((len(out) * part_count, *out.shape[1:]), out.dtype)
    run_parallel(lambda tasks: job(tasks, part_count, partials, _COUNTS), len(partials), work)
    parts = partials.reshape(-1, part_count, *out.shape[1:])[:, :, scales]
    counts = np.ascontiguousarray(parts.sum(1))
    if pooling.divide:
        normalize_histograms(counts, pooling.root)
    out[:, scales] = counts


def _convert_stencil(size: tuple[int, ...], stencil: Stencil) -> tuple[Any, ...]:
    """Returns one thread's arguments of `_extract_features` after `pooling`."""
    host = stencil.host_tables
    assert host is not None
    band = plan_band(size, stencil.window, host.max_offset)
    tables = build_scale_tables(host, band, stencil.has_integer_offsets, bool(stencil.diagonal))
    scratch = allocate_aligned(2 * band.capacity, tables[0].dtype)
    codes = scratch[band.capacity :].view(np.uint8)
    # Numba finds the type of a plain tuple much faster than that of a named one.
    return tuple(band), convert_levels(stencil.levels), stencil.first_scale, tables, scratch, codes


def compute_codes(images: Tensor, stencil: Stencil, output: Tensor) -> Tensor:
    """Fills the stencil's scales of (B, S, H, W) `output`. Returns which images are invalid."""
    source, target = view_as_array(images), view_as_array(output)
    if stencil.scale_map is not None:
        return torch.from_numpy(~compute_mapped_codes(source, stencil, target[:, 0]))
    is_valid, work = np.ones(len(source), np.bool_), source.size * stencil.scale_count
    part_count = _count_parts(source, work)

    def run_tasks(tasks: Array) -> None:
        arguments = _convert_stencil(source.shape[1:], stencil)
        _extract_features(tasks, part_count, target, _COUNTS, source, is_valid, None, *arguments)

    run_parallel(run_tasks, len(source) * part_count, work)
    return torch.from_numpy(~is_valid)


def prepare_histograms(images: Tensor, stencil: Stencil, pooling: Pooling) -> Launcher:
    """Returns `compute_histograms` for images of this shape and dtype, with no scale map.

    The launcher converts its tables and allocates its scratch memory once for each thread.
    """
    batch_size, *size = images.shape
    scales, own_norm = stencil.scale_slice, (pooling.divide, pooling.root)
    is_serial = not can_split(images.numel() * stencil.scale_count)
    is_float, idle_arguments = images.is_floating_point(), list[tuple[Any, ...]]()
    unused_flags = np.empty(1, np.bool_)  # integer images are always valid

    def run_tasks(
        source: Array, is_valid: Array, tasks: Array, part_count: int, out: Array, norm: Norm
    ) -> None:
        try:
            arguments = idle_arguments.pop()
        except IndexError:
            arguments = _convert_pooling(pooling, out.dtype), *_convert_stencil((*size,), stencil)
        _extract_features(tasks, part_count, out, norm, source, is_valid, *arguments)
        if arguments[-1].size <= _MAX_RETAINED_BYTES:
            idle_arguments.append(arguments)

    def launch(source: Array, out: Array) -> None:
        is_valid = np.ones(batch_size, np.bool_) if is_float else unused_flags
        if is_serial:
            run_tasks(source, is_valid, create_tasks(batch_size), 1, out, own_norm)
        else:
            _run_pooled(partial(run_tasks, source, is_valid), source, pooling, out, scales)
        if is_float and np.count_nonzero(is_valid) < batch_size:
            out[~is_valid, scales] = np.nan

    return launch


def compute_histograms(images: Tensor, stencil: Stencil, pooling: Pooling, output: Tensor) -> None:
    """Fills the stencil's scales of (B, S, R, bins) `output`, with NaN for invalid images."""
    source, target = view_as_array(images), view_as_array(output)
    if stencil.scale_map is None:
        prepare_histograms(images, stencil, pooling)(source, target)
        return
    codes = allocate_output(images, images.shape, torch.uint8)
    is_valid = compute_mapped_codes(source, stencil, view_as_array(codes))
    pool_codes(codes, pooling, output[:, 0])
    target[~is_valid] = np.nan


def pool_codes(codes: Tensor, pooling: Pooling, output: Tensor) -> None:
    """Fills (B, R, bins) `output` from contiguous (B, H, W) codes."""
    source, target = view_as_array(codes), view_as_array(output)[:, None]

    def run_tasks(*arguments: Any) -> None:
        _pool_codes(*arguments, source, _convert_pooling(pooling, target.dtype))

    _run_pooled(run_tasks, source, pooling, target, slice(0, 1))
