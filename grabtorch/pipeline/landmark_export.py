"""`grabtorch landmarks`: images to a CSV file of their landmarks."""

import csv
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from grabtorch._core.text import escape_text
from grabtorch.face.points import LANDMARKS
from grabtorch.io.atomic import write_atomically
from grabtorch.io.images import find_images
from grabtorch.io.outputs import check_no_lost_rows, claim_output, has_content
from grabtorch.io.point_files import write_points
from grabtorch.landmarks.finder import Face
from grabtorch.pipeline.config.schema import Faces
from grabtorch.pipeline.face_preprocessing import build_finder, read_given_points
from grabtorch.pipeline.progress import Progress


def _read_exported_rows(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8") as stream:
        yield from filter(None, csv.reader(stream))


def _is_exported_table(path: Path) -> bool:
    columns = [f"{name}_{axis}" for name in LANDMARKS for axis in "xy"]
    return next(_read_exported_rows(path)) == ["image", "confidence", *columns, "format_version"]


def _read_names(path: Path, *, has_points: bool) -> set[str]:
    _, *rows = (row[:3] for row in _read_exported_rows(path))
    return {row[0] for row in rows if any(row[2:]) == has_points}


def write_landmark_csv(
    path: Path, output_path: Path, faces: Faces, progress: Progress
) -> tuple[int, list[str]]:
    """Returns the number of rows, and a message for each image whose row has no points."""
    if output_path.suffix.lower() != ".csv":
        raise ValueError(f"the output must be a .csv file, got {output_path}")
    directory, names = find_images(path)
    files, failures = [directory / name for name in names], []

    def iterate_rows() -> Iterator[tuple[str, float, Tensor | None]]:
        results = build_finder(faces).find_all(files, read_given_points(faces, files))
        results = progress.track_items(results, "Finding faces", len(names))
        for name, face in zip(names, results, strict=True):
            if isinstance(face, Face):
                yield name, face.confidence, face.landmarks
            else:
                failures.append(str(face))
                yield name, 0.0, None

    with (
        claim_output(output_path, "landmarks", _is_exported_table),
        write_atomically(output_path) as temporary_path,
    ):
        write_points(temporary_path, iterate_rows())
        if failures and has_content(output_path):
            if len(failures) == len(names):
                raise ValueError("\n".join(map(escape_text, failures)))
            stored_names = _read_names(output_path, has_points=True)
            failed_names = _read_names(temporary_path, has_points=False)
            check_no_lost_rows(output_path, stored_names, failed_names, failures)
    return len(names), failures
