import pytest
import torch

from grabtorch import MeshCues, generic_head, project_points


@pytest.mark.parametrize("pose", ["least_squares", "thesis"])
def test_density_is_higher_on_the_foreshortened_side(pose):
    angles = torch.tensor([[0.0, 0, 0], [30, 0, 0]]).deg2rad()
    points = 40 * project_points(generic_head().points, angles)[..., :2] + torch.tensor([63.5, 60])
    frontal, rotated = MeshCues((144, 128), pose=pose)(points).unflatten(1, (8, 8))
    torch.testing.assert_close(frontal[..., 0], frontal[..., 0].flip(1), atol=0.1, rtol=0)
    assert rotated[3, 5, 0] > 1.2 * rotated[3, 2, 0]
    assert rotated[3, 5, 5] > 0 > rotated[3, 2, 5]


def test_cues_contain_the_region_centres_and_the_fitted_angles():
    angles = torch.tensor([[15.0, -6, 10]]).deg2rad()
    points = 40 * project_points(generic_head().points, angles)[..., :2] + 60
    (actual,) = MeshCues((150, 130), (2, 3))(points)
    expected = [[x, y, 0.5, -0.2, 0.5 * x] for y in (-0.5, 0.5) for x in (-2 / 3, 0, 2 / 3)]
    torch.testing.assert_close(actual[:, 1:], torch.tensor(expected))
