from typing import Literal

import pytest
import torch

from grabtorch._core.validation import check_choice, check_positive, raise_if_any


@pytest.mark.parametrize("choices", [("a", None), {"a": 0, None: 1}, Literal["a", None]])
def test_check_choice_takes_a_collection_or_a_literal(choices):
    check_choice("kind", None, choices)
    with pytest.raises(ValueError, match=r"kind must be one of \('a', None\), got \['a'\]"):
        check_choice("kind", ["a"], choices)


@pytest.mark.parametrize(
    ("values", "text"),
    [((1, 0), "1, 0"), ((torch.nan,), "nan"), ((torch.inf,), "inf"), ((), "no value")],
)
def test_check_positive_names_the_values(values, text):
    check_positive("rate", 1e-9, 2)
    with pytest.raises(ValueError, match=f"rate must be positive and finite, got {text}"):
        check_positive("rate", *values)


def test_raise_if_any_names_the_first_index_and_skips_other_devices():
    is_invalid = torch.tensor([[False, False], [False, True], [True, True]])
    with pytest.raises(ValueError, match=r"invalid, at index \[1, 1\]"):
        raise_if_any(is_invalid, "invalid")
    raise_if_any(is_invalid.to("meta"), "invalid")
