"""Atomic file output."""

import contextlib
import glob
import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

_MAX_NAME_BYTES = 200  # with the suffix of a temporary file, within the usual limit of 255


def get_hidden_path(path: Path, suffix: str) -> Path:
    """Returns the path of an auxiliary file, beside `path` or the target of that symbolic link."""
    path = Path(os.path.realpath(path))
    encoded = os.fsencode(path.name)
    name = path.name if len(encoded) <= _MAX_NAME_BYTES else hashlib.sha256(encoded).hexdigest()
    return path.with_name(f".{name}.{suffix}")


def check_writable(path: Path) -> None:
    """Raises `OSError` unless `path` can be written, and creates its parent directories."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from error


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only if the block succeeds."""
    check_writable(path)
    temporary = get_hidden_path(path, f"{uuid.uuid4().hex}.grabtorch-tmp")
    try:
        temporary.touch()
        yield temporary
        temporary.replace(os.path.realpath(path))
    finally:
        temporary.unlink(missing_ok=True)


def remove_temporary_files(path: Path, *, is_pattern: bool = False) -> None:
    """Deletes what killed processes left of `write_atomically(path)`. The caller holds the lock.

    With `is_pattern`, the name of `path` is a glob pattern.
    """
    prefix = get_hidden_path(path, "")
    pattern = prefix.name if is_pattern else glob.escape(prefix.name)
    for file in prefix.parent.glob(f"{pattern}{'[0-9a-f]' * 32}.grabtorch-tmp"):
        file.unlink(missing_ok=True)
