"""The compiler settings and the few primitives that the CPU kernels are written with."""

import contextlib
import hashlib
import operator
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from llvmlite.binding import get_process_triple
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, lower_builtin, type_callable
from numpy.typing import NDArray

Array = NDArray[Any]
Pointer = Any
"""As in C: `pointer[i]` and `pointer + i` count elements, and nothing is checked."""
Decorator = Callable[[Callable[..., Any]], Any]

_DIRECTORY = Path(__file__).parent
_SOURCES = sorted([*_DIRECTORY.glob("*.py"), *_DIRECTORY.parent.glob("*.py")])
_SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]

# Kernels allocate nothing, so Numba's reference counting (_nrt) would be pure overhead.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_define_intrinsic: Decorator = intrinsic
_FLUSH_INPUTS_AND_RESULTS = 0x8040


class _OptionalCache(FunctionCache):
    """A disk cache whose failure, as on a full disk, costs only a compilation."""

    def load_overload(self, *args: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            return super().load_overload(*args)

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(*args)


def _define_decorator(*, cache: bool = False, **options: Any) -> Decorator:
    def compile_function(function: Callable[..., Any]) -> Any:
        # Numba names cache files by `__qualname__`. It misses changes in other source files, and
        # unpickles an index before it checks its age, which fails if a module has been renamed.
        function.__qualname__ += f"_{_SOURCE_DIGEST}"
        dispatcher: Any = numba.njit(function, **_OPTIONS, **options)
        if cache and dispatcher is not function:  # they are the same under NUMBA_DISABLE_JIT
            with contextlib.suppress(RuntimeError):  # no cache directory is writable
                dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return compile_function


kernel = _define_decorator(cache=True)
"""Strict IEEE arithmetic, so that results match the tensor-op definition to the bit."""

subroutine = _define_decorator(no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""A `kernel` that only other kernels call. With no Python entry point, it compiles faster."""

inline = _define_decorator(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
"""A `subroutine` that is always inlined, so that its vectors stay in registers."""

fast_kernel = _define_decorator(cache=True, fastmath={"contract", "reassoc", "nsz"})
"""Free to fuse and reorder sums. NaN still propagates."""


@_define_intrinsic
def get_pointer(_context: Any, array: Any) -> Any:
    """Points at a contiguous array. Its own indexing tests for negatives, and is not vectorized."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


def _define_pointer_operator(symbol: Any, sign: int) -> None:
    @type_callable(symbol)
    def create_typer(_context: Any) -> Any:
        return lambda pointer, _offset: pointer if isinstance(pointer, types.CPointer) else None

    @lower_builtin(symbol, types.CPointer, types.Integer)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = context.cast(builder, args[1], signature.args[1], types.intp)
        return builder.gep(args[0], [builder.mul(offset, offset.type(sign))])


_define_pointer_operator(operator.add, 1)
_define_pointer_operator(operator.sub, -1)


@_define_intrinsic
def cast_like(_context: Any, memory: Any, value: Any) -> Any:
    """Casts `value` to the element type of an array or pointer. Numba would widen it to 64 bits."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.cast(builder, args[1], value, memory.dtype)

    return memory.dtype(memory, value), emit


@_define_intrinsic
def multiply_add(_context: Any, left: Any, _right: Any, _addend: Any) -> Any:
    """Returns `left * right + addend` in the type of `left`, fused where the processor has FMA."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        signature = ir.FunctionType(args[0].type, [args[0].type] * 3)
        function = builder.module.declare_intrinsic("llvm.fmuladd", [args[0].type], signature)
        return builder.call(function, args)

    return left(left, left, left), emit


def define_primitive(get_result_type: Callable[..., Any]) -> Decorator:
    """Makes `emit(builder, *values)` callable from kernels, with no cast of its arguments."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def resolve_types(_context: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
                value = emit(builder, *cgutils.unpack_tuple(builder, packed[0]))
                return context.get_dummy_value() if value is None else value

            return get_result_type(*arguments)(types.StarArgTuple.from_types(arguments)), generate

        resolve_types.__name__ = emit.__name__
        return intrinsic(resolve_types)

    return decorate


@define_primitive(lambda pointer: pointer.dtype)
def fetch_and_increment(builder: Any, pointer: Any) -> Any:
    """Adds 1 to an integer atomically, and returns its previous value."""
    return builder.atomic_rmw("add", pointer, pointer.type.pointee(1), "acq_rel")


def _access_float_mode(builder: Any, mode: Any = None) -> Any:
    """Reads x86's MXCSR register, or sets it to `mode`. Other processors read 0 and ignore it."""
    slot = cgutils.alloca_once_value(builder, ir.IntType(32)(0) if mode is None else mode)
    if get_process_triple().startswith("x86_64"):
        name = "llvm.x86.sse.stmxcsr" if mode is None else "llvm.x86.sse.ldmxcsr"
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])
    return builder.load(slot)


@define_primitive(lambda: types.uint32)
def flush_subnormals(builder: Any) -> Any:
    """Makes this thread treat subnormal floats as 0 on x86, where they can be 100 times slower.

    Returns the previous mode, which the kernel must pass to `restore_float_mode` before it exits.
    """
    mode = _access_float_mode(builder)
    _access_float_mode(builder, builder.or_(mode, mode.type(_FLUSH_INPUTS_AND_RESULTS)))
    return mode


@define_primitive(lambda _: types.none)
def restore_float_mode(builder: Any, mode: Any) -> None:
    _access_float_mode(builder, mode)
