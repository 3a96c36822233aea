"""Eigenfaces (Turk and Pentland, 1991): the principal components of the pixels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import ImageLike, TensorLike, to_images, to_tensor
from grabtorch._core.batching import choose_storage_device
from grabtorch._core.dtypes import to_unit_range
from grabtorch._core.pca import compute_pca
from grabtorch._core.validation import check_positive
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.inputs import Inputs


class Eigenfaces(BaseDescriptor):
    """Projects `(..., H, W)` images onto the principal components of the training images.

    Args:
        size: The images' `(H, W)`.
        components: The number of features. Those beyond the rank of the training images are 0.
        standardize: First give each image's pixels a mean of 0 and a variance of 1.
    """

    needs_fit = True

    def __init__(self, size: tuple[int, int], components: int = 150, standardize: bool = True):
        check_positive("components", components)
        super().__init__([min(components, size[0] * size[1])])
        self.standardize, self.mean_image = standardize, nn.Buffer(torch.zeros(size[0] * size[1]))
        self.basis = nn.Buffer(torch.zeros(len(self.mean_image), self.length))

    def _flatten_pixels(self, images: Tensor) -> Tensor:
        pixels = to_unit_range(images).flatten(-2).to(self.basis.dtype)
        return F.layer_norm(pixels, pixels.shape[-1:], eps=1e-10) if self.standardize else pixels

    def fit(self, inputs: Inputs, pairs: Pairs | None) -> None:
        assert inputs.images is not None
        device = choose_storage_device(12 * inputs.images.numel(), self.basis.device)  # 3 copies
        pixels = self._flatten_pixels(inputs.images.to(device))
        self.mean_image.copy_(mean := pixels.mean(0))
        # N centred images span N - 1 dimensions, and any further component would be arbitrary.
        components, _ = compute_pca(pixels - mean, min(self.length, len(pixels) - 1))
        self.basis.zero_()[:, : components.shape[1]].copy_(components)

    def extract(self, faces: ImageLike, landmarks: TensorLike | None = None) -> Tensor:
        faces = to_images(to_tensor(faces, "faces", self.basis.device))
        return (self._flatten_pixels(faces) - self.mean_image) @ self.basis
