import math

import pytest
import torch

from grabtorch import (
    estimate_roll,
    estimate_yaw,
    eye_centres,
    fit_to_eyes,
    generic_head,
    nose_centre,
    project_points,
)

EYES = torch.tensor([[0.0, 0], [2, 0]])


def test_yaw_matches_hand_computed_values():
    noses = torch.tensor([[1.0, 1], [2, 2], [0, 2], [3, 1]])
    expected = torch.tensor([0, 45, -45, 135 - math.degrees(math.atan(1 / 3))])
    torch.testing.assert_close(estimate_yaw(EYES, noses).rad2deg(), expected)
    expected[3] = 90
    torch.testing.assert_close(estimate_yaw(EYES, noses, saturate=True).rad2deg(), expected)


def test_roll_and_sign_of_yaw_match_the_projection():
    angles = torch.rand(30, 3) - 0.5
    angles[:, 0] += 0.1 * angles[:, 0].sign()
    angles[:, 1] /= 3  # at a large pitch the nose is collinear with the eyes
    points = project_points(generic_head().points, angles)[..., :2]
    torch.testing.assert_close(estimate_roll(eye_centres(points)), angles[:, 2], atol=1e-3, rtol=0)
    assert torch.equal(
        estimate_yaw(eye_centres(points), nose_centre(points)).sign(), angles[:, 0].sign()
    )


def test_fit_to_eyes_is_differentiable_in_the_angles():
    model, eyes = generic_head().points.double(), torch.tensor([[30.0, 40], [70, 31]]).double()

    def fit_model(yaw_and_pitch):
        rotated = project_points(model, torch.cat([yaw_and_pitch, estimate_roll(eyes)[None]]))
        return fit_to_eyes(rotated, eye_centres(rotated), eyes)

    yaw_and_pitch = torch.tensor([0.5, -0.2], dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(
        eye_centres(fit_model(yaw_and_pitch))[:, :2], eyes, atol=0.01, rtol=0
    )
    assert torch.autograd.gradcheck(fit_model, yaw_and_pitch)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate_roll(torch.ones(2, 2)), "eyes coincide"),
        (lambda: estimate_yaw(EYES, torch.tensor([1, torch.nan])), "nose has a NaN"),
        (lambda: fit_to_eyes(torch.rand(4, 3), EYES, 0 * EYES), "eyes coincide"),
    ],
)
def test_invalid_points_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
