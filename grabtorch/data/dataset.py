"""A data set of labelled images, its cross-validation splits, and optional face annotations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch._core.text import escape_text
from grabtorch.data.pairs import Pairs
from grabtorch.io.images import ImageSource, load_colour_image, load_image

_PROTOCOL_NAMES = {
    "pairs": "image-restricted",
    "people": "unrestricted",
    "none": "unsupervised",
    "unfitted": "with nothing fitted to it",
}


class Splits(NamedTuple):
    description: str
    development: tuple[Pairs, ...]
    """Two sets of pairs for selecting hyperparameters; or none, for nested cross-validation."""
    folds: list[Pairs]
    """The folds that results are reported on: LFW's View 2."""
    fold_indices: Tensor
    """(N,): the fold of each image's label, or -1."""
    name: str = ""
    development_name: str = "development pairs of other people than those of the folds"
    separation: str = ""
    """If folds may share labels, what separates a training set from its test fold."""


class FaceAnnotations(NamedTuple):
    points: Tensor | None = None
    """(N, 10, 2) `FACE_POINTS` or (N, 68, 2) `LANDMARKS`, NaN for an image that has none."""
    outside_data: str = "none"
    """The origin of the points, for the protocol."""
    confidence: Tensor | None = None
    """(N,), if landmarks were fitted."""
    undetected_names: Sequence[str] = ()
    unannotated_count: int = 0
    yaws: Tensor | None = None
    """(N,) true yaw angles in degrees."""


class TrainingSet(NamedTuple):
    """All that a fit may use."""

    pairs: Pairs | None
    """None for identification."""
    labels: Tensor
    """(N,): the label of each image that the unrestricted protocol allows, and -1 elsewhere."""
    last_fold_size: int = 0
    """How many of the pairs, at their end, make up one fold."""

    def reindex(self) -> tuple[Tensor, Pairs | None]:
        """Returns the indices of the training images, and any pairs as indices into those."""
        return self.pairs.reindex() if self.pairs else ((self.labels >= 0).nonzero()[:, 0], None)


@dataclass(frozen=True)
class Dataset(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Labelled images. An item is an image, `(H, W)` or with `colour` `(3, H, W)`, and a label."""

    identifier: str
    """Stored with a model. It detects overlap only for LFW, and for files without fingerprints."""
    title: str
    names: list[str]
    images: Sequence[ImageSource]
    labels: Tensor
    splits: Splits
    faces: FaceAnnotations = field(default_factory=FaceAnnotations)
    directory: Path | None = None
    """What `names` are relative to."""
    image_size: tuple[int, int] | None = None
    """The (H, W) that every image must have."""
    has_identities: bool = True
    """If false, images with different `labels` may show one person."""
    colour: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = (load_colour_image if self.colour else load_image)(self.images[index])
        if self.image_size not in (None, image.shape[-2:]):
            raise ValueError(
                f"{self.title} needs images of (H, W) = {self.image_size}, "
                f"got {tuple(image.shape[-2:])} for {escape_text(self.names[index])}"
            )
        return image, int(self.labels[index])

    def read(self, indices: Sequence[int]) -> Tensor:
        """Returns the stacked images, which must have equal sizes."""
        return torch.stack([self[index][0] for index in indices])

    def select(self, indices: Tensor) -> "Dataset":
        """Returns the images at `indices`, with consecutive labels and without pairs."""
        labels, positions = self.labels[indices].unique(return_inverse=True)[1], indices.tolist()
        faces = (x[indices] if isinstance(x, Tensor) else x for x in self.faces)
        return replace(
            self,
            names=[self.names[index] for index in positions],
            images=[self.images[index] for index in positions],
            labels=labels,
            splits=Splits("no folds", (), [], torch.full_like(labels, -1)),
            faces=FaceAnnotations._make(faces),
        )

    @property
    def development(self) -> tuple[Pairs, ...]:
        return self.splits.development

    @property
    def folds(self) -> list[Pairs]:
        return self.splits.folds

    @property
    def points(self) -> Tensor | None:
        return self.faces.points

    @property
    def annotated(self) -> Tensor:
        """(N,) bool: which images have points."""
        if self.points is None:
            return torch.zeros(len(self), dtype=torch.bool)
        return self.points.isfinite().flatten(1).all(1)

    def protocol(self, labels: str = "pairs") -> str:
        """Describes an evaluation whose fit reads `labels`, by the names of LFW's categories."""
        parts = [f"{self.title} {self.splits.name}".rstrip(), _PROTOCOL_NAMES[labels]]
        if labels in ("pairs", "people"):
            has_outside_data = self.faces.outside_data != "none"
            parts.append("label-free outside data" if has_outside_data else "no outside data")
        elif labels == "unfitted" and self.identifier == "lfw":
            parts.insert(1, "unrestricted, labeled outside data")
        description = ", ".join([*parts, self.splits.description])
        has_separation = self.splits.separation and labels != "unfitted"
        return f"{description}; {self.splits.separation}" if has_separation else description

    def get_training_set(self, test_folds: Collection[int] = ()) -> TrainingSet:
        """Returns the pairs and labels that a fit may use if it is tested on `test_folds`."""
        if self.splits.separation:
            return self._exclude_test_labels(test_folds)
        training_folds = [index for index in range(len(self.folds)) if index not in test_folds]
        pairs = Pairs.join([self.folds[index] for index in training_folds])
        is_allowed = torch.isin(self.splits.fold_indices, torch.tensor(training_folds))
        for index in test_folds:  # a file may put a label in two folds
            is_allowed &= ~torch.isin(self.labels, self.labels[self.folds[index].photos])
        labels = self.labels.where(is_allowed, -1)
        return TrainingSet(pairs, labels, len(self.folds[training_folds[-1]]))

    def _exclude_test_labels(self, test_folds: Collection[int]) -> TrainingSet:
        labels, pairs = self.labels, Pairs.join(self.folds)
        for index in test_folds:
            labels = labels.masked_fill(torch.isin(labels, labels[self.folds[index].photos]), -1)
        pairs = pairs[(labels[pairs.photos] >= 0).all(1)]
        # In label order, so that the parts of `Pairs.split` share few labels.
        pairs = pairs[labels[pairs.photos].amax(1).argsort(stable=True)]
        return TrainingSet(pairs, labels, -(-len(pairs) // len(self.folds)))
