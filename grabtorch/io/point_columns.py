"""Selects the columns of a landmark table, by their titles if it has a header."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from grabtorch.face.point_schemes import POINT_COUNTS
from grabtorch.face.points import LANDMARKS
from grabtorch.io.delimited import count_cells, is_number, normalize_title
from grabtorch.io.image_search import is_image_name

# These match normalized titles: "noseX" or "x_nose"; "x0", "p0_x" or "landmark_x_0".
_NAMED_TITLES = (
    re.compile(r"(?P<stem>.+)(?P<axis>[xy])"),
    re.compile(r"(?P<axis>[xy])(?P<stem>.+)"),
)
_NUMBERED_TITLES = (
    re.compile(r"(?P<stem>\D*)(?P<axis>[xy])(?P<number>\d{1,4})"),
    re.compile(r"(?P<stem>\D*)(?P<number>\d{1,4})(?P<axis>[xy])"),
)
_IMAGE_TITLE = re.compile("(image|img|file|path|photo)(id|name|path|file)?")
_BOX_STEM = re.compile("box|^(face|rect|centre|center)$")
_DETECTOR_NAMES = {
    "left_pupil": "lefteye eyeleft lefteyecenter lefteyecentre",
    "right_pupil": "righteye eyeright righteyecenter righteyecentre",
    "nose_tip": "nose",
    "mouth_left": "leftmouth mouthleftcorner leftmouthcorner",
    "mouth_right": "rightmouth mouthrightcorner rightmouthcorner",
}
_LANDMARK_BY_STEM = {normalize_title(name): name for name in LANDMARKS}
_LANDMARK_BY_ALIAS = {x: name for name, aliases in _DETECTOR_NAMES.items() for x in aliases.split()}

_ColumnPair = tuple[int, int]
"""The column indices of a point's x and y."""


class PointColumns(NamedTuple):
    image: int
    coordinates: Sequence[int | None]
    """The indices of x0, y0, x1, y1 and so on, with None for a point that the table lacks."""
    is_named: bool
    """Whether the points are `LANDMARKS`, and not in the order of a scheme."""


def select_columns(header: list[str], rows: list[list[str]]) -> PointColumns:
    """Returns the columns of `rows`. `header` may be empty, or omit the title of the first."""
    cells, titles = max(rows, key=count_cells), list(map(normalize_title, header))
    starts_with_name = count_cells(header) < count_cells(cells) or not is_number(cells[0])
    if starts_with_name and any(pair and 0 in pair for pair in _select_points(titles)[0]):
        titles.insert(0, "")  # as in CelebA
    pairs, is_named = _select_points(titles)
    coordinates = [column for pair in pairs for column in pair or (None, None)]

    def rank_image_column(column: int) -> tuple[bool, ...]:
        title = titles[column] if column < len(titles) else ""
        return (
            is_image_name(cells[column]),
            bool(_IMAGE_TITLE.fullmatch(title)),
            bool(_IMAGE_TITLE.search(title)) or "name" in title,
            titles[:1] == [""] and not is_number(cells[column]),  # beside a data frame's index
        )

    candidates = sorted(set(range(count_cells(cells))) - set(coordinates))
    image = max(candidates, key=rank_image_column, default=0)
    if not coordinates:
        stop = len(cells) - (
            (len(cells) - image) % 2 == 0 and not cells[-1]
        )  # a trailing separator
        coordinates = [*range(image + 1, stop)] or [*range(image)]
    if not is_named and len(coordinates) / 2 not in POINT_COUNTS:
        raise ValueError(
            f"expected an image name and then x and y of {POINT_COUNTS} points, "
            f"got {len(coordinates)} columns of numbers"
        )
    return PointColumns(image, coordinates, is_named)


def _select_points(titles: list[str]) -> tuple[Sequence[_ColumnPair | None], bool]:
    """Returns the columns of each point, and whether those are `LANDMARKS`."""
    pairs = {stem: pair for (stem, _), pair in _pair_columns(titles, _NAMED_TITLES).items()}
    pairs = {stem: pair for stem, pair in pairs.items() if not _BOX_STEM.search(stem)}
    named = {_LANDMARK_BY_ALIAS[x]: pair for x, pair in pairs.items() if x in _LANDMARK_BY_ALIAS}
    if not {"left_pupil", "right_pupil"} <= named.keys():
        named = {}
    named |= {_LANDMARK_BY_STEM[x]: pair for x, pair in pairs.items() if x in _LANDMARK_BY_STEM}
    # Five points are a detector's, even if only some of their names are known.
    if len(named) >= 2 and (len(pairs) != 5 or len(named) == 5):
        return [named.get(name) for name in LANDMARKS], True
    numbered = defaultdict(list)
    for (stem, _), pair in sorted(_pair_columns(titles, _NUMBERED_TITLES).items()):
        numbered[stem].append(pair)
    return max([*numbered.values(), [*pairs.values()]], key=len), False


def _pair_columns(
    titles: list[str], patterns: Sequence[re.Pattern[str]]
) -> dict[tuple[str, int], _ColumnPair]:
    """Returns the points that have both an x and a y column, by their stem and number."""
    axes: dict[tuple[str, int], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for column, title in enumerate(titles):
        for match in filter(None, (pattern.fullmatch(title) for pattern in patterns)):
            key = match["stem"], int(match.groupdict().get("number", 0))
            axes[key][match["axis"]].append(column)
    points = {key: columns for key, columns in axes.items() if len(columns) == 2}
    for columns in (x for point in points.values() for x in point.values() if len(x) > 1):
        raise ValueError(f"two columns have the title {titles[columns[0]]!r}")
    return {key: (columns["x"][0], columns["y"][0]) for key, columns in points.items()}
