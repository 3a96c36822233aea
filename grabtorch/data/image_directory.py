"""A data set with a subdirectory for each label."""

import itertools
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from numpy.random import Generator

from grabtorch._core.text import escape_text
from grabtorch.data.dataset import Dataset
from grabtorch.data.folds import IndexPair, group_indices_by_label, sample_splits
from grabtorch.io.image_search import log_skipped_files
from grabtorch.io.images import find_images

_MAX_PAIRS_PER_LABEL = 45
_TARGET_PAIR_COUNT = 3600  # of each kind, unless there are more labels: the SVM's cost is quadratic


def find_labelled_images(directory: Path) -> tuple[list[str], list[str]]:
    """Returns the images below `directory`, and as labels their top subdirectories or stems."""
    names = find_images(directory)[1]
    return names, [x.split("/")[0] if "/" in x else PurePosixPath(x).stem for x in names]


def load_people(folder: str | Path, folds: int = 10, seed: int = 0) -> Dataset:
    """Opens a directory with a subdirectory of images for each person or class.

    Args:
        folder: The directory. Other files, and images in no subdirectory, are logged and skipped.
        folds: The number of folds, which share no label. With few labels there are fewer, and
            none if under eight labels have two images.
        seed: Determines the folds and the pairs.

    Returns:
        A data set like that of `load_lfw`, without points.

    Raises:
        ValueError: If half of the images are in no subdirectory, or `folds` is less than 2.
        FileNotFoundError: If the directory has no images.
    """
    directory = Path(folder).expanduser()
    return build_directory_dataset(directory, find_class_images(directory), folds, seed)


def find_class_images(directory: Path) -> list[str]:
    """Returns the images in the subdirectories of `directory`, and logs the other files."""
    names = find_images(directory)[1]
    unlabelled = [name for name in names if "/" not in name]
    if 2 * len(unlabelled) >= len(names):
        example = escape_text(directory / unlabelled[0])
        raise ValueError(f"each image must be in a subdirectory for its label, got {example}")
    log_skipped_files(directory, unlabelled, "in no subdirectory, so without a label")
    return [name for name in names if "/" in name]


def build_directory_dataset(directory: Path, names: list[str], folds: int, seed: int) -> Dataset:
    label_names = [name.split("/")[0] for name in names]
    labels = torch.from_numpy(np.unique(label_names, return_inverse=True)[1])
    generator, runs = np.random.default_rng(seed), group_indices_by_label(labels)
    paired_count = max(sum(len(run) > 1 for run in runs), 1)
    quota = max(1, min(_MAX_PAIRS_PER_LABEL, _TARGET_PAIR_COUNT // paired_count))
    matched = [pair for run in runs for pair in _sample_pairs(run, quota, generator)]
    splits = sample_splits(labels, matched, folds, generator)
    stem, paths = directory.resolve().name, [directory / name for name in names]
    identifier, title = f"directory/{stem}", f"Directory {stem}"
    return Dataset(identifier, title, names, paths, labels, splits, directory=directory)


def _sample_pairs(indices: list[int], count: int, generator: Generator) -> list[IndexPair]:
    pairs = list(itertools.combinations(generator.permutation(indices)[: 2 * count].tolist(), 2))
    return [pairs[index] for index in generator.permutation(len(pairs))[:count]]
