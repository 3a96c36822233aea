"""LFW's lists of pairs and people: the official text files, or the same as CSV files."""

import os
from pathlib import Path

from grabtorch.data.pair_table import MissingImageError
from grabtorch.io.delimited import read_rows

Pair = tuple[str, str, bool]
"""Two relative image paths, and whether they show the same person."""

_VIEW_1_SPLITS = ("DevTrain", "DevTest")
_CSV_KINDS = ("match", "mismatch")
_OFFICIAL_LISTS = ("pairs.txt", *(f"pairs{x}.txt" for x in _VIEW_1_SPLITS))
_CSV_LISTS = ("pairs.csv", *(f"{kind}pairs{x}.csv" for kind in _CSV_KINDS for x in _VIEW_1_SPLITS))
VIEW_2_LISTS = (_OFFICIAL_LISTS[0], _CSV_LISTS[0])
PAIR_LISTS = (*_OFFICIAL_LISTS, *_CSV_LISTS)


def read_listed_people(path: Path) -> set[str]:
    """Returns the names in a list of pairs in LFW's format, and none for any other path."""
    try:
        rows = [_expand_row(fields) for _, fields in read_rows(path)] if path.is_file() else []
    except (OSError, ValueError):
        return set()
    pairs = [row for row in rows if row]
    # A user's row of two numbered images and a label has the form of a matched pair.
    has_names = any(not row[0].isdecimal() for row in pairs)
    is_lfw = has_names and 2 * len(pairs) > len(rows)
    return {name for row in pairs for name in row[::2]} if is_lfw else set()


def _select_lists(directory: Path) -> tuple[str, ...]:
    """Returns the file names of the more complete layout. Raises if one is missing."""
    invalid = {name for name in PAIR_LISTS if not read_listed_people(directory / name)}
    names = max(_OFFICIAL_LISTS, _CSV_LISTS, key=lambda x: len(set(x) - invalid) / len(x))
    if missing := [name for name in names if not (directory / name).is_file()]:
        raise FileNotFoundError(
            f"{directory} has a list of pairs in LFW's format, but this copy of LFW is incomplete: "
            f"add {', '.join(missing)}; or give no path, to download LFW. For your own images, "
            "write rows of two image paths and 1 or 0"
        )
    return names


def read_views(directory: Path, image_root: Path) -> list[list[Pair]]:
    """Returns View 1's training and test pairs, and then View 2's folds."""
    path = directory / _select_lists(directory)[0]
    if path.suffix == ".txt":
        splits = [_read_official(directory / f"pairs{x}.txt", image_root) for x in _VIEW_1_SPLITS]
        folds = _read_official(path, image_root)
    else:
        splits = [
            [_read_csv(directory / f"{kind}pairs{x}.csv", image_root) for kind in _CSV_KINDS]
            for x in _VIEW_1_SPLITS
        ]
        folds = _read_csv_folds(path, image_root)
    if len(folds) < 2:
        raise ValueError(f"{path} must have at least 2 folds, got {len(folds)}")
    return [[pair for part in split for pair in part] for split in splits] + folds


def read_people(directory: Path, folds: list[list[Pair]]) -> dict[str, int]:
    """Returns the fold index of each person in `folds`, and in `people.txt` if that exists."""
    fold_by_person: dict[str, int] = {}
    rows = read_rows(path) if (path := directory / "people.txt").is_file() else []
    if rows and "".join(rows[0][1]).isdecimal():  # LFW's starts with the number of folds
        fold_count = 0
        for _, fields in rows[1:]:
            if len(fields) == 1:  # a fold starts with its number of people
                fold_count += 1
            else:
                fold_by_person[fields[0]] = fold_count - 1
        if fold_count != len(folds):
            raise ValueError(f"{path} has {fold_count} folds, but the pairs have {len(folds)}")
    for index, pairs in enumerate(folds):
        fold_by_person |= {name.split("/")[0]: index for pair in pairs for name in pair[:2]}
    return fold_by_person


def _read_csv(path: Path, image_root: Path) -> list[Pair]:
    rows = read_rows(path)
    while rows and not (len(rows[0][1]) > 2 and rows[0][1][1].isdecimal()):  # a title or header
        del rows[0]
    return [_parse_pair(fields, image_root, f"{path}, line {line}") for line, fields in rows]


def _read_csv_folds(path: Path, image_root: Path) -> list[list[Pair]]:
    folds: list[list[Pair]] = []
    for pair in _read_csv(path, image_root):
        if not folds or (pair[2] and not folds[-1][-1][2]):  # a fold's matched pairs come first
            folds.append([])
        folds[-1].append(pair)
    if not all(2 * sum(pair[2] for pair in fold) == len(fold) == len(folds[0]) for fold in folds):
        raise ValueError(f"{path} must keep LFW's order: equal folds, each with matched half first")
    return folds


def _read_official(path: Path, image_root: Path) -> list[list[Pair]]:
    """Returns a pairs file's folds. Its header is `[FOLDS] N`, for N pairs of each kind a fold."""
    (line, header), *rows = read_rows(path) or [(1, [])]
    if len(header) not in (1, 2) or not all(f.isdecimal() and int(f) > 0 for f in header):
        raise ValueError(
            f"{path}, line {line}: expected the numbers of folds and pairs, such as '10 300', "
            f"got {' '.join(header)!r}"
        )
    fold_count, size = int(header[0]) if len(header) == 2 else 1, 2 * int(header[-1])
    pairs = [_parse_pair(fields, image_root, f"{path}, line {line}") for line, fields in rows]
    if len(pairs) != fold_count * size:
        raise ValueError(f"{path} has {len(pairs)} pairs, but its header gives {fold_count * size}")
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]


def _expand_row(fields: list[str]) -> list[str] | None:
    """Returns `NAME N NAME M` for a pair in either of LFW's forms, and None for any other row."""
    row = [*fields[:2], fields[0], fields[2]] if len(fields) == 3 else fields
    return row if len(row) == 4 and row[1].isdecimal() and row[3].isdecimal() else None


def _parse_pair(fields: list[str], image_root: Path, source_location: str) -> Pair:
    if (row := _expand_row(fields)) is None:
        raise ValueError(
            f"{source_location}: expected NAME N M or NAME N NAME M, got {' '.join(fields)!r}"
        )
    first, second = (f"{name}/{name}_{int(number):04}.jpg" for name, number in (row[:2], row[2:]))
    for path in (image_root / first, image_root / second):
        if not os.path.isfile(path):
            raise MissingImageError(
                f"{source_location}: no such image: {path}. This copy of LFW is incomplete"
            )
    return first, second, row[0] == row[2]
