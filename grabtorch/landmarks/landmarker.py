"""Landmark fitting with a confidence, from the agreement of two fitters."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, TensorLike, to_floats, to_images, to_tensor
from grabtorch._core.modules import FullPrecisionModule
from grabtorch.face.points import FACE_POINTS, compute_point_errors
from grabtorch.io.weights import load_weights, save_weights
from grabtorch.landmarks.aam import AAM
from grabtorch.landmarks.regression import Cascade
from grabtorch.landmarks.shape_model import ShapeModel

_HALF_CONFIDENCE_ERROR = 0.12  # in eye distances


class Fitter(Protocol):
    """A module that refines landmarks."""

    shape: ShapeModel

    def __call__(self, images: Tensor, shapes: Tensor, /) -> Tensor:
        """Returns refined `(B, V, 2)` landmarks, given `(B, H, W)` images and initial `shapes`."""


class Fit(NamedTuple):
    """The result of a `Landmarker`.

    Attributes:
        landmarks: `(B, 68, 2)` `LANDMARKS`.
        confidence: `(B,)`, from 0 to 1. It ranks fits, and is not a probability.
    """

    landmarks: Tensor
    confidence: Tensor


class Landmarker(FullPrecisionModule):
    """Fits landmarks with one fitter, and estimates their confidence with another.

    The confidence is $1 / (1 + (d / 0.12)^2)$, where $d$ is the mean distance, in eye distances, by
    which `verifier` moves the `FACE_POINTS` of `fitter`. Its displacement grows with their error.

    Args:
        fitter: Computes the landmarks; a `Cascade` in a stored model.
        verifier: Is initialized from those landmarks; an `AAM` in a stored model.
        trained_on: A description of the training data.
    """

    def __init__(self, fitter: Fitter, verifier: Fitter, trained_on: str = "") -> None:
        super().__init__()
        # The attribute names are the prefixes of the stored state-dict keys.
        self.cascade, self.aam, self.trained_on = fitter, verifier, trained_on

    @torch.no_grad()
    def forward(self, photos: ImageLike, rough: TensorLike) -> Fit:
        """Fits the landmarks of one face in each image.

        Args:
            photos: `(B, H, W)` images in which the eyes are about 20 to 60 pixels apart.
            rough: `(B, 68, 2)` initial landmarks, of which all but two may be NaN.

        Returns:
            The landmarks and their confidence.
        """
        mean = self.cascade.shape.mean
        photos = to_images(to_tensor(photos, "photos", mean.device))
        rough = to_floats(rough, "rough", mean.device).to(mean.dtype)
        with torch.autocast(photos.device.type, enabled=False):
            landmarks = self.cascade(photos, self.cascade.shape.align_mean_shape(rough))
            refitted = self.aam(photos, landmarks)
        errors = compute_point_errors(refitted, landmarks[:, : len(FACE_POINTS)])
        return Fit(landmarks, (1 / (1 + (errors / _HALF_CONFIDENCE_ERROR).square())).nan_to_num())

    def save(self, path: str | Path) -> None:
        """Writes the weights to `path`. `load_landmarker` reads those of a cascade and an AAM."""
        save_weights(path, self.state_dict(), {"trained_on": self.trained_on}, compact=True)


def load_landmarker(name: str | Path = "landmarks") -> Landmarker:
    """Loads a landmark model.

    Args:
        name: A file from `grabtorch train-landmarks`, or the name of the shipped model.

    Returns:
        A module from `(B, H, W)` images and `(B, 68, 2)` initial landmarks to `(B, 68, 2)`
            `landmarks` and `(B,)` `confidence`.

    Raises:
        FileNotFoundError: If `name` is neither a file nor a shipped model.
        ValueError: If the file is not a landmark model, or has a newer format version.
    """

    def build_landmarker(metadata: dict[str, Any], state: dict[str, Tensor]) -> Landmarker:
        landmarker = Landmarker(Cascade(), AAM(), metadata["trained_on"])
        landmarker.load_state_dict(state)
        return landmarker.eval()

    return load_weights(name, "landmark model", build_landmarker)
