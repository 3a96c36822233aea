"""The error of fitted landmarks against annotated ones."""

from itertools import islice

import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from torch import Tensor

from grabtorch.experiments.report.tables import Table
from grabtorch.experiments.statistics import compute_mean_and_sem
from grabtorch.face.points import compute_point_errors
from grabtorch.geometry.transforms import transform_points
from grabtorch.landmarks.finder import Face, FaceFinder
from grabtorch.landmarks.training.splits import AnnotatedImages
from grabtorch.pipeline.progress import Progress

_FAILURE_ERROR = 0.12
_METHODS = ("Mean shape on the detector's points", "AAM", "Cascade")
_CONFIDENCE_BANDS = ((0, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 0.9), (0.9, 1))


@torch.no_grad()
def measure_errors(finder: FaceFinder, annotated: AnnotatedImages, progress: Progress) -> Tensor:
    """Returns `(N, 4)`: each method's error and the confidence; 1 and 0 if there is no face."""
    model, count = finder.landmarker, len(annotated.files)
    results = torch.tensor([1.0, 1, 1, 0]).repeat(count, 1)
    faces = enumerate(progress.track_items(finder.find_all(annotated.files), "Measuring", count))
    detected = ((index, face) for index, face in faces if isinstance(face, Face))
    while batch := dict(islice(detected, 64)):
        images, points, matrices, starts = (
            torch.stack([getattr(face, name) for face in batch.values()])
            for name in ("photo", "points", "matrix", "start")
        )
        expected = transform_points(matrices, annotated.shapes[list(batch)])
        initial = model.cascade.shape.align_mean_shape(starts.to(finder.device))
        estimates = (initial, model.aam(images.to(finder.device), initial), points)
        errors = [compute_point_errors(x.cpu(), expected) for x in estimates]
        confidence = torch.tensor([face.confidence for face in batch.values()])
        results[list(batch)] = torch.stack([*errors, confidence], 1)
    return results


def build_error_table(results: dict[str, Tensor]) -> Table:
    rows = [["Images", "Method", "Mean error %", "Median %", "Under 12%"]]
    for name, columns in results.items():
        for method, errors in zip(_METHODS, columns.T[:-1], strict=True):
            mean, sem = compute_mean_and_sem(errors.tolist())
            cells = [f"{100 * mean:.2f} ± {100 * sem:.2f}", f"{100 * errors.median():.2f}"]
            success_rate = (errors < _FAILURE_ERROR).double().mean()
            rows.append([f"{name} ({len(errors):,})", method, *cells, f"{success_rate:.2%}"])
    return rows


def build_confidence_table(results: Tensor) -> tuple[Table, str]:
    """Returns the cascade's error by confidence band, and how well confidence ranks the errors."""
    errors, confidence = results[:, -2:].T
    rows = [["Confidence", "Images", "Mean error %", "12% or more"]]
    for low, high in _CONFIDENCE_BANDS:
        if len(band := errors[(confidence >= low) & ((confidence < high) | (high == 1))]):
            cells = [f"{100 * band.mean():.2f}", f"{(band >= _FAILURE_ERROR).double().mean():.1%}"]
            rows.append([f"{low:g} to {high:g}", f"{len(band):,}", *cells])
    correlation = spearmanr(confidence, errors)[0]
    auc = roc_auc_score(errors < _FAILURE_ERROR, confidence)
    summary = f"Spearman's correlation: {correlation:.2f}. AUC for an error under 12%: {auc:.2f}."
    return rows, summary
