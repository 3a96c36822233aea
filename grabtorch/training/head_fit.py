"""Solves and calibrates a head on a sample of the training stream, by cross-fitting.

A head scores the images that it was solved on far better than new ones. So the sample is split
into two folds, and each is scored by a head that is solved on the other. Those scores calibrate
the head that is solved on both, and the two fold heads give the training steps their gradient.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.precision import use_full_precision
from grabtorch.data.pair_sampling import sample_pairs
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.feature_set import compute_features, extract_histograms
from grabtorch.descriptors.inputs import Inputs
from grabtorch.models.calibration import calibrate_head
from grabtorch.models.class_head import (
    ClassHead,
    calibrate_classes,
    compute_class_means,
    find_columns,
    score_classes,
)
from grabtorch.models.cosine import MetricHead
from grabtorch.models.scatter import build_label_scatter, build_pair_scatter, compute_whitening
from grabtorch.models.subspace import Subspace, compute_gram
from grabtorch.training.batches import Batch
from grabtorch.training.sample import Rows

_MIN_LABEL_COUNT = 4  # for folds that share no label, each with mismatched pairs
_CLUSTER_COUNT, _SMOOTHING_STEP_COUNT = 16, 3
_MAX_BALANCED_GROUP_COUNT, _CANDIDATE_COUNT = 64, 8
_CALIBRATION_PAIRS_PER_IMAGE = 8
_DEFAULT_THRESHOLD, _DEFAULT_SHARPNESS = 0.2, 10.0  # typical of a whitened cosine


class FoldHeads(NamedTuple):
    """Head `i` is solved without fold `i`."""

    projections: Tensor
    """(2, D, K)."""
    means: Tensor
    """(2, classes, K) for a `ClassHead`, and else (2, 0, K)."""
    keys: Tensor
    """The sorted labels, or image hashes, of the sample."""
    folds: Tensor
    """The fold of each key."""
    has_label_keys: bool

    def find_folds(self, hashes: Tensor, targets: Tensor) -> Tensor:
        """Returns the `(B,)` heads that were not solved on these rows; either, for a new one."""
        keys = targets if self.has_label_keys else hashes[:, 0].contiguous()
        indices = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
        return self.folds[indices].where(self.keys[indices] == keys, keys & 1)


class _Images(NamedTuple):
    """The distinct images of a sample, and either their labels or their pairs, on the CPU."""

    features: Tensor
    hashes: Tensor
    labels: Tensor | None
    pairs: Pairs | None

    def select_pairs(self, is_selected: Tensor) -> Pairs | None:
        """Returns pairs within a subset, indexed into it, or None if it lacks either kind."""
        if self.pairs is not None:
            pairs = self.pairs[is_selected[self.pairs.photos].all(1)]
            pairs = Pairs((is_selected.cumsum(0) - 1)[pairs.photos], pairs.same)
            return pairs if 0 < pairs.same.sum() < len(pairs) else None
        assert self.labels is not None
        if not 1 < len((labels := self.labels[is_selected]).unique()) < len(labels):
            return None
        generator = torch.Generator().manual_seed(0)
        return sample_pairs(labels, _CALIBRATION_PAIRS_PER_IMAGE * len(labels), generator)


def _describe_images(descriptor: BaseDescriptor, sample: list[Rows]) -> _Images:
    """Also sets the descriptor's mean."""
    hashes, targets = (torch.cat([x[key] for x in sample]).cpu() for key in ("hashes", "targets"))
    is_paired, positions = hashes.shape[1] == 2, torch.arange(hashes.numel())
    distinct, inverse = hashes.flatten().unique(return_inverse=True)
    # Under pairs an image recurs, and is described once.
    sources = positions[: len(distinct)].scatter_reduce(
        0, inverse, positions, "amin", include_self=False
    )
    sources, order = sources.sort()
    parts, start = [], 0
    for rows in sample:
        inputs = Batch(Inputs.parse(rows), None).inputs_by_image
        end = start + rows["hashes"].numel()
        if len(indices := sources[(start <= sources) & (sources < end)] - start):
            cues = None if inputs.cues is None else inputs.cues[indices]
            parts.append((extract_histograms(descriptor, inputs, indices), cues))
        start = end
    histograms, cues = (
        x[0] if len(x) == 1 or x[0] is None else torch.cat(x) for x in zip(*parts, strict=True)
    )
    inputs = Inputs(histograms=histograms, cues=cues)
    features = compute_features(descriptor, inputs, positions[: len(sources)], centre=True)
    pairs = Pairs(order.argsort()[inverse].view(-1, 2), targets) if is_paired else None
    return _Images(
        features.flatten(1), distinct[order], None if is_paired else targets[sources], pairs
    )


def _solve_subset(
    images: _Images, gram: Tensor, is_selected: Tensor, head: MetricHead
) -> tuple[Tensor, Tensor] | None:
    """Returns a `(D, K)` projection and all embeddings, or None if the subset is constant."""
    indices = is_selected.nonzero()[:, 0]
    if len(indices) < 2:
        return None
    try:
        subspace, coordinates = Subspace.fit(gram, indices, head.projection.shape[1])
    except ValueError:
        return None
    whitening = torch.eye(coordinates.shape[1]).to(gram)
    if (pairs := images.select_pairs(is_selected)) is not None:
        labels = images.labels
        scatter = (
            build_pair_scatter(pairs) if labels is None else build_label_scatter(labels[indices])
        )
        if (covariance := scatter(coordinates)).any():
            whitening = compute_whitening(covariance, head.ridge)
    coefficients = gram.new_zeros(len(gram), len(whitening))
    coefficients[indices] = subspace.coefficients @ whitening
    projection = images.features.T @ coefficients.to(images.features)
    coordinates = subspace.compute_coordinates(gram, torch.arange(len(gram)))
    return projection, F.normalize(coordinates @ whitening).cpu()


def _cluster_images(embeddings: Tensor, pairs: Pairs) -> Tensor:
    """Returns clusters that seldom divide an identity, for which pairs have no label.

    A head embeds the images of an identity that it has fitted close together, even if no pair
    links them.
    """
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    links = pairs.photos[pairs.same]
    first, second = torch.cat([links, links.flip(1)]).T
    for _ in range(_SMOOTHING_STEP_COUNT):
        embeddings = F.normalize(embeddings.index_add(0, first, embeddings[second]))
    distances = squareform(torch.cdist(embeddings, embeddings).numpy(), checks=False)
    clusters = hierarchy.fcluster(hierarchy.linkage(distances, "ward"), _CLUSTER_COUNT, "maxclust")
    return torch.from_numpy(clusters).long()


def _assign_groups(groups: Tensor, gram: Tensor, generator: torch.Generator) -> Tensor:
    """Returns two random folds of similar size, which divide none of the `(N,)` `groups`."""
    _, indices, counts = groups.unique(return_inverse=True, return_counts=True)
    order = torch.randperm(len(counts), generator=generator)
    ranks = order[counts[order].argsort(descending=True, stable=True)].argsort()[indices]
    if len(counts) > _MAX_BALANCED_GROUP_COUNT:
        return ranks % 2
    # With few groups, the folds' means may differ by chance. That offset would raise all scores
    # within a fold, and so the threshold. The candidate with the nearest means is used.
    swaps = torch.randint(2, (_CANDIDATE_COUNT, len(counts)), generator=generator)
    candidates = (ranks + swaps[:, ranks // 2]) % 2
    contrasts = F.normalize(candidates - candidates.float().mean(1, keepdim=True)).to(gram)
    return candidates[int((contrasts @ gram * contrasts).sum(1).argmin())]


def _divide_groups(groups: Tensor, generator: torch.Generator) -> Tensor:
    """Returns two random folds, each with half of each of the `(N,)` `groups`."""
    order = torch.randperm(len(groups), generator=generator)
    return order[groups[order].argsort(stable=True)].argsort() % 2


def _pad_columns(matrix: Tensor, count: int) -> Tensor:
    return F.pad(matrix, (0, count - matrix.shape[1]))


def reset_calibration(head: MetricHead) -> None:
    head.threshold.detach().fill_(_DEFAULT_THRESHOLD)
    head.log_sharpness.detach().fill_(math.log(_DEFAULT_SHARPNESS))


class Solution(NamedTuple):
    fold_heads: FoldHeads | None
    """None if the sample is too small to split."""
    is_supervised: bool
    """Whether the sample has two classes for a `ClassHead`, or else both kinds of pair."""


@torch.no_grad()
@use_full_precision()
def solve_head(
    descriptor: BaseDescriptor, head: MetricHead | ClassHead, sample: list[Rows], seed: int
) -> Solution:
    """Sets the descriptor's mean and the whole head. Leaves the descriptor in eval mode."""
    images, generator = _describe_images(descriptor, sample), torch.Generator().manual_seed(seed)
    metric, labels = head.metric if isinstance(head, ClassHead) else head, images.labels
    is_selected = torch.ones(len(images.hashes), dtype=torch.bool)
    gram = compute_gram([images.features.float()], len(is_selected), images.features.device)
    if (whole := _solve_subset(images, gram, is_selected, metric)) is None:
        return Solution(None, False)
    metric.projection.copy_(_pad_columns(whole[0], metric.projection.shape[1]))
    is_supervised, keys = images.select_pairs(is_selected) is not None, images.hashes
    if labels is None:
        assert images.pairs is not None
        folds = _assign_groups(_cluster_images(whole[1], images.pairs), gram, generator)
    elif isinstance(head, ClassHead):  # its test images are of the classes that it has fitted
        folds, columns = _divide_groups(labels, generator), find_columns(head, labels)
        means = compute_class_means(whole[1], columns, len(head.labels))
        head.means.copy_(_pad_columns(means, head.means.shape[1]))
        is_supervised = len(labels.unique()) > 1
    elif (labels.unique(return_counts=True)[1] > 1).sum() < _MIN_LABEL_COUNT:
        folds = _divide_groups(labels, generator)
    else:
        folds, keys = _assign_groups(labels, gram, generator), labels

    halves = [x for fold in (0, 1) if (x := _solve_subset(images, gram, folds != fold, metric))]
    if len(halves) < 2:
        return Solution(None, is_supervised)
    width = max(projection.shape[1] for projection, _ in halves)
    projections, embeddings = (
        torch.stack([_pad_columns(x, width) for x in both]) for both in zip(*halves, strict=True)
    )
    _calibrate_pairs(metric, images, embeddings, folds)
    means = embeddings[:, :0]
    if isinstance(head, ClassHead):
        means = _calibrate_classes(head, columns, embeddings, folds)
    # Rounded, so that a checkpoint holds them exactly in half the space.
    projections = projections.bfloat16().to(metric.projection)
    device, order = projections.device, keys.argsort(stable=True)
    table = (keys[order].to(device), folds[order].to(device), keys is labels)
    return Solution(FoldHeads(projections, means.to(projections), *table), is_supervised)


def _calibrate_pairs(head: MetricHead, images: _Images, embeddings: Tensor, folds: Tensor) -> None:
    scores, same = [], []
    for fold in (0, 1):
        if (pairs := images.select_pairs(folds == fold)) is not None:
            held_out = embeddings[fold, folds == fold]
            scores.append((held_out @ held_out.T)[tuple(pairs.photos.T)])
            same.append(pairs.same)
    if scores:
        calibrate_head(head, torch.cat(scores), torch.cat(same))


def _calibrate_classes(
    head: ClassHead, columns: Tensor, embeddings: Tensor, folds: Tensor
) -> Tensor:
    """Returns the class means of the two fold heads."""
    means = torch.stack(
        [
            compute_class_means(embeddings[x, folds != x], columns[folds != x], len(head.labels))
            for x in (0, 1)
        ]
    )
    scores = score_classes(embeddings, means)[folds, torch.arange(len(folds))]
    if (is_in_both_folds := columns.bincount()[columns] > 1).any():
        calibrate_classes(head, scores[is_in_both_folds], columns[is_in_both_folds])
    return means
