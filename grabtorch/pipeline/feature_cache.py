"""The aligned images and derived matrices of a data set, which folds and methods share."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from grabtorch._core.batching import (
    choose_batch_size,
    compute_in_batches,
    concatenate_batches,
    map_batches,
    select_rows,
)
from grabtorch.data.dataset import Dataset, TrainingSet
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.feature_set import FeatureSet, LatestCache
from grabtorch.descriptors.inputs import Inputs
from grabtorch.descriptors.mixed_sizes import map_by_shape
from grabtorch.pipeline.alignment import (
    Crop,
    align_images,
    check_alignable,
    resolve_crop,
)
from grabtorch.pipeline.config.schema import Method, ViewConfig
from grabtorch.pipeline.devices import get_default_device
from grabtorch.pipeline.model import Model
from grabtorch.pipeline.progress import Progress

_IMAGES_PER_READ = 256
_PIXELS_PER_READ = 2**20


def _needs_pixels(descriptor: BaseDescriptor) -> bool:
    """Returns whether a fit changes the result of `extract`, which then cannot be shared."""
    return descriptor.needs_fit or getattr(descriptor, "learns_from_pixels", False)


class FeatureCache:
    """Computes on `device`, by default a GPU if there is one. Indices and pairs stay on the CPU."""

    def __init__(self, dataset: Dataset, progress: Progress, device: torch.device | None = None):
        self.dataset, self.progress, self.device = dataset, progress, device or get_default_device()
        self.all_indices = torch.arange(len(dataset))
        self._aligned: dict[Crop, tuple[Tensor, Tensor]] = {}
        self._shared = LatestCache()

    @functools.cached_property
    def _uploaded_images(self) -> Tensor:
        count = len(self.dataset)
        batches = map_batches(self.dataset.read, range(count), _IMAGES_PER_READ)
        batch_count = math.ceil(count / _IMAGES_PER_READ)
        batches = self.progress.track_items(batches, "Reading images", batch_count)
        return concatenate_batches(batches, count, self.device)

    def _read_images(self, indices: Tensor) -> Tensor:
        if self.device.type == "cpu":
            return self.dataset.read(indices.tolist())
        return select_rows(self._uploaded_images, indices, self.device)

    def _resize_all(self, crop: Crop) -> Tensor:
        dataset, expected_size = self.dataset, crop.size or self.dataset[0][0].shape[-2:]

        def resize_image(index: int) -> Tensor:
            image, _ = align_images(dataset[index][0][None], None, crop)
            if image.shape[-2:] != expected_size:
                names = f"{dataset.names[0]} and {dataset.names[index]}"
                raise ValueError(f"{names} differ in size: set alignment.size")
            return image

        batches = map_batches(lambda x: torch.cat([*map(resize_image, x)]), range(len(dataset)), 32)
        return concatenate_batches(batches, len(dataset), self.device)

    def _align_all(self, crop: Crop) -> tuple[Tensor, Tensor]:
        if crop.by == "none":
            return self._resize_all(crop), torch.empty(len(self.dataset), 0, 2)
        assert self.dataset.points is not None
        check_alignable(self.dataset.points, crop)
        points, aligned_points = self.dataset.points.to(self.device), []

        def align_batch(indices: Tensor) -> Tensor:
            batch_points = select_rows(points, indices, self.device)
            crops, landmarks = align_images(self._read_images(indices), batch_points, crop)
            aligned_points.append(landmarks)
            return crops

        batches = self.all_indices.split(choose_batch_size(self.device))
        crops = map(align_batch, self.progress.track_items(batches, "Aligning images"))
        return concatenate_batches(crops, len(points), self.device), torch.cat(aligned_points)

    def get_aligned(self, method: Method, view: ViewConfig) -> tuple[Tensor, Tensor]:
        """Returns all images and their points in the crop of `view`, one of the method's views."""
        if (crop := resolve_crop(view.alignment)) not in self._aligned:
            crops = {resolve_crop(x.alignment) for x in method.get_views()}
            self._aligned = {key: x for key, x in self._aligned.items() if key in crops}
            self._aligned[crop] = self._align_all(crop)
        return self._aligned[crop]

    def compute_mean_image(self, method: Method) -> Tensor | None:
        """Returns the greyscale mean of a sample of the crops, or None if they have no one size."""
        if resolve_crop((view := method.get_views()[0]).alignment).size is None:
            return None
        return self.get_aligned(method, view)[0][::10].flatten(0, -3).float().mean(0).cpu()

    def _extract_whole_images(self, descriptor: BaseDescriptor, crop: Crop) -> Tensor:
        """Returns `descriptor.extract` of each image at its own size. No image is kept."""

        @torch.no_grad()
        def extract_stack(images: Tensor) -> Tensor:
            crops, _ = align_images(images.to(self.device), None, crop)
            return descriptor.extract(crops).to(torch.get_default_dtype())

        def extract_batch(indices: Sequence[int]) -> Tensor:
            images = [self.dataset[index][0] for index in indices]
            return map_by_shape(extract_stack, images, lambda x: self.dataset.names[indices[x]])

        count, pixel_count = len(self.dataset), math.prod(self.dataset[0][0].shape[-2:])
        size = min(_PIXELS_PER_READ // pixel_count + 1, _IMAGES_PER_READ)
        batches = map_batches(extract_batch, range(count), size)
        batches = self.progress.track_items(batches, "Describing images", math.ceil(count / size))
        return concatenate_batches(batches, count, self.device)

    def _compute_inputs(self, model: Model, view: ViewConfig, descriptor: BaseDescriptor) -> Inputs:
        if (crop := resolve_crop(view.alignment)).size is None and not _needs_pixels(descriptor):
            return Inputs(histograms=self._extract_whole_images(descriptor, crop))
        (images, points), cue_layer = self.get_aligned(model.method, view), model.cues
        inputs = Inputs(images)
        if view.patches or view.descriptor or model.method.piecewise:
            landmarks = model.mask_low_confidence_fits(points, self.dataset.faces.confidence)
            inputs = inputs._replace(landmarks=landmarks)
        if cue_layer is None:
            return inputs

        def compute_cues(indices: Tensor) -> Tensor:
            return cue_layer(select_rows(points, indices, self.device))

        return inputs._replace(cues=compute_in_batches(compute_cues, self.all_indices, self.device))

    def fit_descriptors(self, model: Model, training: TrainingSet, file: str | None) -> FeatureSet:
        """Returns the features of `model`, after fitting its descriptors unless it has a `file`."""
        method, views = model.to(self.device).method, model.method.get_views()
        settings = (views, method.mirror, method.density, method.mesh, method.piecewise, file)
        compute_inputs = functools.partial(self._compute_inputs, model)
        inputs, cache = self._shared.get_value(
            (*settings, [*map(_needs_pixels, model.descriptors)]),
            lambda: ([*map(compute_inputs, views, model.descriptors)], LatestCache()),
        )
        for descriptor, view_inputs in zip(model.descriptors, inputs, strict=True):
            if descriptor.needs_fit and file is None:
                indices, pairs = training.reindex()
                descriptor.fit(view_inputs.select(indices), pairs)
                cache = LatestCache()  # these features must not reach another fold
        return FeatureSet(model.descriptors, inputs, self.all_indices, cache)
