"""From image files to rows of features: GRAB histograms, or the embeddings of a model."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from grabtorch.features.module import GRAB
from grabtorch.io.images import read_image
from grabtorch.io.resources import find_file
from grabtorch.pipeline.config.schema import Faces, Features
from grabtorch.pipeline.face_preprocessing import build_finder
from grabtorch.pipeline.recognition import Recognizer

FeatureRows = list[Tensor | ValueError]

_MAX_PENDING_PIXELS = 2**21


class HistogramExtractor:
    """The histograms of whole images."""

    device = torch.device("cpu")

    def __init__(self, features: Features, colour: bool = False) -> None:
        self.grab, self.colour = GRAB(**asdict(features)), colour
        self.settings = asdict(features) | {"colour": colour}
        histogram_count = (3 if colour else 1) * self.grab.num_scales * self.grab.num_regions
        self.length = histogram_count * self.grab.num_bins
        self.fingerprint = json.dumps(self.settings)
        """Identifies the settings that determine an image's features."""

    def to(self, device: torch.device) -> None:
        self.device = device

    def __call__(self, files: Sequence[Path]) -> FeatureRows:
        rows: FeatureRows = []
        pending: list[tuple[Path, Tensor]] = []

        def flush_pending() -> None:
            for _, group in itertools.groupby(pending, lambda item: (item[1].shape, item[1].dtype)):
                paths, images = zip(*group, strict=True)
                try:
                    rows.extend(self.grab(torch.stack(images).to(self.device)).cpu())
                except ValueError as error:
                    rows.extend(ValueError(f"{path}: {error}") for path in paths)
            pending.clear()

        for file in files:
            try:
                pending.append((file, read_image(file, colour=self.colour)))
            except ValueError as error:
                flush_pending()
                rows.append(error)
            if sum(image.numel() for _, image in pending) > _MAX_PENDING_PIXELS:
                flush_pending()
        flush_pending()
        return rows


class EmbeddingExtractor:
    """A model's embedding of each image."""

    def __init__(self, model: str, faces: Faces) -> None:
        if faces.landmarks:
            raise ValueError("extract finds its own landmarks: use Recognizer.embed_all for yours")
        self.recognizer = Recognizer(model, build_finder(faces))
        self.settings: dict[str, Any] = {"model": Path(model).name, "detect": faces.detect}
        names = (model, faces.landmarker or "landmarks")
        files = [find_file(name, "checkpoints", ".safetensors") for name in names]
        files += [Path(faces.detector)] if faces.detector else []
        self.fingerprint = json.dumps([self.settings, *map(hash_file, files)])
        self.length = self.recognizer.embedding_length

    def to(self, device: torch.device) -> None:
        self.recognizer.model.to(device)
        self.recognizer.finder.landmarker.to(device)

    def __call__(self, files: Sequence[Path]) -> FeatureRows:
        rows = self.recognizer.embed_all(files)
        return [row.cpu() if isinstance(row, Tensor) else row for row in rows]


Extractor = HistogramExtractor | EmbeddingExtractor


def hash_file(file: Path) -> str:
    """Hashes the content, since a change can preserve the size and the modification time."""
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:  # read_image reports the cause
        return "unreadable"
