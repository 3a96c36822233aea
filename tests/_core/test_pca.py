import pytest
import torch

from grabtorch._core.pca import compute_kernel_pca, compute_pca

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("shape", [(90, 200), (200, 90)])
def test_components_equal_those_of_svd_lowrank_on_the_cpu(shape):
    features = torch.randn(shape) * torch.linspace(3, 0.1, shape[1])
    torch.manual_seed(0)
    expected = torch.svd_lowrank(features, 55, 1)[2][:, :5]
    actual = compute_pca(features.to(DEVICE), 5, iteration_count=1)[0].cpu()
    torch.testing.assert_close(actual @ actual.T, expected @ expected.T, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("shape", "count"), [((30, 8), 3), ((8, 30), 3), ((30, 4), 9), ((90, 200), 3)]
)
def test_components_and_variances_equal_the_covariance_eigendecomposition(shape, count):
    samples = torch.randn(shape, dtype=torch.float64) * 0.8 ** torch.arange(shape[1])
    samples -= samples.mean(0)
    eigenvalues, eigenvectors = torch.linalg.eigh(samples.T.cov(correction=0))
    components, variances = compute_pca(samples, count)
    torch.testing.assert_close(variances, eigenvalues.flip(0)[:count])
    cosines = (components.T @ eigenvectors.flip(1)[:, :count]).abs()
    torch.testing.assert_close(cosines, torch.eye(min(count, *shape), dtype=torch.float64))


def test_pca_neither_reads_nor_advances_the_global_generator():
    samples = torch.randn(90, 200)
    expected, state = compute_pca(samples, 3, 0), torch.get_rng_state()
    compute_pca(samples, 3, 0)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    torch.testing.assert_close(compute_pca(samples, 3, 0), expected, rtol=0, atol=0)


def test_kernel_pca_equals_the_svd_and_omits_components_beyond_the_rank():
    samples = torch.randn(20, 3, dtype=torch.float64) @ torch.randn(3, 9, dtype=torch.float64)
    samples -= samples.mean(0)
    gram, (left, values, right) = samples @ samples.T, torch.linalg.svd(samples)
    coefficients, coordinates = compute_kernel_pca(gram, 7, tolerance=0)
    torch.testing.assert_close(coordinates.abs(), (left[:, :3] * values[:3]).abs())
    torch.testing.assert_close((samples.T @ coefficients).abs(), right[:3].T.abs())
    assert compute_kernel_pca(gram, 7, 1.01 * float(values[0]) ** 2)[1].shape == (20, 0)
