"""Separates the image files in a directory tree from the others."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from PIL import Image

from grabtorch._core.text import escape_text

UNSUPPORTED_FORMATS = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"})
"""Pillow opens these, but has no decoder, or would run the file as a program in Ghostscript."""

# A file with one of these is an image even if it is corrupt, so that reading it reports the cause.
_COMMON_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
# These have signatures that other files do not match by chance.
_COMMON_FORMATS = {"AVIF", "BMP", "GIF", "HEIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"}
# Annotations, and cameras' raw files, which are TIFF files of which Pillow reads only a thumbnail.
_SIDECAR_SUFFIXES = (
    *(".csv", ".json", ".pts", ".txt", ".xml"),
    *(".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".srw"),
)
_MAX_NAMES_PER_SUFFIX = 10
_logger = logging.getLogger(__name__)


def is_image_name(name: str) -> bool:
    """Returns whether `name` ends in the extension of a format that can be read."""
    return name.lower().endswith(_COMMON_SUFFIXES) or _get_format(name) is not None


def _get_format(name: str) -> str | None:
    name_format = Image.registered_extensions().get(os.path.splitext(name)[1].lower())
    return name_format if name_format in Image.OPEN.keys() - UNSUPPORTED_FORMATS else None


def _is_image_file(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(_COMMON_SUFFIXES):
        return entry.is_file() or not os.path.exists(entry)  # a broken link, but not a pipe
    name_format = _get_format(name)
    is_backup = name_format is None and (name.endswith("~") or is_image_name(Path(name).stem))
    if is_backup or name.endswith(_SIDECAR_SUFFIXES) or not entry.is_file():
        return False
    formats = [x for x in Image.OPEN if x in _COMMON_FORMATS or x == name_format]
    try:
        with Image.open(entry.path, formats=formats):
            return True
    except Exception:  # on other files, Pillow's plugins raise almost any type
        return False


def scan_images(directory: Path) -> tuple[list[str], list[str]]:
    """Returns the sorted relative paths of the images below `directory`, and of all other files.

    Symbolic links are followed. Hidden entries, such as `.DS_Store` and `._*`, are in neither list.
    """
    names: list[str] = []
    other_names: list[str] = []

    def scan_directory(path: str, prefix: str, ancestors: frozenset[str]) -> None:
        if (real_path := os.path.realpath(path)) in ancestors:  # a symbolic link cycle
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                name = prefix + entry.name
                try:
                    if entry.is_dir():
                        scan_directory(entry.path, f"{name}/", ancestors | {real_path})
                    else:
                        (names if _is_image_file(entry) else other_names).append(name)
                except OSError as error:
                    other_names.append(f"{name} ({error.strerror})")

    scan_directory(str(directory), "", frozenset())
    return sorted(names), sorted(other_names)


def log_skipped_files(directory: Path, names: Iterable[str], reason: str) -> None:
    """Logs one line for each extension, so that many annotation files hide no other file."""
    names_by_suffix = defaultdict(list)
    for name in names:
        names_by_suffix[PurePosixPath(name).suffix.lower()].append(name)
    for group in names_by_suffix.values():
        listing = ", ".join(group[:_MAX_NAMES_PER_SUFFIX])
        if (omitted_count := len(group) - _MAX_NAMES_PER_SUFFIX) > 0:
            listing += f" and {omitted_count:,} more"
        _logger.warning(escape_text(f"Skipped in {directory} ({reason}): {listing}"))
