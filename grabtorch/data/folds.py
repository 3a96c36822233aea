"""Assigns labels to disjoint groups, and pairs the images within each group."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from grabtorch.data.dataset import Splits
from grabtorch.data.pairs import Pairs

DEVELOPMENT_GROUP_COUNT = 2  # the equivalent of LFW's View 1

IndexPair = tuple[int, int]


def group_indices_by_label(labels: Tensor) -> list[list[int]]:
    return [run.tolist() for run in labels.argsort(stable=True).split(labels.bincount().tolist())]


def build_splits(
    groups: Sequence[tuple[list[IndexPair], list[IndexPair]]], group_indices: Tensor, note: str = ""
) -> Splits:
    """Returns splits from each group's matched and mismatched pairs, and each image's group."""
    pairs = [
        Pairs(torch.tensor(matched + others), torch.arange(len(matched + others)) < len(matched))
        for matched, others in groups
    ]
    development, folds = pairs[:DEVELOPMENT_GROUP_COUNT], pairs[DEVELOPMENT_GROUP_COUNT:]
    fold_indices = (group_indices - DEVELOPMENT_GROUP_COUNT).clamp_min(-1)
    return Splits(f"{len(folds)} folds{note}", tuple(development), folds, fold_indices)


def sample_splits(
    labels: Tensor, matched: list[IndexPair], fold_count: int, generator: np.random.Generator
) -> Splits:
    """Assigns labels to groups at random. With too few labels, there are fewer folds, or none.

    For each matched pair, a mismatched one with the same first image is sampled within its group.
    """
    if fold_count < 2:
        raise ValueError(f"folds must be at least 2, got {fold_count}")
    label_of, indices_by_label = labels.tolist(), group_indices_by_label(labels)
    paired_labels = {label_of[first] for first, _ in matched}
    group_count = min(fold_count + DEVELOPMENT_GROUP_COUNT, len(paired_labels) // 2)
    if group_count < 2 + DEVELOPMENT_GROUP_COUNT:
        group_count = 0
    order = generator.permutation(len(indices_by_label)).tolist()
    order.sort(key=lambda label: label not in paired_labels)
    members = [order[group::group_count] for group in range(group_count)]
    group_of_label = {label: group for group, run in enumerate(members) for label in run}
    group_of = [group_of_label.get(label, 0) for label in label_of]

    def sample_negative(index: int) -> int:
        candidates = members[group_of[index]]
        while (label := candidates[generator.integers(len(candidates))]) == label_of[index]:
            pass
        return indices_by_label[label][generator.integers(len(indices_by_label[label]))]

    def get_first_label(pair: IndexPair) -> int:
        return label_of[pair[0]]

    groups = []
    for group in range(group_count):
        positives = sorted((p for p in matched if group_of[p[0]] == group), key=get_first_label)
        negatives = [(first, sample_negative(first)) for first, _ in positives]
        groups.append((positives, negatives))
    return build_splits(groups, torch.tensor(group_of), " that share no person")


def build_regular_splits(label_count: int, images_per_label: int, fold_count: int) -> Splits:
    """Returns splits of images that are sorted by label, with equally many for each label.

    Each image is paired with the next three of its label, and with those of other labels in turn.
    """
    size, groups = images_per_label, []
    offsets = [(a, b) for a in range(size) for b in range(a + 1, min(a + 4, size))]
    members = torch.arange(label_count).tensor_split(fold_count + DEVELOPMENT_GROUP_COUNT)
    for labels in (run.tolist() for run in members):
        matched, mismatched = [], []
        for position, label in enumerate(labels):
            for step, (first, second) in enumerate(offsets):
                other = labels[position - 1 - step % (len(labels) - 1)]
                matched.append((label * size + first, label * size + second))
                mismatched.append((label * size + first, other * size + second))
        groups.append((matched, mismatched))
    image_counts = torch.tensor([len(run) * size for run in members])
    return build_splits(groups, torch.repeat_interleave(image_counts))
