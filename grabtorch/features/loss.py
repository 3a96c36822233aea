"""A texture loss on soft GRAB histograms."""

from collections.abc import Callable, Sequence
from typing import Literal, Self

import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, to_tensor
from grabtorch._core.dtypes import HALF_DTYPES
from grabtorch._core.modules import FullPrecisionModule
from grabtorch._core.validation import check_choice
from grabtorch.features.arguments import PerScale
from grabtorch.features.lighting import Lighting
from grabtorch.features.module import GRAB
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.patterns import BitOrder, Patterns
from grabtorch.features.scales import Blur, Scales

Reduction = Literal["none", "mean", "sum"]

_EPSILON = 1e-8  # keeps the quotient and its derivatives finite at a bin that is empty in both


class GRABLoss(FullPrecisionModule):
    r"""The chi-squared distance between the soft GRAB histograms of two images.

    $$\ell = \frac{1}{S R} \sum_{s, r, c} \frac{(p_{src} - q_{src})^2}{2 (p_{src} + q_{src})}$$

    $p$ and $q$ are the L1-normalized histograms of `input` and `target`, so $\ell$ is from 0 to 1.
    It ignores the mean brightness, and where a pattern lies within its region: add it to a
    pixel loss. Both passes run the fused kernels, and store no per-pixel probabilities.

    Args:
        scales: A list such as `[3, 5, (7, 9)]`, or an `(S, 2)` tensor; horizontal first.
        grid: `(rows, columns)` of the regions that are compared. `(1, 1)` compares whole images.
        blur: As in `grab_codes`. The default is no blur, which would hide the finest texture.
        threshold: As in `grab_codes`.
        bit_order: As in `grab_codes`. It matters only to a table as `patterns`.
        neighbourhood: As in `grab_codes`.
        temperature: A fraction of the images' range: one value, or one per scale. Differences far
            above it count by their sign alone, and those near it by their magnitude too.
        patterns: As in `grab_histograms`.
        lighting: As in `grab_codes`.
        reduction: `"none"` for each image's and channel's $\ell$, or their `"mean"` or `"sum"`.

    Raises:
        ValueError: If a setting is invalid or requires a gradient.

    Examples:
        >>> stripes = (torch.arange(16) % 2).float().expand(2, 3, 16, 16)
        >>> criterion = GRABLoss([3, 7], grid=(1, 1))
        >>> criterion(stripes / 2 + 0.25, stripes / 2), criterion(stripes.mT, stripes) > 0.5
        (tensor(0.), tensor(True))
    """

    def __init__(
        self,
        scales: Scales,
        *,
        grid: Sequence[int] = (4, 4),
        blur: Blur = 1,
        threshold: PerScale = 0.0,
        bit_order: BitOrder = "grab",
        neighbourhood: Neighbourhood = "square",
        temperature: PerScale = 0.05,
        patterns: Patterns = "all",
        lighting: Lighting = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        check_choice("reduction", reduction, Reduction)
        if temperature is None:
            raise ValueError("temperature must be positive, got None: hard codes have no gradient")
        self.reduction, self._result_dtype = reduction, torch.get_default_dtype()
        self.grab = GRAB(
            scales,
            grid=grid,
            blur=blur,
            threshold=threshold,
            bit_order=bit_order,
            neighbourhood=neighbourhood,
            temperature=temperature,
            patterns=patterns,
            lighting=lighting,
        ).float()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Records the dtype of a cast, which applies to the loss but not to the histograms."""
        self._result_dtype = fn(torch.empty(0, dtype=self._result_dtype, device="cpu")).dtype
        return super()._apply(fn, recurse)

    def forward(
        self, input: ImageLike, target: ImageLike, *, mask: ImageLike | None = None
    ) -> Tensor:
        """Computes the loss, with a gradient for either image that requires one.

        Args:
            input: `(..., H, W)`, such as `(B, C, H, W)`. Each channel is a separate image.
            target: The shape of `input`. Its dtype may differ: uint8 `x` counts as `x / 255`.
            mask: Pixel weights for both, as in `grab_histograms`. An empty region adds 0.

        Returns:
            A scalar, or `(...)` for `reduction="none"`. It is float32, under autocast too, unless
            an image is float64 or the module was cast to half precision.

        Raises:
            ValueError: If the shapes differ, or as `grab_histograms` does.
        """
        input = to_tensor(input, "input")
        target = to_tensor(target, "target", input.device)
        if input.shape != target.shape:
            raise ValueError(
                f"input and target must have one shape, got {(*input.shape,)} and "
                f"{(*target.shape,)}: for one target for all, pass target.expand_as(input)"
            )
        check_choice("reduction", self.reduction, Reduction)
        actual, expected = self.grab(input, mask=mask), self.grab(target, mask=mask)
        differences = actual - expected
        terms = differences * differences / (actual + expected).add_(_EPSILON)
        loss = terms.sum(-1).mean((-2, -1)) / 2
        if self.reduction != "none":
            loss = loss.mean() if self.reduction == "mean" else loss.sum()
        return loss.to(self._result_dtype) if self._result_dtype in HALF_DTYPES else loss

    def extra_repr(self) -> str:
        return f"reduction={self.reduction!r}"
