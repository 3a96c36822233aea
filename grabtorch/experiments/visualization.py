"""`grabtorch show`: one face's landmarks, mesh, scale maps and codes, as a figure."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import torch
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from grabtorch.data.synthetic.dataset import RenderedFaces
from grabtorch.data.synthetic.renderer import View
from grabtorch.experiments.report.plots import STYLE
from grabtorch.face.alignment import THESIS_EYES, THESIS_SIZE, normalize_pose
from grabtorch.face.head import Head, generic_head, load_head
from grabtorch.face.mesh_cues import MeshCues
from grabtorch.face.piecewise import PiecewiseScales, build_triangle_families
from grabtorch.face.point_schemes import compute_alignment_residual, convert_to_landmarks
from grabtorch.face.points import FIVE_POINTS, scatter_to_landmarks
from grabtorch.features.functional import grab_codes
from grabtorch.features.scales import Scale, format_scale
from grabtorch.geometry.density import mesh_density
from grabtorch.geometry.validation import check_points
from grabtorch.io.atomic import write_atomically
from grabtorch.io.outputs import claim_output
from grabtorch.landmarks.finder import NoFaceError
from grabtorch.pipeline.alignment import Crop, align_images
from grabtorch.pipeline.config.schema import Faces
from grabtorch.pipeline.face_preprocessing import build_finder, read_given_points

_GRID = (8, 8)
_COLUMN_COUNT = 4
_CREATOR = "grabtorch show"
_FORMATS_WITH_METADATA = ("png", "svg", "pdf", "ps", "eps")


def _is_own_figure(path: Path) -> bool:
    with path.open("rb") as file:
        if _CREATOR.encode() in file.read(2**26):
            return True
    with Image.open(path) as image:  # a file of 0.2.0 has no creator, but one of these sizes
        has_size = image.width == 1000 and image.height > 900 and image.height % 300 in (29, 30)
        return has_size and "Matplotlib" in image.info["Software"]


def show_face(
    image: str | None,
    output_path: Path,
    scales: Sequence[Scale],
    coordinates: Sequence[Sequence[float]] | None,
    mesh: str | None,
    faces: Faces,
) -> str:
    """Writes the figure, and returns the source of the landmarks."""
    file_format = output_path.suffix[1:].lower() or "png"
    if file_format not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"the output must be a PNG, SVG or PDF file, got {output_path}")
    with claim_output(output_path, "show", _is_own_figure):
        head = generic_head() if mesh is None else load_head(mesh)
        pixels, points, source = _find_face(image, coordinates, faces)
        options: dict[str, Any] = {"format": file_format, "dpi": 100}
        if file_format in _FORMATS_WITH_METADATA:
            options["metadata"] = {"Creator": _CREATOR}
        with matplotlib.rc_context(STYLE), write_atomically(output_path) as temporary_path:
            figure = _draw_figure(pixels, points, head, scales)
            figure.suptitle(f"Landmarks: {source}")
            figure.savefig(temporary_path, **options)
    return source


def _find_face(
    image: str | None, coordinates: Sequence[Sequence[float]] | None, faces: Faces
) -> tuple[Tensor, Tensor, str]:
    """Returns the pixels, their landmarks, and the source of those."""
    view = View(yaw=25, pitch=8, roll=5, light_azimuth=20)
    pixels, points = RenderedFaces().render(2, view, dense=True)
    source = "exact, on a rendered face"
    if image is not None or coordinates is not None:
        given = None if image is None else read_given_points(faces, [Path(image)])
        given = given if coordinates is None else _parse_points(coordinates)
        known = None if given is None else given[0]
        try:
            face = build_finder(faces)(pixels if image is None else image, known)
        except NoFaceError as error:
            raise NoFaceError(f"{error}: give --points, or --detect none for a crop") from error
        pixels, points = face.photo, face.points
        fitted_source = f"fitted, with confidence {face.confidence:.2f}"
        source = fitted_source if known is None else "as given, with the others fitted"
    return pixels, points, source


def _parse_points(coordinates: Sequence[Sequence[float]]) -> Tensor:
    """Returns `(1, 68, 2)` landmarks, NaN where `coordinates` has none."""
    points = torch.tensor(coordinates)
    check_points("--points", points, None, (2,))
    if len(points) == 3:
        landmarks = scatter_to_landmarks(points[None], FIVE_POINTS[:3])
    else:
        landmarks = convert_to_landmarks(points[None])
    has_equal_eyes = len(points) == 3 and torch.equal(points[0], points[1])
    if has_equal_eyes or compute_alignment_residual(landmarks).isinf():
        raise ValueError("--points: the eyes coincide")
    return landmarks


def _draw_figure(pixels: Tensor, points: Tensor, head: Head, scales: Sequence[Scale]) -> Figure:
    faces, aligned_points = align_images(pixels[None], points[None], Crop(THESIS_SIZE, THESIS_EYES))
    face, codes = faces[0], grab_codes(faces[0], scales)
    fit = MeshCues(THESIS_SIZE, _GRID, head).fit(aligned_points)
    density = mesh_density(fit.grid, THESIS_SIZE, _GRID, weights=fit.visible).view(_GRID)
    frontal, mean = normalize_pose(pixels[None], points[None])
    # With one face there are no quantiles, so sizes are taken relative to the mean shape's.
    piecewise = PiecewiseScales(THESIS_SIZE, rule="continuous").fit(mean[None])
    scale_map = piecewise(aligned_points)[0].detach()
    assert fit.visible is not None

    row_count = 2 + math.ceil(len(codes) / _COLUMN_COUNT)
    figure = Figure((10, 3 * row_count + 0.3))

    def add_panel(title: str, image: Tensor) -> Axes:
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, len(figure.axes) + 1, title=title)
        axes.imshow(image.float().numpy(), cmap="gray")
        axes.set_axis_off()
        axes.autoscale(False)
        return axes

    def add_overlay(title: str, values: Tensor, **color_options: Any) -> Axes:
        axes = add_panel(title, face)
        axes.imshow(values.numpy(), alpha=0.7, extent=axes.images[0].get_extent(), **color_options)
        return axes

    add_panel("landmarks", pixels).plot(*points.T.numpy(), ".", color="lime", ms=3)
    add_panel("pose normalized", frontal[0])
    yaw, pitch, _ = fit.angles[0].rad2deg().tolist()
    axes = add_panel(f"mesh: yaw {yaw:.0f}°, pitch {pitch:.0f}°", face)
    axes.plot(*fit.grid[fit.visible][:, :2].T.numpy(), ".", color="red", ms=1.5)
    add_overlay(f"density: 0 to {density.max():.1%} a region", density, cmap="magma", vmin=0)
    add_panel("aligned crop", face)
    maps = zip(scale_map.unbind(-1), build_triangle_families(), strict=True)
    for axis, (values, triangles) in zip(("horizontal", "vertical"), maps, strict=True):
        axes = add_overlay(f"{axis} scale: {values.min():.1f} to {values.max():.1f}", values)
        axes.triplot(*aligned_points[0].T.numpy(), triangles.numpy(), color="white", lw=0.7)
    add_panel("piecewise GRAB", grab_codes(face, scale_map=scale_map)[0])
    for scale, image in zip(scales, codes, strict=True):
        add_panel(format_scale(scale), image)
    return figure
