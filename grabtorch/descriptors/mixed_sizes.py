"""Batches of images whose sizes differ."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

_PIXELS_PER_BATCH = 2**21


def is_image_list(X: Any) -> bool:
    """Returns whether `X` lists its images one by one, and so need not be rectangular."""
    if not (isinstance(X, (list, tuple)) or getattr(X, "ndim", 0) == 1):
        return False
    first = next(iter(X), None)
    return isinstance(first, (str, os.PathLike, Image)) or getattr(first, "ndim", 0) > 1


def map_by_shape(
    extract: Callable[[Tensor], Tensor], images: Sequence[Tensor], get_name: Callable[[int], str]
) -> Tensor:
    """Returns `extract` of each of at least one image, computed on stacks of equal shape and dtype.

    `get_name` names an image by its index, in the message of a `ValueError`.
    """
    groups, output = defaultdict(list), None
    for index, image in enumerate(images):
        groups[image.shape, image.dtype, image.device].append(index)
    for (shape, *_), group in groups.items():
        batch_size = _PIXELS_PER_BATCH // max(shape.numel(), 1) + 1
        for indices in (group[x : x + batch_size] for x in range(0, len(group), batch_size)):
            batch = (
                torch.stack([images[x] for x in indices])
                if indices[1:]
                else images[indices[0]][None]
            )
            try:
                features = extract(batch.detach() if batch.requires_grad else batch)
            except ValueError as error:
                raise ValueError(f"{get_name(indices[0])}: {error}") from error
            if len(indices) == len(images):
                return features
            if output is None:
                output = features.new_empty(len(images), *features.shape[1:])
            if features.shape[1:] != output.shape[1:]:
                raise ValueError(
                    f"{get_name(0)} and {get_name(indices[0])} must have equally many channels, "
                    f"got shapes {tuple(images[0].shape)} and {tuple(shape)}"
                )
            for index, row in zip(indices, features, strict=True):
                output[index] = row
    assert output is not None
    return output
