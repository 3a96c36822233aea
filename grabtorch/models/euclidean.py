"""Euclidean distance between features, with a calibrated threshold."""

from typing import Self

import torch
from torch import Tensor

from grabtorch.data.pairs import Pairs
from grabtorch.models.calibration import CalibratedHead, calibrate_head


class EuclideanHead(CalibratedHead):
    """Scores two feature vectors by their negative distance."""

    needs_pairs = False

    @classmethod
    def fit(cls, features: Tensor, pairs: Pairs | None) -> Self:
        head = cls().to(features.device)
        if pairs is not None:
            pairs.check_trainable()
            scores = [head.score_embeddings(*features[x.T]) for x in pairs.photos.split(256)]
            calibrate_head(head, torch.cat(scores), pairs.same)
        return head

    @classmethod
    def from_state_dict(cls, state: dict[str, Tensor]) -> Self:
        return cls()

    def score_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        return -(first - second).norm(dim=-1)

    def score_gallery(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return -torch.cdist(probes, gallery)
