"""The rotation-invariant row of `configs/textures.yaml`, against scikit-image's LBP with an SVM.

Usage: python benchmarks/textures.py [SET ...]

It reads `kth-tips` and `rotated-textures` in `$GRABTORCH_DATA`. The baseline is uniform LBP at
(P, R) = (8, 1), (16, 2) and (24, 3), with an RBF SVM whose C, gamma and feature scaling are
cross-validated on each training set. The run fails if the row makes over half its errors.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from torch import Tensor

from grabtorch import load_people, read_image
from grabtorch._core.arrays import to_greyscale_image
from grabtorch.data.synthetic.textures import generate_textures
from grabtorch.descriptors.texture import TextureDescriptor
from grabtorch.experiments.identification import sample_galleries
from grabtorch.experiments.statistics import compute_mean_and_sem
from grabtorch.io.images import load_colour_image
from grabtorch.models.kernel_classifier import KernelClassifier

SPLIT_COUNT = 10
SAMPLE_IMAGES = (
    *("astronaut.png", "brick.png", "camera.png", "cell.png", "chelsea.png", "coffee.png"),
    *("coins.png", "grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png", "moon.png"),
    *("motorcycle_left.png", "page.png", "rocket.jpg", "text.png"),
)


class Task(NamedTuple):
    images: Sequence[Tensor]
    labels: Tensor
    splits: list[tuple[Tensor, Tensor]]


def split_in_halves(images: Sequence[Tensor], labels: Tensor) -> Task:
    return Task(images, labels, sample_galleries(labels, 0.5, SPLIT_COUNT, 0))


def cut_tiles(image: Tensor, side: int) -> Tensor:
    """Returns the `(N, 3, side, side)` tiles of a `(3, H, W)` image, which do not overlap."""
    return image.unfold(1, side, side).unfold(2, side, side).flatten(1, 2).transpose(0, 1)


def load_kth_tips() -> Task:
    dataset = load_people(Path(os.environ["GRABTORCH_DATA"], "kth-tips"))
    return split_in_halves([*map(load_colour_image, dataset.images)], dataset.labels)


def load_rotated_textures(side: int) -> Task:
    """Each split trains on one of the seven angles, and tests on the other six."""
    dataset = load_people(Path(os.environ["GRABTORCH_DATA"], "rotated-textures"))
    tiles = [cut_tiles(load_colour_image(path), side) for path in dataset.images]
    angles = torch.tensor([int(Path(name).stem) for name in dataset.names])
    labels, angles = (x.repeat_interleave(len(tiles[0])) for x in (dataset.labels, angles))
    indices = torch.arange(len(labels))
    splits = [(indices[angles == x], indices[angles != x]) for x in angles.unique()]
    return Task(list(torch.cat(tiles)), labels, splits)


def load_generated_textures() -> Task:
    dataset = generate_textures()
    return split_in_halves(dataset.images, dataset.labels)


def load_sample_tiles(is_grey: bool) -> Task:
    """Each of scikit-image's bundled photographs is a class, of up to 40 tiles of 48×48."""
    generator, tiles = torch.Generator().manual_seed(0), []
    for name in SAMPLE_IMAGES:
        image = read_image(Path(skimage.data.__file__).with_name(name), colour=not is_grey)
        candidates = cut_tiles(load_colour_image(image), 48)
        tiles.append(candidates[torch.randperm(len(candidates), generator=generator)[:40]])
    labels = torch.repeat_interleave(torch.tensor([*map(len, tiles)]))
    return split_in_halves(list(torch.cat(tiles)), labels)


TASKS: dict[str, Callable[[], Task]] = {
    "kth-tips": load_kth_tips,
    "rotated-128": lambda: load_rotated_textures(128),
    "rotated-64": lambda: load_rotated_textures(64),
    "generated": load_generated_textures,
    "samples": lambda: load_sample_tiles(is_grey=False),
    "grey-samples": lambda: load_sample_tiles(is_grey=True),
}


def compute_skimage_features(image: Tensor) -> np.ndarray:
    grey, histograms = to_greyscale_image(image).numpy(), []
    for radius in (1, 2, 3):
        codes = skimage.feature.local_binary_pattern(grey, 8 * radius, radius, "uniform")
        inner = codes[radius:-radius, radius:-radius].astype(int).ravel()
        histograms.append(np.bincount(inner, minlength=8 * radius + 2) / len(inner))
    return np.concatenate(histograms)


def build_tuned_svm() -> GridSearchCV:
    pipeline = Pipeline([("root", "passthrough"), ("scale", StandardScaler()), ("svm", SVC())])
    grid = {
        "root": ["passthrough", FunctionTransformer(np.sqrt)],
        "svm__C": [1, 10, 100, 1000],
        "svm__gamma": [0.001, 0.005, 0.025, 0.125],
    }
    return GridSearchCV(pipeline, grid, cv=4)


def measure_task(name: str, task: Task) -> bool:
    descriptor, labels, accuracies = TextureDescriptor(colour=True), task.labels.numpy(), []
    methods = {
        "scikit-image": (
            np.stack([*map(compute_skimage_features, task.images)]),
            build_tuned_svm(),
        ),
        "grabtorch": (
            descriptor(list(task.images)).numpy(),
            KernelClassifier(groups=descriptor.groups),
        ),
    }
    for method, (features, classifier) in methods.items():
        mean, sem = compute_mean_and_sem(
            [
                classifier.fit(features[train], labels[train]).score(features[test], labels[test])
                for train, test in task.splits
            ]
        )
        accuracies.append(mean)
        print(f"{name}, {len(labels)} images, {method}: {100 * mean:.2f} ± {100 * sem:.2f}%")
    return 1 - accuracies[1] <= (1 - accuracies[0]) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"some of {', '.join(TASKS)}")
    names = parser.parse_args().sets or TASKS
    missed = [name for name in names if not measure_task(name, TASKS[name]())]
    sys.exit(f"over half of the baseline's errors: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
