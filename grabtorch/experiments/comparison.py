"""Runs every method of an experiment on the same splits."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace

import torch

from grabtorch.data.dataset import Dataset
from grabtorch.data.pairs import Pairs
from grabtorch.experiments.identification import check_identification, evaluate_identification
from grabtorch.experiments.image_lists import select_listed_images
from grabtorch.experiments.resolution import downsample_probes
from grabtorch.experiments.results import Comparison, Evaluation
from grabtorch.experiments.verification import evaluate_verification
from grabtorch.pipeline.config.schema import Experiment
from grabtorch.pipeline.datasets import open_dataset
from grabtorch.pipeline.face_preprocessing import add_face_points
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.fitting import Pipeline
from grabtorch.pipeline.limits import check_image_count, check_rendered_count
from grabtorch.pipeline.overlap import check_no_overlap
from grabtorch.pipeline.progress import Progress

# torch reports a failed allocation as a RuntimeError.
_METHOD_ERRORS = (ValueError, OSError, FloatingPointError, MemoryError, RuntimeError)


def _format_result(row: Evaluation) -> str:
    if not row.accuracies:
        return f"AUC {row.details['auc']:.3f}"
    mean, sem = row.compute_accuracy()
    return f"{100 * mean:.2f} ± {100 * sem:.2f}%"


def _get_image_kind(pipeline: Pipeline) -> tuple[bool, bool]:
    """Returns whether a method needs the face stage, and whether it needs colour."""
    method = pipeline.model.method
    return method.get_point_count() > 0, method.is_colour()


def _check_limits(experiment: Experiment, dataset: Dataset) -> None:
    check_image_count(experiment.methods, len(dataset))
    if experiment.identification:
        check_identification(dataset, experiment)
    elif max(experiment.shrink, default=1) > 1:
        sides = Pairs.join([*dataset.development, *dataset.folds]).photos.T
        count = sum(len(indices.unique()) for indices in sides)
        check_image_count(experiment.methods, count, " with the downsampled copies")


def compare(
    experiment: Experiment,
    progress: Progress,
    device: torch.device | None = None,
    save_partial: Callable[[Comparison], object] | None = None,
) -> Comparison:
    """Runs every method on `device`, by default a GPU if there is one.

    A method that fails is listed in `failures`, unless all fail, which raises the first error.
    `save_partial` receives the results so far before each further method starts.
    """
    pipelines = [Pipeline(method) for method in experiment.methods]
    check_rendered_count(experiment.methods, experiment.data)
    needs_folds = experiment.identification is None
    is_listed = bool(experiment.identification and experiment.identification.gallery)
    dataset = open_dataset(
        experiment.data, pipelines, progress, needs_folds=needs_folds, reads_subset=is_listed
    )
    if experiment.identification and is_listed:
        dataset = select_listed_images(dataset, experiment.identification)
    _check_limits(experiment, dataset)
    test_indices = (
        Pairs.join(dataset.folds).reindex()[0] if needs_folds else torch.arange(len(dataset))
    )
    check_no_overlap(pipelines, dataset, test_indices)
    point_count = max(pipeline.model.method.get_point_count() for pipeline in pipelines)
    datasets = {
        (needs_faces, colour): add_face_points(
            replace(dataset, colour=colour), experiment.data, point_count * needs_faces, progress
        )
        for needs_faces, colour in dict.fromkeys(map(_get_image_kind, pipelines))
    }
    faces = datasets[max(datasets)].faces  # with landmarks, if any method needs them
    rows: list[Evaluation] = []
    errors: list[tuple[str, Exception]] = []
    caches: dict[tuple[bool, bool], FeatureCache] = {}

    def evaluate_method(pipeline: Pipeline, factor: float | None) -> list[Evaluation]:
        if (kind := _get_image_kind(pipeline)) not in caches:
            images = datasets[kind]
            images = downsample_probes(images, factor) if factor and factor > 1 else images
            caches[kind] = FeatureCache(images, progress, device)
        cache, start = caches[kind], time.perf_counter()
        if experiment.identification:
            results = evaluate_identification(pipeline, cache, experiment)
        else:
            results = [evaluate_verification(pipeline, cache)]
        for row in results:
            row.seconds = (time.perf_counter() - start) / len(results)
            row.shrink, row.outside_data = factor, cache.dataset.faces.outside_data
            progress.log_message(f"{row.name}: {_format_result(row)} ({row.seconds:.0f} s)")
        return results

    def build_comparison(*, is_complete: bool) -> Comparison:
        failures = [(name, str(error) or type(error).__name__) for name, error in errors]
        return Comparison(experiment, len(dataset), faces, rows, failures, is_complete)

    for factor in list[float | None](experiment.shrink) or [None]:
        caches.clear()
        for pipeline in progress.track_items(pipelines, "Methods"):
            if rows and save_partial:
                save_partial(build_comparison(is_complete=False))
            try:
                rows += evaluate_method(pipeline, factor)
            except _METHOD_ERRORS as error:
                traceback.clear_frames(error.__traceback__)  # they hold the method's tensors
                errors.append((pipeline.method.name, error))
    if not rows:
        raise errors[0][1]
    return build_comparison(is_complete=not errors)
