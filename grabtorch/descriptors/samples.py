"""The `X` of a scikit-learn estimator as images, which may differ in size."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
from torch import Tensor

from grabtorch._core.arrays import check_layout, to_tensor
from grabtorch.descriptors.mixed_sizes import map_by_shape

Samples: TypeAlias = Tensor | Sequence[Tensor]
"""`(N, ...)`, or N tensors whose shapes and dtypes may differ."""


def convert_array(
    estimator: BaseEstimator,
    X: Any,
    image_shape: Sequence[int] | None,
    *,
    reset: bool,
    min_channel_count: int = 1,
) -> Tensor:
    """Returns rectangular `X` as a tensor: `(N, C, H, W)` if there is an `image_shape`.

    With a side of -1, C is `min_channel_count`.
    """
    # Only rows must keep their length: images of any size give the same features.
    is_table = image_shape is not None and (getattr(X, "ndim", 0) or np.asarray(X).ndim) <= 2
    images = to_tensor(validate_data(estimator, X, reset=reset) if is_table else X, "X").detach()
    if image_shape is None:
        return images
    check_layout(images.shape)
    rows = images.flatten(1)
    try:
        return rows.unflatten(1, (min_channel_count if -1 in image_shape else -1, *image_shape))
    except RuntimeError as error:
        raise ValueError(
            f"the rows of X must hold whole images of image_shape={image_shape}, "
            f"got {rows.shape[1]} values"
        ) from error


def compute_rows(extract: Callable[[Tensor], Tensor], samples: Samples) -> NDArray[Any]:
    """Returns the `(N, D)` flattened results of `extract`. Raises `ValueError` if one has a NaN."""
    if isinstance(samples, Tensor):
        features = extract(samples)
    else:
        features = map_by_shape(extract, samples, "sample {} of X".format)
    rows = features.numpy(force=True).reshape(len(samples), math.prod(features.shape[1:]))
    if math.isnan(rows.max(initial=0)):
        raise ValueError(
            f"sample {np.isnan(rows).any(1).argmax()} of X has a NaN or infinite pixel"
        )
    return rows
