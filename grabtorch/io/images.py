"""Reads images from files, and converts those in memory, to tensors."""

import contextlib
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageSequence, UnidentifiedImageError
from torch import Tensor

from grabtorch._core.arrays import to_greyscale_image
from grabtorch._core.text import escape_text
from grabtorch.io.high_depth import convert_samples, decode_samples, read_white_level
from grabtorch.io.image_search import UNSUPPORTED_FORMATS, log_skipped_files, scan_images

ImageSource: TypeAlias = str | os.PathLike[str] | IO[bytes] | Tensor | NDArray[Any] | Image.Image
"""A path, an open binary file, or one greyscale or colour image in memory."""

_TAGS = ExifTags.Base
_LAYERED_FORMATS = ("MPO", "PSD")  # further frames are previews, depth maps or layers of the first
_THUMBNAIL_OR_MASK = 0b101  # in a TIFF page's NewSubfileType
_WHITE_IS_ZERO = 0
# The dimensions to reverse for each EXIF orientation. From 5 on, the image is transposed first.
_FLIPS = {2: [-1], 3: [-2, -1], 4: [-2], 5: [], 6: [-1], 7: [-2, -1], 8: [-2]}
_logger = logging.getLogger(__name__)


def read_image(path: str | os.PathLike[str] | IO[bytes], *, colour: bool = False) -> Tensor:
    """Reads an image file, with its EXIF orientation applied.

    Transparency and invalid metadata are ignored.

    Args:
        path: A file in a format that Pillow decodes: its path, or a binary file object, which is
            read from its start and left open.
        colour: Return RGB, with three equal channels for a greyscale file, instead of ITU-R 601
            luma.

    Returns:
        `(H, W)`, or `(3, H, W)` with `colour`: uint8; uint16 if the samples have more than 8 bits;
        or float32 if they are floating point. Integers outside 0 to 65535 are mapped linearly to
        floats from 0 to 1.

    Raises:
        ValueError: If the file cannot be read, has several pages or frames, exceeds Pillow's limit
            of 179 megapixels, or has pixels that are not finite.
    """
    with _name_errors(path), _open_binary(path) as file, Image.open(file) as image:
        if image.format in UNSUPPORTED_FORMATS:
            raise ValueError(f"{image.format} is not supported: convert it to PNG")
        _seek_only_frame(image)
        if not _has_full_depth(image) and (white_level := read_white_level(image, file)) > 255:
            if decoded := decode_samples(image, file):
                samples, is_upright = decoded
                pixels = torch.from_numpy(convert_samples(samples, white_level, colour))
                return pixels if is_upright else _apply_orientation(pixels, image)
            image.load()
            _logger.warning("%s is read at 8 bits: its codec is missing", describe_source(path))
        pixels = _convert_image(image, colour)
    if pixels.is_floating_point() and not pixels.isfinite().all():
        raise ValueError(f"image {describe_source(path)} has a NaN or infinite pixel")
    return pixels


def load_image(image: ImageSource) -> Tensor:
    """Returns any source as `(H, W)`: uint8, uint16, or floating point with white near 1."""
    if _is_file(image):
        return to_greyscale_image(read_image(image))
    if isinstance(image, Image.Image):
        with _name_errors(image):
            return to_greyscale_image(_convert_image(image))
    return to_greyscale_image(image)  # type: ignore[arg-type]


def load_colour_image(image: ImageSource) -> Tensor:
    """Returns a file, a PIL image, a `(3, H, W)` tensor or a greyscale array as `(3, H, W)`."""
    if _is_file(image):
        return read_image(image, colour=True)
    if isinstance(image, Image.Image):
        with _name_errors(image):
            return _convert_image(image, colour=True)
    is_colour = isinstance(image, Tensor) and image.shape[:-2] == (3,)
    return image if is_colour else load_image(image).expand(3, -1, -1)  # type: ignore[return-value]


def describe_source(source: ImageSource) -> str:
    """Names `source` for an error message, on one line: its path, or else its type and shape."""
    is_path = isinstance(source, (str, os.PathLike))
    name = source if is_path else getattr(source, "filename", None) or getattr(source, "name", None)
    if isinstance(name, (str, bytes, os.PathLike)):
        return escape_text(os.fsdecode(name))
    if isinstance(source, Image.Image):
        return f"a {source.size[::-1]} PIL image"
    shape = getattr(source, "shape", None)
    return f"a {type(source).__name__} object" if shape is None else f"a {tuple(shape)} image"


def find_images(path: Path) -> tuple[Path, list[str]]:
    """Returns a root directory and the sorted relative paths of the images under or at `path`.

    The other files are logged.
    """
    if path.is_file():
        return path.parent, [path.name]
    if not path.is_dir():
        raise FileNotFoundError(f"no such file or directory: {escape_text(path)}")
    names, other_names = scan_images(path)
    log_skipped_files(path, other_names, "not a readable image format")
    if not names:
        raise FileNotFoundError(f"no images in {escape_text(path)}")
    return path, names


def _is_file(source: object) -> TypeGuard[str | os.PathLike[str] | IO[bytes]]:
    return isinstance(source, (str, os.PathLike)) or hasattr(source, "read")


@contextlib.contextmanager
def _name_errors(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on corrupt input, Pillow's plugins raise almost any type
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else str(error)
        message = f"cannot read image {describe_source(source)}: {cause or repr(error)}"
        raise ValueError(escape_text(message)) from error


class PreloadedPath(type(Path())):  # type: ignore[misc]
    """A path that can hold its file's `content`, which `read_image` then decodes instead."""

    content: bytes | None = None


def _open_binary(source: str | os.PathLike[str] | IO[bytes]) -> IO[bytes]:
    """Returns a seekable file that the caller closes, which is never the user's own object."""
    if isinstance(source, PreloadedPath) and source.content is not None:
        return io.BytesIO(source.content)
    if isinstance(source, (str, os.PathLike)):
        # Given a path, Pillow memory-maps the file, which corrupts a TIFF with an orientation tag.
        if (file := open(source, "rb")).seekable():  # noqa: SIM115
            return file
        with file:
            return io.BytesIO(file.read())
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise ValueError("expected a path, or a binary file such as open(path, 'rb') or BytesIO")
    with contextlib.suppress(AttributeError, OSError):  # a stream cannot seek
        source.seek(0)
    return io.BytesIO(source.read())


def _seek_only_frame(image: ImageFile.ImageFile) -> None:
    if image.format in _LAYERED_FORMATS or not getattr(image, "is_animated", False):
        return
    indices = []
    for index, page in enumerate(ImageSequence.Iterator(image)):
        page_type = getattr(page, "tag_v2", {}).get(_TAGS.NewSubfileType, 0)
        indices += [] if page_type & _THUMBNAIL_OR_MASK else [index]
        if len(indices) > 1:
            raise ValueError("it has several pages or frames: save each as a file of its own")
    image.seek(indices[0] if indices else 0)


def _has_full_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _convert_image(image: Image.Image, colour: bool = False) -> Tensor:
    """Returns the current frame as upright greyscale or RGB, at the depth of its mode."""
    image.load()  # for a TIFF, this also applies and removes the orientation
    if colour and (len(image.getbands()) >= 3 or image.mode in ("P", "PA")):
        pixels = np.array(image.convert("RGB")).transpose(2, 0, 1).copy()
    elif image.mode in ("LAB", "La"):  # Pillow has no conversion of these to "L"
        pixels = np.array(image.getchannel(0))
    else:
        is_grey = image.mode == "L" or _has_full_depth(image)
        pixels = np.array(image if is_grey else image.convert("L"))
    if _has_full_depth(image):
        pixels = _convert_deep_pixels(pixels, image)
    if colour and pixels.ndim == 2:
        pixels = np.stack([pixels] * 3)
    return _apply_orientation(torch.from_numpy(pixels), image)


def _convert_deep_pixels(pixels: NDArray[Any], image: Image.Image) -> NDArray[Any]:
    tags = getattr(image, "tag_v2", {})
    if pixels.dtype.kind != "f":
        if pixels.dtype == np.int32 and tags and tags.get(_TAGS.SampleFormat, (1,))[0] == 1:
            pixels = pixels.view(np.uint32)  # Pillow's only 32-bit integer mode is signed
        low, high = int(pixels.min()), int(pixels.max())
        if low >= 0 and high <= 65535:
            pixels = pixels.astype(np.uint16)
        else:
            pixels = ((pixels.astype(float) - low) / (high - low or 1)).astype(np.float32)
    if tags.get(_TAGS.PhotometricInterpretation) == _WHITE_IS_ZERO:  # Pillow inverts up to 8 bits
        return 1 - pixels if pixels.dtype.kind == "f" else ~pixels
    return pixels


def _apply_orientation(pixels: Tensor, image: Image.Image) -> Tensor:
    # `ImageOps.exif_transpose` writes the other tags again, which fails if one has the wrong type.
    try:
        value = image.getexif().get(_TAGS.Orientation, 1)
        orientation = value[0] if isinstance(value, (bytes, tuple)) else int(value)
    except Exception:  # as in `_name_errors`
        return pixels
    if orientation not in _FLIPS:
        return pixels
    array = pixels.mT.numpy() if orientation >= 5 else pixels.numpy()
    return torch.from_numpy(np.flip(array, tuple(_FLIPS[orientation])).copy())
