"""Perceptual hashes, which identify an image after it is renamed, re-encoded or resized."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from grabtorch._core.batching import map_batches
from grabtorch.io.images import ImageSource, load_image

_THUMBNAIL_SIDE, _FREQUENCY_COUNT = 64, 16
BYTE_COUNT = _FREQUENCY_COUNT**2 // 8
# JPEG encoding or resizing changes about 2 bits. Yale B's most similar images differ in 10.
_MAX_HAMMING_DISTANCE = 8
_MIN_SET_BIT_COUNT = 48  # fewer means a blank image or a ramp, which unrelated data sets may share
_ROWS_PER_BLOCK = 512


def _compute_fingerprint(source: ImageSource) -> np.ndarray:
    from scipy.fft import dctn

    image = Image.fromarray(load_image(source).float().cpu().numpy())
    thumbnail = np.asarray(image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR), float)
    coefficients = dctn(thumbnail)[1 : _FREQUENCY_COUNT + 1, 1 : _FREQUENCY_COUNT + 1]
    return np.packbits(coefficients > 1e-8 * np.abs(thumbnail).sum())  # above rounding errors


def compute_fingerprints(images: Sequence[ImageSource]) -> Tensor:
    """Returns `(N, BYTE_COUNT)` uint8: the signs of each image's low-frequency DCT coefficients."""
    batches = map_batches(lambda batch: [*map(_compute_fingerprint, batch)], images, 64)
    rows = np.array([row for batch in batches for row in batch], np.uint8)
    return torch.from_numpy(rows.reshape(-1, BYTE_COUNT))


def _unpack_signs(fingerprints: Tensor) -> Tensor:
    return torch.from_numpy(np.unpackbits(fingerprints.numpy(), axis=1)).float().mul_(2).sub_(1)


def find_copies(queries: Tensor, references: Tensor) -> Tensor:
    """Returns `(N,)` bool: which of the fingerprints `queries` match one of `references`."""
    signs, is_copy = _unpack_signs(queries), torch.zeros(len(queries), dtype=torch.bool)
    min_product = signs.shape[1] - 2 * _MAX_HAMMING_DISTANCE
    for start in range(0, len(references), _ROWS_PER_BLOCK):
        block = _unpack_signs(references[start : start + _ROWS_PER_BLOCK])
        is_copy |= (signs @ block.T).amax(1) >= min_product
    return is_copy & ((signs > 0).sum(1) >= _MIN_SET_BIT_COUNT)
