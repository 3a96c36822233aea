"""Image files to feature files, shard by shard, so that a job can resume or be distributed."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from torch import Tensor

from grabtorch._core.batching import map_batches
from grabtorch.io import feature_files
from grabtorch.io.images import PreloadedPath, find_images
from grabtorch.io.shard_store import ShardStore
from grabtorch.pipeline.config.schema import Devices
from grabtorch.pipeline.devices import get_default_device, get_rank, launch_processes
from grabtorch.pipeline.extractors import Extractor, FeatureRows, hash_file
from grabtorch.pipeline.progress import Progress

_SHARD_BYTES, _SHARD_ROWS = 2**25, 1024
_BATCH_SIZE = 32
_MAX_PRELOADED_BYTES = 2**18
_VERSION = importlib.metadata.version("grabtorch")


def _preload_file(file: PreloadedPath) -> str:
    """Returns `hash_file(file)`. A small file keeps its content, so that it is read only once."""
    with contextlib.suppress(OSError), open(file, "rb", buffering=0) as stream:
        if os.fstat(stream.fileno()).st_size <= _MAX_PRELOADED_BYTES:
            file.content = stream.read()
            return hashlib.sha256(file.content).hexdigest()
    return hash_file(file)


class _ExtractionJob:
    def __init__(self, path: Path, store: ShardStore, extractor: Extractor) -> None:
        self.store, self.extractor = store, extractor
        self.directory, names = find_images(path)
        row_count = max(1, min(_SHARD_ROWS, _SHARD_BYTES // (4 * extractor.length)))
        self.shards = [names[x : x + row_count] for x in range(0, len(names), row_count)]

    def _compute_key(self, names: Sequence[str], digests: Iterable[str]) -> str:
        content = [_VERSION, self.extractor.fingerprint, list(names), list(digests)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def is_up_to_date(self, index: int) -> bool:
        """Returns whether the stored shard matches its images, none of which failed."""
        names, file = self.shards[index], self.store.find_shard(index)
        try:
            stored = file and feature_files.read_metadata(file)
        except ValueError:
            return False
        digests = (hash_file(self.directory / name) for name in names)
        return bool(
            stored and not stored.failed and stored.key == self._compute_key(names, digests)
        )

    def extract_shards(self, indices: Sequence[int], progress: Progress) -> None:
        def extract_batch(names: Sequence[str]) -> list[tuple[str, Tensor | ValueError]]:
            files = [PreloadedPath(self.directory, name) for name in names]
            digests = list(map(_preload_file, files))  # first, to detect a concurrent change later
            return list(zip(digests, self.extractor(files), strict=True))

        pending = [name for index in indices for name in self.shards[index]]
        size = min(_BATCH_SIZE, len(self.shards[0]))
        # One shard is prefetched, so that the threads are busy while another is written.
        batches = map_batches(extract_batch, pending, size, prefetch=len(self.shards[0]) // size)
        results = progress.track_items(chain.from_iterable(batches), "Extracting", len(pending))
        for index in indices:
            digests, rows = zip(*islice(results, len(self.shards[index])), strict=True)
            self._write_shard(index, digests, list(rows))

    def _write_shard(self, index: int, digests: Sequence[str], rows: FeatureRows) -> None:
        results = list(zip(self.shards[index], rows, strict=True))
        features = {name: row.numpy() for name, row in results if isinstance(row, Tensor)}
        failed = {name: str(row) for name, row in results if name not in features}
        feature_files.write_features(
            self.store.get_write_path(index),
            features.values(),
            (len(features), *next((row.shape for row in features.values()), ())),
            {"paths": list(features), "failed": list(failed), "errors": list(failed.values())},
            settings=json.dumps(self.extractor.settings),
            key=self._compute_key(self.shards[index], digests),
        )


def extract_files(
    path: Path, output: Path, extractor: Extractor, progress: Progress, device_config: Devices
) -> tuple[int, list[str]] | None:
    """Writes the features of the images at `path` to an `.npz` file, or a directory of shards.

    Returns the number of images written, and a message for each that failed. Of several processes,
    all but the first return None.
    """
    store, rank = ShardStore(output), get_rank(device_config)
    job = _ExtractionJob(path, store, extractor)
    with contextlib.nullcontext() if rank else store.claim():
        fabric = launch_processes(device_config)
        with store.join(rank):
            assigned = range(rank, len(job.shards), fabric.world_size if fabric else 1)
            indices = progress.track_items(assigned, "Checking")
            pending = [index for index in indices if not job.is_up_to_date(index)]
            if count := len(assigned) - len(pending):
                progress.log_message(
                    f"Keeping {count:,} of {len(assigned):,} shards from an earlier run."
                )
            if pending:
                extractor.to(fabric.device if fabric else get_default_device())
                job.extract_shards(pending, progress)
        if fabric:
            fabric.barrier()
        return None if rank else store.commit(len(job.shards))
