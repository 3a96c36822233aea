"""Verification: each fold's pairs are scored by a fit to the other folds."""

import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from grabtorch.data.dataset import Dataset
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.grab import Descriptor
from grabtorch.experiments.results import Evaluation
from grabtorch.experiments.statistics import FALSE_ACCEPT_RATES, compute_mean_and_sem, compute_roc
from grabtorch.models.calibration import predict_matches
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.fitting import FittedPipeline, Pipeline

_YAW_BAND_DEGREES = 15
_MIN_PAIRS_PER_BAND = 30
_NESTED_SEARCH = "each fold's training pairs; the table has the most frequent values"


def _group_by_yaw_difference(dataset: Dataset, is_correct: Tensor) -> list[dict[str, float]]:
    """Returns the accuracy in bands of the pairs' yaw difference, if the true yaws are known."""
    if dataset.faces.yaws is None:
        return []
    differences = dataset.faces.yaws[Pairs.join(dataset.folds).photos].diff().abs().flatten()
    starts = differences // _YAW_BAND_DEGREES * _YAW_BAND_DEGREES
    bands = []
    for start in starts.unique().tolist():
        if len(values := is_correct[starts == start].double().tolist()) >= _MIN_PAIRS_PER_BAND:
            (mean, sem), end = compute_mean_and_sem(values), start + _YAW_BAND_DEGREES
            bands.append({"from": start, "to": end, "pairs": len(values), "mean": mean, "sem": sem})
    return bands


def _get_learned_values(fitted: FittedPipeline) -> dict[str, Any] | None:
    """Returns the results of gradient steps as lists, or None if there were none."""
    descriptor = fitted.model.descriptor
    if fitted.estimator.method.model or not isinstance(descriptor, Descriptor):
        return None
    if descriptor.weights is None and not descriptor.piecewise_steps:
        return None
    names = ("scales", "threshold", "temperature", "filters")
    values = {name: getattr(descriptor.grab, name, None) for name in names}
    if descriptor.weights is not None:
        values |= {x: getattr(descriptor.weights, x) for x in ("weights", "importance")}
    if descriptor.piecewise is not None:
        values |= dict(descriptor.piecewise.named_parameters())
    lists = {name: torch.as_tensor(x).tolist() for name, x in values.items() if x is not None}
    return lists | {"history": fitted.estimator.history}


def _describe_search(
    pipeline: Pipeline, dataset: Dataset, chosen: Sequence[dict[str, float]]
) -> dict[str, Any]:
    """Returns the selected hyperparameters that most folds share, and where they came from."""
    if (grid := pipeline.method.svm) is None:
        return {"chosen": chosen[0]}
    values = [(x["C"], x["gamma"]) for x in chosen]
    typical = chosen[values.index(statistics.mode(values))]
    source = dataset.splits.development_name if dataset.development else _NESTED_SEARCH
    axes = {name: x for name, x in vars(grid).items() if len(set(x)) > 1}
    return {
        "chosen": typical,
        "chosen_by_fold": list(chosen),
        "chosen_on": source,
        "chosen_at_grid_edge": [
            name for name, x in axes.items() if typical[name] in (min(x), max(x))
        ],
    }


def evaluate_verification(pipeline: Pipeline, cache: FeatureCache) -> Evaluation:
    dataset = cache.dataset
    pipeline.tune(cache)

    def evaluate_fold(index: int, fitted: FittedPipeline) -> tuple[Tensor, Any, dict[str, float]]:
        fold, learned = dataset.folds[index], _get_learned_values(fitted)
        if learned and (hard := fitted.estimator.fit_hard(fitted.features, training_sets[index])):
            hard_scores = fitted._replace(estimator=hard[0], features=hard[1]).score_pairs(fold)
            is_correct = predict_matches(hard_scores) == fold.same
            learned["hard_accuracy"] = int(is_correct.sum()) / len(fold)
        return fitted.score_pairs(fold), learned, fitted.estimator.chosen

    training_sets = [dataset.get_training_set([index]) for index in range(len(dataset.folds))]
    results = pipeline.cross_validate(cache, training_sets, evaluate_fold)
    fold_scores, learned, chosen = zip(*results, strict=True)
    pairs, scores = Pairs.join(dataset.folds), torch.cat(fold_scores)
    is_correct, sizes = predict_matches(scores) == pairs.same, [len(x) for x in dataset.folds]
    fold_numbers = torch.repeat_interleave(torch.tensor(sizes)) + 1
    columns = (x.tolist() for x in (fold_numbers, pairs.photos, pairs.same.int(), scores))
    score_rows = [
        [number, dataset.names[first], dataset.names[second], same, float(f"{score:.7g}")]
        for number, (first, second), same, score in zip(*columns, strict=True)
    ]
    roc = compute_roc(pairs.same.numpy(), scores.numpy())
    accuracies = [int(fold.sum()) / len(fold) for fold in is_correct.split(sizes)]
    rates = {f"{x:g}": roc.get_true_accept_rate(x) for x in FALSE_ACCEPT_RATES}
    details = {
        "auc": roc.auc,
        "eer": roc.eer,
        "true_accept_rates": {key: rate for key, rate in rates.items() if rate is not None},
        **_describe_search(pipeline, dataset, chosen),
        "by_yaw_difference": _group_by_yaw_difference(dataset, is_correct),
        "learned": [values for values in learned if values is not None],
    }
    if pipeline.estimator.labels == "none":  # selecting any threshold would need labels
        accuracies = []
        details |= {"eer": None, "true_accept_rates": {}, "by_yaw_difference": []}
    fold_aucs = [
        compute_roc(fold.same.numpy(), values.numpy()).auc
        for fold, values in zip(dataset.folds, fold_scores, strict=True)
        if len(fold.same.unique()) == 2
    ]
    mean_image = cache.compute_mean_image(pipeline.method) if pipeline.method.learn else None
    protocol = dataset.protocol(pipeline.estimator.labels)
    row = Evaluation(pipeline, protocol, accuracies, score_rows, details, roc, mean_image)
    row.is_correct, row.fold_aucs = is_correct.tolist(), fold_aucs
    return row
