import numpy as np
import pytest
import torch

from grabtorch import Pairs

INDICES = torch.arange(72).view(36, 2)
SAME = torch.arange(36) % 3 == 0
CONVERSIONS = {
    **{str(x): lambda t, x=x: t.to(x) for x in (torch.long, torch.uint8, torch.int16, torch.half)},
    **{x: lambda t, x=x: t.numpy().astype(x) for x in ("uint16", ">i4", "float64", "object")},
    "negative strides": lambda t: t.flip(0).numpy()[::-1],
    "list": torch.Tensor.tolist,
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_any_dtype_and_container_gives_the_boolean_result(name):
    pairs = Pairs(CONVERSIONS[name](INDICES), CONVERSIONS[name](SAME))
    torch.testing.assert_close((pairs.photos, pairs.same), (INDICES, SAME))
    parts = pairs.split((2, 1))
    assert [(len(part), int(part.same.sum())) for part in parts] == [(24, 8), (12, 4)]


@pytest.mark.parametrize(
    ("indices", "same", "message"),
    [
        ([[0, 1], [0, 2]], [1, -1], "only 0 and 1, got -1"),
        ([[0, 1]], [np.nan], "only 0 and 1, got nan"),
        ([[0, 1]], ["yes"], "same must be an array of numbers"),
        ([[0, 1.5]], [1], "non-negative integers, got 1.5"),
        (torch.tensor([[0, -1]]), [1], "non-negative integers, got -1"),
        ([[0, 1], [0, 2]], [[1], [0]], r"got \(2, 2\) and \(2, 1\)"),
        ([[0, 1, 2], [3, 4, 5]], [1, 0, 1], r"got \(2, 3\) and \(3,\)"),
    ],
)
def test_invalid_values_and_shapes_are_rejected(indices, same, message):
    with pytest.raises(ValueError, match=message):
        Pairs(indices, same)
