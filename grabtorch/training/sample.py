"""A bounded sample of a stream of batches, kept on its device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from grabtorch.training.batches import Batch

Rows = dict[str, Tensor]
"""The tensors of `Inputs.to_dict`, their `"hashes"` `(N, 1 or 2)`, and `"targets"` `(N,)`."""

_ROWS_PER_TIER = 4
_INTEGER_DTYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def hash_integers(values: Tensor) -> Tensor:
    """Returns a pseudo-random int64 for each int64 value. Products wrap around."""
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D):
        values = (values + 1) * multiplier
        values = values ^ ((values >> 32) & 0xFFFFFFFF)
    return values


def _sort_lexically(*keys: Tensor) -> Tensor:
    """Returns the order that sorts by the first of `keys`, then by the second, and so on."""
    order = keys[-1].argsort(stable=True)
    for key in keys[-2::-1]:
        order = order[key[order].argsort(stable=True)]
    return order


def _rank_rows(hashes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns all rows in order of priority, with duplicates last, and the number of the others.

    Each target contributes `_ROWS_PER_TIER` rows before any contributes more. Within a tier, whole
    targets are kept or dropped, so that matched pairs remain however many labels there are.
    """
    keys, groups = hash_integers(hashes.sum(1)), hash_integers(targets.long())
    order = _sort_lexically(groups, keys)
    keys, groups = keys[order], groups[order]
    starts_group = groups.diff(prepend=groups[:1] - 1) != 0
    is_distinct = starts_group | (keys != keys.roll(1))
    counts = is_distinct.cumsum(0)
    tiers = (counts - (counts * starts_group).cummax(0).values) // _ROWS_PER_TIER
    return order[tiers.where(is_distinct, len(order)).argsort(stable=True)], is_distinct.sum()


class StreamSample:
    """Keeps up to `capacity` distinct rows, selected by a hash of their pixels and their target.

    The result depends on neither the order of the stream, nor its batches, nor repetition. While
    all images have one size, adding a batch reads nothing on the host.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self._row_count = capacity, 0
        self._chunks: dict[torch.Size, list[Rows]] = {}
        """By the shape of a row."""
        self._coefficients = torch.empty(0)

    def add_batch(self, batch: Batch) -> Tensor:
        """Returns the `(B, 1 or 2)` hashes of the batch's images."""
        assert batch.targets is not None
        data = batch.data.detach().flatten(2)
        if len(self._coefficients) != data.shape[2]:
            self._coefficients = hash_integers(torch.arange(data.shape[2], device=data.device))
        hashes = (data.view(_INTEGER_DTYPES[data.element_size()]) * self._coefficients).sum(2)
        rows = batch.inputs.to_dict() | {"hashes": hashes, "targets": batch.targets}
        self._add_rows({key: x.detach().clone() for key, x in rows.items()})
        return hashes

    def _add_rows(self, rows: Rows) -> None:
        self._chunks.setdefault(next(iter(rows.values())).shape[1:], []).append(rows)
        self._row_count += len(rows["targets"])
        if 2 * self._row_count >= 3 * self.capacity:
            self._compact(drops_duplicates=len(self._chunks) > 1)

    def _compact(self, drops_duplicates: bool) -> None:
        groups = {
            shape: {key: torch.cat([rows.pop(key) for rows in chunks]) for key in list(chunks[0])}
            for shape, chunks in self._chunks.items()
        }
        keys = (torch.cat([x[key] for x in groups.values()]) for key in ("hashes", "targets"))
        order, distinct_count = _rank_rows(*keys)
        order = order[: min(self.capacity, int(distinct_count) if drops_duplicates else len(order))]
        self._chunks, self._row_count, start = {}, len(order), 0
        for shape, rows in groups.items():
            end = start + len(rows["targets"])
            indices = order[(start <= order) & (order < end)] - start if len(groups) > 1 else order
            if len(indices):
                self._chunks[shape] = [{key: x[indices] for key, x in rows.items()}]
            start = end

    def get_rows(self) -> list[Rows]:
        """Returns the sample, with one entry for each image size."""
        self._compact(drops_duplicates=True)
        return [dict(chunks[0]) for chunks in self._chunks.values()]

    def gather_rows(self, broadcast: Callable[[Any, int], Any], process_count: int) -> list[Rows]:
        """Returns the sample of all processes' streams. Each process must call it."""
        own_rows, merged = self.get_rows(), StreamSample(self.capacity)
        if process_count == 1:
            return own_rows
        on_host = [{key: x.cpu() for key, x in rows.items()} for rows in own_rows]
        for rank in range(process_count):
            for rows in broadcast(on_host, rank):
                merged._add_rows({key: x.to(self._coefficients.device) for key, x in rows.items()})
        return merged.get_rows()
