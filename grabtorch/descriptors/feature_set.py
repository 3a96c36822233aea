"""Applies descriptors to the images of a data set, in batches."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from grabtorch._core.batching import (
    choose_batch_size,
    compute_in_batches,
    concatenate_batches,
    select_rows,
)
from grabtorch._core.precision import use_full_precision
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.inputs import Inputs

Value = TypeVar("Value")


def _extract_batch(descriptor: BaseDescriptor, inputs: Inputs, indices: Tensor) -> Tensor:
    if inputs.histograms is not None:
        return select_rows(inputs.histograms, indices, descriptor.mean.device)
    images, _, landmarks, _ = inputs._replace(cues=None).select(indices, descriptor.mean.device)
    assert images is not None
    return descriptor.extract(images, landmarks)


def extract_histograms(descriptor: BaseDescriptor, inputs: Inputs, indices: Tensor) -> Tensor:
    """Returns `descriptor.extract` of the images at `indices`."""
    extract = functools.partial(_extract_batch, descriptor, inputs)
    return compute_in_batches(extract, indices, descriptor.mean.device)


@use_full_precision()
def compute_features(
    descriptor: BaseDescriptor, inputs: Inputs, indices: Tensor, *, centre: bool = False
) -> Tensor:
    """Returns the features of the images at `indices`, on the descriptor's device if they fit.

    `inputs` may be on any device. With `centre`, `descriptor.mean` is first set from these images.
    """
    device = descriptor.eval().mean.device
    if centre:
        if inputs.histograms is None:  # extracted once, for the mean and for the features
            cues = None if inputs.cues is None else select_rows(inputs.cues, indices, device)
            inputs = Inputs(histograms=extract_histograms(descriptor, inputs, indices), cues=cues)
            indices = torch.arange(len(indices))
        batches = indices.split(choose_batch_size(device))
        # A list of small sums would fragment the heap between the batches' large temporaries.
        sums = (_extract_batch(descriptor, inputs, x).sum(0, keepdim=True) for x in batches)
        descriptor.mean.copy_(concatenate_batches(sums, len(batches), device).sum(0) / len(indices))

    def compute_batch(batch: Tensor) -> Tensor:
        cues = None if inputs.cues is None else select_rows(inputs.cues, batch, device)
        return descriptor.weigh(_extract_batch(descriptor, inputs, batch), cues)

    return compute_in_batches(compute_batch, indices, device)


class LatestCache:
    """Holds one value. Unlike `lru_cache(1)`, it frees that before it computes the next."""

    def __init__(self) -> None:
        self._entry: tuple[object, Any] | None = None
        self._lock = threading.Lock()

    def get_value(self, key: object, compute: Callable[[], Value]) -> Value:
        with self._lock:
            if self._entry is None or self._entry[0] != key:
                self._entry = None
                self._entry = key, compute()
            return self._entry[1]


class FeatureSet(NamedTuple):
    """The features of all images of a data set, computed on demand: one descriptor for each view.

    Folds and methods share `cache` if their descriptors are equal and not fitted. Each entry of a
    cached value must therefore depend on its own images alone, as in a Gram matrix.
    """

    descriptors: Sequence[BaseDescriptor]
    inputs: Sequence[Inputs]
    all_indices: Tensor
    cache: LatestCache

    @property
    def device(self) -> torch.device:
        return self.descriptors[0].mean.device

    def iterate_views(self, indices: Tensor, *, centre: bool = False) -> Iterator[Tensor]:
        """Yields each view's `(len(indices), length)` features."""
        for descriptor, inputs in zip(self.descriptors, self.inputs, strict=True):
            yield compute_features(descriptor, inputs, indices, centre=centre).flatten(1)

    def compute_matrix(self, indices: Tensor) -> Tensor:
        """Returns the `(len(indices), D)` features of all views, concatenated."""
        if len(self.descriptors) == 1:
            return next(self.iterate_views(indices))
        return compute_in_batches(
            lambda x: torch.cat([*self.iterate_views(x)], 1), indices, self.device
        )
