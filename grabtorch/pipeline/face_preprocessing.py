"""The optional face stage: detection and landmarks, as a config or a command line specifies."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from grabtorch.data.dataset import Dataset, FaceAnnotations
from grabtorch.face.framing import frame_face
from grabtorch.face.points import FACE_POINTS, LANDMARKS, scatter_to_landmarks
from grabtorch.geometry.transforms import transform_points
from grabtorch.io.point_files import read_own_points
from grabtorch.landmarks.finder import Face, FaceFinder, NoFaceError
from grabtorch.landmarks.given_points import measure_fit_error
from grabtorch.pipeline.config.schema import Faces
from grabtorch.pipeline.devices import get_default_device
from grabtorch.pipeline.progress import Progress


def build_finder(faces: Faces) -> FaceFinder:
    landmarker = faces.landmarker or "landmarks"
    return FaceFinder(faces.detect or "central", faces.detector, landmarker, get_default_device())


def read_given_points(faces: Faces, files: Sequence[Path]) -> Tensor | None:
    """Returns the user's `(N, 68, 2)` landmarks for `files`, NaN where there are none."""
    if faces.landmarks is None:
        return None
    paths = [Path(os.path.abspath(file)).as_posix() for file in files]
    rows = {path: row for row, path in enumerate(dict.fromkeys(paths))}
    get_finder = cache(lambda: build_finder(faces))  # loaded only if two files share a name
    points = read_own_points(
        Path(faces.landmarks), list(rows), lambda *x: measure_fit_error(get_finder().landmarker, *x)
    )
    return points[[rows[path] for path in paths]]


def _frame_channels(image: Tensor, face: Face) -> Face:
    """Returns `face` with a `(3, 250, 250)` frame of the colour `image` that it was found in."""
    landmarks = face.landmarks
    frames, (matrix, *_) = zip(*(frame_face(x, landmarks) for x in image), strict=True)
    return face._replace(photo=torch.stack(frames), points=transform_points(matrix, landmarks))


def add_face_points(
    dataset: Dataset, faces: Faces, point_count: int, progress: Progress
) -> Dataset:
    """Returns `dataset` with `point_count` (0, 10 or 68) points or more on every image.

    An image whose landmarks are fitted is replaced by its framed face.
    """
    if point_count == 0:
        return replace(dataset, faces=FaceAnnotations(yaws=dataset.faces.yaws))
    if dataset.directory is None:  # rendered faces have exact landmarks
        return dataset
    files, known = [dataset.directory / name for name in dataset.names], dataset.points
    given = None if known is None else scatter_to_landmarks(known, FACE_POINTS)
    sources = [] if known is None else [dataset.faces.outside_data]
    if faces.landmarks:
        known, given, sources = None, read_given_points(faces, files), ["your landmarks"]
    points, indices_to_fit = torch.empty(len(files), len(LANDMARKS), 2), list(range(len(files)))
    if known is not None and point_count <= len(FACE_POINTS):
        points, indices_to_fit = known.clone(), (~dataset.annotated).nonzero()[:, 0].tolist()
    if not indices_to_fit:
        return dataset

    crop_finder = build_finder(replace(faces, detect="none"))
    # The few images that Dantone's file lacks do not justify downloading the detector.
    finder = build_finder(faces) if known is None else crop_finder
    given_to_fit = None if given is None else given[indices_to_fit]
    results = finder.find_all([files[index] for index in indices_to_fit], given_to_fit)
    results = progress.track_items(results, "Finding faces", len(indices_to_fit))
    images, confidence, undetected_names = list(dataset.images), torch.ones(len(files)), []
    for index, face in zip(indices_to_fit, results, strict=True):
        if isinstance(face, NoFaceError):
            progress.log_message(f"No face found in {files[index]}: it is treated as a face crop.")
            undetected_names.append(dataset.names[index])
            face = crop_finder(files[index])._replace(confidence=0.0)
        if isinstance(face, ValueError):
            raise face
        if dataset.colour:
            face = _frame_channels(dataset[index][0], face)
        images[index], confidence[index] = face.photo, face.confidence
        points[index] = face.points[: points.shape[1]]

    count = len(files) if given is None else int((~given.isfinite().flatten(1).any(1)).sum())
    if count and finder.detect != "none":
        sources.append("the YuNet detector")
    sources.append(f"a landmark model trained on {finder.landmarker.trained_on}")
    annotations = FaceAnnotations(points, "; ".join(sources), confidence, undetected_names, count)
    return replace(dataset, images=images, faces=annotations)
