"""Randomized PCA (Halko, Martinsson and Tropp, 2011), from samples or from their Gram matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _find_range(matrices: Sequence[Tensor], width: int) -> Tensor:
    """Returns an orthonormal basis of `width` random vectors multiplied by each matrix in turn."""
    first = matrices[0]
    # Drawn on the CPU with a fixed seed, so that every device finds the same subspace.
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(first.shape[1], width, dtype=first.dtype, generator=generator)
    for matrix in matrices:
        basis = torch.linalg.qr(matrix @ basis.to(first.device)).Q
    return basis


def compute_pca(samples: Tensor, count: int, iteration_count: int = 4) -> tuple[Tensor, Tensor]:
    """Returns the `(D, K)` principal components of centred `(N, D)` samples, and their variances.

    K is `min(count, N, D)`. A variance is the mean squared coordinate along its component. The
    result is exact if `min(N, D) <= count + 50`, and otherwise improves with `iteration_count`.
    """
    is_wide = samples.shape[0] < samples.shape[1]
    tall = samples.T if is_wide else samples
    basis = _find_range([tall, *[tall.T, tall] * iteration_count], min(count + 50, tall.shape[1]))
    left, values, right = torch.linalg.svd(basis.T @ tall, full_matrices=False)
    components = basis @ left if is_wide else right.T
    return components[:, :count], values[:count].square() / len(samples)


def compute_kernel_pca(gram: Tensor, count: int, tolerance: float) -> tuple[Tensor, Tensor]:
    """Returns up to `count` principal components, from the `(N, N)` Gram matrix of centred samples.

    The results are both `(N, K)`: each component's coefficients over the samples, and the samples'
    coordinates. Components with negligible variance are omitted, and all of them are if the
    largest eigenvalue is at most `tolerance`.
    """
    basis = _find_range([gram, gram], min(count + 60, len(gram)))
    product = gram @ basis
    eigenvalues, eigenvectors = (
        x.flip(-1)[..., :count].to(gram) for x in torch.linalg.eigh((basis.T @ product).double())
    )
    above_tolerance = (eigenvalues > 1e-6 * eigenvalues[0]) & (eigenvalues[0] > tolerance)
    axes = eigenvectors[:, above_tolerance] / eigenvalues[above_tolerance].sqrt()
    return basis @ axes, product @ axes
