"""A general-purpose descriptor of textures, for images of any size."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import ImageLike, TensorLike, to_images, to_tensor
from grabtorch._core.dtypes import to_unit_range
from grabtorch._core.precision import use_full_precision
from grabtorch._core.validation import flatten_images
from grabtorch.descriptors import texture_statistics as statistics
from grabtorch.descriptors.base import BaseDescriptor, check_rgb_shape
from grabtorch.descriptors.mixed_sizes import is_image_list, map_by_shape
from grabtorch.io.images import ImageSource, load_colour_image, load_image

_MAX_LEVEL_COUNT = 16
_MIN_SIDE, _MAX_SIDE = 4, 1024
_PIXELS_PER_BATCH = 2**21
_CPU_PIXELS_PER_CHUNK = 2**16  # a level's 50 maps then stay in the cache

# Each statistic's length, and a factor that gives it a similar variance to the others.
_GREY = {"GRAB": (216, 2.0), "joint codes": (1024, 1.5), "moments": (209, 2.0), "energy": (14, 0.3)}
_ORIENTED = {"oriented GRAB": (354, 1.5)}
_COLOUR = {"colour codes": (256, 1.0), "colour moments": (54, 1.0)}
# The lengths of the statistics that are not by level.
_WHOLE_GREY = {"brightness": 2, "brightness histogram": 16, "contrast": 26}
_WHOLE_COLOUR = {"mean colour": 4, "colour histogram": 256}


class TextureDescriptor(BaseDescriptor):
    """Statistics of a whole image at each level of a pyramid: `(..., H, W)` to `(..., length)`.

    Each level is standardized, so every threshold is relative to its contrast. Its statistics are
    GRAB histograms of the level and of its Laplacian, and the joint histograms, moments and energy
    of rotation-invariant derivatives. They are averaged over adjacent levels, to tolerate changes
    of scale. The image's brightness and contrast follow as separate groups.

    Nothing is fitted or differentiable. Images of all sizes give comparable features, so the input
    may also be a list of arrays, PIL images or paths with mixed sizes.

    Args:
        oriented: Add histograms that depend on the image's orientation. Without them, the features
            are invariant to rotation by any angle, up to resampling.
        colour: Take `(..., 3, H, W)` RGB images, and add statistics of their chromaticity.
        levels: The number of pyramid levels, half an octave apart; at most 16. Of a level that is
            larger than 1,024 pixels a side, the centre is used.

    Raises:
        ValueError: If `levels` or the shape of the images is invalid.

    Examples:
        >>> descriptor, image = TextureDescriptor(), torch.rand(40, 56)
        >>> features = descriptor(image)
        >>> features.shape == (sum(descriptor.groups.values()),)
        True
        >>> torch.dist(features, descriptor(image.rot90())) < 0.05 * features.norm()
        tensor(True)
    """

    def __init__(self, *, oriented: bool = False, colour: bool = False, levels: int = 8) -> None:
        if not 1 <= levels <= _MAX_LEVEL_COUNT:
            raise ValueError(f"levels must be from 1 to {_MAX_LEVEL_COUNT}, got {levels}")
        kinds = _GREY | (_ORIENTED if oriented else {}) | (_COLOUR if colour else {})
        rows = ["full size", *(f"around level {index}" for index in range(levels))]
        groups = {f"{kind}, {row}": length for kind, (length, _) in kinds.items() for row in rows}
        groups |= _WHOLE_GREY | (_WHOLE_COLOUR if colour else {})
        super().__init__([sum(groups.values())])
        self.oriented, self.colour, self._groups, self._kinds = oriented, colour, groups, kinds
        # A level has half the pixels of the one before, so its statistics have twice the variance.
        indices = torch.arange(float(levels))
        precisions = 2 ** (-indices / 2)
        window = (-(indices[:, None] - indices).square() / 2).exp() * precisions
        weights = torch.cat([torch.eye(1, levels), F.normalize(window, p=1) * precisions[:, None]])
        self.level_weights = nn.Buffer(weights, persistent=False)

    @property
    def groups(self) -> dict[str, int]:
        """The name and the length of each run of features: one statistic at one level."""
        return dict(self._groups)

    @torch.no_grad()
    @use_full_precision()
    def extract(self, faces: ImageLike, landmarks: TensorLike | None = None) -> Tensor:
        if is_image_list(faces):
            entries = [self._convert_image(entry) for entry in faces]  # type: ignore[union-attr]
            return map_by_shape(self.extract, entries, "image {}".format)
        images = to_images(to_tensor(faces, "images", self.mean.device))
        if self.colour:
            check_rgb_shape(images)
        size, batch_shape = images.shape[-2:], images.shape[: -3 if self.colour else -2]
        batch = flatten_images(images).unflatten(0, (-1, 3 if self.colour else 1))
        if len(batch) == 0:
            return self.mean.new_empty(*batch_shape, self.length)
        batches = batch.split(max(_PIXELS_PER_BATCH // size.numel(), 1))
        return torch.cat([*map(self._describe_images, batches)]).view(*batch_shape, -1)

    def _convert_image(self, image: ImageSource) -> Tensor:
        if isinstance(image, (Tensor, np.ndarray)):
            return to_tensor(image, "images").to(self.mean.device)
        return (load_colour_image if self.colour else load_image)(image).to(self.mean.device)

    def _describe_images(self, images: Tensor) -> Tensor:
        """Returns the features of `(B, C, H, W)` images."""
        images = to_unit_range(images).float()
        if self.colour:
            images = statistics.convert_to_chromaticity(images)
        means, deviations = statistics.compute_mean_and_deviation(images)
        centred, weights = images - means, self.level_weights.to(images)
        levels = [
            self._describe_level(_resample_level(centred, index), deviations[:, :1])
            for index in range(weights.shape[1])
        ]
        lengths, factors = zip(*self._kinds.values(), strict=True)
        kinds = (weights @ torch.stack(levels, 1)).split(lengths, 2)
        parts = [factor * values for factor, values in zip(factors, kinds, strict=True)]
        parts += [3 * means[:, 0], deviations[:, 0].log()]
        parts += statistics.describe_exposure(images[:, :1], deviations[:, :1])
        if self.colour:
            parts += [5 * means[:, 1:], 5 * deviations[:, 1:], statistics.count_colours(images)]
        return torch.cat([part.flatten(1) for part in parts], 1)

    def _describe_level(self, level: Tensor, image_deviations: Tensor) -> Tensor:
        def describe_chunk(chunk: Tensor, deviations: Tensor) -> Tensor:
            values = statistics.describe_intensity(chunk[:, :1], deviations, self.oriented)
            values |= statistics.describe_colour(chunk) if self.colour else {}
            return torch.cat([values[kind].flatten(1) for kind in self._kinds], 1)

        count = _CPU_PIXELS_PER_CHUNK // level[0, 0].numel() + 1 if level.is_cpu else len(level)
        return torch.cat([*map(describe_chunk, level.split(count), image_deviations.split(count))])


def _resample_level(images: Tensor, index: int) -> Tensor:
    size = [max(round(side / 2 ** (index / 2)), _MIN_SIDE) for side in images.shape[2:]]
    if size != list(images.shape[2:]):
        images = F.interpolate(images, size, mode="bilinear", antialias=True)
    top, left = (max(side - _MAX_SIDE, 0) // 2 for side in size)
    return images[..., top : top + _MAX_SIDE, left : left + _MAX_SIDE]
