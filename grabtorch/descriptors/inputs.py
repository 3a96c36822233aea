"""The per-image tensors that descriptors read."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, to_tensor
from grabtorch._core.batching import select_rows

_KEYS = ("faces", "histograms", "landmarks", "cues")


class Inputs(NamedTuple):
    """Tensors with a row for each image. At least one of the first two is given."""

    images: Tensor | None = None
    """(N, H, W) aligned images."""
    histograms: Tensor | None = None
    """The cached result of a descriptor's `extract`, which takes precedence over `images`."""
    landmarks: Tensor | None = None
    """(N, 68, 2), in the pixels of `images`."""
    cues: Tensor | None = None
    """(N, R, K), from `MeshCues`."""

    @classmethod
    def parse(cls, inputs: "Inputs | Mapping[str, ImageLike]") -> "Inputs":
        """Converts the dictionary that public functions accept, whose images are `"faces"`."""
        if isinstance(inputs, Inputs):
            return inputs
        if not inputs.keys() & _KEYS[:2]:
            raise ValueError(f"inputs must have 'faces' or 'histograms', got {list(inputs)}")
        tensors = {key: to_tensor(inputs[key], key) for key in _KEYS if inputs.get(key) is not None}
        return cls(*map(tensors.get, _KEYS))

    def to_dict(self) -> dict[str, Tensor]:
        return {key: tensor for key, tensor in zip(_KEYS, self, strict=True) if tensor is not None}

    def select(self, indices: Tensor, device: torch.device | None = None) -> "Inputs":
        """Returns the rows at `indices`, on `device` or else where each tensor is."""
        return Inputs(
            *(x if x is None else select_rows(x, indices, device or x.device) for x in self)
        )
