import pytest
import torch
from oracles import build_region_masks

from grabtorch import grid_boxes
from grabtorch.features.regions import compute_box_pixels


@pytest.mark.parametrize(("size", "grid"), [((150, 130), (8, 8)), ((7, 5), (7, 3))])
def test_grid_boxes_hold_the_pixels_of_the_documented_formula(size, grid):
    assert torch.equal(
        build_region_masks(size, boxes=grid_boxes(size, grid)), build_region_masks(size, grid)
    )


def test_definition_gathers_at_most_twice_the_area_of_the_boxes():
    boxes = torch.tensor([[0, 0, 4, 4]] * 998 + [[5, 5, 5, 9], [0, 0, 130, 150]])
    pixels, is_inside, _ = compute_box_pixels(
        torch.stack([boxes, boxes.flip(0)]), (1, 1), (150, 130), "cpu"
    )
    area = 998 * 16 + 130 * 150
    assert is_inside.sum((1, 2)).tolist() == [area, area]
    assert pixels[0].numel() <= 2 * area + len(boxes)
