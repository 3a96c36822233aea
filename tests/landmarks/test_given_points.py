import pytest
import torch

from grabtorch import LANDMARKS, FaceFinder, RenderedFaces, View
from grabtorch.face.points import (
    FIVE_POINTS,
    compute_point_errors,
    exchange_sides,
    get_landmark_indices,
    scatter_to_landmarks,
)

POINT_SETS = [FIVE_POINTS[:2], FIVE_POINTS[:3], LANDMARKS]


@pytest.fixture(scope="module")
def finder():
    return FaceFinder("none")


@pytest.fixture(scope="module")
def rendered_face():
    return RenderedFaces().render(1, View(yaw=10), dense=True)


def select_points(landmarks, names):
    return scatter_to_landmarks(landmarks[get_landmark_indices(names)], names)


@pytest.mark.parametrize("names", POINT_SETS)
def test_anatomical_sides_are_converted(finder, rendered_face, names):
    image, expected = rendered_face
    actual = finder(image, select_points(exchange_sides(expected), names)).landmarks
    assert compute_point_errors(actual, expected[:10]) < 0.08


@pytest.mark.parametrize("names", POINT_SETS)
def test_rotated_images_keep_their_points(finder, rendered_face, names):
    image, expected = rendered_face
    for _ in range(3):
        expected = torch.stack([expected[:, 1], image.shape[1] - 1 - expected[:, 0]], 1)
        image = image.rot90()
        actual = finder(image, select_points(expected, names)).landmarks
        assert compute_point_errors(actual, expected[:10]) < 0.08


@pytest.mark.parametrize("names", POINT_SETS)
def test_points_in_y_x_order_raise(finder, rendered_face, names):
    image, expected = rendered_face
    with pytest.raises(ValueError, match="x then y"):
        finder(image, select_points(expected.flip(1), names))


@pytest.mark.parametrize("names", POINT_SETS[1:])
@pytest.mark.parametrize("yaw", [-75, 90])
def test_points_of_a_profile_are_kept(finder, names, yaw):
    image, landmarks = RenderedFaces().render(1, View(yaw=yaw, pitch=20), dense=True)
    expected = select_points(landmarks, names)
    actual = select_points(finder(image, expected).landmarks, names)
    torch.testing.assert_close(actual, expected, equal_nan=True, atol=1e-3, rtol=0)
