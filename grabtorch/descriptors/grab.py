"""GRAB histograms as a descriptor."""

from collections.abc import Callable
from operator import itemgetter

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, TensorLike, to_floats, to_tensor
from grabtorch._core.validation import check_choice
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.base import BaseDescriptor, check_rgb_shape
from grabtorch.descriptors.inputs import Inputs
from grabtorch.descriptors.scale_regression import learn_scale_regression
from grabtorch.face.piecewise import PiecewiseScales
from grabtorch.face.regions import LandmarkRegions
from grabtorch.features.density_uses import DensityUse, apply_density
from grabtorch.features.mirror import compute_mirrored_bins, fold_mirror
from grabtorch.features.module import GRAB
from grabtorch.features.scale_weights import ScaleWeights
from grabtorch.features.scales import format_scale

_MOMENTUM = 0.2


class Descriptor(BaseDescriptor):
    """GRAB histograms, centred and then weighted: `(..., H, W)` to `(..., S, R, bins)`.

    `density` and gated `weights` need cues from `MeshCues`; `regions` and `piecewise`, landmarks.

    Args:
        grab: The histogram layer.
        weights: Weights by scale and region. None leaves them all equal.
        mirror: Average the weighted histograms with their mirror image, and keep the left half.
        density: The `use` of `apply_density`.
        c: Its `c`.
        regions: Regions around landmarks, instead of the grid. `grab` must have their `grid`.
        piecewise: A scale for each pixel, instead of the one scale of `grab`.
        piecewise_steps: The gradient steps that `fit` takes on a continuous `piecewise` rule.
        colour: Take `(..., 3, H, W)` images. S then counts the scales of each channel in turn.

    Raises:
        ValueError: If `density` is unknown, or the grids of `regions` and `grab` differ.

    Examples:
        >>> descriptor = Descriptor(GRAB([3, 9], grid=(2, 4), patterns="uniform"), mirror=True)
        >>> descriptor.length == 2 * (2 * 2) * 59
        True
    """

    def __init__(
        self,
        grab: GRAB,
        weights: ScaleWeights | None = None,
        *,
        mirror: bool = False,
        density: DensityUse | None = None,
        c: float = 1.0,
        regions: LandmarkRegions | None = None,
        piecewise: PiecewiseScales | None = None,
        piecewise_steps: int = 0,
        colour: bool = False,
    ):
        super().__init__((grab.num_scales * (3 if colour else 1), grab.num_regions, grab.num_bins))
        self.grab, self.weights, self.mirror, self.colour = grab, weights, mirror, colour
        self.grid, bit_order, patterns = itemgetter("grid", "bit_order", "patterns")(grab.options)
        self.density, self.c, self.regions, self.piecewise = density, c, regions, piecewise
        self.needs_fit, self.piecewise_steps = piecewise is not None, piecewise_steps
        self._mirrored_bins = compute_mirrored_bins(bit_order, patterns)
        if density is not None:
            check_choice("density", density, DensityUse)
        if regions is not None and regions.grid != self.grid:
            raise ValueError(f"with these regions, grab needs grid={regions.grid}, got {self.grid}")

    @property
    def learns_from_pixels(self) -> bool:
        """Whether training changes the histograms, so that they cannot be cached."""
        return any(parameter.requires_grad for parameter in self.grab.parameters())

    @property
    def length(self) -> int:
        """The number of features."""
        rows, columns = self.grid
        region_count = rows * ((columns + 1) // 2 if self.mirror else columns)
        bin_count = self.grab.num_bins + (self.density == "append")
        return len(self.mean) * region_count * bin_count

    @property
    def groups(self) -> dict[str, int]:
        """The name and the length of each scale's run of the flattened features."""
        scales = torch.as_tensor(self.grab.scales).tolist()
        names = [f"{index}: {format_scale(scale)}" for index, scale in enumerate(scales)]
        if self.colour:
            names = [f"{channel} {name}" for channel in ("red", "green", "blue") for name in names]
        return dict.fromkeys(names, self.length // len(names))

    def fit(self, inputs: Inputs, pairs: Pairs | None) -> None:
        if self.piecewise is None or inputs.landmarks is None:
            return
        self.piecewise.fit(inputs.landmarks)
        if self.piecewise_steps and pairs is not None:
            learn_scale_regression(self.piecewise, self.grab, inputs, pairs, self.piecewise_steps)

    def extract(self, faces: ImageLike, landmarks: TensorLike | None = None) -> Tensor:
        faces = to_tensor(faces, "faces", self.mean.device)
        layers = {"regions": self.regions, "scale_map": self.piecewise}
        if landmarks is None and any(layers.values()):
            raise ValueError("a descriptor with regions or piecewise scales needs landmarks")
        options = {key: layer(landmarks) for key, layer in layers.items() if layer}
        if not self.colour:
            return self.grab(faces, **options)
        check_rgb_shape(faces)
        return torch.cat([self.grab(channel, **options) for channel in faces.unbind(-3)], -3)

    def weigh(
        self,
        histograms: TensorLike,
        cues: TensorLike | None = None,
        average: Callable[[Tensor], Tensor] = lambda mean: mean,
    ) -> Tensor:
        histograms = to_floats(histograms, "histograms", self.mean.device)
        cues = None if cues is None else to_floats(cues, "cues", self.mean.device)
        mean = self.mean
        if self.training and self.learns_from_pixels:
            # The mean moves as the layer learns, so it is tracked as in batch normalization.
            mean = average(histograms.reshape(-1, *mean.shape).mean(0))
            self.mean.lerp_(mean.detach().to(self.mean), _MOMENTUM)
        features = histograms - mean
        if self.density is not None:
            if cues is None:
                raise ValueError("a descriptor that uses mesh density needs cues")
            features = apply_density(features, cues[..., 0] / cues.shape[-2], self.density, self.c)
        if self.weights is not None:
            features = self.weights(features, None if self.weights.gate is None else cues)
        return fold_mirror(features, self.grid[1], self._mirrored_bins) if self.mirror else features
