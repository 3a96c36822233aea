"""The interface of a face detector, and the selection of one face among its results."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from grabtorch.detection.rules import DetectionRule


class Detections(NamedTuple):
    """The `N` faces in one image, in its pixel coordinates.

    Attributes:
        boxes: `(N, 4)`: x, y, width and height.
        points: `(N, 5, 2)`: the left and right pupils, the nose tip, and the left and right mouth
            corners, as seen in the image.
        scores: `(N,)` detection scores; higher is more confident.
    """

    boxes: Tensor
    points: Tensor
    scores: Tensor

    def select_face(self, rule: DetectionRule, image_size: tuple[int, ...]) -> int:
        """Returns the index of the face that `rule` selects in an image of `(H, W)` pixels."""
        if rule == "surest":
            return int(self.scores.argmax())
        sizes = self.boxes[:, 2:].prod(1).sqrt()
        if rule == "largest":
            return int(sizes.argmax())
        offsets = self.boxes[:, :2] + self.boxes[:, 2:] / 2 - torch.tensor(image_size).flip(0) / 2
        return int((offsets.norm(dim=1) / sizes).argmin())


class Detector(Protocol):
    """A face detector. `FaceFinder.find_all` calls it from several threads at once."""

    def __call__(self, image: Tensor, /) -> Detections:
        """Returns the faces in an `(H, W)` uint8, uint16 or floating-point image."""
