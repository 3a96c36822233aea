"""Model predictions for the landmarks that a training set does not annotate."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from grabtorch.face.points import FACE_POINTS, FLIP_INDICES, mean_shape
from grabtorch.geometry.transforms import transform_points
from grabtorch.landmarks.regression import COARSE_TO_FINE, Cascade
from grabtorch.landmarks.shape_model import ShapeModel
from grabtorch.landmarks.training.augmentation import Examples, sample_noisy_points
from grabtorch.landmarks.training.regression import BATCH_SIZE, fit_cascade

_LEADING_MODE_COUNT = 12


def impute_occluded_points(examples: Examples) -> Examples:
    """Fills in missing points with a shape model of the fully annotated `examples`."""
    model = ShapeModel(mean_shape(), 40)
    model.fit(examples.shapes[examples.shapes.isfinite().flatten(1).all(1)])
    return examples._replace(shapes=model.complete_shapes(examples.shapes))


def _approximate_shapes(model: ShapeModel, known: Tensor) -> Tensor:
    """Returns shapes of the leading modes only, which are near the `known` points."""
    shapes = model.complete_shapes(known)
    is_leading = torch.arange(len(model.modes)) < _LEADING_MODE_COUNT
    return model.apply_in_frame(lambda x: model.decode(model.encode(x) * is_leading), shapes)


def generate_pseudo_labels(
    dense: Examples, sparse: Examples, generator: Generator, log_message: Callable[[str], None]
) -> tuple[Examples, Examples]:
    """Completes `sparse`, which has only `FACE_POINTS`, with a cascade trained on `dense`.

    The two sets' annotation conventions for those ten points differ slightly. The mean offset is
    added to `dense`, so both returned sets follow the convention of `sparse`.
    """
    cascade = Cascade(COARSE_TO_FINE[1:])
    model = cascade.shape

    def initialize_shapes(shapes: Tensor) -> Tensor:
        known = sample_noisy_points(shapes, FACE_POINTS, model, 0.05, generator)
        return _approximate_shapes(model, known)

    fit_cascade(cascade, dense, initialize_shapes, 2, generator, log_message)
    batches = zip(sparse.images.split(BATCH_SIZE), sparse.shapes.split(BATCH_SIZE), strict=True)
    predicted = torch.cat([cascade(images, _approximate_shapes(model, x)) for images, x in batches])
    matrices = model.compute_alignment(predicted)
    offsets = transform_points(matrices, sparse.shapes) - transform_points(matrices, predicted)
    offset = offsets.mean(0)
    offset = (offset + offset[FLIP_INDICES] * torch.tensor([-1, 1])).nan_to_num() / 2
    shifted, predicted = (model.apply_in_frame(offset.add, x) for x in (dense.shapes, predicted))
    completed = model.complete_shapes(sparse.shapes, predicted)
    return dense._replace(shapes=shifted), sparse._replace(shapes=completed)
