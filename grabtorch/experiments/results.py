"""The results of a comparison, and the content of `results.json`."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from grabtorch.data.dataset import FaceAnnotations
from grabtorch.experiments.statistics import (
    Roc,
    compute_binomial_mean_and_sem,
    compute_mean_and_sem,
    compute_paired_difference,
)
from grabtorch.pipeline.config.schema import Experiment, Method
from grabtorch.pipeline.fitting import Pipeline

FORMAT_VERSION = 1


@dataclass
class Evaluation:
    """What a protocol measures for one method, at one downsampling factor."""

    pipeline: Pipeline
    protocol: str
    accuracies: list[float]
    """For each fold. Empty for unsupervised verification, which has no threshold."""
    score_rows: list[list[Any]]
    """Its rows of `scores.csv`, without the method's name."""
    details: dict[str, Any]
    """Its protocol-specific fields in `results.json`."""
    roc: Roc | None = None
    mean_image: Tensor | None = None
    """For the plot of learned weights."""
    shrink: float | None = None
    outside_data: str = "none"
    seconds: float = 0.0
    is_correct: list[bool] = field(default_factory=list)
    """For each pair or probe. With a single fold, the standard errors are computed from these."""
    fold_aucs: list[float] = field(default_factory=list)
    """For each fold that has both kinds of pair."""
    probe_set: str = ""

    @property
    def method(self) -> Method:
        return self.pipeline.method

    @property
    def name(self) -> str:
        size = "" if self.shrink is None else f"1/{self.shrink:g} size"
        return ", ".join([self.method.name, *filter(None, (size, self.probe_set))])

    def compute_accuracy(self) -> tuple[float, float]:
        """Returns the mean and its standard error: over the folds, or binomial if there is one."""
        if len(self.accuracies) == 1:
            return compute_binomial_mean_and_sem(self.is_correct)
        return compute_mean_and_sem(self.accuracies)

    def to_dict(self) -> dict[str, Any]:
        method, model, outside_data = self.method, self.pipeline.model, self.outside_data
        if method.model:
            outside_data = f"{outside_data}; a model trained on {model.trained_on}"
            outside_data = outside_data.removeprefix("none; ")
            if model.fingerprints is None:
                outside_data += ". Its file has no fingerprints, so image overlap was not checked"
        mean, sem = self.compute_accuracy() if self.accuracies else (None, None)
        return {
            "name": self.name,
            "protocol": f"{self.protocol}. Outside data: {outside_data}",
            "outside_data": outside_data,
            "folds": self.accuracies,
            "mean": mean,
            "sem": sem,
            "published": method.published and asdict(method.published),
            "feature_length": None if method.match == "opencv_lbph" else model.length,
            "shrink": self.shrink,
            **self.details,
            "seconds": round(self.seconds, 1),
        }


def _compute_difference(first: Evaluation, second: Evaluation) -> dict[str, Any]:
    measure = "accuracy" if first.accuracies and second.accuracies else "auc"

    def get_samples(row: Evaluation) -> Sequence[float]:
        if measure == "auc":
            return row.fold_aucs
        return row.accuracies if len(row.accuracies) > 1 else row.is_correct

    mean, low, high = compute_paired_difference(get_samples(first), get_samples(second))
    return {
        "first": first.name,
        "second": second.name,
        "measure": measure,
        "mean": mean,
        "interval": [low, high],
        "tie": low <= 0 <= high,
    }


class Comparison(NamedTuple):
    experiment: Experiment
    image_count: int
    faces: FaceAnnotations
    rows: list[Evaluation]
    failures: Sequence[tuple[str, str]] = ()
    """The name and the error message of each method that failed."""
    is_complete: bool = True
    """Whether every method has all its rows."""

    def to_dict(self) -> dict[str, Any]:
        differences = [
            _compute_difference(first, second)
            for names in self.experiment.differences
            for first, second in itertools.product(
                *([row for row in self.rows if row.method.name == name] for name in names)
            )
            if (first.shrink, first.probe_set) == (second.shrink, second.probe_set)
        ]
        return {
            "format_version": FORMAT_VERSION,
            "title": self.experiment.title,
            "photos": self.image_count,
            "photos_without_annotation": self.faces.unannotated_count,
            "photos_without_face": list(self.faces.undetected_names),
            "complete": self.is_complete,
            "failures": [{"name": name, "error": error} for name, error in self.failures],
            "results": [row.to_dict() for row in self.rows],
            "differences": differences,
            "config": asdict(self.experiment),
        }
