"""Training of the cascade by ridge regression, one stage at a time."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from grabtorch._core.pca import compute_pca
from grabtorch.face.points import FIVE_POINTS, compute_point_errors
from grabtorch.geometry.transforms import transform_points
from grabtorch.landmarks.regression import Cascade, Stage
from grabtorch.landmarks.shape_model import ShapeModel
from grabtorch.landmarks.training.augmentation import Examples, jitter_shapes, sample_noisy_points

BATCH_SIZE = 64
_GRAM_BLOCK_SIZE = 4096
_RIDGE = 1.0
_FOLD_COUNT = 2


def _fit_stage(
    stage: Stage, model: ShapeModel, examples: Examples, image_indices: Tensor, shapes: Tensor
) -> Tensor:
    """Fits `stage` to the estimates `shapes` of `examples[image_indices]`, and updates them.

    The updates are out-of-fold predictions. Otherwise later stages would be trained on smaller
    errors than occur at inference.
    """
    sample_count = len(image_indices)
    subset = slice(None, None, max(sample_count // 500, 1))
    images = examples.images[image_indices[subset]]
    cells = stage.extract_cell_histograms(images, shapes[subset], model)[0].flatten(0, 1)
    stage.basis.copy_(compute_pca(cells - cells.mean(0), stage.basis.shape[1])[0])

    length, parameter_count = stage.weights.shape
    features, matrices = torch.empty(sample_count, length), torch.empty(sample_count, 2, 3)
    for rows in torch.arange(sample_count).split(BATCH_SIZE):
        images = examples.images[image_indices[rows]]
        features[rows], matrices[rows] = stage.extract_features(images, shapes[rows], model)
    true_parameters = model.encode(transform_points(matrices, examples.shapes[image_indices]))
    targets = true_parameters - features[:, -parameter_count:]
    feature_mean, target_mean = features.mean(0), targets.mean(0)

    # Runs of 100 images, so that a person's images and their flips are mostly in one fold.
    folds = (image_indices % (len(examples.images) // 2) // 100) % _FOLD_COUNT
    grams = torch.zeros(_FOLD_COUNT, length, length)
    moments = torch.zeros(_FOLD_COUNT, length, parameter_count)
    for fold in range(_FOLD_COUNT):
        for rows in (folds == fold).nonzero()[:, 0].split(_GRAM_BLOCK_SIZE):
            block = features[rows] - feature_mean
            grams[fold] += torch.from_numpy(block.numpy().T @ block.numpy())
            moments[fold] += block.T @ (targets[rows] - target_mean)
    ridge = torch.full((length,), _RIDGE * sample_count * float(features[::50].var(0).median()))
    ridge[-parameter_count:] /= 100  # the current shape parameters are noise-free

    def solve_ridge(gram: Tensor, moment: Tensor) -> None:
        cholesky_factor = torch.linalg.cholesky(gram + ridge.diag())
        stage.weights.copy_(torch.cholesky_solve(moment, cholesky_factor))
        stage.bias.copy_(target_mean - feature_mean @ stage.weights)

    shapes, gram, moment = shapes.clone(), grams.sum(0), moments.sum(0)
    for fold in range(_FOLD_COUNT):
        solve_ridge(gram - grams[fold], moment - moments[fold])
        shapes[folds == fold] = stage.predict_shapes(features, matrices, model)[folds == fold]
    solve_ridge(gram, moment)
    return shapes


def fit_cascade(
    cascade: Cascade,
    examples: Examples,
    initialize_shapes: Callable[[Tensor], Tensor],
    repeat_count: int,
    generator: Generator,
    log_message: Callable[[str], None],
) -> None:
    """Fits `cascade` to `repeat_count` random initializations of each example and of its flip."""
    examples = examples.append_flipped().degrade_images(generator)
    cascade.shape.fit(examples.shapes)
    image_indices = torch.arange(len(examples.images)).repeat(repeat_count)
    shapes = initialize_shapes(examples.shapes[image_indices])
    for index, stage in enumerate(cascade.stages, 1):
        shapes = _fit_stage(stage, cascade.shape, examples, image_indices, shapes)
        error = compute_point_errors(shapes, examples.shapes[image_indices]).mean()
        log_message(f"Stage {index} of {len(cascade.stages)}: error {error:.2%} of eye distance")
        shapes = jitter_shapes(shapes, cascade.shape, 0.01, generator)


def train_cascade(
    examples: Examples, generator: Generator, log_message: Callable[[str], None]
) -> Cascade:
    """Trains a cascade that starts from the mean shape, aligned to a detector's five points."""
    cascade = Cascade()

    def initialize_shapes(shapes: Tensor) -> Tensor:
        detected = sample_noisy_points(shapes, FIVE_POINTS, cascade.shape, 0.08, generator)
        aligned_mean = cascade.shape.align_mean_shape(detected)
        return jitter_shapes(aligned_mean, cascade.shape, 0.1, generator)

    fit_cascade(cascade, examples, initialize_shapes, 3, generator, log_message)
    return cascade
