"""Caches of constant tensors, so that a device receives each table once."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from grabtorch._core.op_registry import Result, is_tracing, suspend_func_transforms

_CPU = torch.device("cpu")

# A CUDA graph stores addresses, so the tensors that it reads must outlive the cache's eviction.
_captured_results: dict[int, object] = {}


def cache_tensors(max_size: int) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """An `lru_cache` for a function that builds tensors on a device, its last positional argument.

    Callers must not modify the result. Call the function outside registered ops:
    `torch.compile(mode="reduce-overhead")` rejects device memory that an op allocates and retains.
    """

    def decorate(build: Callable[..., Result]) -> Callable[..., Result]:
        @functools.lru_cache(max_size)
        def build_once(*args: Any) -> tuple[Result, bool]:
            # A later backward pass may save the tensors, outside the current mode or transform.
            with torch.inference_mode(False), suspend_func_transforms():
                return build(*args), args[-1].type == "cuda"

        def get_result(*args: Any) -> Result:
            if is_tracing():  # the graph then owns the tensors
                return build(*args)
            result, is_cuda = build_once(*args)
            if is_cuda and torch.cuda.is_current_stream_capturing():
                _captured_results[id(result)] = result
            return result

        get_result.cache_clear = build_once.cache_clear  # type: ignore[attr-defined]
        return get_result

    return decorate


def get_constant(
    values: tuple[Hashable, ...], dtype: torch.dtype = torch.float64, device: torch.device = _CPU
) -> Tensor:
    """Returns the nested tuple `values` as a shared tensor, under the rules of `cache_tensors`."""
    return _get_cached_tensor(values, dtype, device)


@cache_tensors(1024)
def _get_cached_tensor(
    values: tuple[Hashable, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
