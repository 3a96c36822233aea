"""Scale maps from the sizes of triangles between landmarks (thesis §3.2, §3.3 and §4.3.2)."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch._core.batching import apply_in_chunks
from grabtorch._core.modules import FullPrecisionModule
from grabtorch._core.validation import check_choice
from grabtorch.face.points import LANDMARKS, get_landmark_indices, get_landmark_name, mean_shape
from grabtorch.geometry.raster import rasterize
from grabtorch.geometry.validation import check_point_shape, validate_values

# Triangle strips over the left half of the face, one for each layer.
_TALL_STRIPS = (
    "jaw_1 jaw_5 brow_upper_outer jaw_7 brow_inner chin",
    "jaw_4 brow_outer jaw_6 brow_upper_inner chin",
)
_WIDE_STRIPS = (
    "brow_upper_outer brow_inner jaw_1 nose_tip jaw_3 upper_lip jaw_5 chin",
    "brow_upper_inner brow_outer nose_bridge jaw_2 nose_bottom jaw_4 lower_lip jaw_6 chin",
)
_QUANTILES = {"tertiles": (1 / 3, 2 / 3), "quartiles": (1 / 4, 3 / 4), "continuous": (1 / 2,)}
_SCALE_STEP = 2  # between adjacent quantile bins
_MAX_LOG_RATIO = math.log(2)


def _build_triangles(strip: str) -> Tensor:
    """Returns the triangles of `strip`, of its mirror image, and one that joins the two."""
    left, right = (
        get_landmark_indices([get_landmark_name(part, side) for part in strip.split()])
        for side in ("left", "right")
    )
    halves = [half[i : i + 3] for half in (left, right) for i in range(len(half) - 2)]
    # The joint has the first point on the midline, and the inner of the two points before it.
    midline = next(i for i, (a, b) in enumerate(zip(left, right, strict=True)) if a == b)
    inner = max(range(midline - 2, midline), key=lambda i: float(mean_shape()[left[i], 0]))
    return torch.tensor([*halves, [left[inner], right[inner], left[midline]]])


def build_triangle_families(layer: int = 0) -> tuple[Tensor, Tensor]:
    """Returns the tall and wide `(T, 3)` triangles over `LANDMARKS`. Layer 1 overlaps layer 0."""
    return _build_triangles(_TALL_STRIPS[layer]), _build_triangles(_WIDE_STRIPS[layer])


def compute_triangle_sizes(
    coordinates: Tensor, triangles: Tensor, *, symmetric: bool = False
) -> Tensor:
    """Returns the `(..., T)` extents of `triangles` along one axis, from `(..., V)` `coordinates`.

    The thesis's extent is mean minus minimum (eqs. 3.9 and 3.10). The `symmetric` one, maximum
    minus minimum, is invariant to flipping.
    """
    corners = coordinates[..., triangles]
    return (corners.amax(-1) if symmetric else corners.mean(-1)) - corners.amin(-1)


def _find_finite_faces(landmarks: Tensor) -> Tensor:
    """Checks the shape of `landmarks`, and returns a `(B,)` mask of the finite faces."""
    if landmarks.ndim != 3:
        raise ValueError(f"landmarks must have shape (B, 68, 2), got {tuple(landmarks.shape)}")
    check_point_shape("landmarks", landmarks, len(LANDMARKS), (2,))
    return landmarks.isfinite().flatten(1).all(1)


class _TriangleFamily(nn.Module):
    triangles: Tensor
    cuts: Tensor
    """`(K, T)`: the quantiles of each triangle's size along `axis`; NaN until fitted."""

    def __init__(self, triangles: Tensor, axis: int, quantile_count: int) -> None:
        super().__init__()
        self.axis, self.triangles = axis, nn.Buffer(triangles)
        self.cuts = nn.Buffer(torch.full((quantile_count, len(triangles)), torch.nan))


class PiecewiseScales(FullPrecisionModule):
    r"""Computes a per-pixel `scale_map` from the sizes of triangles between landmarks.

    Tall triangles set the horizontal scale by their widths, and wide ones the vertical scale by
    their heights. Pixels in no triangle get `base`. Call `fit` first.

    Args:
        size: The image's `(H, W)`.
        base: The horizontal and vertical scale of a triangle of median size; each at least 3.
        rule: `"tertiles"` and `"quartiles"` give `base - 2` below the first quantile of a
            triangle's size $s$ and `base + 2` above the last. `"continuous"` multiplies `base` by
            $e^b (s / \operatorname{median} s)^a$, clamped to $[1/2, 2]$.
        overlap: Average with a second layer of triangles.
        smooth: The standard deviation of a Gaussian blur of the map, in pixels.

    Attributes:
        slope: The learnable `(2,)` $a$ of each axis; only with `rule="continuous"`.
        bias: Likewise $b$.

    Raises:
        ValueError: If `rule` is unknown, or `base` or `smooth` is out of range.

    Examples:
        >>> from grabtorch import mean_shape
        >>> widths = torch.tensor([36.0, 40.0, 44.0])[:, None, None]
        >>> faces = mean_shape() * widths + torch.tensor([65.0, 60.0])
        >>> PiecewiseScales((150, 130)).fit(faces)(faces)[:, 90, 50].tolist()
        [[5.0, 7.0], [7.0, 9.0], [9.0, 11.0]]
    """

    families: Sequence[_TriangleFamily]

    def __init__(
        self,
        size: Sequence[int],
        base: Sequence[float] = (7, 9),
        rule: str = "tertiles",
        *,
        overlap: bool = False,
        smooth: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice("rule", rule, _QUANTILES)
        if len(base) != 2 or not 3 <= min(base) <= max(base) < math.inf:
            raise ValueError(f"base must be (horizontal, vertical), each at least 3, got {base}")
        if not 0 <= smooth < math.inf:
            raise ValueError(f"smooth must be finite and at least 0, got {smooth}")
        self.size, self.base, self.rule, self.smooth = tuple(size), tuple(base), rule, smooth
        self.families = nn.ModuleList(  # type: ignore[assignment]
            _TriangleFamily(build_triangle_families(layer)[axis], axis, len(_QUANTILES[rule]))
            for axis, layer in itertools.product(range(2), range(1 + overlap))
        )
        if rule == "continuous":
            self.slope, self.bias = nn.Parameter(torch.ones(2)), nn.Parameter(torch.zeros(2))

    @torch.no_grad()
    def fit(self, landmarks: TensorLike) -> "PiecewiseScales":
        """Estimates the quantiles of each triangle's size.

        Args:
            landmarks: `(N, 68, 2)` `LANDMARKS` of training faces. Faces with a NaN are omitted.

        Returns:
            This module.

        Raises:
            ValueError: If the shape is invalid, or no face has finite landmarks.
        """
        landmarks = self._convert_landmarks(landmarks)
        landmarks = landmarks[_find_finite_faces(landmarks)]
        if not len(landmarks):
            raise ValueError("piecewise scales need a training face with finite landmarks, got 0")
        for family in self.families:
            sizes = self._compute_sizes(landmarks.to(family.cuts), family)
            family.cuts.copy_(sizes.quantile(sizes.new_tensor(_QUANTILES[self.rule]), 0))
        return self

    def forward(self, landmarks: TensorLike) -> Tensor:
        """Computes the scale maps.

        Args:
            landmarks: `(B, 68, 2)` `LANDMARKS`. A face with a NaN gets `base` everywhere.

        Returns:
            `(B, H, W, 2)` horizontal and vertical scales.

        Raises:
            ValueError: If the shape is invalid or, on the CPU, `fit` has not been called.
        """
        landmarks = self._convert_landmarks(landmarks)
        # An invalid face collapses to a point, so that its triangles cover no pixel.
        landmarks = landmarks.where(_find_finite_faces(landmarks)[:, None, None], 0)
        return apply_in_chunks(self._compute_maps, math.prod(self.size), landmarks)

    def _convert_landmarks(self, landmarks: TensorLike) -> Tensor:
        """Gives an array the dtype of the quantiles, so that a size that equals one stays equal."""
        tensor = to_floats(landmarks, "landmarks")
        return tensor if tensor is landmarks else tensor.to(self.families[0].cuts)

    def _compute_maps(self, landmarks: Tensor) -> Tensor:
        maps = []
        for axis, base in enumerate(self.base):
            layers = [self._rasterize_deltas(landmarks, f) for f in self.families if f.axis == axis]
            deltas, masks = zip(*layers, strict=True)
            delta = deltas[0]
            if len(layers) > 1:
                delta = (delta + deltas[1]) / (1 + (masks[0] & masks[1]).to(delta))
            maps.append(base + (self._blur_maps(delta) if self.smooth else delta))
        return torch.stack(maps, -1)

    def _rasterize_deltas(
        self, landmarks: Tensor, family: _TriangleFamily
    ) -> tuple[Tensor, Tensor]:
        """Returns each pixel's scale minus `base`, 0 outside the triangles, and their coverage."""
        fragments = rasterize(landmarks.detach(), family.triangles, self.size)
        deltas = nn.functional.pad(self._compute_deltas(landmarks, family), (1, 0))
        is_unfitted = family.cuts.isnan().any()
        deltas = validate_values(deltas, is_unfitted, "call fit(landmarks) before forward")
        pixel_deltas = deltas.gather(1, fragments.triangle.flatten(1) + 1)
        return pixel_deltas.unflatten(1, self.size), fragments.mask

    def _compute_deltas(self, landmarks: Tensor, family: _TriangleFamily) -> Tensor:
        """Returns `(B, T)`: each triangle's scale minus `base`."""
        sizes, quantiles = self._compute_sizes(landmarks, family), family.cuts
        if self.rule != "continuous":
            steps = (sizes > quantiles[1]).to(sizes) - (sizes < quantiles[0]).to(sizes)
            return _SCALE_STEP * steps
        log_ratios = (sizes.clamp_min(1e-6) / quantiles[0]).log()
        exponents = self.bias[family.axis] + self.slope[family.axis] * log_ratios
        return self.base[family.axis] * exponents.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).expm1()

    def _compute_sizes(self, landmarks: Tensor, family: _TriangleFamily) -> Tensor:
        coordinates, symmetric = landmarks[..., family.axis], self.rule == "continuous"
        return compute_triangle_sizes(coordinates, family.triangles, symmetric=symmetric)

    def _blur_maps(self, maps: Tensor) -> Tensor:
        axes = (torch.arange(n, device=maps.device, dtype=maps.dtype) for n in self.size)
        blur_y, blur_x = ((-((x - x[:, None]) / self.smooth).square() / 2).softmax(1) for x in axes)
        with torch.autocast(maps.device.type, enabled=False):
            # Truncates the tails, whose denormal weights would slow the products severalfold.
            return blur_y.where(blur_y > 1e-9, 0) @ maps @ blur_x.where(blur_x > 1e-9, 0).T
