"""Kernels and their launchers. The `cpu` and `cuda` back ends export the same functions.

A few exist only in `cpu`, such as `prepare_histograms`; their callers test for them.
"""

import functools
import importlib
import importlib.util
from types import ModuleType
from typing import Any

from torch import Tensor

from grabtorch._core.op_registry import is_func_transform_active

_DEVICE_TYPES = ("cpu", "cuda") if importlib.util.find_spec("triton") else ("cpu",)


def has_kernels(device_type: str) -> bool:
    return device_type in _DEVICE_TYPES


@functools.cache
def load_backend(device_type: str) -> ModuleType | None:
    """Returns the kernel package for `device_type`, imported on first use, or None."""
    if has_kernels(device_type):
        return importlib.import_module(f"grabtorch.kernels.{device_type}")
    return None


def _get_device_type(tensor: Tensor) -> str:
    # `tensor.device` builds an object on each access.
    return "cpu" if tensor.is_cpu else tensor.device.type


def can_use_kernels(tensor: Tensor) -> bool:
    """Returns whether the device of `tensor` has kernels and no `torch.func` transform is on."""
    return has_kernels(_get_device_type(tensor)) and not is_func_transform_active()


def get_backend(tensor: Tensor) -> Any:
    """Returns the kernel package for the device of `tensor`, or None."""
    return load_backend(_get_device_type(tensor))
