"""Applies a model to degraded copies of a data set, to learn what capture conditions do to it."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.batching import map_in_threads
from grabtorch._core.dtypes import to_uint8
from grabtorch._core.pca import compute_pca
from grabtorch._core.precision import use_full_precision
from grabtorch.data.dataset import Dataset
from grabtorch.data.degradations import degrade_image, sample_kinds
from grabtorch.data.folds import group_indices_by_label
from grabtorch.data.synthetic.dataset import RenderedFaces
from grabtorch.descriptors.mixed_sizes import map_by_shape
from grabtorch.face.points import LANDMARKS
from grabtorch.landmarks.landmarker import Landmarker
from grabtorch.models.calibration import LabelledRows, build_calibration, fit_calibration
from grabtorch.pipeline.alignment import resize_images, resolve_crop
from grabtorch.pipeline.model import Model
from grabtorch.pipeline.progress import Progress

_IMAGES_PER_CONDITION = 32
_MIN_CONDITION_COUNT, _MAX_REFERENCE_CONDITION_COUNT = 10, 60
_MAX_NUISANCE_CONDITION_COUNT, _MAX_CALIBRATION_CONDITION_COUNT = 400, 200
_CONDITIONS_PER_DIRECTION, _VIEW_COUNT = 4, 8
_MIN_IMAGES_PER_LABEL, _TARGET_CLEAN_COUNT, _MAX_CLEAN_LABEL_COUNT = 4, 400, 1000
_MAX_THREADS = 8


class ConditionSimulator:
    """Computes the features of images of `dataset` under random shared conditions.

    `landmarker` is None for a model that does not align faces.
    """

    def __init__(self, dataset: Dataset, landmarker: Landmarker | None, progress: Progress) -> None:
        self.dataset, self.landmarker, self.progress = dataset, landmarker, progress
        self._rendered_offset: Tensor | None = None

    @torch.no_grad()
    def _compute_features(self, model: Model, indices: Tensor, seed: int | None = None) -> Tensor:
        """With a `seed`, the images share that condition, and their landmarks are fitted again."""
        images, device = (
            [self.dataset[x][0] for x in indices.tolist()],
            model.descriptor.mean.device,
        )
        if self.landmarker is None:
            size = resolve_crop(model.method.get_views()[0].alignment).size
            images = [resize_images(image[None], size)[0] for image in images]
        if seed is not None:
            images = [degrade_image(to_uint8(image), sample_kinds(seed), seed) for image in images]
        if self.landmarker is None:  # whole images, whose sizes may differ
            names = [self.dataset.names[index] for index in indices.tolist()]
            return map_by_shape(lambda x: model(x.to(device)).flatten(1), images, names.__getitem__)
        batch, (points, _, confidence, *_) = torch.stack(images).to(device), self.dataset.faces
        points, confidence = (
            x if x is None else x[indices].to(device) for x in (points, confidence)
        )
        if seed is not None and points is not None and points.shape[1] == len(LANDMARKS):
            points, confidence = self.landmarker(batch, points)
        return model(batch, points, confidence).flatten(1)

    def _sample_conditions(
        self, model: Model, indices: Tensor, first_seed: int, max_count: int, step: int = 4
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields some of `indices`, with each label equally likely, and their degraded features.

        There is one condition for every `step` images, so that a small data set trains quickly.
        """
        labels = self.dataset.labels[indices]
        weights = 1 / labels.bincount()[labels].double().numpy()
        size = min(_IMAGES_PER_CONDITION, len(indices))

        def simulate_condition(seed: int) -> tuple[Tensor, Tensor]:
            generator = np.random.default_rng(seed)
            sample = indices[generator.choice(len(indices), size, False, weights / weights.sum())]
            return sample, self._compute_features(model, sample, seed)

        count = min(max(len(indices) // step, _MIN_CONDITION_COUNT), max_count)
        seeds = range(first_seed, first_seed + count)
        conditions = map_in_threads(simulate_condition, seeds, _MAX_THREADS)
        return iter(self.progress.track_items(conditions, "Simulating conditions", count))

    def _compute_rendered_features(self, model: Model, person_count: int) -> Tensor:
        """Returns `(person_count, V, D)` features of synthetic faces in V poses and lights."""
        faces, rows = RenderedFaces(person_count, _VIEW_COUNT, yaw=20, light=45, seed=2014), []
        for person, shots in enumerate(torch.arange(len(faces)).view(person_count, -1).tolist()):
            rendered = [faces.render(person, faces.view(x), x, dense=True) for x in shots]
            images, points = (
                torch.stack(x).to(model.descriptor.mean.device) for x in zip(*rendered, strict=True)
            )
            assert self.landmarker is not None
            rows.append(model(images, *self.landmarker(images, points)).flatten(1))
        return torch.stack(rows)

    @torch.no_grad()
    @use_full_precision()
    def find_nuisance(self, indices: Tensor, model: Model) -> Tensor:
        """Returns the `(D, K)` main directions in which conditions move the features' mean."""
        shifts, means = [], []
        conditions = self._sample_conditions(
            model.eval(), indices, 0, _MAX_NUISANCE_CONDITION_COUNT
        )
        for sample, features in conditions:
            means.append(self._compute_features(model, sample).mean(0))
            shifts.append(features.mean(0) - means[-1])
        count = max(len(shifts) // _CONDITIONS_PER_DIRECTION, 1)
        directions = [compute_pca(F.normalize(torch.stack(shifts)), count)[0]]
        if self.landmarker is not None:  # rendering adds the effects of pose and light in 3D
            rendered = self._compute_rendered_features(model, max(len(shifts) // 10, 2))
            residuals = (rendered - rendered.mean(1, keepdim=True)).flatten(0, 1)
            directions.append(compute_pca(residuals, max(count // 4, 1))[0])
            offset = rendered.mean((0, 1)) - torch.stack(means).mean(0)
            self._rendered_offset = F.normalize(offset, dim=0)[:, None]
            directions.append(self._rendered_offset)
        return torch.linalg.qr(torch.cat(directions, 1)).Q

    def _sample_clean(self, model: Model, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a few of `indices` for each of a limited number of labels, and their features."""
        runs = group_indices_by_label(self.dataset.labels[indices].unique(return_inverse=True)[1])
        limit = max(_MIN_IMAGES_PER_LABEL, _TARGET_CLEAN_COUNT // len(runs))
        runs = runs[:: math.ceil(len(runs) / _MAX_CLEAN_LABEL_COUNT)]
        sample = indices[[position for run in runs for position in run[:limit]]]
        batches = sample.split(_IMAGES_PER_CONDITION)
        return sample, torch.cat([self._compute_features(model, batch) for batch in batches])

    @use_full_precision()
    def calibrate_model(self, model: Model, training: Tensor, held_out: Tensor) -> None:
        """Sets the calibration, given the indices of the head's images and of other labels'."""
        head, labels = model.eval().get_head(), self.dataset.labels

        def sample_groups(
            indices: Tensor, *settings: int
        ) -> tuple[LabelledRows, Iterator[LabelledRows]]:
            indices, features = self._sample_clean(model, indices)
            conditions = self._sample_conditions(model, indices, *settings)
            degraded = (LabelledRows(rows, labels[sample]) for sample, rows in conditions)
            return LabelledRows(features, labels[indices]), degraded

        clean, degraded = sample_groups(training, 0, _MAX_REFERENCE_CONDITION_COUNT)
        calibration = build_calibration(head, clean, list(degraded))
        if (offset := self._rendered_offset) is not None:
            # The head ignores this offset, and no condition shows how little correction it needs.
            calibration.components.sub_(offset @ (offset.T @ calibration.components))
        first_seed = _MAX_NUISANCE_CONDITION_COUNT  # conditions that the head has not seen
        clean, degraded = sample_groups(held_out, first_seed, _MAX_CALIBRATION_CONDITION_COUNT, 1)
        rate = fit_calibration(head, calibration, clean, degraded)
        self.progress.log_message(
            f"False accepts under the hardest simulated conditions: {rate:.1%}"
        )
        model.calibration = calibration
