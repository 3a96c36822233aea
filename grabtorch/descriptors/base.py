"""The interface of a descriptor: from aligned images to features."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import ImageLike, TensorLike, to_floats
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.inputs import Inputs


def check_rgb_shape(images: Tensor) -> None:
    if images.shape[-3:-2] != (3,):
        raise ValueError(
            f"with colour=True, images must have shape (..., 3, H, W), got {tuple(images.shape)}"
        )


class BaseDescriptor(nn.Module):
    """A subclass implements `extract`. One that depends on data also has `needs_fit` and `fit`.

    Args:
        shape: The shape of one image's result of `extract`.
    """

    mean: Tensor
    """Subtracted from the result of `extract`. A head that needs centred features sets it."""
    needs_fit = False
    """If true, each fold fits its own copy, and no features are shared between folds."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(*shape))

    @property
    def length(self) -> int:
        """The number of features."""
        return self.mean.numel()

    @property
    def groups(self) -> dict[str, int]:
        """The name and the length of each run of the flattened features, such as one scale's."""
        return {"all features": self.length}

    def fit(self, inputs: Inputs, pairs: Pairs | None) -> None:
        """Fits whatever `extract` depends on.

        Args:
            inputs: The training images, and no others.
            pairs: Pairs of those images, or None for identification.
        """

    def extract(self, faces: ImageLike, landmarks: TensorLike | None = None) -> Tensor:
        """Computes the features before centring and weighting.

        Args:
            faces: `(..., H, W)` aligned images.
            landmarks: `(..., 68, 2)`, for a descriptor that follows them.

        Returns:
            `(..., *mean.shape)`.
        """
        raise NotImplementedError

    def weigh(
        self,
        histograms: TensorLike,
        cues: TensorLike | None = None,
        average: Callable[[Tensor], Tensor] = lambda mean: mean,
    ) -> Tensor:
        """Centres, and then weights, the result of `extract`.

        Args:
            histograms: The result of `extract`.
            cues: `(..., R, K)` from `MeshCues`, for a descriptor that uses them.
            average: Averages a batch's mean over the processes that train together.

        Returns:
            The features, with `length` values for each image.
        """
        return to_floats(histograms, "histograms", self.mean.device) - self.mean

    def forward(
        self, faces: ImageLike, cues: TensorLike | None = None, landmarks: TensorLike | None = None
    ) -> Tensor:
        """Computes the features.

        Args:
            faces: `(..., H, W)` aligned images.
            cues: As in `weigh`.
            landmarks: As in `extract`.

        Returns:
            The result of `weigh`.
        """
        return self.weigh(self.extract(faces, landmarks), cues)
