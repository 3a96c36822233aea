import numpy as np
import pytest
import torch
from scipy.linalg import eigh
from scipy.optimize import least_squares, minimize_scalar
from scipy.spatial.transform import Rotation

from grabtorch import (
    fit_pose,
    generic_head,
    project_points,
)


def build_scipy_rotation(angles):
    return Rotation.from_euler("xyz", np.asarray(angles)[..., [1, 0, 2]] * [1, -1, -1])


def compute_residual_lower_bound(points, model):
    """Returns the Lagrangian dual of the fit: a lower bound that the optimum attains."""
    points, model = (x.numpy() - x.numpy().mean(0) for x in (points, model))
    moments, scatter, identity = points.T @ model, model.T @ model, np.eye(3)
    normal = np.cross(*moments)[:, None]
    # Quadratic forms in (view direction, 1). `constraint` vanishes on the unit sphere.
    constraint = np.diag([1.0, 1, 1, -1])
    numerator = np.block(
        [[np.sum(moments**2) * identity - moments.T @ moments, normal], [normal.T, 0]]
    )
    denominator = np.pad(np.trace(scatter) * identity - scatter, (0, 1))
    denominator -= np.linalg.eigvalsh(scatter)[1] / 2 * constraint
    dual = minimize_scalar(
        lambda multiplier: eigh(numerator + multiplier * constraint, denominator)[0][-1], tol=1e-13
    )
    return np.sum(points**2) - dual.fun


def test_fit_pose_recovers_any_view():
    model = generic_head().points.double()
    pose = (
        (torch.rand(200, 3).double() * 2 - 1) * torch.tensor([1.4, 3, 3]),
        20 + 9 * torch.rand(200).double(),
        torch.randn(200, 2).double(),
    )
    actual = fit_pose(project_points(model, *pose)[..., :2], model)
    torch.testing.assert_close(tuple(actual), pose, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["face", "flat", "three points"])
def test_fit_pose_is_as_close_as_scipys_least_squares(kind):
    model = generic_head().points.double() * torch.tensor([1, 1, kind != "flat"])
    model = model[[0, 3, 9]] if kind == "three points" else model
    angles, weights = torch.rand(8, 3).double() - 0.5, torch.rand(len(model)).double() + 0.5
    points = 40 * project_points(model, angles)[..., :2] + torch.randn(8, len(model), 2)
    projected = project_points(model, *fit_pose(points, model, weights))[..., :2]
    for i in range(8):

        def compute_residuals(p, target=points[i]):
            projected = p[3] * build_scipy_rotation(p[:3]).apply(model.numpy())[:, :2] + p[4:]
            return ((projected - target.numpy()) * weights.sqrt().numpy()[:, None]).ravel()

        best = 2 * least_squares(compute_residuals, [*angles[i], 40, 0, 0]).cost
        assert ((projected[i] - points[i]).square().sum(1) * weights).sum() <= best + 1e-4


def test_fit_pose_attains_the_global_optimum(device):
    extents = torch.tensor([[1, 1, 1], [1, 1, 0], [1, 0.7, 0.01], [1, 0.02, 0.005]]).repeat(2, 1)
    models = torch.randn(8, 5, 3).double() * extents[:, None]
    noise = torch.tensor([0.003, 0.5]).repeat_interleave(4)[:, None, None] * torch.randn(8, 5, 2)
    points = project_points(models, 3 * torch.randn(8, 3))[..., :2] + noise
    pose = fit_pose(points.to(device), models.to(device))
    residuals = project_points(models.to(device), *pose)[..., :2].cpu() - points
    expected = [compute_residual_lower_bound(*pair) for pair in zip(points, models, strict=True)]
    np.testing.assert_allclose(residuals.square().sum((1, 2)), expected, atol=1e-8, rtol=0)


def test_fit_pose_solves_singular_views(device):
    extents = torch.tensor([[1, 1, 0], [1, 1, 0], [1, 1, 1]])
    models = (torch.randn(6, 3).double() * extents[:, None]).to(device)
    angles = torch.tensor([[0, 0, 0.3], [0, 90, 0], [90, 20, 0]]).double().deg2rad().to(device)
    points = project_points(models, angles)[..., :2]
    actual = project_points(models, *fit_pose(points, models))[..., :2]
    torch.testing.assert_close(actual, points, atol=1e-6, rtol=0)


def test_fit_pose_composes_with_torch_func_and_accepts_an_empty_batch():
    model = generic_head().points.double()
    points = project_points(model, torch.rand(2, 3))[..., :2] + 0.05 * torch.randn(2, 10, 2)

    def fit_angles(points):
        return fit_pose(points, model).angles

    expected = torch.stack([torch.autograd.functional.jacobian(fit_angles, x) for x in points])
    torch.testing.assert_close(torch.vmap(torch.func.jacfwd(fit_angles))(points), expected)
    assert fit_angles(points[:0]).shape == (0, 3)


def test_fit_pose_has_the_gradient_of_the_optimum():
    model = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    points = project_points(model.detach(), torch.tensor([0.4, 0.2, -0.3]))[
        :, :2
    ] + 0.1 * torch.randn(6, 2)
    weights = (torch.rand(6).double() + 0.5).requires_grad_()
    inputs = (points.requires_grad_(), model, weights)
    assert torch.autograd.gradcheck(fit_pose, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(fit_pose, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: project_points(torch.rand(4, 3), torch.full((3,), torch.inf)),
            "angles must be finite",
        ),
        (lambda: fit_pose(torch.rand(2, 2), torch.rand(2, 3)), "at least 3"),
        (lambda: fit_pose(torch.ones(4, 2), torch.rand(4, 3)), "coincide"),
        (lambda: fit_pose(torch.rand(4, 2), torch.rand(4, 1).expand(4, 3)), "collinear"),
        (lambda: fit_pose(torch.rand(4, 2), torch.rand(5, 3)), "model must have shape"),
    ],
)
def test_invalid_points_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
