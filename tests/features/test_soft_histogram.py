import pytest
import torch
from backends import use_definitions

from grabtorch import soft_histogram


@pytest.mark.parametrize("temperature", [None, 0.03])
class TestSoftHistogram:
    def test_conserves_the_weight_of_values_outside_the_range(self, temperature):
        values, weights = 3 * torch.randn(2, 3, 50), torch.rand(50)
        values[0, 0, :2] = torch.tensor([torch.inf, -torch.inf])
        for bins in (1, 7):
            counts = soft_histogram(values, bins, (-1, 2), temperature=temperature, weights=weights)
            assert counts.shape == (2, 3, bins)
            assert counts.min() >= 0
            torch.testing.assert_close(counts.sum(-1), weights.sum().expand(2, 3))

    def test_values_at_bin_centres_give_the_plain_histogram(self, temperature):
        values = torch.randint(0, 5, (99,)) + 0.5
        counts = soft_histogram(values, 5, (0, 5), temperature=temperature)
        torch.testing.assert_close(counts, values.histc(5, 0, 5))

    def test_gradcheck(self, temperature):
        values = torch.rand(2, 2, 9, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(
            lambda x: soft_histogram(x[0], 4, temperature=temperature, weights=x[1]), values
        )

    def test_nan_affects_only_its_row(self, temperature):
        values = torch.tensor([[0.1, torch.nan], [0.2, 0.3]])
        counts = soft_histogram(values, 6, temperature=temperature)
        assert counts.isnan().tolist() == [[True] * 6, [False] * 6]


@pytest.mark.parametrize("options", [{}, {"temperature": 0.1}])
def test_total_of_many_equal_values_is_accurate(options):
    counts = soft_histogram(torch.full((4_000_000,), 0.8), 3, **options)
    assert counts.dtype == torch.float32
    assert float(counts.double().sum()) == pytest.approx(4_000_000, rel=1e-6)


def test_integers_need_a_range():
    values = torch.tensor([64, 192, 192], dtype=torch.uint8)
    assert soft_histogram(values, 2, (0, 256)).tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"range=\(0, 256\)"):
        soft_histogram(values, 2)


@pytest.mark.parametrize("bins", [1, 5, 300])
@pytest.mark.parametrize("has_weights", [False, True])
def test_kernels_match_the_definition_in_both_passes(bins, has_weights):
    values = torch.randn(1100, 3).T
    values[0, :4], values[1, 0] = torch.tensor([-1, 2, torch.inf, -torch.inf]), torch.nan
    weights, grad_output = torch.rand(1100) if has_weights else None, torch.randn(3, bins)

    def run_passes():
        counts = soft_histogram(values.requires_grad_(), bins, (-1, 2), weights=weights)
        return counts, *torch.autograd.grad(counts, values, grad_output)

    actual = run_passes()
    with use_definitions():
        torch.testing.assert_close(actual, run_passes(), rtol=1e-4, atol=1e-4, equal_nan=True)


def test_second_derivatives_match_finite_differences():
    values = torch.rand(2, 9, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: soft_histogram(x, 4).square(), values)
