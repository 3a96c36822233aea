"""Per-region conditioning features from a head mesh that is fitted to a face's points."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.constants import get_constant
from grabtorch._core.modules import FullPrecisionModule
from grabtorch._core.validation import check_choice
from grabtorch.face.head import Head, generic_head
from grabtorch.face.points import FACE_POINTS, LANDMARKS, eye_centres, nose_centre
from grabtorch.face.pose import estimate_thesis_angles, fit_to_eyes
from grabtorch.geometry.density import mesh_density, visible_points
from grabtorch.geometry.pose import fit_pose
from grabtorch.geometry.ray_casting import shoot_grid
from grabtorch.geometry.rotations import project_points
from grabtorch.geometry.validation import check_points

CUE_COUNT = 6


class MeshFit(NamedTuple):
    """A head mesh fitted to each face, in image coordinates.

    Attributes:
        angles: `(B, 3)`: yaw, pitch and roll in radians.
        vertices: `(B, V, 3)`.
        grid: `(B, N, 3)`: the surface points from `shoot_grid`.
        visible: `(B, N)` booleans for `grid`, or None without `remove_hidden`.
    """

    angles: Tensor
    vertices: Tensor
    grid: Tensor
    visible: Tensor | None


class MeshCues(FullPrecisionModule):
    r"""Computes per-region pose and density features for the gate of `ScaleWeights`.

    The cues of a region with mesh density $d$ and centre $(x, y)$, from -1 to 1, are
    $(R d,\ x,\ y,\ \psi,\ \theta,\ \psi x)$. Yaw $\psi$ and pitch $\theta$ are in units of 30°;
    $\psi x$ is positive on the side that is rotated away from the camera.

    Args:
        size: The image's `(H, W)`.
        grid: The rows and columns of its `R` regions.
        head: The mesh; `generic_head()` by default.
        pose: `"least_squares"` fits all ten points. `"thesis"` estimates yaw and roll from the
            eyes and nose, with no pitch, and then applies `fit_to_eyes`.
        remove_hidden: Exclude self-occluded points from the density.

    Raises:
        ValueError: If `pose` is unknown.

    Examples:
        >>> from grabtorch import project_points
        >>> angles = torch.tensor([[15.0, -6.0, 0.0]]).deg2rad()
        >>> points = 40 * project_points(generic_head().points, angles)[..., :2] + 60
        >>> MeshCues((150, 130), (2, 2))(points)[0, 0, 1:]
        tensor([-0.5000, -0.5000,  0.5000, -0.2000, -0.2500])
    """

    vertices: Tensor
    triangles: Tensor
    points: Tensor
    grid_points: Tensor

    def __init__(
        self,
        size: Sequence[int],
        grid: Sequence[int] = (8, 8),
        head: Head | None = None,
        *,
        pose: str = "least_squares",
        remove_hidden: bool = True,
    ) -> None:
        super().__init__()
        check_choice("pose", pose, ("least_squares", "thesis"))
        self.size, self.grid, self.pose, self.remove_hidden = size, grid, pose, remove_hidden
        head = head or generic_head()
        self.vertices, self.triangles, self.points = map(nn.Buffer, head)
        self.grid_points = nn.Buffer(shoot_grid(head.vertices, head.triangles), persistent=False)

    def fit(self, points: TensorLike) -> MeshFit:
        """Fits the head to each face.

        Args:
            points: `(B, 10, 2)` `FACE_POINTS`, or `(B, 68, 2)` `LANDMARKS`.

        Returns:
            The angles, vertices, grid points and their visibility.

        Raises:
            ValueError: If the shape is invalid or, on the CPU, the points are degenerate or not
                finite.
        """
        points = to_floats(points, "points", self.points.device)
        if points.shape[-2:] == (len(LANDMARKS), 2):
            points = points[..., : len(FACE_POINTS), :]
        check_points("points", points, len(FACE_POINTS), (2,))
        model = torch.cat([eye_centres(self.points), self.vertices, self.grid_points])
        if self.pose == "thesis":
            eyes = eye_centres(points)
            angles = estimate_thesis_angles(eyes, nose_centre(points), saturate=True)
            rotated = project_points(model, angles)
            projected = fit_to_eyes(rotated, rotated[:, :2], eyes)
        else:
            pose = fit_pose(points, self.points)
            angles, projected = pose.angles, project_points(model, *pose)
        _, vertices, grid = projected.split([2, len(self.vertices), len(self.grid_points)], 1)
        visible = None
        if self.remove_hidden:
            visible = visible_points(grid, vertices, self.triangles, self.size)
        return MeshFit(angles, vertices, grid, visible)

    @torch.no_grad()
    def forward(self, points: TensorLike) -> Tensor:
        """Computes the cues, with no gradient.

        Args:
            points: As in `fit`.

        Returns:
            `(B, R, 6)`.
        """
        fit = self.fit(points)
        density = mesh_density(fit.grid, self.size, self.grid, weights=fit.visible)
        rows, columns = (tuple((2 * i + 1) / n - 1 for i in range(n)) for n in self.grid)
        centres = tuple((x, y) for y in rows for x in columns)
        x, y = get_constant(centres, density.dtype, density.device).T
        yaw, pitch, _ = (fit.angles.rad2deg() / 30)[:, None].unbind(-1)
        cues = (density * density.shape[1], x, y, yaw, pitch, yaw * x)
        return torch.stack(torch.broadcast_tensors(*cues), -1)
