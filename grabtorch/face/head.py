"""Head meshes in a common coordinate frame: the generic one, or one from a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch.face.generic_head import POINT_POSITIONS, build_head_surface, triangulate_grid
from grabtorch.face.points import FACE_POINTS, eye_centres
from grabtorch.geometry.raster import interpolate
from grabtorch.geometry.ray_casting import cast_rays
from grabtorch.geometry.validation import check_mesh

_GENERIC_GRID = (44, 41)
# In eye distances from the nose tip: the cheeks that give the scale end in front of the ears.
_CHEEK_DEPTH, _CHEEK_HEIGHT = 1.0, 0.8
_SCALE_ITERATION_COUNT = 12
_MAX_ERROR = 0.3  # of any estimated point's depth, in eye distances
_MIN_RELIEF = 0.35  # each point's depth behind the nose tip, relative to the generic head
_INNER_EYE_CORNERS = [FACE_POINTS.index(f"{side}_eye_inner") for side in ("left", "right")]
_NOSE_WINGS = [FACE_POINTS.index(f"nose_{side}") for side in ("left", "right")]
_NO_FACE = (
    "no face was found around the frontmost vertex: orient the head to face +z with y up, or "
    "pass points, the vertex indices of FACE_POINTS"
)


class Head(NamedTuple):
    """A head mesh that faces -z with y down, its eyes 1 apart and centred on the origin.

    Attributes:
        vertices: `(V, 3)`.
        triangles: `(T, 3)` vertex indices.
        points: `(10, 3)` `FACE_POINTS`.
    """

    vertices: Tensor
    triangles: Tensor
    points: Tensor


def _normalize_head(vertices: Tensor, triangles: Tensor, points: Tensor) -> Head:
    left, right = eye_centres(points)
    if not right[0] > left[0]:
        raise ValueError(
            f"the left eye must have a smaller x than the right, got {left[0]:g} and {right[0]:g}"
        )
    origin, unit = (left + right) / 2, (right - left).norm()
    return Head((vertices - origin) / unit, triangles, (points - origin) / unit)


def _project_onto_mesh(vertices: Tensor, triangles: Tensor, positions: Tensor) -> Tensor:
    """Returns the `(N, 3)` front surface points at `(N, 2)` `positions`."""
    fragments = cast_rays(vertices, triangles, positions)
    if not fragments.mask.all():
        raise ValueError(_NO_FACE)
    return interpolate(vertices, triangles, fragments)[:, 0, 0]


def generic_head() -> Head:
    """Builds the default head model.

    Returns:
        A procedural head and neck.

    Examples:
        >>> generic_head().triangles.shape
        torch.Size([3440, 3])
    """
    vertices = build_head_surface(*_GENERIC_GRID).flatten(0, 1)
    triangles = triangulate_grid(*_GENERIC_GRID)
    points = _project_onto_mesh(vertices, triangles, torch.tensor(POINT_POSITIONS))
    return _normalize_head(vertices, triangles, points)


def load_head(path: str | Path, points: Sequence[int] | None = None) -> Head:
    """Reads a head mesh from a file.

    Args:
        path: An OBJ, PLY, STL, OFF or GLB file of a head that faces +z with y up.
        points: The zero-based vertex indices of the ten `FACE_POINTS`. With None, they are
            estimated from the generic head's proportions, with the frontmost vertex as nose tip
            and the width of the cheeks as scale.

    Returns:
        The mesh, transformed to the coordinate frame of `Head`.

    Raises:
        FileNotFoundError: If `path` is not a file.
        ValueError: If the mesh is unreadable or invalid, or `points` is invalid or cannot be
            estimated.
    """
    import trimesh

    if not Path(path).is_file():
        raise FileNotFoundError(f"no such mesh file: {path}")
    try:
        # Vertices keep the file's order, which `points` refers to.
        mesh = trimesh.load_mesh(path, process=False, maintain_order=True, skip_materials=True)
    except Exception as error:  # each of trimesh's readers raises different types
        raise ValueError(f"cannot read mesh {path}: {error}") from error
    if len(mesh.faces) == 0:
        raise ValueError(f"mesh {path} has no faces")
    vertices = torch.tensor(mesh.vertices * [1, -1, -1], dtype=torch.float32)
    triangles = torch.tensor(mesh.faces, dtype=torch.int64)
    try:
        check_mesh(vertices, triangles)
        if points is None:
            return _normalize_head(vertices, triangles, _estimate_points(vertices, triangles))
        if len(points) != len(FACE_POINTS) or not all(0 <= i < len(vertices) for i in points):
            raise ValueError(f"points must be 10 indices below {len(vertices)}, got {list(points)}")
        return _normalize_head(vertices, triangles, vertices[list(points)])
    except ValueError as error:
        raise ValueError(f"mesh {path}: {error}") from error


def _find_nose_tip(vertices: Tensor) -> Tensor:
    return vertices[vertices[:, 2].argmin()]


def _measure_cheek_width(vertices: Tensor, triangles: Tensor, eye_distance: float) -> float:
    """Returns the width of the surface just above and behind the nose tip."""
    offsets = (vertices - _find_nose_tip(vertices)) / eye_distance
    starts, ends = offsets[triangles], offsets[triangles.roll(1, 1)]
    is_in_front = starts[..., 2] <= _CHEEK_DEPTH
    starts, ends = starts[is_in_front], ends[is_in_front]
    fractions = (_CHEEK_DEPTH - starts[:, 2]) / (ends[:, 2] - starts[:, 2]).clamp_min(1e-9)
    x, y, _ = torch.cat([starts, starts.lerp(ends, fractions.clamp_max(1)[:, None])]).T
    x = x[(y <= 0) & (y >= -_CHEEK_HEIGHT)]
    if len(x) == 0 or not x.max() > x.min():
        raise ValueError(_NO_FACE)
    return float(x.max() - x.min()) * eye_distance


def _estimate_scale(vertices: Tensor, triangles: Tensor, generic: Head) -> float:
    """Returns the eye distance at which the cheeks are as wide as those of `generic`."""
    generic_width = _measure_cheek_width(generic.vertices, generic.triangles, 1.0)

    def refine_scale(scale: float) -> float:
        return _measure_cheek_width(vertices, triangles, scale) / generic_width

    upper_x = vertices[vertices[:, 1] <= _find_nose_tip(vertices)[1], 0]
    starts = (torch.linspace(0.4, 1, 7) * (upper_x.max() - upper_x.min()) / generic_width).tolist()
    # The measured region grows with the scale. Approached from below, it stops before the ears;
    # a start that shrinks would converge on the nose alone.
    scale = next((start for start in starts if refine_scale(start) > start), starts[-1])
    for _ in range(_SCALE_ITERATION_COUNT):
        scale = refine_scale(scale)
    return scale


def _estimate_points(vertices: Tensor, triangles: Tensor) -> Tensor:
    generic, tip = generic_head(), _find_nose_tip(vertices)
    scale = _estimate_scale(vertices, triangles, generic)
    offsets = (generic.points - _find_nose_tip(generic.vertices)) * scale
    points = _project_onto_mesh(vertices, triangles, (tip + offsets)[:, :2])
    depths, expected_depths = (points - tip)[:, 2], offsets[:, 2]
    is_flat = (depths < _MIN_RELIEF * expected_depths).any()
    is_upside_down = depths[_INNER_EYE_CORNERS].sum() < depths[_NOSE_WINGS].sum()
    if is_flat or is_upside_down or (depths - expected_depths).abs().max() > _MAX_ERROR * scale:
        raise ValueError(_NO_FACE)
    return points
