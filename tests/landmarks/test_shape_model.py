import pytest
import torch

from grabtorch import FACE_POINTS, mean_shape, transform_points
from grabtorch.face.points import compute_point_errors, scatter_to_landmarks
from grabtorch.landmarks.shape_model import ShapeModel


def test_complete_keeps_known_points_and_improves_on_the_mean_shape(rendered):
    model, expected = ShapeModel(mean_shape(), 20), rendered.shapes[60:]
    model.fit(rendered.shapes[:60])
    torch.testing.assert_close(model.modes @ model.modes.T, torch.eye(24), atol=1e-3, rtol=0)
    known = scatter_to_landmarks(expected[:, :10], FACE_POINTS)
    actual = model.complete_shapes(known)
    assert torch.equal(actual[:, :10], expected[:, :10])
    baseline_error = compute_point_errors(model.align_mean_shape(known), expected).mean()
    assert compute_point_errors(actual, expected).mean() < 0.7 * baseline_error


def test_model_of_rectangles_learns_the_aspect_ratio_mode():
    square = torch.tensor([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    stretch, amounts = square * torch.tensor([1, -1]), torch.linspace(-0.3, 0.3, 21)
    matrix = torch.tensor([[[8.0, -6, 40], [6, 8, 70]]])
    shapes = transform_points(matrix, square + amounts[:, None, None] * stretch)
    model = ShapeModel(square, 1)
    model.fit(shapes)
    torch.testing.assert_close(model.mean, square)
    assert abs(model.modes[4] @ stretch.flatten()) == pytest.approx(stretch.norm())
    assert model.deviations[4] == pytest.approx(amounts.std(correction=0) * stretch.norm())
    torch.testing.assert_close(model.decode(model.encode(square + stretch)), square + stretch)
    with pytest.raises(ValueError, match="mode_count must be from 0 to 4, got 5"):
        ShapeModel(square, 5)


def test_model_with_more_modes_than_shapes_reconstructs_them(rendered):
    model = ShapeModel(mean_shape(), 40)
    model.fit(rendered.shapes[:10])
    aligned = transform_points(model.compute_alignment(rendered.shapes[:10]), rendered.shapes[:10])
    torch.testing.assert_close(model.decode(model.encode(aligned)), aligned, atol=1e-3, rtol=0)
    shifted = aligned + 0.2
    torch.testing.assert_close(model.decode(model.encode(shifted)), shifted, atol=1e-3, rtol=0)
