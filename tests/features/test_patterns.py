import json
import math

import numpy as np
import pytest
import torch
from oracles import is_uniform, list_neighbours

from grabtorch import GRAB, grab_histograms, pool_codes

ALL_CODES = torch.arange(256, dtype=torch.uint8).view(256, 1, 1)
TABLES = {
    "sparse": [3 + code % 5 * 7 for code in range(256)],
    "one gap": [0, 0, *[2] * 254],
    "one bin": [0] * 256,
    "permutation": list(range(255, -1, -1)),
}


def list_rotations(code, bit_order):
    """Returns the bits of `code` clockwise, starting from each neighbour."""
    ring = sorted(list_neighbours(bit_order), key=lambda n: math.atan2(n[1], n[2]))
    bits = [code >> bit & 1 for bit, _, _ in ring]
    return [bits[start:] + bits[:start] for start in range(8)]


@pytest.mark.parametrize("bit_order", ["grab", "lbp"])
def test_rotation_invariant_bins(bit_order):
    minima = [min(np.dot(list_rotations(c, bit_order), 2 ** np.arange(8))) for c in range(256)]
    set_bits = [bin(c).count("1") if is_uniform(c, bit_order) else 9 for c in range(256)]
    for patterns, bins, count in (
        ("rotation-invariant", np.unique(minima, return_inverse=True)[1], 36),
        ("rotation-invariant-uniform", set_bits, 10),
    ):
        actual = pool_codes(ALL_CODES, grid=(1, 1), bit_order=bit_order, patterns=patterns)
        assert torch.equal(actual[:, 0], torch.eye(count)[bins])
        assert GRAB([3], patterns=patterns).num_bins == count


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("temperature", [None, 0.1])
def test_a_table_sums_the_bins_of_its_codes(device, name, temperature):
    table = torch.tensor(TABLES[name])
    image = torch.rand(5, 6, device=device, requires_grad=temperature is not None)
    options = {"grid": (1, 1), "temperature": temperature}
    actual = grab_histograms(image, [3], patterns=table, **options)
    merge = torch.eye(int(table.max()) + 1)[table].to(device)
    expected = grab_histograms(image, [3], **options) @ merge
    torch.testing.assert_close(actual, expected)
    if temperature is not None:
        grad_output = torch.randn_like(actual)
        torch.testing.assert_close(
            *(torch.autograd.grad(x, image, grad_output) for x in (actual, expected))
        )


def test_a_layer_stores_its_table_as_plain_values():
    table, images = np.array(TABLES["sparse"]), torch.rand(2, 9, 9)
    layer = GRAB([3], patterns=table, grid=(np.int64(2), 2))
    expected = layer(images)
    table[:] = 0
    restored = GRAB([3], **json.loads(json.dumps(layer.options)))
    assert layer.num_bins == restored.num_bins == 32
    assert torch.equal(restored(images), expected)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    assert torch.equal(compiled(images), expected)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("ror", "patterns must be one of .* got 'ror'"),
        (None, "patterns must be one of"),
        ([0] * 255, "got 255 entries"),
        (np.zeros(256), "must be integers"),
        (torch.zeros(256, 2, dtype=torch.int64), "must be integers"),
        (range(-1, 255), "from 0 to 255, got -1 to 254"),
        (range(1, 257), "from 0 to 255, got 1 to 256"),
    ],
)
def test_invalid_patterns_raise(patterns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pool_codes(ALL_CODES, grid=(1, 1), patterns=patterns)
    with pytest.raises((ValueError, TypeError), match=message):
        GRAB([3], patterns=patterns)
