import pytest
import torch
import trimesh

from grabtorch import generic_head, mesh_density, project_points, shoot_grid, visible_points


def test_density_counts_points_in_the_histograms_regions():
    points = torch.rand(2, 300, 2) * 30 - 3
    for actual, (x, y) in zip(
        mesh_density(points, (19, 23), (3, 4)), points.round().long().mT, strict=True
    ):
        inside = (x >= 0) & (x < 23) & (y >= 0) & (y < 19)
        counts = ((y * 3 // 19) * 4 + x * 4 // 23)[inside].bincount(minlength=12)
        torch.testing.assert_close(actual, counts / inside.sum())
    nearly_hard = mesh_density(points, (19, 23), (3, 4), temperature=1e-5)
    torch.testing.assert_close(nearly_hard, mesh_density(points, (19, 23), (3, 4)))
    assert mesh_density(points + 99, (19, 23)).eq(0).all()


def test_soft_density_has_gradients_to_the_angles():
    grid_points = shoot_grid(*generic_head()[:2], count=10).double()

    def compute_density(angles, temperature=2.0):
        return mesh_density(
            15 * project_points(grid_points, angles) + 20, (40, 40), (3, 3), temperature=temperature
        )

    angles = torch.tensor([0.3, 0.1, 0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(compute_density, angles)
    with pytest.raises(ValueError, match="temperature"):
        compute_density(angles, None)


def test_a_sphere_occludes_its_far_side():
    sphere = trimesh.creation.icosphere(3)
    unit = torch.tensor(sphere.vertices)[None]
    vertices = 30 * unit + 32
    visible = visible_points(vertices, vertices, torch.tensor(sphere.faces), (64, 64))
    assert visible[unit[..., 2] < -0.05].all()
    assert not visible[unit[..., 2] > 0.35].any()


def test_many_weighted_points_are_summed_accurately():
    points = torch.tensor([[1.0, 1], [1, 1], [1, 1], [3, 3]]).repeat_interleave(500_000, 0)
    actual = mesh_density(points, (4, 4), (1, 2), weights=torch.full((len(points),), 0.3))
    assert actual.tolist() == pytest.approx([0.75, 0.25], rel=1e-6)
