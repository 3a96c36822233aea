"""Parses a CSV file of pairs: its optional header, and its columns."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from grabtorch.io.delimited import (
    NameIndex,
    Row,
    count_cells,
    is_counter,
    normalize_title,
    read_table,
    split_header,
    split_path,
)
from grabtorch.io.image_search import is_image_name, scan_images

_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "same", "match", "matched"), True)
_FLAGS |= dict.fromkeys(
    ("0", "-1", "false", "no", "n", "different", "mismatch", "mismatched"), False
)
# These match column titles in lower case, without punctuation.
_CERTAIN_SAME_TITLE = re.compile(r"(is)?(same(person|identity)?|match(ed)?|genuine)")
_SAME_TITLE = re.compile(rf"{_CERTAIN_SAME_TITLE.pattern}|label|target|y")
_IMAGE_TITLE = re.compile(r"(first|second|left|right)?(image|img|file|path|photo|face)\w*")
_FOLD_TITLE = re.compile(r"(cv|k|test)?fold(s|id|index|idx|number|num|no)?")
_INDEX_TITLE = re.compile(r"|unnamed\d*|index|row|(pair)?(id)?")
_PERSON_TITLE = re.compile(
    r"(first|second|left|right)?(person|identity|subject|(name|id|label|class)(?=.))"
    r"(id|name)?([012abxy]|first|second|left|right)?|(first|second|left|right)(name|id)"
)
_ORDINALS = (("0", "1"), ("1", "2"), ("a", "b"), ("first", "second"), ("left", "right"))
_MAX_SAMPLE_SIZE = 200  # rows that decide what a column holds


class MissingImageError(FileNotFoundError, ValueError):
    """A row of a table names an image that does not exist."""


class PairRow(NamedTuple):
    line: int
    names: tuple[str, str]
    same: bool
    people: tuple[str, str]
    """The identity of each image, or an empty string where the file gives none."""
    fold: str
    """Empty if the file has no such column."""


class _Columns(NamedTuple):
    images: Sequence[int]
    same: int
    people: Sequence[int] = ()
    fold: int | None = None


class _ImageResolver:
    """Maps each spelling of an image's path to one name, relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.names_by_real_path = directory, dict[str, str]()
        self.find_name = functools.cache(self._find_name)

    @functools.cached_property
    def name_index(self) -> NameIndex:
        return NameIndex(scan_images(self.directory)[0])

    def _find_name(self, cell: str) -> str | None:
        name = PurePosixPath(cell.replace("\\", "/")).as_posix()
        if not os.path.isfile(self.directory / name):
            if not cell or (index := self.name_index.find_index(cell)) is None:
                return None
            name = self.name_index.names[index]
        return self.names_by_real_path.setdefault(os.path.realpath(self.directory / name), name)

    def find_missing_cells(self, cells: Sequence[str]) -> set[str]:
        """Returns the cells that match no image, or only another one, as `s1/11.pgm` `11.pgm`.

        A path may lose all of its directories only if they are the prefix that the other paths
        lose, or if all paths lose theirs and no two become equal.
        """
        missing, prefixes, flattened = set(), set[tuple[str, ...]](), {}
        for cell in cells:
            if (name := self.find_name(cell)) is None:
                missing.add(cell)
                continue
            if os.path.isfile(self.directory / cell.replace("\\", "/")):
                prefixes.add(())
            elif (prefix := split_path(cell)[: -len(split_path(name))]) and "/" not in name:
                flattened[cell] = name, prefix
            else:
                prefixes.add(prefix)
        parents: dict[str, str] = {}
        for cell, (name, prefix) in flattened.items():
            is_collision = parents.setdefault(name, prefix[-1]) != prefix[-1]
            if is_collision or (prefixes and prefix not in prefixes):
                missing.add(cell)
        return missing


def _normalize_value(cell: str) -> str:
    """Ignores letter case, and the `.0` or `e+00` of an integer in a floating-point column."""
    return re.sub(r"^(-?\d+)([.,]0+)?(e\+?0+)?$", r"\1", cell.casefold())


def _is_flag(cell: str) -> bool:
    return _normalize_value(cell) in _FLAGS


def _get_cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _find_columns(rows: list[Row], predicate: Callable[[str], bool]) -> list[int]:
    """Returns the columns in which at least half of the cells satisfy `predicate`."""
    sample = [cells for _, cells in rows[:: -1 - len(rows) // _MAX_SAMPLE_SIZE]]
    counts = Counter(i for cells in sample for i, cell in enumerate(cells) if predicate(cell))
    return sorted(column for column, count in counts.items() if 2 * count >= len(sample))


def _split_header(rows: list[Row], resolver: _ImageResolver) -> tuple[Row, list[Row]]:
    flag_columns = _find_columns(rows[1:], _is_flag)
    has_extensions = bool(_find_columns(rows[1:], is_image_name))
    value_counts = Counter(_get_cell(cells, x) for _, cells in rows for x in flag_columns)

    def count_images(cells: list[str]) -> int:
        return sum(bool(x and resolver.name_index.find_indices(x)) for x in cells)

    def is_data(cells: list[str]) -> bool:
        if any(map(is_image_name, cells)):
            return True
        flags = [cell for column in flag_columns if _is_flag(cell := _get_cell(cells, column))]
        if titles := [flag for flag in flags if _SAME_TITLE.fullmatch(flag.lower())]:
            # "same" is also a title, unless other rows have it as their value.
            return value_counts[titles[0]] > 1 and count_images(cells) > 0
        if is_counter([cell for cell in cells if cell]):
            return bool(flags) and count_images(cells) > 1
        return bool(flags) or (not has_extensions and count_images(cells) > 1)

    return split_header(rows, is_data)


def _has_row_numbers(rows: list[Row]) -> bool:
    return is_counter([cells[0] for _, cells in rows]) and count_cells(rows[-1][1]) > 3


def _select_by_position(rows: list[Row]) -> _Columns:
    has_index = _has_row_numbers(rows) and any(x > 2 for x in _find_columns(rows, _is_flag))
    columns = range(has_index, has_index + 3)
    same = max((x for x in _find_columns(rows, _is_flag) if x in columns), default=columns[-1])
    return _Columns([column for column in columns if column != same], same)


def _order_by_title(columns: list[int], titles: list[str]) -> list[int]:
    """Reverses two columns with titles such as `image2` and `image1`."""
    if len(columns) == 2:
        later, earlier = (titles[column] for column in columns)
        for first, second in _ORDINALS:
            is_suffix = earlier.endswith(first) and later == earlier.removesuffix(first) + second
            is_prefix = earlier.startswith(first) and later == second + earlier.removeprefix(first)
            if is_suffix or is_prefix:
                return columns[::-1]
    return columns


def _select_by_title(header: list[str], rows: list[Row]) -> _Columns:
    """Selects columns by their titles, and otherwise by their values."""
    width = max((count_cells(cells) for _, cells in rows))
    omits_index = count_cells(header) == width - 1 and _has_row_numbers(rows)  # as R does
    titles = [""] * omits_index + list(map(normalize_title, header))
    titles += [""] * (width - len(titles))

    def match_titles(pattern: re.Pattern[str]) -> list[int]:
        return [index for index, title in enumerate(titles) if pattern.fullmatch(title)]

    folds, people, certain = map(match_titles, (_FOLD_TITLE, _PERSON_TITLE, _CERTAIN_SAME_TITLE))
    indices, labels, titled_images = (
        set(match_titles(pattern)) for pattern in (_INDEX_TITLE, _SAME_TITLE, _IMAGE_TITLE)
    )
    if len(folds) > 1 or len(certain) > 1:
        raise ValueError(f"expected at most one column each for 'same' and the fold, got {header}")
    flags = [column for column in _find_columns(rows, _is_flag) if column not in folds]
    named = certain or [column for column in flags if column in labels]
    unnamed = sorted(set(flags) - set(people) - indices - titled_images)
    if not named and len(unnamed) > 1 and unnamed[-1] > 2:
        raise ValueError("several columns have 1 or 0: name one of them 'same'")
    same = next(iter(named or unnamed[::-1] or sorted(labels) or flags[::-1]), 2)
    with_extensions, person_columns = set(_find_columns(rows, is_image_name)), set(people)
    ranked = sorted(
        set(range(width)) - {same, *folds},
        key=lambda x: (
            x not in with_extensions,
            x not in titled_images,
            x in indices,
            x in person_columns,
            x,
        ),
    )
    images = sorted(ranked[:2])
    people = [column for column in people if column not in images]
    if len(images) < 2 or len(people) > 2:
        raise ValueError(
            f"expected columns for two images and 'same', and at most two for people, got {header}"
        )
    images, people = _order_by_title(images, titles), _order_by_title(people, titles)
    return _Columns(images, same, people, next(iter(folds), None))


def _parse_row(row: Row, columns: _Columns, resolver: _ImageResolver) -> PairRow:
    line, cells = row

    def get_value(column: int | None) -> str:
        return _normalize_value(_get_cell(cells, column))

    if get_value(columns.same) not in _FLAGS or max(columns.images) >= len(cells):
        raise ValueError(f"expected two images and 1 or 0, got {cells}")
    if columns.fold is not None and not get_value(columns.fold):
        raise ValueError(f"expected a value in the fold column, got {cells}")
    first, second = (resolver.find_name(cells[column]) or "" for column in columns.images)
    first_person, second_person, *_ = *map(get_value, columns.people), "", ""
    same, people = _FLAGS[get_value(columns.same)], (first_person, second_person)
    return PairRow(line, (first, second), same, people, get_value(columns.fold))


def read_pair_rows(path: Path) -> list[PairRow]:
    """Returns each pair of the file. An error names the file and the line."""
    resolver, pairs = _ImageResolver(path.parent), []
    (line, header), rows = _split_header(read_table(path), resolver)
    if not rows:
        raise ValueError(f"{path} has a header and no rows")
    try:
        columns = _select_by_title(header, rows) if header else _select_by_position(rows)
        for row in rows:
            line = row[0]
            pairs.append(_parse_row(row, columns, resolver))
    except ValueError as error:
        raise ValueError(f"{path}, line {line}: {error}") from error
    lines = {cells[column]: line for line, cells in reversed(rows) for column in columns.images}
    if missing := resolver.find_missing_cells(sorted(lines, key=lines.__getitem__)):
        line, cell = min((lines[cell], cell) for cell in missing)
        raise MissingImageError(f"{path}, line {line}: no such image: {cell}")
    if len({pair.same for pair in pairs}) < 2:
        raise ValueError(f"{path} must have both matched and mismatched pairs")
    return pairs
