"""The factored form of a soft histogram: the probabilities of a code's low and high nibble.

Each thread holds all 16 values of its pixels, as a tuple of tensors. They are stacked only for the
matrix products, which run on the tensor cores. `USES_PTX` selects inline PTX for float32 on sm_80
and newer.
"""

import triton
import triton.language as tl


@triton.jit
def compute_bit_probabilities(logit, USES_PTX: tl.constexpr):
    """Returns the (off, on) probabilities of a base-2 logit, with no cancellation."""
    odds = tl.exp2(tl.minimum(-logit, 1000 if logit.dtype == tl.float64 else 120))
    if USES_PTX:  # one instruction, where a division takes several
        on = tl.inline_asm_elementwise(
            "rcp.approx.ftz.f32 $0, $1;", "=r,r", [1 + odds], tl.float32, True, 1
        )
    else:
        on = 1 / (1 + odds)
    return odds * on, on


@triton.jit
def compute_nibble(bits, FIRST: tl.constexpr, weight):
    """Returns the 16 probabilities of four independent bits, times `weight`."""
    a, b, c, d = bits[FIRST], bits[FIRST + 1], bits[FIRST + 2], bits[FIRST + 3]
    values = ()
    for i in tl.static_range(16):
        values += ((a[i & 1] * b[i >> 1 & 1]) * (c[i >> 2 & 1] * (d[i >> 3] * weight)),)
    return values


@triton.jit
def stack_nibble(values):
    """Stacks 16 tensors of N elements as (N, 16)."""
    for level in tl.static_range(4):
        joined = ()
        for i in tl.static_range(8 >> level):
            joined += (tl.join(values[i], values[i + (8 >> level)]),)
        values = joined
    return tl.reshape(values[0], (values[0].numel // 16, 16))


@triton.jit
def _unstack_nibble(matrix):
    """Undoes `stack_nibble`."""
    values = (tl.reshape(matrix, (matrix.shape[0], 2, 2, 2, 2)),)
    for level in tl.static_range(4):
        even, odd = (), ()
        for i in tl.static_range(1 << level):
            first, second = tl.split(values[i])
            even, odd = even + (first,), odd + (second,)  # noqa: RUF005 (Triton has no unpacking)
        values = even + odd
    return values


@triton.jit
def split_operand(matrix, USES_PTX: tl.constexpr):
    """Returns a matrix as an operand of `multiply_matrices`: a tuple of terms that sum to it."""
    if USES_PTX:
        # Two terms hold 16 significant bits. TF32 alone would be off by 5e-4. Declared as pure,
        # this would let Triton choose an operand layout that costs 60 register moves a pixel.
        return tl.inline_asm_elementwise(
            """{ .reg .b32 a, b;
            cvt.rn.bf16x2.f32 $0, $3, $2; shl.b32 a, $0, 16; and.b32 b, $0, 0xffff0000;
            sub.f32 a, $2, a; sub.f32 b, $3, b; cvt.rn.bf16x2.f32 $1, b, a; }""",
            "=&r,=r,r,r", [matrix], (tl.bfloat16, tl.bfloat16), False, 2,
        )  # fmt: skip
    else:
        return (matrix,)


@triton.jit
def multiply_matrices(left, right):
    if len(left) == 2:
        return tl.dot(left[0], right[0], tl.dot(left[0], right[1], tl.dot(left[1], right[0])))
    elif left[0].dtype == tl.float64:
        return tl.sum(left[0][:, :, None] * right[0][None, :, :], 1)
    else:
        return tl.dot(left[0], right[0], input_precision="ieee")


@triton.jit
def compute_nibble_gradients(low, high, matrix, transposed):
    """Returns the gradients of both nibbles' probabilities, given the split 16×16 gradient.

    Triton stages an operand in shared memory with 2-byte stores unless each thread holds several of
    its rows. So both nibbles form one operand, and the compiler drops each product's unused half.
    """
    pairs = ()
    for i in tl.static_range(16):
        pairs += (tl.join(high[i], low[i]),)
    stacked = tl.permute(tl.reshape(stack_nibble(pairs), (low[0].shape[0], 2, 16)), (1, 0, 2))
    nibbles = split_operand(tl.reshape(stacked, (2 * low[0].shape[0], 16)), len(matrix) == 2)
    grad_low = _split_rows(multiply_matrices(nibbles, matrix))[0]
    grad_high = _split_rows(multiply_matrices(nibbles, transposed))[1]
    return _unstack_nibble(grad_low), _unstack_nibble(grad_high)


@triton.jit
def _split_rows(matrix):
    return tl.split(tl.permute(tl.reshape(matrix, (2, matrix.shape[0] // 2, 16)), (1, 2, 0)))


@triton.jit
def compute_logit_gradients(grad_nibble, nibble, bits, FIRST: tl.constexpr):
    """Returns the gradients of four natural logits, and the sum of `grad_nibble * nibble`."""
    terms, gradients = (), ()
    for i in tl.static_range(16):
        terms += (grad_nibble[i] * nibble[i],)
    for bit in tl.static_range(4):
        # The even and odd terms are those with this bit off and on. Their sums are the next terms.
        if_off, if_on, merged = terms[0], terms[1], (terms[0] + terms[1],)
        for i in tl.static_range(1, 8 >> bit):
            if_off, if_on = if_off + terms[2 * i], if_on + terms[2 * i + 1]
            merged += (terms[2 * i] + terms[2 * i + 1],)
        off, on = bits[FIRST + bit]
        gradients += (if_on * off - if_off * on,)
        terms = merged
    return gradients, terms[0]
