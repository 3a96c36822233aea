"""GRAB histograms as a scikit-learn transformer."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in
from torch import Tensor

from grabtorch._core.arrays import check_layout, to_tensor
from grabtorch.descriptors.mixed_sizes import is_image_list
from grabtorch.descriptors.samples import Samples, compute_rows, convert_array
from grabtorch.features.definition import Norm
from grabtorch.features.functional import grab_histograms
from grabtorch.features.lighting import Lighting
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.patterns import BitOrder, Patterns, count_bins
from grabtorch.features.scales import Blur, Scales, to_scale_pairs


@dataclass(repr=False, eq=False)
class GRABTransformer(TransformerMixin, BaseEstimator):
    """GRAB histograms as a stateless scikit-learn transformer.

    Args:
        scales: As in `grab_histograms`, like the next eight.
        grid: Rows and columns of regions.
        blur: The box blur before the comparison.
        threshold: The minimum difference that sets a bit, as a fraction of the pixel range.
        bit_order: `"grab"` or `"lbp"`.
        neighbourhood: `"square"` or `"circle"`.
        patterns: The bins of a histogram.
        norm: `"counts"`, `"l1"` or `"sqrt"`.
        lighting: A filter to apply first.
        image_shape: `(H, W)`, for images that are flattened to rows. One side may be -1.
        pairs: Take `(N, 2, H, W)` pairs, and return the absolute difference of their features.

    Attributes:
        n_features_in_: The number of pixels in the first sample that `fit` saw.

    Examples:
        >>> GRABTransformer([3, 5], grid=(2, 2)).transform(np.zeros((6, 16, 16), np.uint8)).shape
        (6, 2048)
    """

    scales: Scales = (9,)
    _: KW_ONLY
    grid: Sequence[int] = (8, 8)
    blur: Blur = 3
    threshold: float = 0.0
    bit_order: BitOrder = "grab"
    neighbourhood: Neighbourhood = "square"
    patterns: Patterns = "all"
    norm: Norm = "l1"
    lighting: Lighting = None
    image_shape: tuple[int, int] | None = None
    pairs: bool = False

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Records the shape of the input. Nothing is learned, so `transform` needs no `fit`.

        Args:
            X: As in `transform`.
            y: Ignored.

        Returns:
            This transformer.

        Raises:
            ValueError: If the shape of `X` is invalid.
        """
        self._convert_images(X, reset=True)
        return self

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Computes the features.

        Args:
            X: `(N, ..., H, W)` images, a list of images whose sizes may differ, or `(N, H * W)`
                rows with `image_shape`.

        Returns:
            `(N, D)` features.

        Raises:
            ValueError: If the shape of `X` is invalid, or a pixel is not finite.
        """
        settings = self.get_params()
        del settings["image_shape"], settings["pairs"]

        def extract_features(images: Tensor) -> Tensor:
            features = grab_histograms(images, **settings)
            return (features[:, 0] - features[:, 1]).abs() if self.pairs else features

        return compute_rows(extract_features, self._convert_images(X, reset=False))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Names the features by their indices, such as `scale0_region12_bin58`.

        Args:
            input_features: Only checked against the names that `fit` saw.

        Returns:
            `(D,)` strings. They start with the channel if `fit` saw several.

        Raises:
            ValueError: If `input_features` differs from the input of `fit`.
        """
        _check_feature_names_in(self, input_features, generate_names=False)
        counts = {
            "scale": len(to_scale_pairs(self.scales)),
            "region": math.prod(self.grid),
            "bin": count_bins(self.patterns),
        }
        if (channel_count := getattr(self, "_channel_count", 1)) > 1:
            counts = {"channel": channel_count} | counts
        axes = ([f"{axis}{index}" for index in range(count)] for axis, count in counts.items())
        return np.array(["_".join(parts) for parts in itertools.product(*axes)], dtype=object)

    def _convert_images(self, X: Any, *, reset: bool) -> Samples:
        samples: Samples
        if self.image_shape is None and is_image_list(X):
            samples = [to_tensor(entry, "X") for entry in X]
            shape = torch.Size([len(samples), *samples[0].shape])
        else:
            X = to_tensor(list(X), "X") if is_image_list(X) else X
            samples = convert_array(
                self, X, self.image_shape, reset=reset, min_channel_count=1 + self.pairs
            )
            shape = samples.shape
        check_layout(shape)
        if len(shape) < 3 + self.pairs or (self.pairs and shape[1] != 2):
            raise ValueError(
                f"X must have shape {'(N, 2, H, W)' if self.pairs else '(N, H, W)'}, or be rows "
                f"with image_shape set; got {tuple(shape)}"
            )
        if reset:
            self.n_features_in_ = math.prod(shape[1:])
            self._channel_count = math.prod(shape[1 + self.pairs : -2])
        return samples

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
