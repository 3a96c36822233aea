import torch
from torch._subclasses import FakeTensorMode

from grabtorch._core.constants import get_constant


def test_a_constant_is_built_once_and_never_cached_from_a_trace():
    with FakeTensorMode():
        get_constant((1.5, 7.25))
    constant = get_constant((1.5, 7.25))
    assert constant.tolist() == [1.5, 7.25]
    assert get_constant((1.5, 7.25)) is constant
    assert get_constant((1.5, 7.25), torch.float32).dtype == torch.float32
