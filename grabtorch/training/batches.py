"""The batch formats that `ScaleLearner` accepts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from grabtorch._core.arrays import _LUMA_WEIGHTS, ImageLike, check_layout, to_images, to_tensor
from grabtorch._core.dtypes import to_unit_range
from grabtorch.descriptors.inputs import Inputs

BatchLike: TypeAlias = Mapping[str, ImageLike] | Sequence[ImageLike] | Tensor


class Batch(NamedTuple):
    inputs: Inputs
    """With leading dimensions `(B, 2)` for pairs, and `(B, 1)` for single images."""
    targets: Tensor | None
    """`(B,)`: `same` for pairs, and labels for single images."""

    @property
    def data(self) -> Tensor:
        """The histograms if there are any, or else the images."""
        data = self.inputs.images if self.inputs.histograms is None else self.inputs.histograms
        assert data is not None
        return data

    @property
    def inputs_by_image(self) -> Inputs:
        return Inputs(*(x if x is None else x.flatten(0, 1) for x in self.inputs))

    @property
    def is_paired(self) -> bool:
        return self.data.shape[1] == 2


def _to_greyscale(images: Tensor) -> Tensor:
    check_layout(images.shape)
    if images.ndim == 4 and images.shape[1] == 3:
        channels = to_unit_range(to_images(images)).unbind(1)
        red, green, blue = (x * weight for x, weight in zip(channels, _LUMA_WEIGHTS, strict=True))
        return red + green + blue
    images = images.squeeze(1) if images.ndim == 4 else images
    if images.ndim != 3:
        raise ValueError(
            "a batch's images must have shape (B, H, W), (B, 1, H, W) or (B, 3, H, W), "
            f"got {tuple(images.shape)}"
        )
    return images


def _check_colour(images: Tensor) -> Tensor:
    if images.ndim != 4 or images.shape[1] != 3:
        shape = tuple(images.shape)
        raise ValueError(f"with colour=True, a batch's images must be (B, 3, H, W), got {shape}")
    return images


def _split_tuple(batch: BatchLike, device: torch.device) -> tuple[list[Tensor], Tensor | None]:
    """Returns the one or two batches of images in a tuple, and its targets."""
    entries: Sequence[Any] = batch if isinstance(batch, list | tuple) else [batch]
    tensors = [to_tensor(x, f"batch[{index}]", device) for index, x in enumerate(entries)]
    shapes = [tuple(tensor.shape) for tensor in tensors]
    targets = tensors.pop() if len(tensors) > 1 and tensors[-1].ndim < 3 else None
    if not 1 <= len(tensors) <= 2 or tensors[0].shape != tensors[-1].shape:
        raise ValueError(
            "batch must be a dictionary, (images, labels), or (first, second, same) with images "
            f"of one shape, got shapes {shapes}"
        )
    return tensors, targets


def parse_batch(batch: BatchLike | Batch, device: torch.device, colour: bool = False) -> Batch:
    """Validates a batch's shapes, without reading a value. Arrays become tensors on `device`.

    RGB images become luma, unless `colour` is true.
    """
    convert_images = _check_colour if colour else _to_greyscale
    if isinstance(batch, Batch):
        return batch
    if isinstance(batch, Mapping):
        inputs = Inputs.parse(batch)
        data = Batch(inputs, None).data
        is_paired = data.shape[1] == 2 and data.ndim == (4 if inputs.histograms is None else 5)
        is_paired = "same" in batch or (is_paired and "labels" not in batch)
        value = batch.get("same" if is_paired else "labels")
        targets = None if value is None else to_tensor(value, "same or labels", device)
        if not is_paired:
            images = None if inputs.images is None else convert_images(inputs.images)
            inputs = Inputs(*(x if x is None else x[:, None] for x in (images, *inputs[1:])))
        elif data.shape[1] != 2:
            raise ValueError(f"pairs must have shape (B, 2, ...), got {tuple(data.shape)}")
    else:
        sides, targets = _split_tuple(batch, device)
        inputs = Inputs(torch.stack([*map(convert_images, sides)], 1))
    result = Batch(inputs, targets)
    if targets is None:
        return result
    name, count = "same" if result.is_paired else "labels", len(result.data)
    if targets.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape ({count},), got {tuple(targets.shape)}")
    if targets.is_floating_point() and not result.is_paired:
        raise TypeError(f"labels must be integers, got {targets.dtype}")
    # `same` may be boolean, 0 and 1, or -1 and 1 as for `nn.CosineEmbeddingLoss`.
    return Batch(inputs, targets.flatten() > 0 if result.is_paired else targets.flatten().long())


def parse_labelled_batch(
    batch: BatchLike, device: torch.device, colour: bool = False
) -> tuple[Batch, Tensor]:
    """Returns the batch and its targets, which it must have."""
    if (parsed := parse_batch(batch, device, colour)).targets is None:
        raise ValueError(
            "except to predict, a batch must be (images, labels) or (first, second, same), and a "
            "dictionary must have the key 'same' or 'labels'"
        )
    return parsed, parsed.targets
