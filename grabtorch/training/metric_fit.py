"""Fits a descriptor and its metric head to labelled pairs."""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor

from grabtorch._core.arrays import ImageLike
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.feature_set import compute_features
from grabtorch.descriptors.inputs import Inputs
from grabtorch.models.cosine import MetricHead

_SPLIT_RATIOS = (5, 3, 1)  # for the head, for gradient steps, and for validation


def compute_pair_features(
    descriptor: BaseDescriptor, inputs: Inputs, pairs: Pairs, *, centre: bool = False
) -> tuple[Tensor, Pairs]:
    """Returns `compute_features` of the images of `pairs`, and the pairs as indices into those."""
    indices, pairs = pairs.reindex()
    return compute_features(descriptor, inputs, indices, centre=centre), pairs


def fit_metric(
    descriptor: BaseDescriptor,
    head: MetricHead,
    inputs: Mapping[str, ImageLike] | Inputs,
    pairs: Pairs,
    train: Callable[[Pairs, Pairs], object] | None = None,
) -> None:
    """Fits a descriptor and a head in place, from the images of `pairs` alone.

    A head scores its own training pairs far better than new ones. So it is first solved on five
    ninths of the pairs, the weights and the calibration are fitted on the rest, and only then is it
    solved on all of them.

    Args:
        descriptor: Its mean is set, and `train` may change its parameters.
        head: It is solved and calibrated.
        inputs: `"faces"` `(N, H, W)` or `"histograms"` `(N, S, R, bins)`, and optionally
            `"landmarks"` and `"cues"`, on any device.
        pairs: Pairs of those N images.
        train: Called with training and validation pairs, to take gradient steps.

    Raises:
        ValueError: If `inputs` has no images, or `pairs` has under 9 of either kind.
    """
    parsed_inputs = Inputs.parse(inputs)
    head_pairs, training_pairs, validation_pairs = pairs.split(_SPLIT_RATIOS)

    describe_pairs = partial(compute_pair_features, descriptor, parsed_inputs)

    def solve_and_calibrate() -> None:
        head.solve(*describe_pairs(head_pairs, centre=True))
        head.calibrate(*describe_pairs(Pairs.join([training_pairs, validation_pairs])))

    solve_and_calibrate()
    if train is not None:
        dtype = head.projection.dtype
        train(training_pairs, validation_pairs)
        if head.projection.dtype != dtype:  # a "64-true" trainer converts both in place
            descriptor.to(dtype)
            head.to(dtype)
        solve_and_calibrate()
    head.solve(*describe_pairs(pairs, centre=True))
