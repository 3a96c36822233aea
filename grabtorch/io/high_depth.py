"""Decodes images whose samples Pillow would reduce to 8 bits: those with several deep channels."""

import contextlib
import io
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, ImageFile

_TAGS = ExifTags.Base
_HEADER_SIZE = 2**16
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601
# By format: a marker in the header, the offset from it to the bit depth, and that field's bias.
_DEPTH_FIELDS = {
    "PNG": (b"IHDR", 12, 0),
    "AVIF": (b"pixi", 9, 0),
    "JPEG2000": (b"\xff\x4f\xff\x51", 42, 1),
}


def read_white_level(image: ImageFile.ImageFile, file: IO[bytes]) -> int:
    """Returns the largest sample value of the unloaded `image`, which Pillow does not expose."""
    if image.format == "TIFF":
        return 2 ** int(np.max(image.getexif().get(_TAGS.BitsPerSample, 1))) - 1
    if image.format == "PPM":
        *_, arguments = image.tile[0]
        return arguments[-1] if isinstance(arguments, tuple) and image.mode == "RGB" else 255
    if image.format not in _DEPTH_FIELDS:
        return 255
    marker, offset, bias = _DEPTH_FIELDS[image.format]
    position = file.tell()
    file.seek(0)
    _, found_marker, rest = file.read(_HEADER_SIZE).partition(marker)
    file.seek(position)
    return 2 ** (rest[offset - len(marker)] % 128 + bias) - 1 if found_marker else 255


def decode_samples(image: ImageFile.ImageFile, file: IO[bytes]) -> tuple[NDArray, bool] | None:
    """Returns the `(H, W[, C])` grey or RGB uint16 samples, and whether they are upright already.

    Returns None if no installed library has the codec.
    """
    file.seek(0)
    content, tags = file.read(), image.getexif() if image.format == "TIFF" else {}
    # OpenCV scrambles separate planes, and reads neither CMYK nor any page but the first.
    if tags and (tags.get(_TAGS.PlanarConfiguration) == 2 or image.mode == "CMYK" or image.tell()):
        with contextlib.suppress(ValueError):
            return _decode_tiff(content, image.tell(), image.mode), False
        return None
    import cv2

    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        return None
    is_colour = samples.ndim == 3 and samples.shape[2] >= 3
    return samples[..., 2::-1] if is_colour else samples, image.format == "TIFF"


def convert_samples(samples: NDArray, white_level: int, colour: bool) -> NDArray:
    """Returns `(H, W)` luma or `(3, H, W)` RGB as uint16, with `white_level` at 65535."""
    channels = np.atleast_3d(samples)
    is_grey = channels.shape[2] < 3
    if colour:
        values = np.stack([channels[..., 0 if is_grey else index] for index in range(3)])
    else:
        values = channels[..., 0] if is_grey else channels[..., :3] @ _LUMA_WEIGHTS
    return (values * np.float32(65535 / white_level)).round().clip(max=65535).astype(np.uint16)


def _decode_tiff(content: bytes, page_index: int, mode: str) -> NDArray:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = tiff.pages[page_index]
        samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
    if mode != "CMYK":
        return samples
    return ((65535 - samples[..., :3]) * (1 - samples[..., 3:4] / 65535)).round().astype(np.uint16)
