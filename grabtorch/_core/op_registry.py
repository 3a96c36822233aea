"""Registers functions as `torch.ops.grabtorch` ops, and wraps every private torch API in use.

`torch.library.custom_op` is not used: its first call imports the compiler, which takes seconds.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from grabtorch._core.export_hook import find_onnx_definition

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

is_batched_gradient = torch._C._functorch.is_legacy_batchedtensor
"""Returns whether a tensor comes from `torch.autograd.grad(..., is_grads_batched=True)`."""
assert_in_graph = torch._assert_async
"""Asserts a boolean tensor with a message, as an op that compiled code keeps."""
suspend_func_transforms = torch._C._DisableFuncTorch
"""A context manager in which `torch.func` transforms do not wrap new tensors."""


def register(
    *,
    fake: Callable[..., Any],
    per_image: Sequence[str] = (),
    autograd: tuple[Callable[..., Any], Callable[..., Any]] | None = None,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes the decorated function an op for every device, with named tuples flattened to fields.

    A plain eager call skips the dispatcher, which takes as long as a small batch does on a GPU.

    Args:
        fake: The shape rule, with the function's parameters.
        per_image: The flat parameters whose first dimension is `B` or 1, starting with the op's
            first parameter. With them, `vmap` makes one call.
        autograd: `(setup_context, backward)`, on the flat parameters.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        groups, parameters = [], list[inspect.Parameter]()
        for parameter in signature.parameters.values():
            group = parameter.annotation if hasattr(parameter.annotation, "_fields") else None
            groups.append(group)
            parameters += inspect.signature(group).parameters.values() if group else [parameter]
        is_grouped = [group is not None for group in groups]

        def call_grouped(target: Callable[..., Any], *values: Any) -> Any:
            flat = iter(values)
            args = [g._make(islice(flat, len(g._fields))) if g else next(flat) for g in groups]
            return target(*args)

        def run_flat(*values: Any) -> Any:
            return call_grouped(function, *values)

        run_flat.__name__, name = function.__name__, f"grabtorch::{function.__name__}"
        run_flat.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        schema = torch.library.infer_schema(run_flat, mutates_args=())
        torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
        torch.library.impl(name, "default", run_flat)
        torch.library.register_fake(name, functools.partial(call_grouped, fake))
        op = getattr(torch.ops.grabtorch, function.__name__).default
        if indices := [index for index, x in enumerate(parameters) if x.name in per_image]:
            torch.library.register_vmap(name, functools.partial(_apply_vmap, op, indices))
        run_eagerly = None if autograd is None else _register_autograd(op, run_flat, *autograd)

        def call(*args: Any) -> Any:
            values: list[Any] = []
            for arg, is_group in zip(args, is_grouped, strict=True):
                values.extend(arg if is_group else (arg,))
            if not can_skip_dispatcher(values):
                if is_exporting_onnx():
                    return find_onnx_definition(function.__name__)(*args)
                return op(*values)
            return function(*args) if run_eagerly is None else run_eagerly(*values)  # type: ignore[call-arg]

        return call  # type: ignore[return-value]

    return decorate


def _register_autograd(
    op: Any,
    function: Callable[..., Any],
    setup_context: Callable[..., Any],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Registers the gradient of `op`; returns `function` with that gradient and no dispatch."""

    def forward(ctx: Any, *values: Any) -> Any:
        output = function(*values)
        setup_context(ctx, values, output)
        return output

    torch.library.register_autograd(op, backward, setup_context=setup_context)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(function.__name__, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]


def can_skip_dispatcher(values: Sequence[Any]) -> bool:
    """Returns whether no tracer, mode, transform or tensor subclass needs to see an op."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or is_func_transform_active()
        or torch._C._is_tracing()
    ):
        return False
    for value in values:
        if isinstance(value, Tensor) and (
            type(value) not in (Tensor, nn.Parameter) or value.is_meta or is_batched_gradient(value)
        ):
            return False
    return True


def is_exporting_onnx() -> bool:
    """Returns whether `torch.onnx.export` records the current ops."""
    # The first operands spare other callers the import of `torch.onnx`.
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
        raise NotImplementedError(
            "grabtorch does not support the deprecated TorchScript exporter: "
            "call torch.onnx.export with dynamo=True, which is its default"
        )
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def _apply_vmap(op: Any, per_image: list[int], info: Any, dims: Any, *args: Any) -> tuple[Any, int]:
    """Merges the mapped dimension into the batch, or loops if another argument is mapped."""
    count = info.batch_size
    mapped = {i for i, dim in enumerate(dims) if isinstance(dim, int)}
    inputs = [arg.movedim(dims[i], 0) if i in mapped else arg for i, arg in enumerate(args)]
    if not mapped.issubset(per_image):
        results = [
            op(*(arg[sample] if i in mapped else arg for i, arg in enumerate(inputs)))
            for sample in range(count)
        ]
        return tree_map(lambda *parts: torch.stack(parts), *results), 0
    batch_size = inputs[0].shape[0 in mapped]
    for i in per_image:
        if inputs[i] is not None:
            item_shape = inputs[i].shape[1 + (i in mapped) :]
            inputs[i] = inputs[i].expand(count, batch_size, *item_shape).flatten(0, 1)
    return tree_map(lambda result: result.unflatten(0, (count, batch_size)), op(*inputs)), 0


def is_func_transform_active() -> bool:
    """Returns whether `torch.func` or forward-mode AD is on. Neither can use an op's gradient."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def needs_gradient(*inputs: Tensor | None) -> bool:
    """Returns whether an input is differentiated, in either mode and at any `torch.func` level."""
    tensors = [tensor for tensor in inputs if tensor is not None]
    if is_func_transform_active() and not torch.compiler.is_compiling():
        for tensor in tensors:  # the list grows by each wrapper's content
            if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
                tensors.append(torch._C._functorch.get_unwrapped(tensor))
            is_batched = torch._C._functorch.is_batchedtensor(tensor)
            if not is_batched and forward_ad.unpack_dual(tensor).tangent is not None:
                return True
    is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return is_recorded and not is_exporting_onnx()  # an ONNX graph has no backward pass


def is_tracing() -> bool:
    """Returns whether a compiler, an exporter or a fake-tensor mode records the current ops."""
    if torch.compiler.is_compiling():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 and any(
        torch._C._get_dispatch_mode(key) is not None
        for key in torch._C._TorchDispatchModeKey.__members__.values()
    )


@contextlib.contextmanager
def suspend_tracing() -> Iterator[None]:
    """Suspends dispatch modes and `torch.func` transforms, so that new tensors hold real values."""
    with _disable_current_modes(), suspend_func_transforms():
        yield


class _Exporter(NamedTuple):
    """Implements DLPack without the checks of `Tensor.__dlpack__`, which take microseconds."""

    tensor: Tensor

    def __dlpack__(self, **_options: Any) -> Any:
        return torch._C._to_dlpack_versioned(self.tensor)


def view_as_array(tensor: Tensor) -> NDArray[Any]:
    """Returns a temporary view of a CPU tensor. `Tensor.numpy` would disable `resize_` for good."""
    return np.from_dlpack(_Exporter(tensor.resolve_neg() if tensor.is_neg() else tensor))


def count_references(storage: torch.UntypedStorage) -> tuple[int, int]:
    """Returns the reference counts of `storage` in C++, which tensors hold, and in Python."""
    return torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


def mark_constant_result(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Does what `torch.compiler.assume_constant_result` does, without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
