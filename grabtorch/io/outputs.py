"""Protects a command's output from other jobs, and other files from the command."""

import contextlib
import glob
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import filelock
import safetensors

from grabtorch._core.text import escape_text
from grabtorch.io.atomic import check_writable, get_hidden_path, remove_temporary_files

OwnerTest = Callable[[Path], object]
"""Returns a true value if the command wrote a file. It may raise for a file of another format."""


def has_content(path: Path) -> bool:
    """Returns whether replacing `path` loses anything. An empty file is what `mktemp` creates."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def check_replaceable(path: Path, command: str, is_own_file: OwnerTest) -> None:
    """Raises `FileExistsError` unless `path` is absent, empty, or an output of `command`."""
    if not has_content(path):
        return
    with contextlib.suppress(Exception):  # each parser has its own errors for foreign content
        if path.is_file() and is_own_file(path):
            return
    raise FileExistsError(
        f"refusing to replace {path}, which is not an output of grabtorch {command}: "
        "move it, or choose another --out"
    )


def check_no_lost_rows(
    path: Path, stored_names: set[str], failed_names: Iterable[str], errors: Iterable[str]
) -> None:
    """Raises `ValueError`, with `errors`, if the result at `path` has a row for a failed image."""
    if lost_names := sorted(stored_names.intersection(failed_names)):
        summary = (
            f"{path} is unchanged, since it has rows for {len(lost_names):,} of the images that "
            f"failed, such as {lost_names[0]}: repair or remove those images, or delete it"
        )
        raise ValueError("\n".join(map(escape_text, [summary, *errors])))


@contextlib.contextmanager
def _hold_lock(lock_path: Path, output_path: Path) -> Iterator[None]:
    lock = filelock.FileLock(lock_path, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise BlockingIOError(
            f"{output_path} is locked by another grabtorch job: wait for it to finish, or choose "
            "another --out"
        ) from error
    try:
        yield
    finally:
        # Before the release: filelock rejects a lock on a deleted file, so no two jobs hold one.
        with contextlib.suppress(OSError):
            lock_path.unlink()
        lock.release()


@contextlib.contextmanager
def lock_output(path: Path, rank: int = 0) -> Iterator[None]:
    """Locks `path` within the block, or raises `BlockingIOError`. A killed job holds no lock.

    The other ranks of a job enter after rank 0. Each has its own lock, since it may outlive rank 0.
    """
    check_writable(path)
    prefix = get_hidden_path(path, "grabtorch-lock-")
    with _hold_lock(prefix.with_name(f"{prefix.name}{rank}"), path):
        if rank == 0:
            for lock_path in prefix.parent.glob(f"{glob.escape(prefix.name)}[1-9]*"):
                with _hold_lock(lock_path, path):
                    pass
            remove_temporary_files(path)
        yield


@contextlib.contextmanager
def claim_output(path: Path, command: str, is_own_file: OwnerTest) -> Iterator[None]:
    """Locks `path` within the block, and checks that `command` may replace it."""
    with lock_output(path):
        check_replaceable(path, command, is_own_file)
        yield


def claim_weights(path: Path, command: str) -> contextlib.AbstractContextManager[None]:
    """As `claim_output`, for the file of `train` or `train-landmarks`. Only one has a method."""

    def is_own_file(file: Path) -> bool:
        with safetensors.safe_open(file, "pt") as stored:
            metadata = json.loads(stored.metadata()["grabtorch"])
        return "trained_on" in metadata and ("method" in metadata) == (command == "train")

    return claim_output(path, command, is_own_file)


def archive_files(files: Sequence[Path], log_message: Callable[[str], None]) -> None:
    """Moves those `files` of one directory that exist into a new subdirectory."""
    if not (files := list(filter(has_content, files))):
        return
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (directory := files[0].with_name(f"previous-{number}")).mkdir()
            break
    for file in files:
        file.rename(directory / file.name)
    log_message(f"The previous output is now in {directory}")
