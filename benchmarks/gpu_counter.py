"""Counts a call's GPU launches, host synchronizations and host-to-device copies.

`count_on_gpu` measures them. `count_on_meta` needs no GPU: it runs the CUDA code path on meta
tensors and takes each ATen op as one launch, although a few, such as `sort`, launch several.
"""

import contextlib
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import grabtorch
from grabtorch import kernels

_PACKAGE_DIRECTORY = Path(grabtorch.__file__).parent
# Ops that allocate or alias memory, but are not marked as views.
_OPS_WITHOUT_KERNEL = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"),
    *("unsafe_split", "resize_", "set_"),
}
_OPS_WITH_DATA_DEPENDENT_SHAPE = {"nonzero", "masked_select", "_unique2", "unique_dim", "bincount"}
_OPS_WITH_ERROR_CHECK = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_pinv"}
_INDEXING_OPS = {"index", "index_put", "index_put_", "_index_put_impl_"}


@dataclass
class Counts:
    """Each counter maps a kernel's name or a source location to its number of events."""

    launches: Counter[str] = field(default_factory=Counter)
    """Kernels, memsets and copies."""
    synchronizations: Counter[str] = field(default_factory=Counter)
    copies: Counter[str] = field(default_factory=Counter)
    """From the host to the device."""

    @property
    def totals(self) -> tuple[int, int, int]:
        return self.launches.total(), self.synchronizations.total(), self.copies.total()


def count_on_gpu(call: Callable[[], object]) -> Counts:
    """Counts the events of `call`, which uses CUDA tensors, after one warm-up call."""
    call()
    torch.cuda.synchronize()
    with (
        warnings.catch_warnings(record=True) as caught,
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
    ):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
    names = [
        event.name
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
    ]
    return Counts(
        Counter(names),
        Counter(
            f"{warning.filename}:{warning.lineno}"
            for warning in caught
            if "called a synchronizing" in str(warning.message)
        ),
        Counter(name for name in names if "HtoD" in name),
    )


def count_on_meta(call: Callable[[], object]) -> Counts:
    """Counts the events of `call`, which uses meta tensors, after one warm-up call."""
    mode = _CountingMode()
    with _treat_meta_as_cuda(mode.record_triton_launch), mode:
        call()
        mode.counts = Counts()
        call()
    return mode.counts


@contextlib.contextmanager
def _treat_meta_as_cuda(on_launch: Callable[..., None]) -> Iterator[None]:
    """Routes meta tensors to the Triton back end, and calls `on_launch` in place of `launch`."""
    from grabtorch.kernels.cuda.launch import get_ptx_architecture, launch

    substitutes = {launch: on_launch, get_ptx_architecture: lambda _: 90}

    def alias_meta(function: Callable[..., Any], device_type: str) -> Callable[..., Any]:
        return lambda name, *args, **kwargs: function(
            device_type if name == "meta" else name, *args, **kwargs
        )

    replacements = [
        (kernels, "load_backend", alias_meta(kernels.load_backend, "cuda")),
        (kernels, "has_kernels", alias_meta(kernels.has_kernels, "cuda")),
        (torch, "autocast", alias_meta(torch.autocast, "cpu")),
        (Tensor, "is_cuda", property(lambda tensor: tensor.is_meta)),
        *(
            (module, original.__name__, substitute)
            for name, module in list(sys.modules.items())
            for original, substitute in substitutes.items()
            if name.startswith("grabtorch.") and vars(module).get(original.__name__) is original
        ),
    ]
    with contextlib.ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(mock.patch.object(*replacement))
        yield


def _find_tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _find_source_location() -> str:
    """Returns the innermost line of grabtorch on the call stack."""
    for frame, line in traceback.walk_stack(None):
        if frame.f_code.co_filename.startswith(str(_PACKAGE_DIRECTORY)):
            return f"{Path(frame.f_code.co_filename).relative_to(_PACKAGE_DIRECTORY)}:{line}"
    return "autograd or the caller"


class _CountingMode(TorchDispatchMode):
    """Records what ops on meta tensors would do on a GPU. A value read on the host is zero."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counts()
        self._known_storages: set[torch.UntypedStorage] = set()

    def _record(self, name: str, *, synchronizes: bool = False, copies: bool = False) -> None:
        key = f"{name} at {_find_source_location()}"
        self.counts.launches[key] += 1
        self.counts.synchronizations += Counter({key: int(synchronizes)})
        self.counts.copies += Counter({key: int(copies)})

    def _record_tables(self, tensors: list[Tensor]) -> None:
        """`torch.tensor` and list indices bypass dispatch, so their storages appear unannounced."""
        for tensor in tensors:
            if tensor.is_meta and tensor.untyped_storage() not in self._known_storages:
                self._known_storages.add(tensor.untyped_storage())
                self._record("table", synchronizes=True, copies=True)

    def record_triton_launch(self, kernel: Any, _: int, *args: Any, **options: Any) -> None:
        tensors = _find_tensors((args, options))
        if any(tensor.is_cpu for tensor in tensors):
            raise ValueError(f"{kernel.fn.__name__} was passed a CPU tensor")
        self._record_tables(tensors)
        self._record(kernel.fn.__name__)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _find_tensors((args, kwargs))
        if not any(x.is_meta for x in tensors) and kwargs.get("device") != torch.device("meta"):
            return op(*args, **kwargs)
        self._record_tables(tensors)
        if op.namespace == "grabtorch":  # run the implementation, not the shape rule
            with self:
                keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
                return op.redispatch(keys, *args, **kwargs)
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = self._run_op(op, args, kwargs)
        self._known_storages.update(x.untyped_storage() for x in _find_tensors(result) if x.is_meta)
        return result

    def _run_op(self, op: Any, args: Any, kwargs: Any) -> Any:
        name = op.overloadpacket.__name__
        if name == "_local_scalar_dense":
            self._record(name, synchronizes=True)
            return torch.zeros((), dtype=args[0].dtype).item()
        if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
            self._record(name, synchronizes=True)
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        indices = _find_tensors(args[1]) if name in _INDEXING_OPS else []
        if name in _OPS_WITH_DATA_DEPENDENT_SHAPE or any(x.dtype == torch.bool for x in indices):
            self._record(name, synchronizes=True)
            with torch.fx.experimental._config.patch(meta_nonzero_assume_all_nonzero=True):
                return op(*args, **kwargs)
        result = op(*args, **kwargs)
        for index in indices:
            if index.is_cpu:
                self._record("index table", synchronizes=True, copies=True)
        if name in ("_to_copy", "copy_") and args[name == "copy_"].is_cpu:
            is_asynchronous = kwargs.get("non_blocking") or args[2:] == (True,)
            self._record(name, synchronizes=not is_asynchronous, copies=True)
        elif name in _OPS_WITH_ERROR_CHECK:
            self._record(name, synchronizes=True)
        elif not (op.is_view or torch.Tag.inplace_view in op.tags or name in _OPS_WITHOUT_KERNEL):
            self._record(name)
        return result
