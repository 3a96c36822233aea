"""Delimited text files, and lookup of the image names in them."""

import contextlib
import csv
import io
import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from grabtorch._core.text import escape_text

Row = tuple[int, list[str]]
"""A line's number and its fields."""

_FORMULA = re.compile(r"\s*[=+\-@]")
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none")
_SEPARATORS = "\t;,|"
_MIN_COLUMN_COUNT = 3
_MAX_PATH_DEPTH = 64  # lookups are quadratic in it


@contextlib.contextmanager
def name_file_in_errors(path: Path) -> Iterator[None]:
    """Makes each `ValueError` of the block one line of text that contains `path`."""
    try:
        yield
    except ValueError as error:
        message = str(error) if escape_text(path) in escape_text(error) else f"{path}: {error}"
        error_type = ValueError if isinstance(error, UnicodeError) else type(error)
        raise error_type(escape_text(message)) from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_rows(path: Path) -> list[Row]:
    """Returns each non-empty line, split at whitespace, commas and semicolons, without quoting."""
    rows = enumerate((re.findall(r'[^\s,;"]+', line) for line in read_text(path).splitlines()), 1)
    return [(number, fields) for number, fields in rows if fields]


def _detect_separator(text: str) -> str:
    """Returns the separator of the most lines, or a space if only a title has one."""
    lines = [line for line in map(str.strip, text.splitlines()) if line] or [""]
    separator = max(_SEPARATORS, key=lambda x: sum(min(line.count(x), 2) for line in lines))
    is_common = separator in lines[-1] or 2 * sum(separator in x for x in lines) > len(lines)
    return separator if is_common else " "


def read_table(path: Path) -> list[Row]:
    """Returns a CSV file's non-empty rows, without leading title rows of a single cell."""
    text = read_text(path)
    separator = _detect_separator(text)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        skipinitialspace=True,
        strict=text.count('"') % 2 == 1,  # an unclosed quote would make one cell of all later rows
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        hint = ": a quote is not closed" if reader.dialect.strict else ""
        raise ValueError(f"{path}, line {reader.line_num}: {error}{hint}") from error
    # In a table that spaces separate, the comment mark before NumPy's header is not a cell.
    marker = ["#"] if separator == " " else None
    rows = [(line, cells[1:] if cells[:1] == marker else cells) for line, cells in rows]
    rows = [row for row in rows if any(row[1])]
    rows = list(itertools.dropwhile(lambda row: sum(map(bool, row[1])) < 2, rows))
    if not rows:
        raise ValueError(f"{path} has no rows of cells separated by commas, semicolons or tabs")
    return rows


def split_header(rows: list[Row], is_data: Callable[[list[str]], bool]) -> tuple[Row, list[Row]]:
    """Returns the header, which has no cells if there is none, and the rows below it.

    Among the rows above the data, the header is that closest to it in width. Others are titles.
    """
    start = next((index for index, (_, cells) in enumerate(rows) if is_data(cells)), 1)
    width = max((count_cells(cells) for _, cells in rows[start:]), default=0)
    candidates = [x for x in range(start) if count_cells(rows[x][1]) >= _MIN_COLUMN_COUNT]
    if not candidates:
        return (0, []), rows[start:] or rows
    index = min(candidates, key=lambda x: abs(count_cells(rows[x][1]) - width))
    return rows[index], rows[index + 1 :]


def count_cells(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last that is not empty."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def is_counter(cells: Sequence[str]) -> bool:
    """Returns whether `cells` count from 0 or 1, as the default labels of a data frame do."""
    return any(all(x == str(i) for i, x in enumerate(cells, start)) for start in (0, 1))


def normalize_title(title: str) -> str:
    """Returns a column's title in lower case, without punctuation or a unit in brackets."""
    return re.sub(r"(?<=\w)\s?[(\[](px|pixels?)[)\]]|[\W_]", "", title.casefold())


def parse_number(cell: str) -> float:
    """Accepts a decimal comma and a typographic minus, and returns NaN for a missing value."""
    if cell.casefold() in _MISSING_VALUES:
        return math.nan
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise ValueError(f"expected a number without digit grouping, got {cell!r:.80}") from None


def is_number(cell: str) -> bool:
    """Returns whether `cell` is a number or a missing value."""
    try:
        parse_number(cell)
    except ValueError:
        return False
    return True


def write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Writes a CSV file with text cells escaped, so that no spreadsheet runs one as a formula."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        csv.writer(stream).writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def split_path(name: str) -> tuple[str, ...]:
    """Returns the components of a path in a table, without its anchor, case or formula escape."""
    name = _unescape_cell(name)
    path = PureWindowsPath(unicodedata.normalize("NFC", name).casefold())
    return path.parts[bool(path.anchor) :][-_MAX_PATH_DEPTH:]


class NameIndex:
    """Looks up image paths, ignoring case, the separator, leading directories and the extension."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self._by_name = names, {name: index for index, name in enumerate(names)}
        self._by_path: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_suffix: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            for parts in {split_path(name), split_path(name.rpartition(".")[0])}:
                self._by_path[parts].append(index)
                for start in range(1, len(parts)):
                    self._by_suffix[parts[start:]].append(index)
        self._directories = {part for parts in self._by_path for part in parts[:-1]}

    def find_indices(self, query: str) -> list[int]:
        """Returns the indices of the names that match `query` equally well."""
        if (index := self._by_name.get(_unescape_cell(query))) is not None:
            return [index]
        parts = split_path(query)
        candidates = [self._by_path.get(parts), self._by_suffix.get(parts)]
        # A missing `s1/11.pgm` is not `11.pgm` if other names are in `s1`.
        starts = [i for i in range(1, len(parts)) if parts[i - 1] not in self._directories]
        candidates += [self._by_path.get(parts[start:]) for start in starts]
        return next(filter(None, candidates), [])

    def find_index(self, query: str) -> int | None:
        """Returns the index of the name that `query` matches, or None; raises if several do."""
        matches = self.find_indices(query)
        if len(matches) > 1:
            first, second = (self.names[index] for index in matches[:2])
            raise ValueError(f"{query} is ambiguous: it could be {first} or {second}")
        return matches[0] if matches else None
