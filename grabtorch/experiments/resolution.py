"""Data sets whose probe images have reduced resolution."""

from dataclasses import replace

import torch
from torch import Tensor

from grabtorch._core.dtypes import to_uint8
from grabtorch.data.dataset import Dataset, FaceAnnotations
from grabtorch.data.pairs import Pairs
from grabtorch.face.framing import resize_image
from grabtorch.io.images import ImageSource


def downsample_probes(dataset: Dataset, factor: float) -> Dataset:
    """Downsamples each pair's second image by `factor`, and upsamples it to its original size.

    Training pairs are included. The original's points are kept, so only the descriptor is tested.
    """
    count, groups = len(dataset), [*dataset.development, *dataset.folds]
    # Index `count + i` denotes the downsampled image `i`.
    pairs = Pairs.join([Pairs(g.photos + torch.tensor([0, count]), g.same) for g in groups])
    indices, pairs = pairs.reindex()
    groups = [pairs[rows] for rows in torch.arange(len(pairs)).split([len(g) for g in groups])]
    originals, development_count = indices % count, len(dataset.development)

    def get_image(index: int) -> ImageSource:
        if index < count:
            return dataset.images[index]
        image = to_uint8(dataset[index - count][0])
        height, width = image.shape[-2:]
        size = (max(round(height / factor), 1), max(round(width / factor), 1))
        channels = image.reshape(-1, height, width)
        resized = [resize_image(resize_image(x, size), (height, width)) for x in channels]
        return torch.stack(resized).view(image.shape)

    splits = dataset.splits._replace(
        description=f"{dataset.splits.description}, second images at 1/{factor:g} size",
        development=tuple(groups[:development_count]),
        folds=groups[development_count:],
        fold_indices=dataset.splits.fold_indices[originals],
    )
    faces = (x[originals] if isinstance(x, Tensor) else x for x in dataset.faces)
    return replace(
        dataset,
        names=[dataset.names[index] for index in originals.tolist()],
        images=list(map(get_image, indices.tolist())),
        labels=dataset.labels[originals],
        splits=splits,
        faces=FaceAnnotations._make(faces),
    )
