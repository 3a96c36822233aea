import numpy as np
import torch
from scipy.spatial.transform import Rotation

from grabtorch import (
    euler_matrix,
    project_points,
)


def build_scipy_rotation(angles):
    return Rotation.from_euler("xyz", np.asarray(angles)[..., [1, 0, 2]] * [1, -1, -1])


def test_rotations_match_scipy():
    angles = 3 * torch.randn(50, 3, dtype=torch.float64)
    np.testing.assert_allclose(
        euler_matrix(angles), build_scipy_rotation(angles).as_matrix(), atol=1e-12
    )


def test_the_signs_are_as_documented():
    nose_and_right_eye = torch.tensor([[0.0, 0, -1], [1, 0, 0]])
    yawed, pitched, rolled = project_points(nose_and_right_eye, 0.3 * torch.eye(3))
    assert yawed[0, 0] > 0  # to the right
    assert pitched[0, 1] > 0  # down
    assert rolled[1, 1] < 0  # up, which is anticlockwise
