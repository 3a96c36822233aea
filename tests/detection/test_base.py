import pytest
import torch

from grabtorch.detection.base import Detections


@pytest.mark.parametrize(("rule", "expected"), [("central", 1), ("largest", 0), ("surest", 3)])
def test_rule_selects_face(rule, expected):
    # Box 2 is the nearest to the centre in pixels, but not relative to its size.
    boxes = torch.tensor([[0, 0, 90, 90], [125, 75, 70, 70], [153, 100, 4, 4], [250, 0, 30, 30.0]])
    detections = Detections(boxes, torch.zeros(4, 5, 2), torch.tensor([0.8, 0.8, 0.8, 0.9]))
    assert detections.select_face(rule, (200, 300)) == expected
