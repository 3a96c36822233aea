"""Closed-set identification: each probe ranks the labels of a gallery."""

import statistics
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from grabtorch.data.dataset import Dataset, TrainingSet
from grabtorch.experiments.image_lists import find_fixed_split
from grabtorch.experiments.results import Evaluation
from grabtorch.models.gallery import compute_label_scores, compute_ranks
from grabtorch.models.kernel_classifier import KernelClassifier
from grabtorch.models.svm import score_one_vs_rest
from grabtorch.pipeline.config.schema import KERNEL_SOLVERS, Experiment
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.fitting import FittedPipeline, Pipeline

MAX_SVM_GALLERY_SIZE = 20_000  # a kernel matrix of 3.2 GB
_MAX_CMC_RANK = 100
_MAX_CONFUSION_CLASS_COUNT = 500
_SCORES_PER_BATCH = 2**24


class _Ranking(NamedTuple):
    """The outcome of one split."""

    ranks: Tensor
    """Of each probe's label."""
    predictions: Tensor
    fitted_values: dict[str, Any]
    """What a `KernelClassifier` selected and learned."""


_Scores = tuple[Iterable[Tensor], dict[str, Any]]
"""`(P, L)` scores in batches, and `_Ranking.fitted_values`."""


def sample_galleries(
    labels: Tensor, size: float, count: int, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """Returns `count` random splits into a gallery, of up to `size` images a label, and probes.

    A `size` under 1 is a fraction of each label's images, rounded down to at least one.
    """
    image_counts, generator = labels.bincount(), torch.Generator().manual_seed(seed)
    if len(image_counts) < 2 or image_counts.max() <= max(size, 1):
        raise ValueError(
            f"identification needs at least 2 labels, and one with over {max(size, 1)} images; "
            f"got {len(image_counts)}, with at most {int(image_counts.max())}"
        )
    sizes = (size * image_counts.double() + 1e-9).floor().clamp_min(1) if size < 1 else size
    splits, label_starts = [], image_counts.cumsum(0) - image_counts
    for _ in range(count):
        order = torch.randperm(len(labels), generator=generator)
        order = order[labels[order].argsort(stable=True)]
        is_enrolled = torch.arange(len(labels)) < (label_starts + sizes)[labels[order]]
        splits.append((order[is_enrolled], order[~is_enrolled]))
    return splits


def _score_with_kernel(
    fitted: FittedPipeline, probes: Tensor, gallery: Tensor, labels: Tensor
) -> _Scores:
    method, descriptors = fitted.estimator.method, fitted.model.descriptors
    groups = {
        f"view {index}, {name}" if len(descriptors) > 1 else name: length
        for index, descriptor in enumerate(descriptors if method.learn_weights else ())
        for name, length in descriptor.groups.items()
    }
    classifier = KernelClassifier(KERNEL_SOLVERS[method.match], groups=groups or None)
    classifier.fit(gallery.numpy(force=True), labels.numpy())
    scores = torch.from_numpy(classifier.decision_function(probes.numpy(force=True)))
    values = {"C": classifier.C_, "gamma": classifier.gamma_, "weights": classifier.weights_}
    return [torch.stack([-scores, scores], 1) if scores.ndim == 1 else scores], values


def _score_labels(
    fitted: FittedPipeline, probes: Tensor, gallery: Tensor, labels: Tensor
) -> _Scores:
    """Scores the images at `probes` by the method's `match`."""
    probes, gallery = fitted.embed(probes), fitted.embed(gallery)
    if (match := fitted.estimator.method.match) in KERNEL_SOLVERS:
        return _score_with_kernel(fitted, probes, gallery, labels)
    if match == "svm":
        return [score_one_vs_rest(probes, gallery.to(probes.device), labels)], {}
    head = fitted.estimator.head.to(gallery.device)
    batches = (x.to(gallery.device) for x in probes.split(_SCORES_PER_BATCH // len(gallery) + 1))
    return (compute_label_scores(head.score_gallery(x, gallery), labels) for x in batches), {}


def _rank_probes(
    pipeline: Pipeline, cache: FeatureCache, splits: list[tuple[Tensor, Tensor]]
) -> list[_Ranking]:
    """Returns the outcome of each split into a gallery and probes."""
    labels = cache.dataset.labels

    def rank_split(index: int, score_labels: Callable[..., _Scores]) -> _Ranking:
        gallery, probes = splits[index]
        batches, fitted_values = score_labels(probes, gallery, labels[gallery])
        ranks, predictions, remaining = [], [], labels[probes]
        for scores in batches:
            expected, remaining = remaining[: len(scores)], remaining[len(scores) :]
            ranks.append(compute_ranks(scores, expected))
            others = scores.scatter(1, expected[:, None].to(scores.device), -torch.inf)
            predictions.append(expected.where(ranks[-1] == 1, others.argmax(1).cpu()))
        return _Ranking(torch.cat(ranks), torch.cat(predictions), fitted_values)

    if (method := pipeline.method).match == "opencv_lbph":  # it needs no descriptor and no head
        from grabtorch.experiments import lbph  # imports OpenCV

        histograms = lbph.compute_histograms(cache.get_aligned(method, method.get_views()[0])[0])

        def score_with_lbph(probes: Tensor, gallery: Tensor, labels: Tensor) -> _Scores:
            enrolled = histograms[gallery.numpy()]
            distances = (lbph.compute_distances(histograms[x], enrolled) for x in probes.tolist())
            return (compute_label_scores(-row, labels)[None] for row in distances), {}

        return [rank_split(index, score_with_lbph) for index in range(len(splits))]
    training_sets = [TrainingSet(None, labels.index_fill(0, x, -1)) for _, x in splits]
    return pipeline.cross_validate(
        cache, training_sets, lambda x, fitted: rank_split(x, partial(_score_labels, fitted))
    )


def _count_confusions(dataset: Dataset, probes: Tensor, predictions: Tensor) -> dict[str, Any]:
    names = dict(zip(dataset.labels.tolist(), dataset.names, strict=True))
    count = max(names) + 1
    matrix = (count * dataset.labels[probes] + predictions).bincount(minlength=count**2)
    return {
        "classes": [names[label].split("/")[0] for label in range(count)],
        "confusion_matrix": matrix.view(count, count).tolist(),
    }


def _describe_kernels(rankings: list[_Ranking]) -> dict[str, Any]:
    chosen = [{key: x.fitted_values[key] for key in ("C", "gamma")} for x in rankings]
    return {
        "chosen": {key: statistics.median_low(x[key] for x in chosen) for key in chosen[0]},
        "chosen_by_fold": chosen,
        "chosen_on": "each split's training images; the table has the median values",
        "weights": [x.fitted_values["weights"] for x in rankings if x.fitted_values["weights"]],
    }


def _summarize_ranks(
    pipeline: Pipeline, dataset: Dataset, probes: list[Tensor], rankings: list[_Ranking], split: str
) -> Evaluation:
    ranks = [ranking.ranks for ranking in rankings]
    score_rows = [
        [index + 1, dataset.names[probe], rank]
        for index in range(len(probes))
        for probe, rank in zip(probes[index].tolist(), ranks[index].tolist(), strict=True)
    ]
    label_count, pooled = int(dataset.labels.max()) + 1, torch.cat(ranks)
    max_rank = min(label_count, _MAX_CMC_RANK)
    cmc = [int((pooled <= rank).sum()) / len(pooled) for rank in range(1, max_rank + 1)]
    noun = "people" if pipeline.model.method.get_point_count() else "classes"
    noun = noun if dataset.has_identities else "groups of matched images"
    protocol = f"{dataset.title}, rank-1 identification of {label_count:,} {noun} with {split}"
    accuracies = [int((x == 1).sum()) / len(x) for x in ranks]
    details, is_correct = {"cmc": cmc, "probe_count": len(probes[0])}, (pooled == 1).tolist()
    if noun == "classes" and label_count <= _MAX_CONFUSION_CLASS_COUNT:
        predictions = torch.cat([ranking.predictions for ranking in rankings])
        details |= _count_confusions(dataset, torch.cat(probes), predictions)
    if rankings[0].fitted_values:
        details |= _describe_kernels(rankings)
    return Evaluation(pipeline, protocol, accuracies, score_rows, details, is_correct=is_correct)


def check_identification(dataset: Dataset, experiment: Experiment) -> None:
    """Raises `ValueError` for a gallery that cannot be sampled or is too large, from the labels."""
    settings = experiment.identification
    assert settings is not None
    if settings.gallery is None:
        gallery, _ = sample_galleries(dataset.labels, settings.enrolled, 1, 0)[0]
    else:
        gallery, _ = find_fixed_split(dataset, settings)
    for method in experiment.methods:
        if method.match in ("svm", *KERNEL_SOLVERS) and len(gallery) > MAX_SVM_GALLERY_SIZE:
            raise ValueError(
                f"method {method.name!r}: match: {method.match} takes at most "
                f"{MAX_SVM_GALLERY_SIZE:,} gallery images, got {len(gallery):,}. Use match: "
                "nearest, or a smaller identification.enrolled"
            )


def evaluate_identification(
    pipeline: Pipeline, cache: FeatureCache, experiment: Experiment
) -> list[Evaluation]:
    """Returns one result for the random splits, or one for each probe set of a fixed gallery."""
    dataset, settings, data = cache.dataset, experiment.identification, experiment.data
    assert settings is not None
    if settings.gallery is None:
        splits = sample_galleries(dataset.labels, settings.enrolled, data.folds, data.seed)
        split = f"up to {settings.enrolled} images each enrolled, {len(splits)} random splits"
        if settings.enrolled < 1:
            split = (
                f"{100 * settings.enrolled:g}% of each for training, {len(splits)} random splits"
            )
        probes, ranks = [x for _, x in splits], _rank_probes(pipeline, cache, splits)
        return [_summarize_ranks(pipeline, dataset, probes, ranks, split)]
    gallery, probe_sets = find_fixed_split(dataset, settings)
    all_probes, rows = torch.cat([*probe_sets.values()]).unique(), []
    (ranking,) = _rank_probes(pipeline, cache, [(gallery, all_probes)])
    split = f"a fixed gallery of {len(gallery):,} images"
    for name, indices in probe_sets.items():
        positions = torch.searchsorted(all_probes, indices)
        part = ranking._replace(
            ranks=ranking.ranks[positions], predictions=ranking.predictions[positions]
        )
        rows.append(_summarize_ranks(pipeline, dataset, [indices], [part], split))
        rows[-1].probe_set = name
    return rows
