import pytest
import torch

from grabtorch import mean_shape, transform_points
from grabtorch.face.framing import count_grey_levels, frame_face


@pytest.mark.parametrize("zoom", [0.7, 1, 5])
def test_matrix_maps_points_to_their_pixels_in_the_frame(zoom):
    points = mean_shape() * 40 * zoom + torch.tensor([70, 60]) * zoom
    ramp = torch.arange(int(200 * zoom)).expand(int(180 * zoom), -1) / (200 * zoom)
    frame, matrix = frame_face(ramp, points)
    frame_points = transform_points(matrix, points)
    assert 27 < (frame_points[3] - frame_points[0]).norm() / 1.46 < 43
    x, y = frame_points.round().long().T
    assert (frame[y, x] - 255 * points[:, 0] / (200 * zoom)).abs().max() < 1.6


POINTS = mean_shape() * 40 + torch.tensor([125.0, 109.0])  # the frame is the whole 250×250 image


def test_full_range_and_constant_images_are_not_stretched():
    for image in (torch.randint(30, 200, (250, 250)).byte(), torch.full((250, 250), 9).byte()):
        assert torch.equal(frame_face(image, POINTS)[0], image)


@pytest.mark.parametrize(("gain", "offset"), [(4, 0), (16, 0), (1, 60000)])
def test_narrow_range_is_stretched_at_full_depth_despite_hot_pixels(gain, offset):
    expected, is_hot = torch.randint(256, (250, 250)), torch.rand(250, 250) < 0.003
    image = (gain * expected + offset).masked_fill(is_hot, 65535).to(torch.uint16)
    frame, _ = frame_face(image, POINTS)
    assert (frame - expected)[~is_hot].abs().max() <= 4
    assert count_grey_levels(frame, POINTS) >= 248


def test_dim_face_in_a_bright_scene_keeps_its_precision():
    image = torch.ones(250, 250)
    image[70:180, 70:180] = torch.randint(100, (110, 110)) / 10_000
    assert count_grey_levels(image, POINTS) == 100
    assert count_grey_levels(frame_face(image, POINTS)[0], POINTS) >= 98
