"""The format-version check of every stored file."""

from pathlib import Path


class FormatVersionError(ValueError):
    """A file was written by a newer grabtorch."""


def check_format_version(path: Path, version: float, max_version: int) -> None:
    if version > max_version:
        raise FormatVersionError(
            f"{path} has format version {version:g}, but at most {max_version} is supported: "
            "upgrade grabtorch"
        )
