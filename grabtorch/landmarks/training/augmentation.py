"""Training examples, and random perturbations of their images and shapes."""

from typing import NamedTuple, Self

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from grabtorch.face.points import FLIP_INDICES, get_landmark_indices, scatter_to_landmarks
from grabtorch.landmarks.shape_model import RIGID_MODE_COUNT, ShapeModel


class Examples(NamedTuple):
    images: Tensor
    """`(N, H, W)` uint8."""
    shapes: Tensor
    """`(N, 68, 2)`, NaN where a point is not annotated."""

    def concatenate(self, other: Self) -> Self:
        return type(self)(*map(torch.cat, zip(self, other, strict=True)))

    def append_flipped(self) -> Self:
        shapes = self.shapes[:, FLIP_INDICES]
        shapes[..., 0] = self.images.shape[2] - 1 - shapes[..., 0]
        return self.concatenate(type(self)(self.images.flip(2), shapes))

    def degrade_images(self, generator: Generator) -> Self:
        """Darkens, downsamples and adds noise to a random third of the images, in a copy."""
        images = self.images.clone()
        for indices in torch.randperm(len(images), generator=generator)[::3].split(16):
            zoom, noise, gain = torch.rand(3, generator=generator).tolist()
            batch = images[indices, None].float() * (0.4 + 0.6 * gain)
            batch = F.interpolate(batch, scale_factor=0.2 + 0.6 * zoom, mode="area")
            batch += 4 * noise * torch.randn(batch.shape, generator=generator)
            batch = F.interpolate(batch, images.shape[1:], mode="bilinear")
            images[indices] = batch[:, 0].round().clamp(0, 255).byte()
        return self._replace(images=images)


def jitter_shapes(shapes: Tensor, model: ShapeModel, std: float, generator: Generator) -> Tensor:
    """Randomly translates, scales and rotates each shape, by about `std` eye distances."""
    noise = torch.randn(len(shapes), RIGID_MODE_COUNT, generator=generator)
    parameters = noise * std * len(model.mean) ** 0.5 * torch.tensor([1, 1, 0.7, 0.7])
    offsets = (parameters @ model.modes[:RIGID_MODE_COUNT]).view_as(shapes)
    return model.apply_in_frame(offsets.add, shapes)


def sample_noisy_points(
    shapes: Tensor, names: tuple[str, ...], model: ShapeModel, std: float, generator: Generator
) -> Tensor:
    """Returns the points at `names` with Gaussian noise of `std` eye distances; NaN elsewhere."""
    offsets = std * torch.randn(shapes.shape, generator=generator)
    noisy = model.apply_in_frame(offsets.add, shapes)
    return scatter_to_landmarks(noisy[:, get_landmark_indices(names)], names)
