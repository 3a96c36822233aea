"""A procedural head and neck: interpolated horizontal cross-sections plus Gaussian bumps.

The unit is the distance between the eyes, and the origin lies midway between them.
"""

import math

import torch
from torch import Tensor

# Each row: y, half width, and the z of the front and of the back.
_CROSS_SECTIONS = (
    (-1.72, 0.00, 1.15, 1.15),
    (-1.67, 0.32, 0.78, 1.55),
    (-1.52, 0.66, 0.40, 1.98),
    (-1.25, 0.94, 0.08, 2.34),
    (-0.85, 1.11, -0.14, 2.58),
    (-0.35, 1.16, -0.24, 2.64),
    (0.20, 1.15, -0.22, 2.54),
    (0.70, 1.08, -0.24, 2.30),
    (1.15, 0.96, -0.24, 2.12),
    (1.50, 0.80, -0.19, 2.06),
    (1.74, 0.72, -0.12, 2.06),
    (1.86, 0.70, 0.20, 2.08),
    (1.98, 0.70, 0.62, 2.10),
    (2.40, 0.74, 0.74, 2.20),
    (3.00, 1.10, 0.70, 2.45),
)
# Each row: centre x and y, radii in x and y, and height along -z. Mirrored about x = 0.
BUMPS = (
    (0.00, 0.12, 0.14, 0.36, 0.13),  # nose bridge
    (0.00, 0.48, 0.15, 0.19, 0.27),  # nose tip
    (0.19, 0.58, 0.11, 0.10, 0.11),  # nose wings
    (0.48, 0.00, 0.31, 0.20, -0.15),  # eye sockets
    (0.45, -0.32, 0.38, 0.14, 0.05),  # brow ridges
    (0.66, 0.48, 0.30, 0.30, 0.08),  # cheeks
    (0.00, 0.97, 0.36, 0.15, 0.11),  # upper lip
    (0.00, 1.18, 0.28, 0.08, 0.07),  # lower lip
    (0.00, 1.62, 0.32, 0.19, 0.12),  # chin
)
POINT_POSITIONS = (
    *((-0.73, 0.0), (-0.27, 0.0), (0.27, 0.0), (0.73, 0.0)),
    *((-0.28, 0.61), (0.28, 0.61)),
    *((-0.42, 1.07), (0.42, 1.07), (0.0, 0.96), (0.0, 1.22)),
)
"""The `(x, y)` of `FACE_POINTS` in a frontal view, close to LFW's mean proportions."""


def compute_gaussian(
    x: Tensor, y: Tensor, radius_x: float | Tensor, radius_y: float | Tensor
) -> Tensor:
    return torch.exp(-((x / radius_x).square() + (y / radius_y).square()).clamp_max(40))


def compute_frontal_weights(columns: int) -> Tensor:
    """Returns a weight for each column: 1 on the face, falling to 0 at the ears and behind them."""
    return (3 * _compute_azimuths(columns).cos()).clamp(0, 1)


def _compute_azimuths(columns: int) -> Tensor:
    positions = torch.linspace(-1, 1, columns)
    return math.pi * (0.4 * positions + 0.6 * positions**5)  # denser on the face


def build_head_surface(rows: int, columns: int, bump_scales: Tensor | None = None) -> Tensor:
    """Returns `(rows, columns, 3)` points: rows from crown to neck, columns around the head."""
    from scipy.interpolate import PchipInterpolator

    sections = torch.tensor(_CROSS_SECTIONS)
    row_to_y = PchipInterpolator([0, 0.03, 0.2, 0.9, 1], [-1.72, -1.62, -0.55, 2.0, 3.0])
    heights = row_to_y(torch.linspace(0, 1, rows).numpy())
    table = PchipInterpolator(sections[:, 0].numpy(), sections.numpy())(heights)
    y, half_width, front, back = torch.tensor(table, dtype=torch.float32)[:, None].unbind(-1)

    azimuths, frontal_weights = _compute_azimuths(columns), compute_frontal_weights(columns)
    sine, cosine = azimuths.sin(), azimuths.cos()
    # Below the mouth the section narrows towards the front, which forms the jaw and chin.
    jaw = 0.3 * compute_gaussian(y - 1.7, 0 * y, 0.45, 1) * cosine.clamp_min(0)
    x = half_width * sine * (1 - jaw)
    z = (front + back) / 2 + (front - back) / 2 * cosine * (1 + 0.22 * sine.square())
    bump_scales = torch.ones(len(BUMPS)) if bump_scales is None else bump_scales
    for (centre_x, centre_y, *radii, height), scale in zip(BUMPS, bump_scales, strict=True):
        bump = compute_gaussian(x.abs() - centre_x, y - centre_y, *radii)
        z = z - height * scale * bump * frontal_weights
    return torch.stack([x, y.expand_as(x), z], -1)


def triangulate_grid(rows: int, columns: int) -> Tensor:
    """Returns two triangles for each cell of a grid of vertices in row-major order."""
    corner = torch.arange(rows * columns).view(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    return (corner + torch.tensor([[0, columns, 1], [1, columns, columns + 1]])).flatten(0, 1)
