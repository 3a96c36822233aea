"""Synthetic people, and images of them rendered with `rasterize`."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from grabtorch.data.synthetic.albedo import generate_albedo, generate_smooth_noise, sample_uniform
from grabtorch.face.generic_head import (
    BUMPS,
    POINT_POSITIONS,
    build_head_surface,
    compute_gaussian,
    triangulate_grid,
)
from grabtorch.face.points import LANDMARKS, get_landmark_indices, mean_shape
from grabtorch.geometry.raster import interpolate, rasterize
from grabtorch.geometry.ray_casting import cast_rays
from grabtorch.geometry.rotations import project_points
from grabtorch.geometry.warp import sample_images

SIZE = (176, 176)
_GRID = (72, 61)
_TEXTURE_SIZE = (200, 200)
_EYE_DISTANCE = 40.0
_JAW_SCALE = 0.9  # moves the jaw landmarks from the silhouette onto the face
_PIVOT = torch.tensor([0.0, 0.3, 0.4])

# Gaussian displacement fields for identity and for expression. Each row: centre x and y, radius,
# and the standard deviations of the displacement in |x| and in y.
_IDENTITY_FIELDS = (
    (0.5, 0.0, 0.4, 0.035, 0.02),
    (0.5, -0.35, 0.3, 0.02, 0.035),
    (0.2, 0.58, 0.3, 0.04, 0.05),
    (0.4, 1.07, 0.35, 0.05, 0.04),
    (0.9, 1.2, 0.6, 0.07, 0.04),
    (0.3, 1.75, 0.5, 0.05, 0.08),
    (1.1, 0.0, 0.9, 0.05, 0.0),
)
_EXPRESSION_FIELDS = (
    (0.45, 1.07, 0.3, 0.04, 0.05),
    (0.1, 1.3, 0.25, 0.0, 0.04),
    (0.5, -0.33, 0.25, 0.015, 0.04),
    (0.5, -0.09, 0.12, 0.0, 0.02),
)


class View(NamedTuple):
    """The conditions under which `RenderedFaces.render` draws a face. Angles are in degrees.

    Attributes:
        yaw: Positive turns the nose to the image's right.
        pitch: Positive turns it down.
        roll: Positive is anticlockwise.
        light_azimuth: Positive lights the face from the right.
        light_elevation: Positive lights it from above.
        blur: The standard deviation of a Gaussian blur, in pixels.
        noise: The standard deviation of Gaussian noise, as a fraction of white.
        expression: The strength of a random expression; 0 is neutral and 1 typical.
    """

    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    light_azimuth: float = 0.0
    light_elevation: float = 20.0
    blur: float = 0.5
    noise: float = 0.0
    expression: float = 0.0


class Person(NamedTuple):
    surface: Tensor
    texture: Tensor


class _Template(NamedTuple):
    triangles: Tensor
    texels: Tensor
    """`(V, 2)`: each vertex's texture coordinates."""
    texture_surface: Tensor
    """The head surface at the texture's resolution."""
    point_weights: Tensor
    """`(68, V)`: the barycentric weights of `LANDMARKS`, so that they follow any deformation."""


@functools.cache
def _get_template() -> _Template:
    triangles, vertices = triangulate_grid(*_GRID), build_head_surface(*_GRID).flatten(0, 1)
    rows, columns = (torch.linspace(0, t - 1, n) for t, n in zip(_TEXTURE_SIZE, _GRID, strict=True))
    positions = mean_shape()
    positions[get_landmark_indices([name for name in LANDMARKS if "jaw" in name])] *= _JAW_SCALE
    positions[: len(POINT_POSITIONS)] = torch.tensor(POINT_POSITIONS)
    fragments = cast_rays(vertices, triangles, positions)
    weights = torch.zeros(len(positions), len(vertices))
    weights.scatter_(1, triangles[fragments.triangle.flatten()], fragments.barycentric.view(-1, 3))
    texels = torch.cartesian_prod(rows, columns).flip(1)
    return _Template(triangles, texels, build_head_surface(*_TEXTURE_SIZE), weights)


def _deform_surface(
    surface: Tensor, fields: tuple[tuple[float, ...], ...], strength: float, generator: Generator
) -> Tensor:
    centre_x, centre_y, radius, std_x, std_y = torch.tensor(fields).T[..., None, None]
    x, y, z = surface.unbind(-1)
    weights = compute_gaussian(x.abs() - centre_x, y - centre_y, radius, radius)
    noise_x, noise_y = strength * torch.randn(2, len(fields), 1, 1, generator=generator)
    shift_x = (weights * std_x * noise_x).sum(0) * (5 * x).tanh()
    return torch.stack([x + shift_x, y + (weights * std_y * noise_y).sum(0), z], -1)


def generate_person(generator: Generator) -> Person:
    surface = build_head_surface(*_GRID, 1 + 0.22 * torch.randn(len(BUMPS), generator=generator))
    surface = _deform_surface(surface, _IDENTITY_FIELDS, 1, generator)
    return Person(surface, generate_albedo(_get_template().texture_surface, generator))


def pose_person(person: Person, view: View, generator: Generator) -> tuple[Tensor, Tensor]:
    """Returns the `(V, 3)` vertices and the exact `(68, 2)` `LANDMARKS` in image coordinates."""
    surface = _deform_surface(person.surface, _EXPRESSION_FIELDS, view.expression, generator)
    angles, centre = torch.tensor(view[:3]).float().deg2rad(), torch.tensor(SIZE).flip(0) / 2
    scale = torch.tensor(_EYE_DISTANCE)
    vertices = project_points(surface.flatten(0, 1) - _PIVOT, angles, scale, centre)
    return vertices, _get_template().point_weights @ vertices[:, :2]


def render_image(person: Person, vertices: Tensor, view: View, generator: Generator) -> Tensor:
    """Returns an `(H, W)` uint8 image of the posed `vertices` on a random background."""
    from scipy.ndimage import gaussian_filter

    template = _get_template()
    tangents = torch.gradient(vertices.view(*_GRID, 3), dim=(0, 1))
    normals = F.normalize(torch.linalg.cross(*tangents), dim=-1).flatten(0, 1)
    azimuth, elevation = math.radians(view.light_azimuth), math.radians(view.light_elevation)
    to_light = torch.tensor([math.sin(azimuth), -math.tan(elevation), -math.cos(azimuth)])
    diffuse = (normals @ (to_light * math.cos(elevation))).clamp_min(0)
    shading = 0.2 + 0.2 * normals[:, 2].abs() + 0.7 * diffuse

    fragments = rasterize(vertices[None], template.triangles, SIZE)
    attributes = torch.cat([template.texels, shading[:, None]], 1)
    pixel_attributes = interpolate(attributes, template.triangles, fragments)
    face = sample_images(person.texture[None], pixel_attributes[..., :2]) * pixel_attributes[..., 2]
    brightness = sample_uniform(generator, 0.2, 0.8)
    background = brightness + 0.12 * generate_smooth_noise(generator, (7, 7), face.shape[1:])
    image = torch.where(fragments.mask, face, background)[0]
    image = torch.from_numpy(gaussian_filter(image.numpy(), view.blur, mode="nearest"))
    image += view.noise * torch.randn(SIZE, generator=generator)
    return (255 * image).round().clamp(0, 255).byte()
