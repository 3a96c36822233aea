import torch

from grabtorch.face.points import compute_point_errors
from grabtorch.landmarks.regression import COARSE_TO_FINE, Cascade
from grabtorch.landmarks.training import regression
from grabtorch.landmarks.training.augmentation import Examples


def test_trained_cascade_reduces_the_error_on_held_out_people(rendered, monkeypatch):
    monkeypatch.setattr("grabtorch.landmarks.regression._CELL_FEATURE_COUNT", 3)
    monkeypatch.setattr(regression, "Cascade", lambda: Cascade(COARSE_TO_FINE[1:3], mode_count=8))
    examples = Examples(rendered.images[:64], rendered.shapes[:64])
    cascade = regression.train_cascade(examples, torch.Generator().manual_seed(0), print)
    images, expected = rendered.images[64:], rendered.shapes[64:]
    initial = cascade.shape.align_mean_shape(expected) + torch.tensor([3.5, -3.0])
    initial_error = compute_point_errors(initial, expected).mean()
    assert compute_point_errors(cascade(images, initial), expected).mean() < 0.6 * initial_error
