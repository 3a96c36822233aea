"""Downloads with checksums, and the directories that hold data sets."""

import os
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

_RETRY_COUNT, _TIMEOUT_SECONDS = 3, 30


class RemoteFile(NamedTuple):
    name: str
    url: str
    sha256: str


def get_cache_directory() -> Path:
    """Returns the download directory: `$GRABTORCH_CACHE`, or the user's cache directory."""
    import pooch

    return Path(os.environ.get("GRABTORCH_CACHE") or pooch.os_cache("grabtorch")).expanduser()


def download_file(remote: RemoteFile, directory: Path) -> Path:
    """Downloads `remote` into `directory`, unless it exists there with the expected checksum."""
    import pooch

    checksum = f"sha256:{remote.sha256}"
    registry = pooch.Pooch(
        directory, "", {remote.name: checksum}, {remote.name: remote.url}, _RETRY_COUNT
    )
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
    try:
        return Path(registry.fetch(remote.name, downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "the checksum does not match" if type(error) is ValueError else error
        raise OSError(
            f"cannot download {remote.url}: {cause}. Obtain the file with {checksum} manually and "
            f"save it as {directory / remote.name}. GRABTORCH_CACHE selects another directory"
        ) from error


def download_directory(remote: RemoteFile, directory: Path) -> None:
    """Creates `directory`, unless it exists, from that of its name in the tar archive `remote`."""
    if directory.is_dir():
        return
    import filelock

    directory.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = directory.with_name(f".{directory.name}.partial")
    with filelock.FileLock(directory.with_name(f".{directory.name}.lock")):
        if directory.is_dir():  # another process has created it
            return
        archive = download_file(remote, directory.parent)
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by an interrupted run
        _extract_files(archive, staging_directory)
        (staging_directory / directory.name).rename(directory)
        shutil.rmtree(staging_directory)
        archive.unlink()


def _extract_files(archive: Path, directory: Path) -> None:
    """Extracts only regular files, since `extractall` has no `filter` before Python 3.11.4."""
    with tarfile.open(archive) as tar:
        for member in tar:
            path = Path(os.path.abspath(directory / member.name))
            if not path.is_relative_to(os.path.abspath(directory)):
                raise ValueError(f"{archive} has a path outside its directory: {member.name!r}")
            if member.isfile() and (source := tar.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source.read())


def find_local_data(name: str) -> Path | None:
    """Returns `$GRABTORCH_DATA/name` if it exists."""
    if not (directory := os.environ.get("GRABTORCH_DATA")):
        return None
    path = Path(directory, name).expanduser()
    return path if path.exists() else None
