import numpy as np
import pytest
import torch
import trimesh

from grabtorch import shoot_grid


def test_intersections_lie_on_a_regular_grid_on_the_near_side():
    sphere = trimesh.creation.icosphere(4)
    vertices, triangles = torch.tensor(sphere.vertices), torch.tensor(sphere.faces)
    points = shoot_grid(vertices, triangles, cutoff=-0.3)
    torch.testing.assert_close(
        points.norm(dim=1), torch.ones(len(points)).double(), atol=2e-3, rtol=0
    )
    assert points[:, 2].max() < -0.3
    assert len(points) == pytest.approx(1600 * np.pi / 4, rel=0.02)
    assert len(points[:, 0].round(decimals=6).unique()) == 40
    with pytest.raises(ValueError, match="cutoff"):
        shoot_grid(vertices, triangles, cutoff=-2)
