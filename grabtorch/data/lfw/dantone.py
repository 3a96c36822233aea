"""The ten-point LFW annotations of Dantone, Gall, Fanelli and Van Gool (2012)."""

import math
from pathlib import Path, PureWindowsPath

from grabtorch.face.points import FACE_POINTS
from grabtorch.io.delimited import read_rows

_FILE_ORDER = (
    "left_eye_outer",
    "left_eye_inner",
    "mouth_left",
    "mouth_right",
    "lower_lip",
    "upper_lip",
    "right_eye_inner",
    "right_eye_outer",
    "nose_left",
    "nose_right",
)
_COLUMNS = [6 + 2 * _FILE_ORDER.index(name) for name in FACE_POINTS]


def read_annotations(path: Path) -> dict[str, list[tuple[float, float]]]:
    """Returns each image's `FACE_POINTS` in pixel coordinates, keyed by lower-case file name."""
    annotations: dict[str, list[tuple[float, float]]] = {}
    for line, (image_path, *fields) in read_rows(path):
        name = PureWindowsPath(image_path).name.lower()
        # One line of the header has no '#'.
        if image_path.startswith("#") or not (annotations or name.endswith(".jpg")):
            continue
        try:
            numbers = [float(field) for field in fields]
        except ValueError:
            numbers = []
        if len(numbers) != 26 or not all(map(math.isfinite, numbers)):
            raise ValueError(
                f"{path}, line {line}: expected an image and 26 numbers (box, pose, point count "
                f"and ten points), got {' '.join([image_path, *fields])!r}"
            )
        # The points are relative to the corner of the face's box.
        points = [(numbers[0] + numbers[i], numbers[1] + numbers[i + 1]) for i in _COLUMNS]
        if all(a + b == c + d for a, b, c, d in zip(*points[:4], strict=True)):
            raise ValueError(f"{path}, line {line}: the eyes of {image_path} coincide")
        annotations[name] = points
    if not annotations:
        raise ValueError(f"{path} has no annotation rows")
    return annotations
