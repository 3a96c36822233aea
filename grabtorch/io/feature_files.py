"""Feature files: one `.npz`, or a directory of such shards with an index."""

import bisect
import contextlib
import itertools
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grabtorch.io.atomic import write_atomically
from grabtorch.io.versions import FormatVersionError, check_format_version

FORMAT_VERSION = 1
INDEX_FILE = "index.json"
SHARD_PATTERN = "shard-[0-9][0-9][0-9][0-9][0-9][0-9].npz"
_MEMBER = "features.npy"
_REQUIRED_KEYS = {"features", "paths", "settings", "format_version"}
_OPTIONAL_KEYS = {"failed", "errors", "key"}


def format_shard_name(index: int) -> str:
    return f"shard-{index:06}.npz"


def write_features(
    path: Path,
    blocks: Iterable[Any],
    shape: Sequence[int],
    string_lists: dict[str, list[str]],
    **strings: str,
) -> None:
    """Writes float32 `blocks` as one array `features` of `shape`, without concatenating them."""
    arrays: dict[str, Any] = {name: np.array(x, str) for name, x in string_lists.items()}
    arrays.update(strings)
    with write_atomically(path) as temporary:
        with temporary.open("wb") as file:
            np.savez(file, **arrays, format_version=FORMAT_VERSION)
        with (
            zipfile.ZipFile(temporary, "a") as archive,
            archive.open(_MEMBER, "w", force_zip64=True) as member,
        ):
            header = {"descr": "<f4", "fortran_order": False, "shape": tuple(shape)}
            np.lib.format.write_array_header_1_0(member, header)
            for block in blocks:
                member.write(block.reshape(-1).view(np.uint8).data)


def is_feature_file(path: Path) -> bool:
    """Returns whether the archive `path` has the arrays of `write_features`, and no others."""
    with zipfile.ZipFile(path) as archive:
        return {
            x.removesuffix(".npy") for x in archive.namelist()
        } - _OPTIONAL_KEYS == _REQUIRED_KEYS


@contextlib.contextmanager
def _open_for_parsing(path: Path, kind: str) -> Iterator[IO[bytes]]:
    """Opens `path`, and converts any error of the block into a `ValueError` that names it."""
    with path.open("rb") as file:
        try:
            yield file
        except FormatVersionError:
            raise
        except Exception as error:  # zipfile, json and NumPy raise a dozen types for corrupt input
            cause = f"missing {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a valid {kind}: {cause}") from error


def _read_header(archive: zipfile.ZipFile, member: IO[bytes]) -> tuple[tuple[int, ...], Any]:
    """Returns the shape and dtype of an `.npy` member, whose data must have that size."""
    info = archive.getinfo(member.name)
    if info.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it is compressed, so read it with numpy.load")
    np.lib.format.read_magic(member)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
    if is_fortran_order or member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
        raise ValueError(f"{member.name} does not hold a row-major array of shape {shape}")
    return shape, dtype


def _read_values(archive: zipfile.ZipFile, key: str, dtype_kinds: str, ndim: int) -> Any:
    with archive.open(f"{key}.npy") as member:
        shape, dtype = _read_header(archive, member)
        if dtype.kind not in dtype_kinds or len(shape) != ndim:
            raise ValueError(f"{key} cannot have dtype {dtype} and shape {shape}")
        return np.frombuffer(member.read(), dtype).reshape(shape).tolist()


def _get_checksums(archive: zipfile.ZipFile) -> tuple[int, int]:
    return archive.getinfo(_MEMBER).CRC, archive.getinfo("paths.npy").CRC


class Metadata(NamedTuple):
    """All of one `.npz` file but its features."""

    paths: list[str]
    failed: list[str]
    errors: list[str]
    settings: Any
    key: str | None
    """In a shard, a hash of all that determines its content."""
    row_shape: tuple[int, ...]
    checksums: tuple[int, int]


def read_metadata(path: Path) -> Metadata:
    with _open_for_parsing(path, "feature file") as file, zipfile.ZipFile(file) as archive:
        keys = {name.removesuffix(".npy") for name in archive.namelist()}
        if "format_version" in keys:  # first, since a newer version may have other keys
            version = _read_values(archive, "format_version", "iu", 0)
            check_format_version(path, version, FORMAT_VERSION)
        if missing := _REQUIRED_KEYS - keys:
            raise KeyError(min(missing))
        lists: list[list[str]] = [
            _read_values(archive, key, "U", 1) if key in keys else []
            for key in ("paths", "failed", "errors")
        ]
        paths, failed, errors = lists
        with archive.open(_MEMBER) as member:
            shape, dtype = _read_header(archive, member)
        if shape[:1] != (len(paths),) or dtype.kind != "f" or not dtype.isnative:
            raise ValueError(f"features must be {len(paths):,} rows of floats, got {dtype} {shape}")
        settings = json.loads(_read_values(archive, "settings", "U", 0))
        key = _read_values(archive, "key", "U", 0) if "key" in keys else None
        return Metadata(paths, failed, errors, settings, key, shape[1:], _get_checksums(archive))


def _map_features(path: Path, expected_checksums: tuple[int, int]) -> NDArray[Any]:
    """Memory-maps a file's features; `numpy.load` would read an archive member into memory."""
    with (
        contextlib.suppress(FileNotFoundError),
        _open_for_parsing(path, "feature file") as file,
        zipfile.ZipFile(file) as archive,
    ):
        if _get_checksums(archive) == expected_checksums:
            with archive.open(_MEMBER) as member:
                start = file.tell()
                shape, dtype = _read_header(archive, member)
                return np.memmap(file, dtype, "r", start + member.tell(), shape)
    raise ValueError(f"{path} has changed since it was opened: create a new FeatureFile")


def read_shard_count(index_path: Path) -> int:
    with _open_for_parsing(index_path, "index of shards") as file:
        index = json.load(file)
        if not isinstance(index, dict):
            raise ValueError("it must be a JSON object")
        for key in ("format_version", "shards"):
            if type(index[key]) is not int or index[key] < 1:
                raise ValueError(f"{key} must be a positive integer, got {index[key]!r:.40}")
            check_format_version(index_path, index["format_version"], FORMAT_VERSION)
        return index["shards"]


def write_index(directory: Path, shard_count: int) -> None:
    """Marks a directory of shards as complete."""
    with write_atomically(directory / INDEX_FILE) as temporary:
        temporary.write_text(json.dumps({"format_version": FORMAT_VERSION, "shards": shard_count}))


def _list_shards(directory: Path) -> list[Path]:
    if not (index_path := directory / INDEX_FILE).is_file():
        raise ValueError(
            f"{directory} has no {INDEX_FILE}: run the same extract command to finish it"
        )
    files = []
    for index in range(read_shard_count(index_path)):
        files.append(directory / format_shard_name(index))
        if not files[-1].is_file():
            raise ValueError(f"{index_path} lists {files[-1].name}, which is missing")
    return files


def _get_index_version(path: Path) -> tuple[int, int] | None:
    """Returns a value that changes whenever `extract` replaces shards in the directory `path`."""
    with contextlib.suppress(OSError):
        status = (path / INDEX_FILE).stat()
        return status.st_ino, status.st_mtime_ns
    return None


class FeatureFile(torch.utils.data.Dataset[Tensor]):
    """A data set of the output of `grabtorch extract`, read on demand.

    Item `i` is the float32 features of `paths[i]`: `(S, R, bins)`, or a model's `(K,)`. If a later
    `extract` replaces the output, an item keeps its value or raises `ValueError`.

    Args:
        path: An `.npz` file, or a directory of shards.

    Attributes:
        paths: The images, sorted, relative to the input directory.
        failed: The images that could not be processed.
        errors: The error message for each of `failed`.
        settings: The extraction settings.

    Raises:
        ValueError: If the output is incomplete or invalid, or has a newer format version.
    """

    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        index_version = _get_index_version(path)
        self.files = _list_shards(path) if path.is_dir() else [path]
        shards = list(map(read_metadata, self.files))
        if index_version != _get_index_version(path):
            raise ValueError(f"{path} was replaced while it was being opened: open it again")
        self.settings = shards[0].settings
        row_shapes = {shard.row_shape for shard in shards if shard.paths}
        if len(row_shapes) > 1 or any(shard.settings != self.settings for shard in shards[1:]):
            raise ValueError(f"{path} has shards of different settings: run extract again")
        self.paths = [name for shard in shards for name in shard.paths]
        self.failed = [name for shard in shards for name in shard.failed]
        self.errors = [message for shard in shards for message in shard.errors]
        self._shard_ends = list(itertools.accumulate(len(shard.paths) for shard in shards))
        self._checksums = [shard.checksums for shard in shards]
        self._open_shard: tuple[int, Any] = (-1, None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open_shard": (-1, None)}  # pickling a memory map copies its data

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        index = range(len(self))[index]
        shard, (open_shard, rows) = bisect.bisect_right(self._shard_ends, index), self._open_shard
        if open_shard != shard:
            rows = _map_features(self.files[shard], self._checksums[shard])
            self._open_shard = shard, rows
        return torch.from_numpy(np.array(rows[index - self._shard_ends[shard] + len(rows)]))


def merge_shards(shards: dict[Path, Metadata], output_path: Path) -> None:
    """Writes all `shards` as one file, with one of them in memory at a time."""
    string_lists = {
        key: [text for shard in shards.values() for text in getattr(shard, key)]
        for key in ("paths", "failed", "errors")
    }
    first = next(shard for shard in shards.values() if shard.paths)
    blocks = (_map_features(file, x.checksums) for file, x in shards.items() if x.paths)
    shape = (len(string_lists["paths"]), *first.row_shape)
    write_features(output_path, blocks, shape, string_lists, settings=json.dumps(first.settings))
