"""The tables that map each of the 256 codes to a histogram bin."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import torch

from grabtorch._core.arrays import TensorLike
from grabtorch.features.neighbourhoods import DIRECTIONS

BitOrder = Literal["grab", "lbp"]
PatternName = Literal["all", "uniform", "rotation-invariant", "rotation-invariant-uniform"]
Patterns = PatternName | TensorLike
"""A name, or the bin index of each of the 256 codes."""
BinTable = tuple[tuple[int, ...], ...]
"""The rows of `kernels.specs.Pooling.bin_table`."""

BIN_COUNTS = {"all": 256, "uniform": 59, "rotation-invariant": 36, "rotation-invariant-uniform": 10}


def _rotate_ring(ring: int, count: int) -> int:
    return (ring >> count | ring << 8 - count) & 255


def _compute_named_bins(name: str, bit_order: str) -> list[int]:
    """Returns each code's bin. A ring is a code with its bits in clockwise order."""
    bits = [DIRECTIONS[bit_order].index(direction) for direction in DIRECTIONS["lbp"]]
    rings = [sum((code >> bit & 1) << i for i, bit in enumerate(bits)) for code in range(256)]
    is_uniform = [(ring ^ _rotate_ring(ring, 1)).bit_count() <= 2 for ring in rings]
    if name == "uniform":
        keys = [code if is_uniform[code] else 256 for code in range(256)]
    elif name == "rotation-invariant":
        keys = [min(_rotate_ring(ring, count) for count in range(8)) for ring in rings]
    else:
        keys = [code.bit_count() if is_uniform[code] else 9 for code in range(256)]
    return list(map(sorted(set(keys)).index, keys))


def _build_bin_table(code_to_bin: Sequence[int]) -> BinTable:
    sorted_codes = sorted(range(256), key=lambda code: code_to_bin[code])
    bin_ends = [0] * 256
    for index, code in enumerate(sorted_codes):
        bin_ends[code_to_bin[code]] = index
    return tuple(code_to_bin), tuple(sorted_codes), tuple(bin_ends)


_get_cached_table = functools.lru_cache(64)(_build_bin_table)
_NAMED_TABLES = {
    (name, bit_order): _build_bin_table(_compute_named_bins(name, bit_order))
    for name in BIN_COUNTS
    for bit_order in ("grab", "lbp")
    if name != "all"
}


def parse_patterns(patterns: Patterns) -> str | tuple[int, ...]:
    """Checks `patterns`, and returns its name, or its table as Python integers."""
    if isinstance(patterns, str) and patterns in BIN_COUNTS:
        return patterns
    entries: Any = patterns
    if hasattr(entries, "tolist"):
        entries = entries.tolist()
    expected = f"patterns must be one of {tuple(BIN_COUNTS)}, or the bin index of each of 256 codes"
    if isinstance(entries, str) or not isinstance(entries, Sequence):
        raise ValueError(f"{expected}, got {patterns!r:.60}")
    if len(entries) != 256:
        raise ValueError(f"{expected}, got {len(entries)} entries")
    try:
        table = tuple(map(operator.index, entries))
    except TypeError as error:
        raise TypeError(f"the entries of patterns must be integers: {error}") from None
    if min(table) < 0 or max(table) > 255:
        raise ValueError(
            f"the entries of patterns must be from 0 to 255, got {min(table)} to {max(table)}"
        )
    return table


def count_bins(patterns: Patterns) -> int:
    """Returns the length of a histogram. A bin that no code maps to stays empty."""
    parsed = parse_patterns(patterns)
    return BIN_COUNTS[parsed] if isinstance(parsed, str) else max(parsed) + 1


def get_bin_table(patterns: Patterns, bit_order: str) -> tuple[BinTable | None, int]:
    """Checks `patterns`, and returns its table, or None for all codes, and its bin count."""
    parsed = parse_patterns(patterns)
    if isinstance(parsed, str):
        return _NAMED_TABLES.get((parsed, bit_order)), BIN_COUNTS[parsed]
    build = _build_bin_table if torch.compiler.is_compiling() else _get_cached_table
    return build(parsed), max(parsed) + 1
