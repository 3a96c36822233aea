"""Face detection, framing and landmark fitting for images of any size."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.batching import map_batches
from grabtorch._core.validation import check_choice
from grabtorch.detection.base import Detector
from grabtorch.detection.rules import DetectionRule
from grabtorch.face.framing import frame_face, locate_face
from grabtorch.face.points import FIVE_POINTS, mean_shape, scatter_to_landmarks
from grabtorch.geometry.transforms import fit_similarity, invert_affine, transform_points
from grabtorch.io.images import ImageSource, describe_source, load_image
from grabtorch.landmarks.given_points import check_given_points
from grabtorch.landmarks.landmarker import Landmarker, load_landmarker

_BATCH_SIZE = 32
_MIN_EYE_DISTANCE = 2
# Common face crops: eye distance, and the eyes' height above the centre, as fractions of the side.
_CROP_LAYOUTS = ((0.38, 0.12), (0.36, 0.0), (0.26, 0.07), (0.17, 0.05))

_Candidate = tuple[Tensor, Tensor, Tensor]
"""A frame, the matrix from the image to it, and initial landmarks in the image."""


class NoFaceError(ValueError):
    """The detector found no face in an image."""


class Face(NamedTuple):
    """One face, as `FaceFinder` returns it.

    Attributes:
        photo: The `(250, 250)` uint8 frame: the face, cropped as in LFW, with low contrast
            stretched.
        points: `(68, 2)` `LANDMARKS` in the frame.
        matrix: `(2, 3)`, from image to frame coordinates.
        confidence: From 0 to 1; 1 if landmarks were given.
        start: The `(68, 2)` initial landmarks of the fit in the frame, NaN where unknown.
    """

    photo: Tensor
    points: Tensor
    matrix: Tensor
    confidence: float
    start: Tensor

    @property
    def landmarks(self) -> Tensor:
        """`(68, 2)` `LANDMARKS` in the original image."""
        return transform_points(invert_affine(self.matrix), self.points)

    @property
    def eye_distance(self) -> float:
        """The face's size in the original image: its eye distance in pixels if it were frontal."""
        return locate_face(self.landmarks)[1]


def _check_units(image: Tensor, known: Tensor | None, name: str) -> None:
    """Rejects invalid pixels, and coordinates in other units, which would give a bad fit."""
    if image.is_floating_point() and not torch.stack(image.aminmax()).isfinite().all():
        raise ValueError(f"{name} has a NaN or infinite pixel")
    if known is None:
        return
    matrix = fit_similarity(mean_shape(), known)
    is_inside = ((matrix[:, 2] >= 0) & (matrix[:, 2] < torch.tensor(image.shape).flip(0))).all()
    if not (is_inside and _MIN_EYE_DISTANCE <= matrix[:, 0].norm() <= max(image.shape)):
        raise ValueError(f"the landmarks of {name} must be in pixels, with the eyes in the image")


class FaceFinder:
    """Selects one face in each image, and fits its landmarks.

    Args:
        detect: The selection rule. `"central"` minimizes the distance to the image centre divided
            by the box size, `"largest"` maximizes the box area, and `"surest"` the detection
            score. `"none"` skips detection, for images that are already face crops.
        detector: The `path` of a `FaceDetector`, which is loaded on first use; or a thread-safe
            callable from an `(H, W)` image to `Detections`.
        landmarker: The `name` for `load_landmarker`, or a `Landmarker`.
        device: The device that `landmarker` is moved to. Detection runs on the CPU.

    Raises:
        FileNotFoundError: If `landmarker` is neither a file nor a shipped model.
        ValueError: If `detect` is unknown, or the file is not a landmark model.

    Examples:
        >>> from grabtorch import RenderedFaces
        >>> image, points, _ = RenderedFaces(yaw=0, pitch=0, roll=0)[0]
        >>> face = FaceFinder(detect="none")(image)
        >>> bool((face.landmarks[:10] - points).norm(dim=1).mean() < 4)  # pixels
        True
    """

    def __init__(
        self,
        detect: DetectionRule = "central",
        detector: Detector | str | Path | None = None,
        landmarker: Landmarker | str | Path = "landmarks",
        device: torch.device | str = "cpu",
    ) -> None:
        check_choice("detect", detect, DetectionRule)
        if not isinstance(landmarker, Landmarker):
            landmarker = load_landmarker(landmarker)
        self.detect, self.landmarker = detect, landmarker.to(device)
        self._detector = self._detector_argument = detector
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Omits the lock, and a detector that was loaded on first use."""
        return self.__dict__ | {"_detector": self._detector_argument, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    @property
    def device(self) -> torch.device:
        """The device of `landmarker`."""
        return self.landmarker.cascade.shape.mean.device

    def __call__(self, photo: ImageSource, given: TensorLike | None = None) -> Face:
        """Finds the face in one image.

        Args:
            photo: A file, a PIL image, or a greyscale or RGB tensor or array.
            given: `(68, 2)` known landmarks, NaN elsewhere. They are kept, and replace detection.
                Left and right are as seen in the image, or anatomical on an upright face.

        Returns:
            The face, with its `landmarks` and `confidence`.

        Raises:
            NoFaceError: If no face is detected.
            ValueError: If the image is unreadable, or if `given` is not in pixels or does not
                form a face.
        """
        (face,) = self._fit_batch([photo], [given])
        if isinstance(face, ValueError):
            raise face
        return face

    def find_all(
        self, photos: Sequence[ImageSource], given: TensorLike | None = None
    ) -> Iterator[Face | ValueError]:
        """Finds the face in each image, in batches on several threads.

        Args:
            photos: `N` files or images, as in `__call__`.
            given: `(N, 68, 2)` known landmarks, NaN elsewhere, as from `read_points`.

        Yields:
            For each image in order, its face, or the error that `__call__` would raise.
        """

        def fit_batch(indices: Sequence[int]) -> list[Face | ValueError]:
            knowns = [None if given is None else given[i] for i in indices]
            return self._fit_batch([photos[i] for i in indices], knowns)

        for faces in map_batches(fit_batch, range(len(photos)), _BATCH_SIZE):
            yield from faces

    def _get_detector(self) -> Detector:
        with self._lock:
            if not callable(self._detector):
                from grabtorch.detection.yunet import FaceDetector  # loads OpenCV

                self._detector = FaceDetector(self._detector)
            return self._detector

    def _propose_shapes(self, image: Tensor) -> list[Tensor]:
        """Returns candidate initial landmarks, of which the most confident fit is kept."""
        if self.detect == "none":
            centre, side = torch.tensor(image.shape).flip(0) / 2, image.numel() ** 0.5
            return [
                centre + side * (eye_distance * mean_shape() - torch.tensor([0, eye_height]))
                for eye_distance, eye_height in _CROP_LAYOUTS
            ]
        detections = self._get_detector()(image)
        if not len(detections.scores):
            return []
        index = detections.select_face(self.detect, image.shape)
        return [scatter_to_landmarks(detections.points[index], FIVE_POINTS)]

    def _frame_candidates(
        self, source: ImageSource, known: Tensor | None
    ) -> list[_Candidate] | ValueError:
        name = describe_source(source)
        try:
            image = load_image(source)
            _check_units(image, known, name)
            if known is not None:
                known = check_given_points(self.landmarker, image, known, name)
        except ValueError as error:
            return error
        shapes = self._propose_shapes(image) if known is None else [known]
        candidates = [(*frame_face(image, shape), shape) for shape in shapes]
        return candidates or NoFaceError(f"no face found in {name}")

    def _fit_candidates(self, candidates: list[_Candidate]) -> Iterator[Face]:
        frames, matrices, shapes = map(torch.stack, zip(*candidates, strict=True))
        images, initial = frames.to(self.device), transform_points(matrices, shapes)
        fit = self.landmarker(images, initial.to(self.device))
        if self.detect == "none":  # the initial error is large, so a second pass helps
            fit = self.landmarker(images, fit.landmarks)
        points, confidences = fit.landmarks.cpu(), fit.confidence.tolist()
        # Not rows of `frames`, since each would keep the whole batch in memory.
        yield from map(Face, (x[0] for x in candidates), points, matrices, confidences, initial)

    def _fit_batch(
        self, sources: list[ImageSource], given: Sequence[TensorLike | None]
    ) -> list[Face | ValueError]:
        knowns = [None if x is None else to_floats(x, "given").float() for x in given]
        knowns = [x if x is not None and x.isfinite().any() else None for x in knowns]
        groups = list(map(self._frame_candidates, sources, knowns))
        candidates = [x for group in groups if isinstance(group, list) for x in group]
        faces = self._fit_candidates(candidates)  # lazy, so it does not run with no candidates
        results: list[Face | ValueError] = []
        for known, group in zip(knowns, groups, strict=True):
            if isinstance(group, ValueError):
                results.append(group)
                continue
            face = max((next(faces) for _ in group), key=lambda face: face.confidence)
            results.append(face if known is None else self._apply_known_points(face))
        return results

    def _apply_known_points(self, face: Face) -> Face:
        known, initial = face.start[None].to(self.device), face.points[None].to(self.device)
        points = self.landmarker.cascade.shape.complete_shapes(known, initial)
        return face._replace(points=points[0].cpu(), confidence=1.0)
