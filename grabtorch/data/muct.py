"""The MUCT landmarked faces (Milborrow, Morkel and Nicolls, 2010)."""

import itertools
from pathlib import Path

from torch import Tensor

from grabtorch.io.image_search import scan_images
from grabtorch.io.point_files import read_points

_LANDMARK_FILE = "muct76-opencv.csv"
_TWIN_LABELS = {248: 247}


def load_muct(directory: Path) -> tuple[list[Path], Tensor, list[int]]:
    """Returns the image files, their `(N, 68, 2)` `LANDMARKS`, NaN where occluded, and labels.

    The identical twins share a label, so that no split separates them.
    """
    landmark_file = next(directory.rglob(_LANDMARK_FILE), None)
    if landmark_file is None:
        raise FileNotFoundError(f"no MUCT in {directory}: found no {_LANDMARK_FILE}")
    names = scan_images(directory)[0]
    points = read_points(landmark_file, names)
    is_annotated = points.isfinite().flatten(1).any(1)
    files = [directory / name for name in itertools.compress(names, is_annotated)]
    subjects = [int(file.name[1:4]) for file in files]
    return files, points[is_annotated], [_TWIN_LABELS.get(x, x) for x in subjects]
