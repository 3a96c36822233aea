import pytest
import torch

from grabtorch import LANDMARKS, LandmarkRegions


def test_each_left_cell_is_followed_by_its_mirror_image():
    landmarks = torch.zeros(1, 68, 2)
    for name, position in {
        "left_pupil": (20, 30),
        "right_pupil": (60, 30),
        "chin": (40, 90),
    }.items():
        landmarks[0, LANDMARKS.index(name)] = torch.tensor(position) - 0.5
    (actual,) = LandmarkRegions(["pupil", "chin"], cells=2, side=5)(landmarks)
    expected_corners = [
        *([15, 25], [60, 25], [20, 25], [55, 25], [15, 30], [60, 30], [20, 30], [55, 30]),
        *([35, 85], [40, 85], [35, 90], [40, 90]),
    ]
    assert actual.tolist() == [[x, y, x + 5, y + 5] for x, y in expected_corners]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "parts must name at least one landmark"),
        ((["chin"], 3), "cells must be an even number from 2 to 16, got 3"),
        ((["chin"], 2, 0), "side must be from 1 to 1024, got 0"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        LandmarkRegions(*arguments)
