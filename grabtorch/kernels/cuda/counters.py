"""A program's private histogram counters: int32, or float64 for weighted counts.

Triton has no shared-memory atomics, so on NVIDIA GPUs they are inline PTX, and `counters` is a
shared-memory address. Elsewhere `counters` points into a global scratch buffer.

Inline PTX runs once for each thread and element. So a tensor that is passed to these functions must
have at least as many elements as the program has threads: a replicated one would count twice.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def _format_declaration(word_count):
    return f"{{ .shared .align 16 .b32 counters[{word_count}]; mov.u32 $0, counters; }}"


@triton.jit
def allocate_counters(scratch, COUNT: tl.constexpr, dtype: tl.constexpr):
    """Returns `COUNT` uninitialized counters."""
    if scratch is None:
        size: tl.constexpr = COUNT * dtype.primitive_bitwidth // 32
        return tl.inline_asm_elementwise(_format_declaration(size), "=r", [], tl.int32, False, 1)
    else:
        return scratch + tl.program_id(0).to(tl.int64) * COUNT


@triton.jit
def add_to_counters(counters, origin, index, weight):
    """Adds the float64 `weight`, or 1 if it is None, to the counter at each `origin + index`."""
    if counters.dtype.is_ptr():
        tl.atomic_add(counters + origin + index, 1 if weight is None else weight, sem="relaxed")
    elif weight is None:
        tl.inline_asm_elementwise(
            "red.shared.add.u32 [$1], 1;", "=r,r", [counters + 4 * origin + 4 * index],
            tl.int32, False, 1,
        )  # fmt: skip
    else:
        tl.inline_asm_elementwise(
            "red.shared.add.f64 [$1], $2;", "=r,r,d", [counters + 8 * (origin + index), weight],
            tl.int32, False, 1,
        )  # fmt: skip


@triton.jit
def drain_counters(counters, first, COUNT: tl.constexpr, dtype: tl.constexpr):
    """Returns `COUNT` counters from index `first`, a multiple of 4, and sets them to zero."""
    if counters.dtype.is_ptr():
        pointer = counters + first + tl.arange(0, COUNT)
        counts = tl.load(pointer, cache_modifier=".cv")  # atomics bypass the L1 cache
        tl.store(pointer, 0)
        return counts
    else:
        quad = first + 4 * tl.arange(0, COUNT // 4)
        if dtype == tl.int32:
            a, b, c, d = tl.inline_asm_elementwise(
                "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4]; st.shared.v4.b32 [$4], {0, 0, 0, 0};",
                "=&r,=&r,=&r,=&r,r", [counters + 4 * quad], (tl.int32,) * 4, False, 1,
            )  # fmt: skip
        else:
            a, b, c, d = tl.inline_asm_elementwise(
                "ld.shared.v2.f64 {$0, $1}, [$4]; st.shared.v4.b32 [$4], {0, 0, 0, 0};"
                "ld.shared.v2.f64 {$2, $3}, [$4+16]; st.shared.v4.b32 [$4+16], {0, 0, 0, 0};",
                "=&d,=&d,=&d,=&d,r", [counters + 8 * quad], (tl.float64,) * 4, False, 1,
            )  # fmt: skip
        return tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), (COUNT,))
