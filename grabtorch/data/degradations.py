"""Random capture conditions, which several images can share as those of one camera or studio do."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage
from torch import Tensor

Pixels = NDArray[np.float32]
Random = np.random.Generator

_MIXED_FRACTION = 0.4


def _to_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _get_coordinates(pixels: Pixels, angle: float) -> tuple[Pixels, Pixels]:
    """Returns rotated coordinates that span -1 to 1. A framed face spans about -0.4 to 0.4."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n, dtype="f") for n in pixels.shape), indexing="ij")
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _change_contrast(pixels: Pixels, random: Random) -> Pixels:
    gamma, gain = np.exp(random.uniform([-1, -2.5], [1, 1]))
    return 255 * gain * (pixels / 255) ** gamma + random.uniform() * max(255 - 255 * gain, -128)


def _change_lighting(pixels: Pixels, random: Random) -> Pixels:
    x, _ = _get_coordinates(pixels, random.uniform(0, 2 * np.pi))
    shadow = 0.5 + 0.5 * np.tanh((x - random.uniform(-0.2, 0.2)) / random.uniform(0.02, 0.4))
    return pixels * random.uniform(1, 1.5) * (1 - random.uniform(0.5, 0.95) * shadow)


def _blur(pixels: Pixels, random: Random) -> Pixels:
    sigmas = random.uniform(0.5, 3.5) * random.choice([(1, 1), (1, 1), (0.2, 1.3), (1.3, 0.2)])
    return ndimage.gaussian_filter(pixels, sigmas)


def _downsample(pixels: Pixels, random: Random) -> Pixels:
    image, factor = _to_image(pixels), random.uniform(1.5, 5)
    small = image.resize([max(round(n / factor), 1) for n in image.size], Image.Resampling.BOX)
    return np.asarray(small.resize(image.size, random.choice([0, 2, 3])), "f")


def _add_noise(pixels: Pixels, random: Random) -> Pixels:
    deviation, grain, is_impulse = (
        random.uniform(3, 25),
        random.uniform(0, 0.9),
        random.random() < 0.2,
    )
    # Each image gets its own noise.
    noise = np.random.default_rng(int(pixels.sum())).standard_normal(pixels.shape, np.float32)
    if is_impulse:
        return pixels + 255 * np.trunc(noise / (3 - deviation / 25))
    noise = ndimage.gaussian_filter(noise, grain)
    return pixels + noise * deviation / (noise.std() + 1e-6)


def _compress(pixels: Pixels, random: Random) -> Pixels:
    file = io.BytesIO()
    _to_image(pixels).save(file, "JPEG", quality=int(np.exp(random.uniform(1.4, 3.6))))
    return np.asarray(Image.open(file), "f")


def _retouch(pixels: Pixels, random: Random) -> Pixels:
    size = random.uniform(1, 3)
    filters = [
        ImageFilter.UnsharpMask(size, int(random.integers(100, 400)), 0),
        ImageFilter.MedianFilter(3),
    ]
    return np.asarray(_to_image(pixels).filter(filters[random.integers(2)]), "f")


def _overlay_pattern(pixels: Pixels, random: Random) -> Pixels:
    x, y = _get_coordinates(pixels, random.choice([0, np.pi / 2, random.uniform(0, np.pi)]))
    frequency = np.exp(random.uniform(3.5, 5.5))
    pattern = np.sin(frequency * x) * np.cos(frequency * y * random.integers(2))
    return pixels + random.uniform(4, 25) * pattern


def _rotate(pixels: Pixels, random: Random) -> Pixels:
    angle = random.choice([random.uniform(-60, 60), 90, 180, 270])
    return np.asarray(_to_image(pixels).rotate(angle, Image.Resampling.BILINEAR), "f")


def _occlude(pixels: Pixels, random: Random) -> Pixels:
    x, y = _get_coordinates(pixels, random.normal(0, 0.1))
    centre_x, centre_y = random.uniform(-0.3, 0.3, 2) * np.array([random.integers(2), 1])
    width, height = random.uniform([0.15, 0.07], [0.5, 0.25])
    is_covered = ((x - centre_x) / width) ** 4 + ((y - centre_y) / height) ** 4 < 1
    texture = ndimage.gaussian_filter(random.standard_normal(pixels.shape), random.uniform(1, 4))
    fill = random.uniform(0, 255) + random.choice([0, 5, 30]) * texture / (texture.std() + 1e-6)
    return np.where(is_covered, fill, pixels)


DEGRADATIONS: dict[str, Callable[[Pixels, Random], Pixels]] = {
    "rotation": _rotate,
    "occlusion": _occlude,
    "lighting": _change_lighting,
    "blur": _blur,
    "resolution": _downsample,
    "pattern": _overlay_pattern,
    "contrast": _change_contrast,
    "noise": _add_noise,
    "retouching": _retouch,
    "compression": _compress,
}
"""In the order in which they arise in a camera."""


def sample_kinds(seed: int) -> list[str]:
    """Returns one kind, which consecutive seeds cycle through, and at random a second."""
    kinds, random = list(DEGRADATIONS), np.random.default_rng([seed, 1])
    others = [kinds[random.integers(len(kinds))]] if random.random() < _MIXED_FRACTION else []
    return [kinds[seed % len(kinds)], *others]


def degrade_image(image: Tensor, kinds: Sequence[str], seed: int) -> Tensor:
    """Degrades an `(H, W)` uint8 image. Equal `kinds` and `seed` give equal parameters."""
    pixels, random = image.numpy().astype(np.float32), np.random.default_rng(seed)
    for kind, degrade in DEGRADATIONS.items():
        if kind in kinds:
            pixels = degrade(pixels, random).clip(0, 255).astype(np.float32)
    return torch.from_numpy(np.array(_to_image(pixels)))
