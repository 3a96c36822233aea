"""Base classes for modules under half-precision casts and weight decay."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from grabtorch._core.dtypes import HALF_DTYPES, get_result_dtype


def _keep_float32(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Returns `convert`, except that a cast to half precision keeps float32 or float64."""

    def convert_tensor(tensor: Tensor) -> Tensor:
        result = convert(tensor)
        is_half = result.dtype in HALF_DTYPES
        return tensor.to(result.device, get_result_dtype(tensor.dtype)) if is_half else result

    return convert_tensor


class FullPrecisionModule(nn.Module):
    """A module whose tensors stay float32 when its model is cast to half precision.

    For coordinates, which bfloat16 rounds to whole pixels from 128 on.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(_keep_float32(fn), recurse)


class OffsetParameters(nn.ParameterDict):
    """Parameters that are offsets from initial values, so that weight decay pulls towards those.

    The state dict holds copies of the values themselves, and loading them is exact.
    """

    def __init__(self, initial_values: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, value in initial_values.items():
            self[name] = nn.Parameter(torch.zeros_like(value))
            self.register_buffer(f"initial_{name}", value, persistent=False)
            # The part of a loaded value that its offset cannot represent, or None.
            self.register_buffer(f"residual_{name}", None, persistent=False)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        del self._buffers[f"initial_{name}"], self._buffers[f"residual_{name}"]

    def compute_value(self, name: str) -> Tensor:
        value = self[name] + getattr(self, f"initial_{name}")
        residual = getattr(self, f"residual_{name}")
        return value if residual is None else value + residual

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        buffers, convert = dict(self._buffers), _keep_float32(fn)
        super()._apply(fn, recurse)
        self._buffers.update({name: convert(x) for name, x in buffers.items() if x is not None})
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name in self:
            value = self.compute_value(name)
            destination[prefix + name] = value if keep_vars else value.detach()

    @torch.no_grad()
    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        offsets = dict(state_dict)
        for name in self:
            value, initial = state_dict.get(prefix + name), getattr(self, f"initial_{name}")
            if isinstance(value, Tensor) and value.shape == initial.shape:
                value = value.to(initial)
                offsets[prefix + name] = offset = (value - initial).to(self[name].dtype)
                residual = value - (offset + initial)
                setattr(self, f"residual_{name}", residual if residual.any() else None)
        super()._load_from_state_dict(offsets, prefix, *args)
