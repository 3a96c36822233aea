"""Rejects the evaluation of a saved model on its own training images."""

from torch import Tensor

from grabtorch.data.dataset import Dataset
from grabtorch.data.fingerprints import compute_fingerprints, find_copies
from grabtorch.pipeline.fitting import Pipeline


def check_no_overlap(pipelines: list[Pipeline], dataset: Dataset, test_indices: Tensor) -> None:
    """Raises `ValueError` if a saved model was fitted on one of the images at `test_indices`."""
    test_fingerprints = None
    for pipeline in (x for x in pipelines if x.method.model):
        model, prefix = pipeline.model, f"method {pipeline.method.name!r}: its model was trained on"
        has_same_identifier = model.dataset_identifier == dataset.identifier
        # LFW's aligned variants show the same photographs, with other fingerprints.
        if has_same_identifier and dataset.identifier == "lfw":
            raise ValueError(f"{prefix} {dataset.title}")
        if model.fingerprints is None:
            if has_same_identifier:
                raise ValueError(
                    f"{prefix} {dataset.title}, or on data of the same name. Its file has no "
                    "image fingerprints to distinguish them: train it again to store those"
                )
            continue
        if test_fingerprints is None:
            images = [dataset.images[index] for index in test_indices.tolist()]
            test_fingerprints = compute_fingerprints(images)
        if len(copies := test_indices[find_copies(test_fingerprints, model.fingerprints)]):
            raise ValueError(
                f"{prefix} {len(copies):,} of the {len(test_indices):,} test images of "
                f"{dataset.title}, or on copies of them, such as {dataset.names[copies[0]]}"
            )
