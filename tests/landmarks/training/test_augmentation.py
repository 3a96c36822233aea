import pytest
import torch

from grabtorch import FACE_POINTS, LANDMARKS, mean_shape
from grabtorch.landmarks.shape_model import ShapeModel
from grabtorch.landmarks.training.augmentation import Examples, sample_noisy_points


def test_flipping_swaps_left_and_right_landmarks():
    images, shapes = torch.arange(12).view(1, 3, 4), torch.full((1, 68, 2), torch.nan)
    shapes[0, LANDMARKS.index("left_pupil")] = torch.tensor([0.5, 2])
    actual = Examples(images, shapes).append_flipped()
    assert actual.images[:, 0].tolist() == [[0, 1, 2, 3], [3, 2, 1, 0]]
    assert actual.shapes[1, LANDMARKS.index("right_pupil")].tolist() == [2.5, 2]
    assert actual.shapes[1].isfinite().sum() == 2


def test_point_noise_is_in_eye_distances():
    shapes, model = (50 * mean_shape() + 100).expand(500, -1, -1), ShapeModel(mean_shape(), 0)
    actual = sample_noisy_points(shapes, FACE_POINTS, model, 0.1, torch.Generator().manual_seed(0))
    assert (actual - shapes)[:, :10].std() == pytest.approx(5, rel=0.03)
    assert actual[:, 10:].isnan().all()
