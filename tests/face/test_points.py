import torch

from grabtorch import LANDMARKS, mean_shape
from grabtorch.face.points import FLIP_INDICES


def test_mean_shape_is_symmetric():
    assert torch.equal(mean_shape()[FLIP_INDICES] * torch.tensor([-1, 1]), mean_shape())
    assert all((x < 0) == ("left" in n) for n, (x, _) in zip(LANDMARKS, mean_shape(), strict=True))
