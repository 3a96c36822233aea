"""Landmarks in CSV and `.pts` files."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch.face.point_checks import convert_to_image_sides, find_shape_errors
from grabtorch.face.point_schemes import POINT_COUNTS, convert_to_landmarks
from grabtorch.face.points import LANDMARKS
from grabtorch.io.delimited import (
    is_counter,
    is_number,
    name_file_in_errors,
    normalize_title,
    parse_number,
    read_table,
    read_text,
    split_header,
    write_table,
)
from grabtorch.io.image_search import is_image_name
from grabtorch.io.point_columns import select_columns
from grabtorch.io.row_matching import FitError, find_own_files, is_same_image, match_rows
from grabtorch.io.versions import check_format_version

FORMAT_VERSION = 1
_COLUMNS = [f"{name}_{axis}" for name in LANDMARKS for axis in "xy"]
_PTS_POINT_COUNT = re.compile(r"n_points\s*:\s*(\d{1,9})\s*", re.IGNORECASE)
_MIN_NUMBER_COUNT = 4  # in a row of data: two points
_MAX_SAMPLE_SIZE = 1000


class _Table(NamedTuple):
    names: list[str]
    points: Tensor
    source_locations: list[str]
    is_named: bool = True
    """Whether `points` are `LANDMARKS`, and not in the order of a scheme."""
    is_exported: bool = False
    """Whether `write_points` wrote it, with names that are not relative to its own directory."""
    errors: Mapping[int, ValueError] = {}
    """The rows whose `.pts` file is invalid, which matters only if their image is requested."""


def write_points(path: Path, faces: Iterable[tuple[str, float, Tensor | None]]) -> None:
    """Writes a CSV row for each image name, confidence and `(68, 2)` landmarks or None."""

    def generate_rows() -> Iterator[Sequence[object]]:
        yield ["image", "confidence", *_COLUMNS, "format_version"]
        for name, confidence, points in faces:
            cells: Sequence[float | None] = [None] * len(_COLUMNS)
            if points is not None:
                cells = points.double().round(decimals=2).flatten().tolist()
            yield [name, round(confidence, 4), *cells, FORMAT_VERSION]

    write_table(path, generate_rows())


def read_points(path: str | Path, photos: Sequence[str]) -> Tensor:
    """Reads the landmarks of images from a CSV file or from `.pts` files.

    Args:
        path: A CSV file with a row for each image, a `.pts` file, or a directory of `.pts` files
            named as their images, whose coordinates start at 1. Points have names from
            `LANDMARKS`, or are 5, 10, 68 or 76 in a standard order. Left and right are all as seen
            in the image, or all anatomical.
        photos: The paths of `N` images. Rows for other images are ignored, including other files
            of the same name.

    Returns:
        `(N, 68, 2)` `LANDMARKS` in zero-based pixels, NaN where the file has no value.

    Raises:
        ValueError: If the file is malformed or has a newer format version, if an image's points do
            not form a face, or if the names are ambiguous, repeated or all absent from `photos`.
    """
    return read_own_points(Path(path).expanduser(), [str(photo) for photo in photos], None)


def read_own_points(
    path: Path, image_names: Sequence[str], measure_error: FitError | None
) -> Tensor:
    """As `read_points`, with `measure_error` to decide between files of the same name."""
    landmarks = torch.full((len(image_names), len(LANDMARKS), 2), torch.nan)
    if not image_names:
        return landmarks
    with name_file_in_errors(path):
        table = _read_pts(path) if path.is_dir() or _is_pts(path) else _read_csv(path)
        if _is_pts(path) and not path.is_dir():
            table = table._replace(names=[_get_pts_name(path, image_names)])
        whole, partial = match_rows(table.names, image_names)
        table = _convert_rows(table, [*whole, *partial])
        row_by_image = _assign_rows(path, table, image_names, whole, partial, measure_error)
        rows = list(row_by_image.values())
        for row, error in zip(rows, find_shape_errors(table.points[rows]), strict=True):
            if row in table.errors:
                raise table.errors[row]
            if error is not None:
                location, name = table.source_locations[row], table.names[row]
                raise ValueError(f"{location}: the landmarks of {name} {error}")
    landmarks[list(row_by_image)] = table.points[rows]
    return landmarks


def _convert_rows(table: _Table, rows: list[int]) -> _Table:
    """Returns `table` with `LANDMARKS` in `rows`. The order and the sides also follow a sample."""
    row_count = len(table.names)
    rows = sorted({*rows, *range(0, row_count, 1 + row_count // _MAX_SAMPLE_SIZE)})
    landmarks = torch.full((row_count, len(LANDMARKS), 2), torch.nan)
    points = table.points[rows]
    landmarks[rows] = convert_to_image_sides(
        points if table.is_named else convert_to_landmarks(points)
    )
    return table._replace(points=landmarks, is_named=True)


def _get_pts_name(path: Path, image_names: Sequence[str]) -> str:
    """Returns the name of a `.pts` file's image. A single image may have any name."""
    if len(image_names) > 1:
        return path.with_suffix("").as_posix()
    own_files = [x for x in path.parent.iterdir() if x.stem == path.stem and is_image_name(x.name)]
    image = Path(image_names[0])
    if own_files and image.is_file() and not any(is_same_image(x, image) for x in own_files):
        raise ValueError(f"{path} describes {own_files[0]}, not {image}")
    return image_names[0]


def _assign_rows(
    path: Path,
    table: _Table,
    image_names: Sequence[str],
    whole: dict[int, list[int]],
    partial: dict[int, list[int]],
    measure_error: FitError | None,
) -> dict[int, int]:
    """Returns the row of each image that has one, by the image's index."""
    names, files = table.names, [Path(os.path.abspath(name)) for name in image_names]
    if not whole and not partial:
        raise ValueError(f"no name, such as {names[0]}, matches an image, such as {image_names[0]}")
    on_disk = {
        row: [files[index] for index in indices]
        for row, indices in partial.items()
        if row not in whole and all(files[index].is_file() for index in indices)
    }
    row_by_image = {}
    for row, indices in (partial | whole).items():
        if row not in on_disk:
            if len(indices) > 1:
                first, second = (image_names[index] for index in indices[:2])
                raise ValueError(f"{names[row]} is ambiguous: it could be {first} or {second}")
            row_by_image[indices[0]] = row
    if not on_disk:
        return row_by_image
    directory = Path(os.path.abspath(path if path.is_dir() else path.parent))
    own_files = find_own_files(
        names, table.points, on_disk, directory, not table.is_exported, measure_error
    )
    for row, own_file in own_files.items():
        row_by_image |= {i: row for i in partial[row] if is_same_image(own_file, files[i])}
    if not row_by_image:
        raise ValueError(f"its row {names[row]} describes {own_file}, not {on_disk[row][0]}")
    return row_by_image


def _is_pts(path: Path) -> bool:
    return path.suffix.lower() == ".pts" and not path.name.startswith(".")


def _parse_numbers(cells: Sequence[str], source_location: str) -> list[float]:
    try:
        numbers = list(map(parse_number, cells))
    except ValueError as error:
        raise ValueError(f"{source_location}: {error}") from error
    if too_large := [number for number in numbers if abs(number) > 1e7]:
        raise ValueError(f"{source_location}: a value must be within ±1e7, got {too_large[0]:g}")
    return numbers


def _convert_to_points(rows: list[list[float]]) -> Tensor:
    points = torch.tensor(rows).unflatten(1, (-1, 2))
    is_missing = (points == 0).all(2) | points.isnan().any(2)  # MUCT stores occluded as (0, 0)
    return points.masked_fill(is_missing[..., None], torch.nan)


def _read_pts_file(path: Path) -> Tensor:
    """Returns `(1, 68, 2)` zero-based landmarks."""
    numbers, declared_count = [], None
    for line, text in enumerate(read_text(path).splitlines(), 1):
        cells = [cell.strip(",") for cell in text.replace(";", " ").split() if cell != ","]
        cells = cells[0].split(",") if len(cells) == 1 else cells  # otherwise a decimal comma
        if match := _PTS_POINT_COUNT.fullmatch(text.strip()):
            declared_count = int(match[1])
        elif cells and cells[0] and is_number(cells[0]):
            if len(cells) != 2:
                raise ValueError(f"{path}, line {line}: expected x and y, got {text!r:.80}")
            numbers += _parse_numbers(cells, f"{path}, line {line}")
    count = len(numbers) // 2
    if count not in POINT_COUNTS:
        raise ValueError(f"expected {POINT_COUNTS} lines of x and y, got {count}")
    if declared_count not in (None, count):
        raise ValueError(f"n_points is {declared_count}, but {count} lines have x and y")
    return convert_to_landmarks(_convert_to_points([numbers]) - 1)


def _read_pts(path: Path) -> _Table:
    is_directory = path.is_dir()
    files = (
        sorted(x for x in path.rglob("*") if _is_pts(x) and x.is_file()) if is_directory else [path]
    )
    if not files:
        raise ValueError("the directory has no .pts files")
    points, errors = torch.full((len(files), len(LANDMARKS), 2), torch.nan), {}
    for row, file in enumerate(files):
        try:
            with name_file_in_errors(file):
                points[row] = _read_pts_file(file)[0]
        except ValueError as error:
            errors[row] = error
    names = [(x.relative_to(path) if is_directory else x).with_suffix("").as_posix() for x in files]
    return _Table(names, points, [str(file) for file in files], errors=errors)


def _is_data_row(cells: list[str]) -> bool:
    has_numbers = sum(bool(cell) and is_number(cell) for cell in cells) >= _MIN_NUMBER_COUNT
    return any(map(is_image_name, cells)) or (has_numbers and not is_counter(cells[1:]))


def _read_csv(path: Path) -> _Table:
    (_, header), rows = split_header(read_table(path), _is_data_row)
    if not rows:
        raise ValueError("the file has a header and no rows")
    titles = list(map(normalize_title, header))
    if is_exported := "formatversion" in titles:
        cell = _get_cell(rows[0][1], titles.index("formatversion"))
        check_format_version(path, _parse_numbers([cell], "format_version")[0], FORMAT_VERSION)
    columns = select_columns(header, [cells for _, cells in rows])
    last_column = max(column or 0 for column in columns.coordinates)
    names, numbers, locations = [], [], [f"{path}, line {line}" for line, _ in rows]
    for location, (_, cells) in zip(locations, rows, strict=True):
        if len(cells) <= last_column and any(cells[2:]):
            raise ValueError(f"{location} has only {len(cells)} cells")
        numbers.append(_parse_numbers([_get_cell(cells, x) for x in columns.coordinates], location))
        names.append(_get_cell(cells, columns.image))
    return _Table(names, _convert_to_points(numbers), locations, columns.is_named, is_exported)


def _get_cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""
