"""The arguments of the feature kernels. `grabtorch.features` builds them for every back end."""

from typing import NamedTuple

import torch
from torch import Tensor

Window = tuple[int, int]
"""Width and height of a box blur. An even side extends one pixel further right, or down."""

Directions = tuple[tuple[float, float], ...]
"""The (x, y) offset of each bit's neighbour at radius 1, lowest bit first.

The (S, P, 2) offsets of a call are its (S, 1, 2) radii times these (P, 2) directions. They are
passed as these two factors, so that a learned scale or a scale map costs no tensor op.
"""


class Levels(NamedTuple):
    """The conversion of pixels to grey levels, which are summed and compared."""

    dtype: torch.dtype
    gain: float
    snap: float
    """A level within this distance of an integer is rounded to it."""
    limit: float
    """An image with a level that is not within this distance of zero is invalid."""
    span: float
    """The window sum of a white image: the unit of thresholds and temperatures."""
    tolerance: float
    """Subtracted from `span * threshold`, so that rounding does not decide a tie."""


class HostTables(NamedTuple):
    """A stencil's values in the form that the CPU kernels read. S counts its own scales only."""

    steps: Tensor
    """(S, P, 2) int32: each neighbour's signed offset, rounded towards zero."""
    fractions: Tensor
    """(S, P, 2): the offsets' fractional parts, from 0 to 1, away from the centre."""
    signs: tuple[tuple[int, int], ...]
    """The signs of the directions."""
    max_offset: tuple[int, int]
    """The largest horizontal and vertical distance that any scale reads at."""
    level_thresholds: Tensor
    """(S,): a bit is on where `centre - neighbour` is at least this."""
    inverse_temperatures: Tensor | None
    """(S,): a logit is `(centre - neighbour - level_threshold) * inverse_temperature`."""


class Stencil(NamedTuple):
    """A run of consecutive scales that share one blurred image.

    Tensors are contiguous, on the images' device, and hold all S scales of the call. Values on a
    GPU are unchecked: a kernel must write NaN for invalid ones, and stay in bounds.
    """

    first_scale: int
    scale_count: int
    window: Window
    levels: Levels
    directions: Directions
    has_integer_offsets: bool
    """Whether every offset is known to be an integer."""
    scales: Tensor | None
    """(S, 2), or None with a `scale_map`."""
    scale_map: Tensor | None
    """(B or 1, H, W, 2)."""
    thresholds: Tensor
    temperatures: Tensor | None
    host_tables: HostTables | None
    """For CPU images. With a `scale_map`, they are those of a scale that bounds the map."""

    @property
    def scale_slice(self) -> slice:
        """This run's part of a scale axis."""
        return slice(self.first_scale, self.first_scale + self.scale_count)

    @property
    def diagonal(self) -> float | None:
        """A diagonal neighbour's offset along each axis at radius 1, or None for a square."""
        return next((x for x, _ in self.directions if 0 < x < 1), None)


class Pooling(NamedTuple):
    """The histograms' regions, bins and norm. Tensors are contiguous and on the images' device."""

    grid: tuple[int, int]
    """Rows and columns of regions; unused if `regions` is given."""
    regions: Tensor | None
    """(B or 1, R, 4) input boxes: neither rounded nor clipped."""
    mask: Tensor | None
    """(B or 1, H, W), of the output's dtype."""
    bin_table: Tensor | None
    """(3, 256) uint8: each code's bin; the codes sorted by bin; and the index of each bin's last
    code in that order, or 0 for a bin with no code. None keeps all 256 codes."""
    divide: bool
    root: bool
    host_boxes: Tensor | None
    """For CPU images, (B or 1, R, 4) int32: the grid or `regions`, ordered and inside the image."""


class SoftOutput(NamedTuple):
    """The outputs of the forward pass of soft histograms."""

    histograms: Tensor | None
    """(B, S, R, bins). The backward pass has them only if the norm's derivative depends on them."""
    totals: Tensor
    """(B, S, R): the sums of the unnormalized histograms, or NaN for invalid input."""


class SoftNeeds(NamedTuple):
    """Which of the `SoftGradients` to compute."""

    blurred: bool
    parameters: bool
    scale_map: bool
    mask: bool


class SoftGradients(NamedTuple):
    """One stencil's gradients, or None for those that are not needed."""

    blurred: Tensor | None
    """(B, H, W), with respect to the window sums."""
    parameters: Tensor | None
    """(4, scale_count): horizontal scales, vertical scales, thresholds and temperatures."""
    scale_map: Tensor | None
    """(B, H, W, 2)."""
    mask: Tensor | None
    """(B, H, W)."""


class MeshAttributes(NamedTuple):
    """Vertex attributes and the fragments to blend them over. A batch of 1 is broadcast."""

    attributes: Tensor
    """`(B or 1, V, C)`, float32 or float64."""
    triangles: Tensor
    """`(T, 3)` int64 vertex indices."""
    indices: Tensor
    """`(B or 1, H, W)` int64: each pixel's triangle, or -1."""
    weights: Tensor
    """`(B or 1, H, W, 3)` barycentric weights, in the dtype of `attributes`."""

    def make_contiguous(self) -> "MeshAttributes":
        return MeshAttributes(*(tensor.contiguous() for tensor in self))


Geometry = Tensor | MeshAttributes
"""A warp: `(B, 2, 3)` input-to-output matrices, or a mesh whose attributes are input positions."""
