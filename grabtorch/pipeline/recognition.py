"""Verification and identification of images with a saved model."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch.face.framing import count_grey_levels
from grabtorch.io.images import ImageSource, describe_source, load_image
from grabtorch.landmarks.finder import Face, FaceFinder
from grabtorch.models.calibration import compute_threshold, predict_matches
from grabtorch.pipeline.devices import get_default_device
from grabtorch.pipeline.gallery import Gallery, People
from grabtorch.pipeline.model import Model, load_model

_BATCH_SIZE = 64
_MIN_EYE_DISTANCE, _MIN_GREY_LEVEL_COUNT = 7, 6


class PoorImageError(ValueError):
    """An image has too little detail for a calibrated model to decide whom it shows."""


class Verdict(NamedTuple):
    same: bool
    score: float
    """Higher is more similar, and 0 is the default threshold."""


def _describe_defect(face: Face | None, self_score: float) -> str | None:
    """Returns why an image, whose score against itself is `self_score`, cannot be decided."""
    if face and (distance := face.eye_distance) < _MIN_EYE_DISTANCE:
        return f"its eyes are {distance:.1f} pixels apart, and must be at least {_MIN_EYE_DISTANCE}"
    if face and (count := count_grey_levels(face.photo, face.points)) < _MIN_GREY_LEVEL_COUNT:
        return f"its face has {count} grey levels, and needs at least {_MIN_GREY_LEVEL_COUNT}"
    if not self_score > 0:
        return (
            "blur, noise, shadow or occlusion leaves so little detail that it would not match "
            f"itself (score {self_score:.2f})"
        )
    return None


class Recognizer:
    """Verifies and identifies faces in image files or `(H, W)` tensors of any size.

    Args:
        model: A loaded model, a file from `grabtorch train`, or the name of a shipped one.
        finder: By default, a `FaceFinder` that selects the most central face. A model that was
            trained with no alignment takes whole images, and does not use it.

    Raises:
        ValueError: If `model` is not a valid model file.
    """

    def __init__(self, model: Model | str | Path = "faces", finder: FaceFinder | None = None):
        if not isinstance(model, Model):
            model = load_model(model).to(get_default_device())
        self.model = model
        self.finder = finder or FaceFinder(device=self.device)

    @property
    def device(self) -> torch.device:
        """The device of the model."""
        return self.model.descriptor.mean.device

    @property
    def embedding_length(self) -> int:
        """`K`, the number of values in an embedding."""
        return self._apply_head(torch.zeros(1, self.model.length, device=self.device)).shape[1]

    def _apply_head(self, features: Tensor) -> Tensor:
        return features if self.model.head is None else self.model.get_head().embed(features)

    @torch.no_grad()
    def _embed_batch(
        self, images: Tensor, points: Tensor | None = None, confidence: Tensor | None = None
    ) -> Tensor:
        return self._apply_head(self.model(images.to(self.device), points, confidence))

    def _reject_poor_images(
        self, embeddings: Tensor, sources: Sequence[ImageSource], faces: Sequence[Face | None]
    ) -> Iterator[Tensor | ValueError]:
        if self.model.calibration is None:
            yield from embeddings
            return
        scores = self.compare(embeddings, embeddings).tolist()
        for embedding, source, face, score in zip(embeddings, sources, faces, scores, strict=True):
            if defect := _describe_defect(face, score):
                yield PoorImageError(f"{describe_source(source)} cannot be recognized: {defect}")
            else:
                yield embedding

    def _embed_faces(self, faces: Sequence[Face]) -> Tensor:
        images = torch.stack([face.photo for face in faces])
        points = torch.stack([face.points for face in faces]).to(self.device)
        return self._embed_batch(images, points, torch.tensor([face.confidence for face in faces]))

    def _embed_whole_image(self, source: ImageSource) -> Tensor | ValueError:
        try:
            embeddings = self._embed_batch(load_image(source)[None])
        except ValueError as error:
            return error
        return next(self._reject_poor_images(embeddings, [source], [None]))

    def embed_all(
        self, photos: Sequence[ImageSource], landmarks: Tensor | None = None
    ) -> Iterator[Tensor | ValueError]:
        """Embeds many images, in batches.

        Args:
            photos: N files or `(H, W)` tensors.
            landmarks: `(N, 68, 2)` known points, as from `read_points`.

        Yields:
            Each image's result of `embed` in order, or the error that it would raise.
        """
        if self.model.method.get_point_count() == 0:
            yield from map(self._embed_whole_image, photos)
            return
        results = zip(photos, self.finder.find_all(photos, landmarks), strict=True)
        while batch := list(islice(results, _BATCH_SIZE)):
            rows: Iterator[Tensor | ValueError] = iter(())
            if found := [(source, face) for source, face in batch if isinstance(face, Face)]:
                sources, faces = zip(*found, strict=True)
                rows = self._reject_poor_images(self._embed_faces(faces), sources, faces)
            yield from (next(rows) if isinstance(face, Face) else face for _, face in batch)

    def embed(self, photo: ImageSource, landmarks: Tensor | None = None) -> Tensor:
        """Embeds one image.

        Args:
            photo: A file or an `(H, W)` tensor.
            landmarks: `(68, 2)` known points, NaN where unknown.

        Returns:
            The `(K,)` embedding, or the features if the model has no head.

        Raises:
            ValueError: If the image cannot be read; `NoFaceError` if it has no face;
                `PoorImageError` if the model is calibrated and the image cannot be decided.
        """
        (result,) = self.embed_all([photo], None if landmarks is None else landmarks[None])
        if isinstance(result, ValueError):
            raise result
        return result

    @torch.no_grad()
    def compare(self, first: Tensor, second: Tensor) -> Tensor:
        """Scores embeddings.

        Args:
            first: `(..., K)`.
            second: `(..., K)`, broadcast against `first`.

        Returns:
            `(...)` scores, with at least one dimension. 0 is the default threshold.
        """
        return self.model.get_head().log_odds(*torch.atleast_2d(first, second))

    def compute_threshold(self, false_accept_rate: float) -> float:
        """Selects an operating point.

        Args:
            false_accept_rate: The rate at which impostor pairs may match, under the hardest
                conditions that the model was calibrated on. The default threshold's is 0.01.

        Returns:
            The score that a match must exceed.

        Raises:
            ValueError: If the rate is not between 0 and 1, or the model has no calibration.
        """
        return compute_threshold(self.model.get_head(), false_accept_rate)

    def verify(
        self,
        first: ImageSource,
        second: ImageSource,
        landmarks: Tensor | None = None,
        *,
        threshold: float | None = None,
        false_accept_rate: float | None = None,
    ) -> Verdict:
        """Decides whether two images show the same person.

        Args:
            first: A file or an `(H, W)` tensor.
            second: Another.
            landmarks: `(2, 68, 2)` known points, as from `read_points`.
            threshold: The score that a match must exceed. None is 0.
            false_accept_rate: Sets `threshold`, as `compute_threshold` does.

        Returns:
            The named tuple `(same, score)`.

        Raises:
            ValueError: If the model has no head, if both `threshold` and `false_accept_rate` are
                set, or as `embed` does.
        """
        self.model.get_head()
        if false_accept_rate is not None:
            if threshold is not None:
                raise ValueError("set either threshold or false_accept_rate, not both")
            threshold = self.compute_threshold(false_accept_rate)
        points = (None, None) if landmarks is None else landmarks
        score = self.compare(*map(self.embed, (first, second), points))
        return Verdict(bool(predict_matches(score, threshold or 0.0)), float(score))

    def enrol(
        self,
        folder: People,
        landmarks: Tensor | None = None,
        *,
        false_accept_rate: float | None = None,
    ) -> Gallery:
        """Builds a gallery for identification.

        Args:
            folder: A directory with a subdirectory, or one image, named after each person; or a
                mapping from each name to files or arrays.
            landmarks: `(N, 68, 2)` known points of all images, in order. A directory's are sorted.
            false_accept_rate: As for `Gallery`.

        Returns:
            A gallery, whose `failures` lists the images that could not be enrolled.

        Raises:
            ValueError: If the model has no head, or no image can be enrolled.
            FileNotFoundError: If `folder` is a path, but not a directory with images.
        """
        return Gallery(self, folder, landmarks, false_accept_rate=false_accept_rate)
