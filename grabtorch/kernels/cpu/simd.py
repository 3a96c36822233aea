"""A 32-byte vector of floats for Numba, with `+ - * /`, or of integers, with `+ -`.

LLVM's own vectorizer cannot keep a block of a matrix product in registers, or inline `exp`. These
primitives are plain LLVM vector instructions, so they build for any processor.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from grabtorch.kernels.cpu.intrinsics import define_primitive

VECTOR_BYTES = 32
Vector = Any
_CONTRACT = ("contract",)
# From the highest degree, for 2**x from -1/2 to 1/2: a relative error of 1e-7, and none at 0.
_EXP2_COEFFICIENTS = (0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1.0)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _get_first_type(vector: Any, *_: Any) -> Any:
    return vector


def _get_vector_type(element: Any) -> Any:
    bits = {ir.FloatType(): 32, ir.DoubleType(): 64}.get(element) or element.width
    return ir.VectorType(element, 8 * VECTOR_BYTES // bits)


def _is_integer(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _pack_vector(builder: Any, values: Sequence[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    return (builder.icmp_signed if _is_integer(left) else builder.fcmp_ordered)(symbol, left, right)


def _build_constant(vector: Any, value: float) -> Any:
    return ir.Constant(vector.type, [value] * vector.type.count)


def _call_intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    vector_type, kind = vectors[0].type, "i" if _is_integer(vectors[0]) else "f"
    name = f"llvm.{name}.v{vector_type.count}{kind}{8 * VECTOR_BYTES // vector_type.count}"
    signature = ir.FunctionType(vector_type, [vector_type] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _locate_vector(builder: Any, pointer: Any, offset: Any) -> Any:
    target = _get_vector_type(pointer.type.pointee).as_pointer()
    return builder.bitcast(builder.gep(pointer, [offset]), target)


@define_primitive(lambda pointer, _: VectorType(pointer.dtype))
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(_locate_vector(builder, pointer, offset), align=1)


@define_primitive(lambda memory, *_: VectorType(memory.dtype))
def load_like(builder: Any, memory: Any, pointer: Any, offset: Any) -> Any:
    """Loads a vector of the type of `memory`. Narrower integers at `pointer` are unsigned."""
    target = _get_vector_type(memory.type.pointee)
    source = ir.VectorType(pointer.type.pointee, target.count)
    address = builder.bitcast(builder.gep(pointer, [offset]), source.as_pointer())
    values = builder.load(address, align=1)
    if not _is_integer(values):
        return builder.fpext(values, target)
    is_integer = isinstance(target.element, ir.IntType)
    return (builder.zext if is_integer else builder.uitofp)(values, target)


@define_primitive(lambda *_: types.none)
def store(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _locate_vector(builder, pointer, offset), align=1)


@define_primitive(lambda _: types.intp)
def count_lanes(builder: Any, pointer: Any) -> Any:
    return ir.IntType(64)(_get_vector_type(pointer.type.pointee).count)


def _get_integer_type(lane_count: int, bits: int | None = None) -> Any:
    return ir.VectorType(ir.IntType(bits or 8 * VECTOR_BYTES // lane_count), lane_count)


def _store_bytes(builder: Any, pointer: Any, offset: Any, integers: Any) -> None:
    values = builder.trunc(integers, _get_integer_type(integers.type.count, 8))
    target = builder.bitcast(builder.gep(pointer, [offset]), values.type.as_pointer())
    builder.store(values, target, align=1)


@define_primitive(lambda *_: types.none)
def store_bytes(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    """Stores each lane, an integer from 0 to 255, as a byte."""
    if not _is_integer(vector):
        vector = builder.fptosi(vector, _get_integer_type(vector.type.count, 32))
    _store_bytes(builder, pointer, offset, vector)


@define_primitive(lambda *_: types.none)
def store_codes(
    builder: Any, pointer: Any, offset: Any, centre: Any, threshold: Any, *neighbours: Any
) -> None:
    """Stores a byte for each lane, whose bit `i` is `centre - neighbours[i] >= threshold`."""
    lanes = _get_integer_type(centre.type.count)
    if _is_integer(centre):  # no level reaches the saturated value
        below = builder.sub(threshold, _build_constant(threshold, 1))
        limit = _call_intrinsic(builder, "ssub.sat", centre, below)
        flags = [_compare(builder, ">", limit, neighbour) for neighbour in neighbours]
    else:
        flags = [_compare(builder, ">=", builder.fsub(centre, n), threshold) for n in neighbours]
    # The rounded mean with a mask, which is one instruction, shifts a bit in from the top.
    octets, words = _get_integer_type(VECTOR_BYTES), _get_integer_type(VECTOR_BYTES, 16)
    code, one = ir.Constant(octets, None), ir.Constant(words, [1] * VECTOR_BYTES)
    for flag in flags:
        mask = builder.zext(builder.bitcast(builder.sext(flag, lanes), octets), words)
        total = builder.add(builder.add(builder.zext(code, words), mask), one)
        code = builder.trunc(builder.lshr(total, one), octets)
    _store_bytes(builder, pointer, offset, builder.bitcast(code, lanes))


def _cast_to_pair(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, 2).as_pointer())


@define_primitive(lambda *_: types.none)
def copy_pair(builder: Any, target: Any, source: Any) -> None:
    """Copies two adjacent elements in one store, which LLVM would not merge."""
    pair = builder.load(_cast_to_pair(builder, source), align=1)
    builder.store(pair, _cast_to_pair(builder, target), align=1)


@define_primitive(lambda *_: types.none)
def fill_pair(builder: Any, target: Any, value: Any) -> None:
    builder.store(_pack_vector(builder, [value] * 2), _cast_to_pair(builder, target), align=1)


@define_primitive(lambda *_: types.none)
def add_pair(builder: Any, target: Any, source: Any) -> None:
    """Adds two adjacent floats to those at `target` in one store."""
    pairs = (builder.load(_cast_to_pair(builder, pointer), align=1) for pointer in (target, source))
    builder.store(builder.fadd(*pairs), _cast_to_pair(builder, target), align=1)


@define_primitive(lambda *_: types.int64)
def load_pair_bits(builder: Any, pointer: Any, index: Any) -> Any:
    """Returns the pair of 32-bit elements at `pointer + 2 * index` as one integer."""
    pairs = builder.bitcast(pointer, ir.IntType(64).as_pointer())
    return builder.load(builder.gep(pairs, [index]), align=1)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def _transpose_quads(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    """Transposes the 4×4 block that four vectors hold in each group of four lanes."""
    count = vectors[0].type.count

    def interleave(first: Any, second: Any, pattern: Sequence[int]) -> Any:
        lanes = [base + i % 4 + i // 4 * count for base in range(0, count, 4) for i in pattern]
        return _shuffle(builder, first, second, lanes)

    return [
        interleave(interleave(*vectors[:2], single), interleave(*vectors[2:], single), double)  # type: ignore[call-arg]
        for single in ((0, 4, 1, 5), (2, 6, 3, 7))
        for double in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]


def _locate_quads(builder: Any, pointer: Any, indices: Any) -> list[Any]:
    """Returns a pointer to the four elements at `pointer + 4 * index`, for each lane's index."""
    element = pointer.type.pointee
    quads = builder.bitcast(pointer, ir.VectorType(element, 4).as_pointer())
    return [
        builder.gep(quads, [builder.load(builder.gep(indices, [ir.IntType(32)(lane)]))])
        for lane in range(_get_vector_type(element).count)
    ]


@define_primitive(lambda pointer, _: types.UniTuple(VectorType(pointer.dtype), 4))
def load_quads(builder: Any, pointer: Any, indices: Any) -> Any:
    """Returns four vectors: lane `i` of vector `k` is `pointer[4 * indices[i] + k]`."""
    quads = [builder.load(quad, align=1) for quad in _locate_quads(builder, pointer, indices)]
    if len(quads) == 8:
        quads = [_shuffle(builder, quads[i], quads[i + 4], range(8)) for i in range(4)]
    return cgutils.pack_array(builder, _transpose_quads(builder, quads))


@define_primitive(lambda *_: types.none)
def add_quads(builder: Any, pointer: Any, indices: Any, *vectors: Any) -> None:
    """The adjoint of `load_quads`. Lanes may share an index."""
    rows = _transpose_quads(builder, vectors)
    for lane, quad in enumerate(_locate_quads(builder, pointer, indices)):
        row, first = rows[lane % 4], lane // 4 * 4
        values = _shuffle(builder, row, row, range(first, first + 4))
        builder.store(builder.fadd(builder.load(quad, align=1), values), quad, align=1)


@define_primitive(VectorType)
def splat(builder: Any, value: Any) -> Any:
    """Returns a vector with `value` in every lane."""
    return _pack_vector(builder, [value] * _get_vector_type(value.type).count)


@define_primitive(lambda vector: vector.dtype)
def sum_lanes(builder: Any, vector: Any) -> Any:
    lanes = distance = vector.type.count
    while distance := distance // 2:
        swapped = _shuffle(builder, vector, vector, [i ^ distance for i in range(lanes)])
        vector = builder.fadd(vector, swapped)
    return builder.extract_element(vector, ir.IntType(32)(0))


@define_primitive(lambda pointer: VectorType(pointer.dtype))
def load_lane_sums(builder: Any, pointer: Any) -> Any:
    """Returns a vector whose lane `i` is the sum of the `i`-th vector at `pointer`."""
    count = _get_vector_type(pointer.type.pointee).count
    addresses = (_locate_vector(builder, pointer, ir.IntType(32)(i * count)) for i in range(count))
    vectors, distance = [builder.load(address, align=1) for address in addresses], 1
    while len(vectors) > 1:  # each round merges pairs of vectors, and halves the terms of each
        kept = [i + count * bool(i & distance) for i in range(count)]
        swapped = [index ^ distance for index in kept]
        vectors = [
            builder.fadd(_shuffle(builder, a, b, kept), _shuffle(builder, a, b, swapped))
            for a, b in zip(vectors[0::2], vectors[1::2], strict=True)
        ]
        distance *= 2
    return vectors[0]


@define_primitive(_get_first_type)
def select_if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""
    return builder.select(_compare(builder, "<", left, right), then, otherwise)


@define_primitive(lambda *_: types.uint8)
def compare_eight(builder: Any, centre: Any, threshold: Any, *others: Any) -> Any:
    """Returns a byte whose bit `i` is `centre - others[i] >= threshold`."""
    operands = [centre] * 8, [threshold] * 8, others
    centres, thresholds, neighbours = (_pack_vector(builder, values) for values in operands)
    difference = (builder.sub if _is_integer(neighbours) else builder.fsub)(centres, neighbours)
    return builder.bitcast(_compare(builder, ">=", difference, thresholds), ir.IntType(8))


@define_primitive(lambda _: types.int64)
def load_nonzero_mask(builder: Any, pointer: Any) -> Any:
    """Returns 64 bits: bit `i` is whether the byte at `pointer + i` is nonzero."""
    mask_type = ir.VectorType(ir.IntType(8), 64)
    flags = builder.load(builder.bitcast(pointer, mask_type.as_pointer()), align=1)
    is_nonzero = builder.icmp_unsigned("!=", flags, _build_constant(flags, 0))
    return builder.bitcast(is_nonzero, ir.IntType(64))


@define_primitive(_get_first_type)
def multiply_unfused(builder: Any, left: Any, right: Any) -> Any:
    """Multiplies with no fusion into a sum, so that it rounds as the definition does."""
    return builder.fmul(left, right)


@define_primitive(_get_first_type)
def absolute(builder: Any, vector: Any) -> Any:
    return _call_intrinsic(builder, "fabs", vector)


@define_primitive(_get_first_type)
def exp(builder: Any, x: Any) -> Any:
    """For float32, `2**n * 2**remainder` with a minimax polynomial; `x` must be within ±87."""
    if x.type.element != ir.FloatType():
        return _call_intrinsic(builder, "exp", x)

    def multiply_add(*operands: Any) -> Any:
        return _call_intrinsic(builder, "fmuladd", *operands)

    # Adding `rounder` leaves the nearest integer, n, in the lowest bits.
    log2_e, rounder = _build_constant(x, 1 / math.log(2)), _build_constant(x, 1.5 * 2**23)
    shifted = multiply_add(x, log2_e, rounder)
    remainder = multiply_add(x, log2_e, builder.fsub(rounder, shifted))
    power = _build_constant(x, _EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        power = multiply_add(power, remainder, _build_constant(x, coefficient))
    n = builder.bitcast(shifted, _get_integer_type(x.type.count))
    bits = builder.add(builder.bitcast(power, n.type), builder.shl(n, _build_constant(n, 23)))
    return builder.bitcast(bits, x.type)


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    @define_primitive(_get_first_type)
    def apply(builder: Any, left: Any, right: Any) -> Any:
        if _is_integer(left):
            return getattr(builder, instruction.removeprefix("f"))(left, right)
        return getattr(builder, instruction)(left, right, flags=_CONTRACT)

    def select_overload(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, VectorType) and left == right:
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol, jit_options={"_nrt": False})(select_overload)  # type: ignore[typeddict-unknown-key]


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")
