"""Assigns each row of a landmark file to its own image.

A row's name is relative to a directory that the file does not record, so `1.jpg` matches both
`gallery/1.jpg` and `probe/1.jpg`. Such files compete for the row even if only one was requested.
"""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from torch import Tensor

from grabtorch.io.delimited import NameIndex, split_path
from grabtorch.io.image_search import is_image_name

FitError = Callable[[Path, Tensor], float]
"""Returns how far `(68, 2)` landmarks are from the face in an image file."""

_MAX_FIT_COUNT, _MAX_SAMPLE_SIZE = 512, 8
_MAX_ERROR_RATIO = 0.7  # of the lowest fit error to the next


def match_rows(
    names: Sequence[str], image_names: Sequence[str]
) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    """Returns the indices of the images that each row matches: by whole path, and by its end.

    Of several rows that match an image, only that with the most path components in common does.
    """
    index, rows_by_image = NameIndex(image_names), defaultdict(list)
    for row, name in enumerate(names):
        for image in index.find_indices(name):
            length, image_length = len(split_path(name)), len(split_path(image_names[image]))
            rows_by_image[image].append((min(length, image_length), -length, row))
    whole, partial = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for image, rows in rows_by_image.items():
        *others, best = sorted(rows)
        if others and others[-1][:2] == best[:2]:
            raise ValueError(f"{names[best[2]]} is listed twice")
        is_partial = best[0] < len(split_path(image_names[image]))
        (partial if is_partial else whole)[best[2]].append(image)
    return whole, partial


def _list_directory(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except OSError:
        return []


def _find_named_files(roots: Iterable[Path], names: Sequence[str]) -> list[dict[Path, Path]]:
    """Returns, for each name, the images that have it relative to a root, each with its root."""
    rows = {split_path(name): row for row, name in enumerate(names)}
    prefixes = {parts[:stop] for parts in rows for stop in range(1, len(parts))}

    def scan_directory(directory: Path, prefix: tuple[str, ...]) -> Iterator[tuple[int, Path]]:
        for entry in _list_directory(directory):
            parts = prefix + split_path(entry.name)
            if parts in prefixes:
                yield from scan_directory(Path(entry), parts)
            elif is_image_name(entry.name):
                keys = (parts, prefix + split_path(entry.name.rpartition(".")[0]))
                yield from ((rows[key], Path(entry)) for key in keys if key in rows)

    files: list[dict[Path, Path]] = [{} for _ in names]
    for root in roots:
        for row, file in scan_directory(root, ()):
            files[row][file] = root
    return files


def find_own_files(
    names: Sequence[str],
    points: Tensor,
    matches: dict[int, list[Path]],
    directory: Path,
    prefer_directory: bool,
    measure_error: FitError | None,
) -> dict[int, Path]:
    """Returns the image that each row of `matches` describes, which may be none of its matches.

    Among the files of a row's name, it is that whose root holds the most rows; then that in
    `directory`, if `prefer_directory`; then that which `points` clearly fit best.

    Args:
        names: The image name of every row.
        points: `(N, 68, 2)` landmarks of every row.
        matches: The absolute paths of the requested images that end in a row's name, by row.
        directory: That of the landmark file. It, its subdirectories, and the parent and siblings
            of each match's root are searched for other files with the same names.
        prefer_directory: Whether names are likely to be relative to `directory`.
        measure_error: None to raise where only `points` could decide.
    """
    requested = {
        row: {file: file.parents[len(split_path(names[row])) - 1] for file in files}
        for row, files in matches.items()
    }
    roots = {root for files in requested.values() for root in files.values()}
    parents = {directory, *(root.parent for root in roots - {directory})}
    roots |= parents | {Path(x) for p in parents for x in _list_directory(p) if x.is_dir()}
    files_by_row = _find_named_files(roots, names)
    row_counts = Counter(root for files in files_by_row for root in set(files.values()))
    own_files, undecided = {}, defaultdict(list)
    for row in matches:
        files = files_by_row[row] | requested[row]
        ranks = {
            file: (
                row_counts[root],
                prefer_directory and root == directory,
                file.name in names[row],
            )
            for file, root in files.items()
        }
        top_rank = max(ranks.values())
        best = sorted(file for file, rank in ranks.items() if rank == top_rank)
        if points[row].isnan().all() or all(is_same_image(best[0], file) for file in best[1:]):
            own_files[row] = best[0]
        else:
            undecided[tuple((files[file], file.suffix) for file in best)].append((row, best))
    for group in undecided.values():
        index = _select_best_fit(group, points, measure_error)
        if index is None:
            row, best = group[0]
            raise ValueError(
                f"{names[row]} is ambiguous: it could be {best[0]} or {best[1]}. Write more of "
                "each image's path, or move the landmarks into the directory of their images"
            )
        own_files |= {row: best[index] for row, best in group}
    return own_files


def is_same_image(first: Path, second: Path) -> bool:
    return first == second or filecmp.cmp(first, second, shallow=False)


def _select_best_fit(
    group: list[tuple[int, list[Path]]], points: Tensor, measure_error: FitError | None
) -> int | None:
    """Returns the index, in each row's list of files, of those that `points` clearly fit best."""
    sample = group[: min(_MAX_FIT_COUNT // len(group[0][1]), _MAX_SAMPLE_SIZE)]
    if measure_error is None or not sample:
        return None
    columns = list(zip(*(files for _, files in sample), strict=True))
    errors = [
        sum(map(measure_error, files, (points[row] for row, _ in sample))) for files in columns
    ]
    best = errors.index(min(errors))
    for files, error in zip(columns, errors, strict=True):
        is_close = errors[best] >= _MAX_ERROR_RATIO * error
        if is_close and not all(map(is_same_image, files, columns[best])):
            return None
    return best
