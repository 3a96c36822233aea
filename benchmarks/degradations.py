"""Test degradations of `(250, 250)` LFW images. They share no code with those of calibration."""

import io
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

Pixels = NDArray[np.uint8]
Degradation = Callable[[Pixels], NDArray]


def apply_pillow(function: Callable[[Image.Image], Image.Image]) -> Degradation:
    return lambda pixels: np.array(function(Image.fromarray(pixels.copy())))


def compress(quality: int) -> Degradation:
    def encode_jpeg(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return apply_pillow(encode_jpeg)


def add_noise(deviation: float) -> Degradation:
    return lambda x: x + np.random.default_rng(int(x.sum())).normal(0, deviation, x.shape)


def cover(box: tuple[int, int, int, int], fill: int) -> Degradation:
    def draw_box(image: Image.Image) -> Image.Image:
        ImageDraw.Draw(image).rectangle(box, fill)
        return image

    return apply_pillow(draw_box)


def draw_sunglasses(image: Image.Image) -> Image.Image:
    for left in (85, 128):
        ImageDraw.Draw(image).ellipse((left, 100, left + 37, 128), 15)
    return image


def draw_watermark(image: Image.Image) -> Image.Image:
    for top in range(70, 200, 25):
        ImageDraw.Draw(image).text((60, top), "SAMPLE COPY", 255, font_size=14)
    return image


# Calibration samples other members of these kinds.
SEEN: dict[str, Degradation] = {
    "None": lambda x: x,
    "Quarter brightness": lambda x: x / 4,
    "12% contrast": lambda x: 0.12 * x + 180,
    "Overexposed 2.2 times": lambda x: 2.2 * x,
    "Gaussian blur, 2": lambda x: ndimage.gaussian_filter(1.0 * x, 2),
    "Gaussian blur, 3": lambda x: ndimage.gaussian_filter(1.0 * x, 3),
    "Gaussian blur, 5": lambda x: ndimage.gaussian_filter(1.0 * x, 5),
    "Motion blur, 13": lambda x: ndimage.uniform_filter1d(1.0 * x, 13, 1),
    "Median filter, 7": apply_pillow(lambda x: x.filter(ImageFilter.MedianFilter(7))),
    "Pixelated, 6": apply_pillow(lambda x: x.reduce(6).resize(x.size, Image.Resampling.NEAREST)),
    "Noise, 15": add_noise(15),
    "Noise, 35": add_noise(35),
    "JPEG, 8": compress(8),
    "JPEG, 3": compress(3),
    "Rotated 45 degrees": apply_pillow(lambda x: x.rotate(45, Image.Resampling.BILINEAR)),
    "Upside down": lambda x: x[::-1, ::-1],
    "Mask": cover((75, 132, 175, 190), 200),
    "Bar over the eyes": cover((70, 100, 180, 125), 0),
    "Half covered": cover((0, 0, 120, 250), 128),
    "Scan lines": lambda x: x * (1 - 0.3 * (np.arange(250) % 3 == 0))[:, None],
}
# Calibration has nothing of these kinds.
UNSEEN: dict[str, Degradation] = {
    "Sunglasses": apply_pillow(draw_sunglasses),
    "Watermark": apply_pillow(draw_watermark),
    "Four grey levels": lambda x: x // 64 * 64 + 32,
    "Dithered": apply_pillow(lambda x: x.convert("1").convert("L")),
    "Negative": lambda x: 255 - x,
    "Equalized": apply_pillow(ImageOps.equalize),
    "Embossed": apply_pillow(lambda x: x.filter(ImageFilter.EMBOSS)),
    "Squeezed to 68% width": apply_pillow(lambda x: x.resize((170, 250))),
}
