"""Principal subspaces of long features, computed from their inner products."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from grabtorch._core.batching import choose_storage_device
from grabtorch._core.pca import compute_kernel_pca
from grabtorch._core.precision import use_full_precision


@use_full_precision()
def compute_gram(
    column_blocks: Iterable[Tensor],
    row_count: int,
    device: torch.device,
    excluded: Tensor | None = None,
) -> Tensor:
    """Returns the Gram matrix of the concatenated `(N, D)` blocks, on `device` if it fits there.

    The orthonormal columns of `excluded` are first projected out of the concatenated rows.
    """
    storage = choose_storage_device(4 * row_count**2, device)
    gram = torch.zeros(row_count, row_count, device=storage)
    start, coordinates = 0, gram.new_zeros(row_count, 0 if excluded is None else excluded.shape[1])
    for block in column_blocks:
        if excluded is not None:
            rows = excluded[start : (start := start + block.shape[1])]
            coordinates += (block @ rows.to(block.device)).to(storage)
        if gram.is_cpu or block.is_cpu:
            array = (block if block.is_cpu else block.cpu()).numpy()
            gram += torch.from_numpy(array @ array.T).to(storage)  # NumPy exploits the symmetry
        else:
            gram += block @ block.T
    return gram if excluded is None else gram.addmm_(coordinates, coordinates.T, alpha=-1)


class Subspace(NamedTuple):
    """Principal components, as linear combinations of the training images' features."""

    indices: Tensor
    coefficients: Tensor
    """(len(indices), K). Each column sums to 0, so it is invariant to the features' mean."""
    offset: Tensor

    @classmethod
    def fit(cls, gram: Tensor, indices: Tensor, dimensions: int) -> tuple["Subspace", Tensor]:
        """Returns the subspace and the coordinates of `indices`, from their entries of `gram`."""
        block = gram[indices[:, None], indices]
        means = block.mean(0)
        block.sub_(means).sub_(means[:, None]).add_(means.mean())
        count, tolerance = min(dimensions, len(indices) - 1), 1e-6 * float(means.mean())
        coefficients, coordinates = compute_kernel_pca(block, count, tolerance)
        if coordinates.shape[1] == 0:
            raise ValueError("cannot train: all the training images have equal features")
        coefficients -= coefficients.mean(0)
        return cls(indices, coefficients, means @ coefficients), coordinates

    def compute_coordinates(self, gram: Tensor, indices: Tensor) -> Tensor:
        rows = gram[indices[:, None], self.indices]
        return (rows - rows.mean(1, keepdim=True)) @ self.coefficients - self.offset
