"""Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007)."""

import math
import os
import re
from pathlib import Path

import numpy as np
import torch

from grabtorch.data.dataset import Dataset, FaceAnnotations, Splits
from grabtorch.data.lfw.dantone import read_annotations
from grabtorch.data.lfw.views import (
    PAIR_LISTS,
    VIEW_2_LISTS,
    read_listed_people,
    read_people,
    read_views,
)
from grabtorch.data.pairs import Pairs
from grabtorch.io.downloads import (
    RemoteFile,
    download_directory,
    download_file,
    find_local_data,
    get_cache_directory,
)
from grabtorch.io.image_search import scan_images

_MIRROR = "https://ndownloader.figshare.com/files"
REMOTES = [
    RemoteFile(
        "pairsDevTrain.txt",
        f"{_MIRROR}/5976012",
        "1d454dada7dfeca0e7eab6f65dc4e97a6312d44cf142207be28d688be92aabfa",
    ),
    RemoteFile(
        "pairsDevTest.txt",
        f"{_MIRROR}/5976009",
        "7cb06600ea8b2814ac26e946201cdb304296262aad67d046a16a7ec85d0ff87c",
    ),
    RemoteFile(
        "pairs.txt",
        f"{_MIRROR}/5976006",
        "ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592",
    ),
    RemoteFile(
        "lfw.tgz",
        f"{_MIRROR}/5976018",
        "055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0",
    ),
]
ANNOTATION_FILE = "lfw_ffd_ann.txt"
SIZE = (250, 250)
_IMAGE_NAME = re.compile(r"[^/]+/[^/]+_\d{4}\.jpg")
_IMAGE_DIRECTORIES = (
    "lfw",
    "lfw-deepfunneled/lfw-deepfunneled",
    "lfw-deepfunneled",
    "lfw_funneled",
)


def load_lfw(
    folder: str | Path | None = None,
    annotations: str | Path | bool | None = None,
    *,
    all_photos: bool = False,
) -> Dataset:
    """Opens LFW's View 1 and View 2. Images are read on demand, and `folder` is not modified.

    Args:
        folder: LFW in the layout of scikit-learn, torchvision or Kaggle, or its directory of
            people. If None, `GRABTORCH_DATA` is tried, and then LFW is downloaded to the cache.
        annotations: Dantone's file, if it is not beside the pairs files, or False for none.
        all_photos: Include the images that are in no pair, for the unrestricted protocol.

    Returns:
        A torch `Dataset` of `(image, label)`. It also has `names`, `labels`, `read(indices)`,
        the `Pairs` of View 1 as `development` and of View 2 as `folds`, and `(N, 10, 2)` `points`,
        which are NaN where `annotated` is false and None without Dantone's file.

    Raises:
        FileNotFoundError: If `folder` is not LFW, or an image of a pair is missing.
        ValueError: If a list of pairs or the annotation file is invalid.
    """
    root = _get_default_directory() if folder is None else Path(folder).expanduser()
    if (directories := locate_lfw(root)) is None:
        raise FileNotFoundError(
            f"no LFW in {root}: found no pairs.txt of its images, in LFW's format, in it, beside "
            "it, or in its lfw_home or lfw-py"
        )
    directory, list_directory = directories
    groups = read_views(list_directory, directory)
    names = sorted(
        {name for rows in groups for row in rows for name in row[:2]}
        | set(filter(_IMAGE_NAME.fullmatch, scan_images(directory)[0]) if all_photos else ())
    )
    indices = {name: index for index, name in enumerate(names)}
    pairs = [
        Pairs(
            torch.tensor([(indices[first], indices[second]) for first, second, _ in rows]),
            torch.tensor([same for *_, same in rows]),
        )
        for rows in groups
    ]
    people = [name.split("/")[0] for name in names]
    fold_by_person = read_people(list_directory, groups[2:])
    labels = torch.from_numpy(np.unique(people, return_inverse=True)[1])
    fold_indices = torch.tensor([fold_by_person.get(person, -1) for person in people])
    description, development = f"{len(pairs) - 2} folds", tuple(pairs[:2])
    splits = Splits(description, development, pairs[2:], fold_indices, "View 2", "LFW's View 1")

    faces, default_file = FaceAnnotations(), list_directory / ANNOTATION_FILE
    if annotations is None or annotations is True:
        annotations = default_file.exists() and default_file
    if annotations:
        known, unknown = read_annotations(Path(annotations)), [(math.nan, math.nan)] * 10
        points = torch.tensor([known.get(Path(name).name.lower(), unknown) for name in names])
        faces = FaceAnnotations(points, "Dantone et al.'s annotated points, for alignment")
    paths = [directory / name for name in names]
    return Dataset("lfw", "LFW", names, paths, labels, splits, faces, directory, SIZE)


def locate_lfw(path: Path) -> tuple[Path, Path] | None:
    """Returns LFW's directories of people and of pair lists, or None if `path` is not LFW.

    LFW has a list of pairs in its own format, and images of the listed people or none at all.
    """
    if path.is_file():
        if not read_listed_people(path):
            return None
        if path.name not in VIEW_2_LISTS:
            raise ValueError(
                f"{path} lists pairs in LFW's format: give LFW's directory, with its pairs.txt"
            )
        return _get_image_directory(path.parent), path.parent
    if not path.is_dir():
        raise FileNotFoundError(f"no such file or directory: {path}")
    roots = (path, path / "lfw_home", path / "lfw-py")
    layouts = [(_get_image_directory(root), root, PAIR_LISTS) for root in roots]
    for directory, root, names in (*layouts, (path, path.resolve().parent, VIEW_2_LISTS)):
        people = next(filter(None, (read_listed_people(root / name) for name in names)), set())
        has_people = any(os.path.isdir(directory / person) for person in people)
        if has_people or (people and not scan_images(path)[0]):
            return directory, root
    return None


def _get_image_directory(root: Path) -> Path:
    return next((root / name for name in _IMAGE_DIRECTORIES if (root / name).is_dir()), root)


def _get_default_directory() -> Path:
    if local_directory := find_local_data("lfw_home"):
        return local_directory
    home = get_cache_directory() / "lfw_home"
    for remote in REMOTES[:3]:
        download_file(remote, home)
    download_directory(REMOTES[3], home / "lfw")
    return home
