"""A seeded data set of procedural colour textures, with mixed sizes."""

import math

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from grabtorch.data.dataset import Dataset, Splits
from grabtorch.data.synthetic.dataset import MAX_IMAGE_COUNT

_CANVAS_SIDE, _SIDES = 96, (64, 80, 96)
_MAX_ZOOM_OCTAVES = 0.3
# From a Gaussian field with unit variance to a height map.
_PROFILES = {
    "waves": lambda field: field,
    "ridges": lambda field: -np.abs(field),
    "patches": lambda field: np.tanh(3 * field),
    "spots": lambda field: np.maximum(field - 0.5, 0),
}
# Classes share these, so that colour alone does not identify one.
_TINTS = ((1.0, 0.85, 0.65), (0.75, 0.9, 0.7), (0.8, 0.85, 1.0))


def generate_textures(classes: int = 12, images_each: int = 40, seed: int = 0) -> Dataset:
    """Returns `(3, H, W)` images of random reliefs, under any rotation and light direction."""
    if min(classes, images_each) < 2 or classes * images_each > MAX_IMAGE_COUNT or seed < 0:
        raise ValueError(
            f"textures need classes >= 2, images_each >= 2, seed >= 0 and at most "
            f"{MAX_IMAGE_COUNT:,} images, got {classes=}, {images_each=} and {seed=}"
        )
    names, images = [], []
    for label in range(classes):
        generator = np.random.default_rng([seed, label])
        profile, tint = [*_PROFILES][label % len(_PROFILES)], _TINTS[label % len(_TINTS)]
        # For each of two bands: log2 frequency, width in octaves, angular concentration and angle.
        bands = generator.uniform((-4.2, 0.2, -2, 0), (-2.6, 0.8, 3, math.pi), (2, 4))
        for index in range(images_each):
            height_map = _PROFILES[profile](_sample_field(bands, generator))
            images.append(torch.from_numpy(_render_relief(height_map, tint, generator)))
            names.append(f"{profile}-{label}/{index}")
    labels = torch.arange(len(images)) // images_each
    splits = Splits("no folds", (), [], torch.full_like(labels, -1))
    return Dataset("textures", "Generated textures, not photographs", names, images, labels, splits)


def _sample_field(bands: NDArray[np.float64], generator: Generator) -> NDArray[np.float64]:
    y, x = np.fft.fftfreq(_CANVAS_SIDE)[:, None], np.fft.rfftfreq(_CANVAS_SIDE)
    radii = np.hypot(x, y) + 1e-9
    octaves = np.log2(radii) + generator.uniform(-_MAX_ZOOM_OCTAVES, _MAX_ZOOM_OCTAVES)
    angles = np.arctan2(y, x) + generator.uniform(0, math.pi)
    spectrum = sum(
        np.exp(max(focus, 0) * (np.cos(2 * (angles - angle)) - 1) - ((octaves - mean) / width) ** 2)
        for mean, width, focus, angle in bands
    )
    noise = np.fft.rfft2(generator.standard_normal((_CANVAS_SIDE, _CANVAS_SIDE)))
    field = np.fft.irfft2(noise * spectrum / radii)
    return field / field.std()


def _render_relief(
    height_map: NDArray[np.float64], tint: tuple[float, ...], generator: Generator
) -> NDArray[np.uint8]:
    rows, columns = generator.choice(_SIDES, 2)
    relief = ((height_map - height_map.mean()) / height_map.std())[:rows, :columns]
    shading = np.tensordot(generator.normal(0, 0.5, 2), np.gradient(relief), 1)
    brightness = generator.uniform(0.35, 0.6) * (
        1 + generator.uniform(0.1, 0.25) * (relief + shading)
    )
    colour = np.multiply(tint, generator.uniform(0.85, 1.15, 3))[:, None, None]
    pixels = colour * brightness + generator.normal(
        0, generator.uniform(0.005, 0.025), relief.shape
    )
    return (255 * pixels).round().clip(0, 255).astype(np.uint8)
