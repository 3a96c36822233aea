"""The training and test splits of MUCT and LFW, and the training of a landmark model on them."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch._core.batching import map_batches
from grabtorch.data.lfw.dataset import ANNOTATION_FILE, load_lfw
from grabtorch.data.muct import load_muct
from grabtorch.data.pairs import Pairs
from grabtorch.face.framing import frame_face
from grabtorch.face.points import FACE_POINTS, scatter_to_landmarks
from grabtorch.geometry.transforms import transform_points
from grabtorch.io.images import read_image
from grabtorch.landmarks.aam import AAM
from grabtorch.landmarks.landmarker import Landmarker
from grabtorch.landmarks.training import pseudo_labels
from grabtorch.landmarks.training.augmentation import Examples
from grabtorch.landmarks.training.regression import train_cascade

_HOLD_OUT_PERIOD = 10  # every tenth MUCT person is held out


class AnnotatedImages(NamedTuple):
    files: list[Path]
    shapes: Tensor
    """`(N, 68, 2)`, NaN where a point is not annotated."""

    def select_rows(self, mask: Tensor) -> "AnnotatedImages":
        return AnnotatedImages(list(itertools.compress(self.files, mask)), self.shapes[mask])

    def load_examples(self) -> Examples:
        def frame_faces(indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
            return [frame_face(read_image(self.files[i]), self.shapes[i]) for i in indices]

        batches = map_batches(frame_faces, range(len(self.files)), 32)
        images, matrices = map(torch.stack, zip(*itertools.chain(*batches), strict=True))
        return Examples(images, transform_points(matrices, self.shapes))


def split_muct(directory: Path) -> tuple[AnnotatedImages, AnnotatedImages]:
    """Returns MUCT's training and test images, which share no person."""
    files, shapes, labels = load_muct(directory)
    images, is_test = AnnotatedImages(files, shapes), torch.tensor(labels) % _HOLD_OUT_PERIOD == 3
    return images.select_rows(~is_test), images.select_rows(is_test)


def split_lfw(directory: Path | None) -> tuple[AnnotatedImages, AnnotatedImages]:
    """Returns LFW's annotated images of people who are in no View 2 pair, and the pairs' images."""
    lfw = load_lfw(directory, all_photos=True)
    if lfw.points is None or lfw.directory is None:
        raise FileNotFoundError(f"training needs {ANNOTATION_FILE} beside LFW's pairs.txt")
    is_test = torch.zeros(len(lfw.names), dtype=torch.bool)
    is_test[Pairs.join(lfw.folds).photos] = True
    files = [lfw.directory / name for name in lfw.names]
    images = AnnotatedImages(files, scatter_to_landmarks(lfw.points, FACE_POINTS))
    is_training = lfw.annotated & ~torch.isin(lfw.labels, lfw.labels[is_test])
    return images.select_rows(is_training), images.select_rows(lfw.annotated & is_test)


def train_landmarker(
    muct: AnnotatedImages, lfw: AnnotatedImages, log_message: Callable[[str], None], seed: int = 0
) -> Landmarker:
    generator = torch.Generator().manual_seed(seed)
    log_message("Generating pseudo-labels for LFW with a model trained on MUCT")
    dense, sparse = pseudo_labels.impute_occluded_points(muct.load_examples()), lfw.load_examples()
    dense, sparse = pseudo_labels.generate_pseudo_labels(dense, sparse, generator, log_message)
    log_message("Training the AAM on MUCT")
    aam = AAM()
    aam.fit(*dense.append_flipped())
    log_message("Training the cascade on MUCT and LFW")
    cascade = train_cascade(dense.concatenate(sparse), generator, log_message)
    trained_on = (
        f"MUCT's landmarks on {len(muct.files):,} photos, and Dantone et al.'s points on "
        f"{len(lfw.files):,} LFW photos of people who are in no View 2 pair"
    )
    return Landmarker(cascade, aam, trained_on)
