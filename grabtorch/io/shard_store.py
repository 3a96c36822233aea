"""Where `extract` keeps its shards, so that a finished output stays until a new one is whole."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from grabtorch._core.text import escape_text
from grabtorch.io import feature_files
from grabtorch.io.atomic import get_hidden_path, remove_temporary_files
from grabtorch.io.feature_files import INDEX_FILE, SHARD_PATTERN, Metadata, format_shard_name
from grabtorch.io.outputs import (
    check_no_lost_rows,
    check_replaceable,
    claim_output,
    has_content,
    lock_output,
)


class ShardStore:
    """The output of one job: an `.npz` file, or a directory of shards.

    New shards go to a hidden staging directory, unless `output` is a directory without a result.
    """

    def __init__(self, output: Path) -> None:
        self.output, self.is_single_file = output, output.suffix.lower() == ".npz"
        if not self.is_single_file and output.suffix and not output.is_dir():
            raise ValueError(f"the output must be an .npz file or a directory, got {output}")
        self.result_path = output if self.is_single_file else output / INDEX_FILE
        """The file that exists once a job is complete."""
        self._staging = get_hidden_path(self.result_path, "shards")
        self._directories = [self._staging] if self.is_single_file else [self._staging, output]

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the output, and checks that `extract` wrote each file that it could replace."""
        is_own_file = feature_files.is_feature_file if self.is_single_file else _is_index
        with claim_output(self.result_path, "extract", is_own_file):
            if not self.is_single_file:
                self._check_shards()
            for directory in self._directories:
                remove_temporary_files(directory / SHARD_PATTERN, is_pattern=True)
            yield

    def join(self, rank: int) -> contextlib.AbstractContextManager[None]:
        """Keeps the output locked while `rank` runs, even if the rank that claimed it is killed."""
        return lock_output(self.result_path, rank) if rank else contextlib.nullcontext()

    def _check_shards(self) -> None:
        is_finished = has_content(self.result_path)
        end = format_shard_name(
            feature_files.read_shard_count(self.result_path) if is_finished else 0
        )
        for file in self.output.glob(SHARD_PATTERN):
            # A corrupt shard that the index lists is recomputed.
            if file.name >= end or zipfile.is_zipfile(file):
                check_replaceable(file, "extract", _is_shard)

    def find_shard(self, index: int) -> Path | None:
        """Returns the latest file of shard `index`."""
        files = (directory / format_shard_name(index) for directory in self._directories)
        return next(filter(Path.exists, files), None)

    def get_write_path(self, index: int) -> Path:
        is_staged = self.is_single_file or has_content(self.result_path) or self._staging.exists()
        return (self._staging if is_staged else self.output) / format_shard_name(index)

    def commit(self, shard_count: int) -> tuple[int, list[str]]:
        """Replaces the output by the shards. Returns the row count, and the images' errors.

        Raises:
            ValueError: If there is no row, or an image that has one in the output has now failed.
        """
        files = [self.find_shard(x) or self.get_write_path(x) for x in range(shard_count)]
        shards = {file: feature_files.read_metadata(file) for file in files}
        row_count = sum(len(shard.paths) for shard in shards.values())
        errors = [message for shard in shards.values() for message in shard.errors]
        if not row_count:
            for file in files:
                file.unlink()
            self._remove_staging()
            raise ValueError("\n".join(map(escape_text, errors)))
        if errors:
            self._check_no_lost_rows(list(shards.values()), errors)
        if self.is_single_file:
            feature_files.merge_shards(shards, self.output)
        else:
            self._replace_shards(files)
        self._remove_staging()
        return row_count, errors

    def _check_no_lost_rows(self, shards: list[Metadata], errors: list[str]) -> None:
        try:
            stored_names = set(feature_files.FeatureFile(self.output).paths)
        except (ValueError, FileNotFoundError):
            return
        check_no_lost_rows(
            self.output, stored_names, (name for x in shards for name in x.failed), errors
        )

    def _replace_shards(self, files: list[Path]) -> None:
        # Without the index, no reader sees a mixture, and the same command completes the renames.
        self.result_path.unlink(missing_ok=True)
        for file in files:
            if file.parent == self._staging:
                os.replace(file, self.output / file.name)
        for file in self.output.glob(SHARD_PATTERN):
            if file.name >= format_shard_name(len(files)):
                file.unlink()
        feature_files.write_index(self.output, len(files))

    def _remove_staging(self) -> None:
        for file in self._staging.glob(SHARD_PATTERN):
            file.unlink()
        with contextlib.suppress(OSError):  # it is absent, or has other files
            self._staging.rmdir()


def _is_index(path: Path) -> bool:
    return json.loads(path.read_bytes()).keys() == {"format_version", "shards"}


def _is_shard(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "key.npy" in archive.namelist() and feature_files.is_feature_file(path)
