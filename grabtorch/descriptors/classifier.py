"""A nearest-neighbour classifier of images, with scikit-learn's interface."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import column_or_1d
from torch import Tensor

from grabtorch._core.arrays import to_tensor
from grabtorch._core.validation import check_choice
from grabtorch.descriptors.mixed_sizes import is_image_list
from grabtorch.descriptors.samples import Samples, compute_rows, convert_array
from grabtorch.features.arguments import prepare_images
from grabtorch.features.functional import grab_histograms
from grabtorch.features.lighting import Lighting, second_derivative, self_quotient
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.patterns import Patterns
from grabtorch.features.scales import Blur, Scales, to_scale_pairs
from grabtorch.io.images import load_image

_SCORES_PER_BATCH = 2**24
_MIN_PRECISE_DISTANCE = 0.05  # a smaller one loses its digits in a float32 dot product


@dataclass(repr=False, eq=False)
class GRABClassifier(ClassifierMixin, BaseEstimator):
    r"""Labels each image as its nearest training image, like OpenCV's `LBPHFaceRecognizer`.

    $$d(x, y) = \sqrt{1 - \operatorname{mean}_{s, r} \sum_c \sqrt{x_{src} \, y_{src}}}$$

    This is the Hellinger distance between the GRAB histograms of each scale $s$ and region $r$,
    from 0 to 1. Images are used whole, so crop faces first. They may differ in size, since the
    grid adapts to each. Colour is converted to luma.

    Args:
        scales: As in `grab_histograms`, like the next six.
        grid: Rows and columns of regions. `(1, 1)` suits textures.
        blur: The box blur before the comparison.
        threshold: The minimum difference that sets a bit, as a fraction of the pixel range. This
            is not OpenCV's `threshold`: for that, test the distances of `kneighbors`.
        neighbourhood: `"square"` or `"circle"`.
        patterns: The bins of a histogram.
        lighting: A filter to apply first, or None.
        image_shape: `(H, W)`, for images that are flattened to rows. One side may be -1.

    Attributes:
        classes_: The distinct labels, sorted.
        labels_: The label of each training image, at the indices that `kneighbors` returns.
        n_features_in_: The number of pixels in the first training image.

    Examples:
        >>> stripes = np.tile(np.arange(64, dtype=np.uint8) % 16, (64, 1))
        >>> classifier = GRABClassifier().fit([stripes], ["vertical"])
        >>> classifier.partial_fit([stripes.T], ["horizontal"]).predict([stripes.T[:48]]).tolist()
        ['horizontal']
    """

    scales: Scales = (9,)
    _: KW_ONLY
    grid: Sequence[int] = (7, 4)
    blur: Blur = 3
    threshold: float = 0.0
    neighbourhood: Neighbourhood = "square"
    patterns: Patterns = "all"
    lighting: Lighting = "laplacian"
    image_shape: tuple[int, int] | None = None

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Stores the features of the training images, and discards any earlier ones.

        Args:
            X: `(N, H, W)` images, or colour ones with an axis of channels; a list of arrays,
                tensors, PIL images or paths, whose sizes may differ; or `(N, H * W)` rows with
                `image_shape`.
            y: `(N,)` labels: integers or strings.

        Returns:
            This classifier.

        Raises:
            ValueError: If a shape or a setting is invalid, a pixel is not finite, or `y` does not
                have a class label for each image.
        """
        check_choice("lighting", self.lighting, Lighting)
        settings = self.get_params() | {"scales": to_scale_pairs(self.scales)}
        del settings["image_shape"]
        samples = self._convert_images(X, reset=True)
        labels, classes = _validate_labels(y, len(samples))
        self._features = _compute_features(samples, settings)
        self._settings, self.labels_, self.classes_ = settings, labels, classes
        self.n_features_in_ = samples[0].numel()
        return self

    def partial_fit(self, X: Any, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Adds training images, of known or new classes, like OpenCV's `update`.

        Args:
            X: As in `fit`.
            y: As in `fit`.
            classes: Labels to list in `classes_` even if they have no image yet. Never required.

        Returns:
            This classifier.

        Raises:
            ValueError: As in `fit`, or if strings and numbers are mixed as labels.
        """
        known_classes = [] if classes is None else [classes]
        if not hasattr(self, "labels_"):
            self.fit(X, y)
            self.classes_ = _validate_labels(self.labels_, len(self.labels_), *known_classes)[1]
            return self
        samples = self._convert_images(X, reset=False)
        labels, all_classes = _validate_labels(y, len(samples), self.classes_, *known_classes)
        rows = _compute_features(samples, self._settings)
        start, end = len(self.labels_), len(self.labels_) + len(labels)
        if end > len(self._features):  # doubled, so that many small calls take linear time
            features = np.empty((max(end, 2 * start), rows.shape[1]), np.float32)
            features[:start] = self._features[:start]
            self._features = features
        self._features[start:end] = rows
        self.labels_, self.classes_ = np.concatenate([self.labels_, labels]), all_classes
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Returns the label of each image's nearest training image.

        Args:
            X: As in `fit`. For one image, pass `[image]`.

        Returns:
            `(N,)` labels.

        Raises:
            ValueError: If a shape is invalid, or a pixel is not finite.
        """
        indices = self.kneighbors(X, return_distance=False)
        return self.labels_[indices[:, 0]]

    def kneighbors(self, X: Any, n_neighbors: int = 1, return_distance: bool = True) -> Any:
        """Finds each image's nearest training images. Of equally near ones, the earliest is first.

        Args:
            X: As in `predict`.
            n_neighbors: How many to return.
            return_distance: Whether to return the distances too.

        Returns:
            `(N, n_neighbors)` ascending distances, and indices into `labels_`; or only the indices.

        Raises:
            ValueError: As in `predict`, or if there are under `n_neighbors` training images.
        """
        if not hasattr(self, "labels_"):
            raise NotFittedError("this GRABClassifier is not fitted yet: call fit or partial_fit")
        gallery = self._features[: len(self.labels_)]
        if not (isinstance(n_neighbors, Integral) and 1 <= n_neighbors <= len(gallery)):
            raise ValueError(
                f"n_neighbors must be an integer from 1 to the {len(gallery)} training images, "
                f"got {n_neighbors!r}"
            )
        probes = _compute_features(self._convert_images(X, reset=False), self._settings)
        indices = np.empty((len(probes), n_neighbors), np.intp)
        distances = np.empty(indices.shape)
        batch_size = _SCORES_PER_BATCH // len(gallery) + 1
        for rows in (slice(x, x + batch_size) for x in range(0, len(probes), batch_size)):
            scores = probes[rows] @ gallery.T
            if n_neighbors == 1:
                indices[rows, 0] = scores.argmax(1)
            else:
                indices[rows] = np.argsort(-scores, kind="stable")[:, :n_neighbors]
            if return_distance:
                nearest_scores = np.take_along_axis(scores, indices[rows], 1)
                distances[rows] = _compute_distances(
                    probes[rows], gallery, indices[rows], nearest_scores
                )
        return (distances, indices) if return_distance else indices

    def _convert_images(self, X: Any, *, reset: bool) -> Samples:
        if is_image_list(X):
            return [_convert_image(image) for image in X]
        images = convert_array(self, X, self.image_shape, reset=reset)
        if images.ndim < 3 or len(images) == 0:
            raise ValueError(
                f"X must be N >= 1 images, or rows with image_shape set, got shape "
                f"{tuple(images.shape)}. For one image, pass [image]"
            )
        images = images.squeeze(1) if images.ndim == 4 else images
        return images if images.ndim == 3 else [load_image(image) for image in images]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "labels_" not in state:
            return state
        return state | {"_features": self._features[: len(self.labels_)]}  # without spare rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        # scikit-learn measures this on rows of two values, which have no texture.
        tags.classifier_tags.poor_score = self.image_shape is not None
        return tags


def _convert_image(image: Any) -> Tensor:
    return to_tensor(image, "X") if getattr(image, "ndim", 0) == 2 else load_image(image)


def _compute_features(samples: Samples, settings: dict[str, Any]) -> NDArray[np.float32]:
    options: dict[str, Any] = settings | {"lighting": None, "norm": "sqrt"}

    def extract_histograms(images: Tensor) -> Tensor:
        images = prepare_images(images, settings["threshold"], None)
        # For one image, a separate call takes half the time of the `lighting` keyword.
        if (lighting := settings["lighting"]) == "self_quotient":
            images = self_quotient(images)
        elif lighting is not None:
            images = second_derivative(images, lighting)
        return grab_histograms(images, **options)

    return compute_rows(extract_histograms, samples).astype(np.float32, copy=False)


def _compute_distances(
    probes: NDArray[Any], gallery: NDArray[Any], indices: NDArray[Any], scores: NDArray[Any]
) -> NDArray[Any]:
    """Returns the distances to `gallery[indices]`, whose dot products are `scores`."""
    histogram_count = round(float(probes[0] @ probes[0]))  # each has a norm of 1
    distances = np.sqrt(np.maximum(1 - scores / histogram_count, 0))
    for row, column in np.argwhere(distances < _MIN_PRECISE_DISTANCE):
        difference = probes[row] - gallery[indices[row, column]]
        distances[row, column] = np.sqrt(difference @ difference / (2 * histogram_count))
    return np.maximum.accumulate(distances, 1)  # rounding may have swapped near ties


def _validate_labels(
    y: ArrayLike, image_count: int, *known_classes: ArrayLike
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns a copy of the labels, and their sorted union with `known_classes`."""
    labels = np.array(y)
    is_discrete = labels.ndim == 1 and labels.dtype.kind in "biuU"
    if not is_discrete:
        labels = column_or_1d(y, warn=True).copy()
    if len(labels) != image_count:
        raise ValueError(f"y must have a label for each of {image_count} images, got {len(labels)}")
    # scikit-learn's checks take longer than the features of ten images.
    if is_discrete and all(np.asarray(x).dtype.kind == labels.dtype.kind for x in known_classes):
        return labels, np.unique(np.concatenate([labels, *known_classes]))
    assert_all_finite(labels, input_name="y")
    with warnings.catch_warnings():
        # One image for each class is usual in a gallery.
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels)
        classes = unique_labels(labels, *known_classes)
    return labels, classes.astype(object) if labels.dtype == object else classes
