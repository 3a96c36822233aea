"""GRAB histograms as a layer."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import ImageLike, TensorLike, to_tensor
from grabtorch._core.dtypes import HALF_DTYPES, get_result_dtype
from grabtorch._core.modules import OffsetParameters
from grabtorch._core.validation import check_choice
from grabtorch.features.arguments import (
    PerScale,
    check_grid,
    check_threshold_units,
    check_values,
    expand_per_scale,
)
from grabtorch.features.definition import Norm
from grabtorch.features.functional import grab_histograms
from grabtorch.features.lighting import Lighting
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.options import check_options
from grabtorch.features.patterns import BitOrder, Patterns, count_bins, parse_patterns
from grabtorch.features.scales import (
    Blur,
    Scales,
    check_distinct_radii,
    compute_window_sides,
    to_scale_pairs,
)

_LOG_TEMPERATURE_RANGE = (-18.0, 18.0)
_CPU = torch.device("cpu")


def _reflect_values(values: Tensor, minimum: float) -> Tensor:
    """Reflects `values` about `minimum`. Unlike clamped values, they never lose their gradient."""
    # `abs`, with a nonzero gradient at 0, in few launches.
    return minimum + F.leaky_relu(minimum - values, -1.0)


class GRAB(nn.Module):
    """`grab_histograms` as a layer, whose settings can be learned.

    Args:
        scales: A list such as `[3, 9, (7, 9)]`, or an `(S, 2)` tensor; horizontal first.
        grid: `(rows, columns)` of the regions.
        blur: The odd side of the box blur, `"scale"` or `"block"`.
        threshold: A fraction of the images' range: one value, or one per scale.
        bit_order: `"grab"` or `"lbp"`.
        neighbourhood: `"square"`, or `"circle"`: an ellipse, for a pair of scales.
        temperature: Selects soft histograms: one value, or one per scale.
        straight_through: Whether to return the hard values with the soft gradient.
        patterns: `"all"` for 256 bins, `"uniform"` for 59, `"rotation-invariant"` for 36,
            `"rotation-invariant-uniform"` for 10, or the bin index of each of the 256 codes.
        norm: `"counts"`, `"l1"` or `"sqrt"`.
        lighting: A filter to apply first: `"self_quotient"`, or a `kind` of `second_derivative`.
        mask: `(H, W)` pixel weights for all images.
        learn: Which of `"scales"`, `"threshold"`, `"temperature"` and `"mask"` are parameters.
            The first three have a value per scale. Under any optimizer step, scales stay at 3 or
            more, temperatures positive and the mask non-negative. Weight decay pulls each towards
            its initial value.

    Attributes:
        num_scales: S.

    Raises:
        ValueError: If a setting is invalid or requires a gradient, or `learn` has no `temperature`.

    Examples:
        >>> layer = GRAB([3, (7, 9)], patterns="uniform", temperature=0.02, learn=["scales"])
        >>> layer(torch.rand(4, 32, 32)).shape, layer.scales.tolist()
        (torch.Size([4, 2, 64, 59]), [[3.0, 3.0], [7.0, 9.0]])
    """

    def __init__(
        self,
        scales: Scales,
        *,
        grid: Sequence[int] = (8, 8),
        blur: Blur = 3,
        threshold: PerScale = 0.0,
        bit_order: BitOrder = "grab",
        neighbourhood: Neighbourhood = "square",
        temperature: PerScale | None = None,
        straight_through: bool = False,
        patterns: Patterns = "all",
        norm: Norm = "l1",
        lighting: Lighting = None,
        mask: ImageLike | None = None,
        learn: Collection[str] = (),
    ) -> None:
        super().__init__()
        mask = None if mask is None else to_tensor(mask, "mask")
        check_options(bit_order, patterns, norm, lighting, neighbourhood)
        check_grid(grid)
        args = {"scales": scales, "threshold": threshold, "temperature": temperature, "mask": mask}
        for name, value in args.items():
            if isinstance(value, Tensor) and value.requires_grad:
                raise ValueError(
                    f"GRAB copies {name}, so this tensor would get no gradient: detach it and "
                    f"pass learn=[{name!r}], or call grab_histograms"
                )
        self._scales = to_scale_pairs(scales)
        self.num_scales = count = len(self._scales)
        check_distinct_radii(self._scales, compute_window_sides(self._scales, blur, count))
        thresholds = expand_per_scale("threshold", threshold, count, _CPU).cpu()
        temperatures = None
        if temperature is not None:
            temperatures = expand_per_scale("temperature", temperature, count, _CPU).cpu()
        elif learn or straight_through:
            raise ValueError("learn and straight_through need a temperature, for the gradient")
        check_values(None, thresholds, temperatures)
        self._threshold = thresholds.tolist()
        self._temperature = None if temperatures is None else temperatures.tolist()
        self.options: dict[str, Any] = {
            "grid": (int(grid[0]), int(grid[1])),
            "blur": blur if isinstance(blur, str) else int(blur),
            "bit_order": bit_order,
            "neighbourhood": neighbourhood,
            "straight_through": bool(straight_through),
            "patterns": parse_patterns(patterns),
            "norm": norm,
            "lighting": lighting,
        }

        self.fixed_mask: Tensor | None
        self.register_buffer("fixed_mask", None if mask is None else mask.clone())
        self._result_dtype = torch.get_default_dtype()
        names = [learn] if isinstance(learn, str) else learn
        dtype = get_result_dtype(self._result_dtype)
        values = {name: self._get_initial_value(name, mask, dtype) for name in names}
        self.learned = OffsetParameters(values).to(self._result_dtype)
        self._learned_names = tuple(values)  # a submodule takes a microsecond to look up
        if "mask" in self._learned_names:
            self.fixed_mask = None

    _compute_histograms: Callable[..., Tensor] = staticmethod(grab_histograms)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Records the dtype of a cast such as `bfloat16()`, since there may be no parameter."""
        self._result_dtype = fn(torch.empty(0, dtype=self._result_dtype, device=_CPU)).dtype
        return super()._apply(fn, recurse)

    def _get_initial_value(self, name: str, mask: Tensor | None, dtype: torch.dtype) -> Tensor:
        check_choice("learn", name, ("scales", "threshold", "temperature", "mask"))
        if name == "scales":
            if min(map(min, self._scales)) < 3:
                raise ValueError(f"learned scales must start at 3 or more, got {self._scales}")
            if isinstance(blur := self.options["blur"], str):
                raise ValueError(f"learned scales require a fixed blur, such as 3, got {blur!r}")
            return torch.tensor(self._scales, dtype=dtype)
        if name == "threshold":
            return torch.tensor(self._threshold, dtype=dtype)
        if name == "temperature":
            return torch.tensor(self._temperature, dtype=dtype).log()
        if mask is None or not (mask >= 0).all():
            raise ValueError("a learned mask requires an initial mask= with no negative weight")
        return mask.to(dtype, copy=True)

    @classmethod
    def lbp(cls, **settings: Any) -> Self:
        """Builds plain LBP: the eight adjacent pixels, no blur, and clockwise bits.

        Args:
            **settings: The other keywords of `GRAB`.

        Returns:
            A layer with one scale.
        """
        return cls([1], blur=1, bit_order="lbp", **settings)

    @classmethod
    def mb_lbp(cls, blocks: Sequence[int | tuple[int, int]], **settings: Any) -> Self:
        """Builds multi-block LBP, which compares the means of 3×3 adjacent blocks.

        Args:
            blocks: Each block's side, or its `(width, height)`.
            **settings: The other keywords of `GRAB`.

        Returns:
            A layer with one scale per entry of `blocks`.
        """
        scales = [(2 * width + 1, 2 * height + 1) for width, height in to_scale_pairs(blocks)]
        return cls(scales, blur="block", bit_order="lbp", **settings)

    @property
    def scales(self) -> Tensor | list[tuple[float, float]]:
        """Each scale as (horizontal, vertical): an (S, 2) tensor if learned."""
        if "scales" in self._learned_names:
            return _reflect_values(self.learned.compute_value("scales"), 3)
        return self._scales

    @property
    def threshold(self) -> Tensor | list[float]:
        """Each scale's threshold: a tensor if learned."""
        is_learned = "threshold" in self._learned_names
        return self.learned.compute_value("threshold") if is_learned else self._threshold

    @property
    def temperature(self) -> Tensor | list[float] | None:
        """Each scale's temperature: a tensor if learned, and None for hard histograms."""
        if "temperature" in self._learned_names:
            return F.hardtanh(
                self.learned.compute_value("temperature"), *_LOG_TEMPERATURE_RANGE
            ).exp()
        return self._temperature

    @property
    def mask(self) -> Tensor | None:
        """The `(H, W)` pixel weights, learned or fixed, or None."""
        if "mask" in self._learned_names:
            return _reflect_values(self.learned.compute_value("mask"), 0)
        return self._buffers["fixed_mask"]  # as an attribute, it takes a microsecond

    @property
    def num_bins(self) -> int:
        """The length of one region's histogram."""
        return count_bins(self.options["patterns"])

    @property
    def num_regions(self) -> int:
        """The number of regions in the grid."""
        rows, columns = self.options["grid"]
        return rows * columns

    def forward(
        self,
        images: ImageLike,
        mask: ImageLike | None = None,
        regions: TensorLike | None = None,
        scale_map: TensorLike | None = None,
    ) -> Tensor:
        """Computes the histograms. Shapes and errors are those of `grab_histograms`.

        Args:
            images: `(..., H, W)`.
            mask: Pixel weights, which multiply the layer's own mask.
            regions: `(..., R, 4)` boxes instead of the grid.
            scale_map: A scale per pixel instead of the layer's scale; requires `num_scales == 1`.

        Returns:
            `(..., S, R, bins)`, summed in float32 even if the layer is in half precision.
        """
        if scale_map is not None and self.num_scales != 1:
            raise ValueError(f"scale_map requires num_scales == 1, got {self.num_scales}")
        if "threshold" in self._learned_names:
            images = to_tensor(images, "images")
            check_threshold_units(self._threshold, images)
        if (layer_mask := self.mask) is not None:
            mask = (
                layer_mask
                if mask is None
                else to_tensor(mask, "mask", layer_mask.device) * layer_mask
            )
        histograms = self._compute_histograms(
            images,
            self.scales if scale_map is None else None,
            scale_map=scale_map,
            threshold=self.threshold,
            temperature=self.temperature,
            mask=mask,
            regions=regions,
            **self.options,
        )
        dtype = self._result_dtype
        return histograms.to(dtype) if dtype in HALF_DTYPES else histograms

    @torch.no_grad()
    def to_hard(self) -> Self:
        """Builds the layer for fast inference. Its histograms differ, so solve a head again.

        Returns:
            A frozen copy in eval mode, with the current values and no temperature.
        """
        layer = copy.deepcopy(self)
        layer._scales = to_scale_pairs(self.scales)
        layer._threshold = torch.as_tensor(self.threshold, dtype=torch.float64).tolist()
        layer._temperature, layer.options["straight_through"] = None, False
        layer.fixed_mask = None if self.mask is None else self.mask.clone()
        for name in self._learned_names:
            del layer.learned[name]
        layer._learned_names = ()
        return layer.requires_grad_(False).eval()

    def extra_repr(self) -> str:
        values = {"threshold": self._threshold, "temperature": self._temperature}
        settings = {"scales": self._scales, **values, **self.options}
        if not isinstance(settings["patterns"], str):
            settings["patterns"] = f"a table of {self.num_bins} bins"
        return ", ".join(f"{k}={v!r}" for k, v in settings.items() if k not in self._learned_names)
