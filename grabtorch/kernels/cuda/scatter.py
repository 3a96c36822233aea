"""Sums that many programs add to: float atomics, or fixed point in deterministic mode."""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def scatter_add(sums, offsets, values, mask, scales, image):
    """Adds `values` to `sums[offsets]`, in the pass of `compute_sums` that the types select."""
    if scales is None:
        tl.atomic_add(sums + offsets, values, mask, sem="relaxed")
    elif scales.dtype.element_ty == tl.int64:
        # As integers, the bits of magnitudes are ordered as the magnitudes are, with NaN last.
        bits = values.to(tl.float64).to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF
        tl.atomic_max(scales + image, tl.max(tl.where(mask, bits, 0)), sem="relaxed")
    else:
        terms = (values.to(tl.float64) * tl.load(scales + image)).to(tl.int64)
        tl.atomic_add(sums + offsets, terms, mask, sem="relaxed")


def compute_sums(
    run_pass: Callable[[Tensor, Tensor | None], None],
    reference: Tensor,
    shape: Sequence[int],
    term_count: int,
) -> Tensor:
    """Returns the `scatter_add` sums of `run_pass(sums, scales)`, in the dtype of `reference`.

    Under `torch.use_deterministic_algorithms`, a first pass finds each image's largest term, and
    a second adds 64-bit integers, whose sum does not depend on the order.
    `shape` has the batch first, and `term_count` bounds the number of terms in one sum.
    """
    if not torch.are_deterministic_algorithms_enabled():
        sums = reference.new_zeros(shape)
        run_pass(sums, None)
        return sums
    sums = reference.new_zeros(shape, dtype=torch.int64)
    bounds = sums.new_zeros((shape[0], *[1] * (len(shape) - 1)))
    run_pass(sums, bounds)
    # The floor keeps the scale finite. An infinite or NaN term makes its image's sums non-finite.
    scales = 2.0**62 / term_count / bounds.view(torch.float64).clamp_min(1e-280)
    run_pass(sums, scales)
    return (sums / scales).to(reference.dtype)
