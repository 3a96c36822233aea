"""The baseline `opencv_lbph`: the scores of OpenCV's `LBPHFaceRecognizer` with its defaults.

That class is only in the contrib builds, which would overwrite a user's own OpenCV.
"""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grabtorch._core.dtypes import to_uint8

_GRID_SIDE, _NEIGHBOUR_COUNT = 8, 8
_BIN_COUNT = 2**_NEIGHBOUR_COUNT


def _compute_codes(image: NDArray[np.float32]) -> NDArray[np.int64]:
    """Compares each inner pixel with bilinear samples on a circle of radius 1, in float32."""
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
    centres, codes = windows[..., 1, 1], np.zeros(windows.shape[:2], np.int64)
    for bit in range(_NEIGHBOUR_COUNT):
        angle = 2 * math.pi * bit / _NEIGHBOUR_COUNT
        x, y = np.float32(math.cos(angle)), np.float32(-math.sin(angle))
        right, down = x - np.floor(x), y - np.floor(y)
        samples = sum(
            x_weight * y_weight * windows[..., row + 1, column + 1]
            for row, y_weight in ((math.floor(y), 1 - down), (math.ceil(y), down))
            for column, x_weight in ((math.floor(x), 1 - right), (math.ceil(x), right))
        )
        codes += (samples - centres > -np.finfo(np.float32).eps) << bit
    return codes


def compute_histograms(images: Tensor) -> NDArray[np.float32]:
    """Returns `(N, 16384)` histograms of `(N, H, W)` images, each cell's with a sum of 1."""
    height, width = ((side - 2) // _GRID_SIDE for side in images.shape[1:])
    if min(height, width) < 1:
        raise ValueError(
            f"opencv_lbph needs images of 10×10 or more, got {tuple(images.shape[1:])}"
        )
    cells = np.arange(_GRID_SIDE**2).reshape(_GRID_SIDE, -1).repeat(height, 0).repeat(width, 1)
    histograms = np.empty((len(images), _GRID_SIDE**2 * _BIN_COUNT), np.float32)
    for image, histogram in zip(images, histograms, strict=True):
        codes = _compute_codes(to_uint8(image).float().cpu().numpy())
        bins = cells * _BIN_COUNT + codes[: cells.shape[0], : cells.shape[1]]
        histogram[:] = np.bincount(bins.ravel(), minlength=len(histogram)) / (height * width)
    return histograms


def compute_distances(probe: NDArray[np.float32], gallery: NDArray[np.float32]) -> Tensor:
    """Returns the `(G,)` chi-squared distances from one histogram to those of `gallery`."""
    return torch.tensor([cv2.compareHist(row, probe, cv2.HISTCMP_CHISQR_ALT) for row in gallery])
