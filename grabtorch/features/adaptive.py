"""GRAB histograms after learned filters and displacements."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.arrays import ImageLike, to_images
from grabtorch._core.dtypes import to_unit_range
from grabtorch._core.modules import OffsetParameters
from grabtorch._core.validation import flatten_images
from grabtorch.features.displacement import FIELD_SIZE, DisplacementPredictor, displace_pixels
from grabtorch.features.functional import grab_histograms
from grabtorch.features.module import GRAB
from grabtorch.features.scales import Scales

ADAPTIVE_PARTS = frozenset(("filters", "displacements"))
_FILTER_SIDE = 7


class AdaptiveGRAB(GRAB):
    r"""A `GRAB` that also learns a filter for each scale, and where each image's regions lie.

    $$h_s = \operatorname{GRAB}_s(f_s * I'), \quad I'(p) = I(p + d(p) + d_I(p))$$

    $f_s$ is a 7×7 filter that sums to 1. The displacements $d$ and $d_I$ interpolate 7×6 control
    points: $d$ is shared, and $d_I$ is a linear function of coarse histograms of $I$. Moving the
    image under fixed regions moves the regions over the image. The layer starts as a plain `GRAB`.

    Args:
        scales: As for `GRAB`.
        learn: As for `GRAB`, and `"filters"` and `"displacements"`. The latter need images of at
            least 8×6 pixels, and suit objects that are roughly aligned. With no `temperature`
            these two are frozen, for inference.
        **settings: The other keywords of `GRAB`.

    Raises:
        ValueError: As for `GRAB`.

    Examples:
        >>> layer = AdaptiveGRAB([3, 9], grid=(4, 4), patterns="uniform", temperature=0.01)
        >>> layer.filters.shape, layer.to_hard()(torch.rand(5, 48, 32)).shape
        (torch.Size([2, 7, 7]), torch.Size([5, 2, 16, 59]))
    """

    def __init__(
        self,
        scales: Scales,
        *,
        learn: Collection[str] = ("filters", "displacements"),
        **settings: Any,
    ) -> None:
        names = [learn] if isinstance(learn, str) else list(learn)
        super().__init__(scales, learn=[x for x in names if x not in ADAPTIVE_PARTS], **settings)
        values = {name: self.learned.compute_value(name).detach() for name in self.learned}
        if "filters" in names:
            values["filters"] = F.pad(torch.ones(self.num_scales, 1, 1), [_FILTER_SIDE // 2] * 4)
        if "displacements" in names:
            values["displacements"] = torch.zeros(2, *FIELD_SIZE)
        self.learned = OffsetParameters(values).to(self._result_dtype)
        self.predictor = DisplacementPredictor() if "displacements" in names else None
        self.requires_grad_(self.temperature is not None)

    @property
    def filters(self) -> Tensor | None:
        """The `(S, 7, 7)` filters, or None."""
        if "filters" not in self.learned:
            return None
        # A filter's gain is redundant with its threshold and temperature, and would drift.
        filters = self.learned.compute_value("filters")
        return filters + (1 - filters.sum((1, 2), keepdim=True)) / _FILTER_SIDE**2

    def adapt_images(self, images: ImageLike) -> Tensor:
        """Displaces and filters the images.

        Args:
            images: `(..., H, W)`.

        Returns:
            `(..., S, H, W)` floats with white at 1: the image that each scale describes.
        """
        images = to_images(images)
        planes = to_unit_range(flat_images := flatten_images(images))[:, None]
        # Half precision would round pixels by more than a threshold, and positions by a pixel.
        with torch.autocast(planes.device.type, enabled=False):
            if self.predictor is not None:
                field = self.predictor(flat_images) + self.learned.compute_value("displacements")
                planes = displace_pixels(planes, field.to(planes.dtype))
            if (filters := self.filters) is not None:
                planes = F.pad(planes, [_FILTER_SIDE // 2] * 4, "replicate")
                # On the CPU, this layout makes the backward pass three times as fast.
                kernel = filters[:, None].to(planes.dtype, memory_format=torch.channels_last)
                planes = F.conv2d(planes, kernel)
        planes = planes.expand(-1, self.num_scales, -1, -1)
        return planes.reshape(*images.shape[:-2], *planes.shape[1:])

    def _compute_histograms(self, images: ImageLike, scales: Any, **arguments: Any) -> Tensor:
        planes, histograms = self.adapt_images(images).unbind(-3), []
        values = {name: arguments.pop(name) for name in ("threshold", "temperature")}
        values["scales"] = scales
        for index, plane in enumerate(planes):
            own: Any = {key: x if x is None else x[index : index + 1] for key, x in values.items()}
            histograms.append(grab_histograms(plane, **own, **arguments))
        return torch.cat(histograms, -3)
