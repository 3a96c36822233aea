"""Learns the mapping from triangle size to scale, through soft histograms (thesis §4.3.2)."""

from typing import Any

import torch

from grabtorch._core.losses import compute_pair_loss
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.inputs import Inputs
from grabtorch.face.piecewise import PiecewiseScales
from grabtorch.features.functional import grab_histograms
from grabtorch.features.module import GRAB

_PAIRS_PER_KIND = 8
_LEARNING_RATE = 0.08
_TEMPERATURE = 0.008


def learn_scale_regression(
    scales: PiecewiseScales, grab: GRAB, inputs: Inputs, pairs: Pairs, step_count: int
) -> None:
    """Trains the slopes and biases so that matched pairs are closer than mismatched ones."""
    pairs.check_trainable()
    generator = torch.Generator().manual_seed(0)
    kinds = [kind.nonzero()[:, 0] for kind in (pairs.same, ~pairs.same)]
    optimizer = torch.optim.Adam(scales.requires_grad_().parameters(), _LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    options: dict[str, Any] = grab.options | {"norm": "sqrt", "straight_through": False}
    options |= {"threshold": grab.threshold, "temperature": grab.temperature or _TEMPERATURE}
    for _ in range(step_count):
        rows = [k[torch.randint(len(k), (_PAIRS_PER_KIND,), generator=generator)] for k in kinds]
        batch = pairs[torch.cat(rows)]
        images, _, landmarks, _ = inputs.select(batch.photos.flatten(), scales.slope.device)
        assert images is not None
        histograms = grab_histograms(images, scale_map=scales(landmarks), **options).flatten(1)
        distances = (histograms[0::2] - histograms[1::2]).square().sum(1)
        # Standardized, so that scaling all distances does not reduce the loss.
        logits = (distances.mean() - distances) / (distances.std() + 1e-9)
        optimizer.zero_grad()
        compute_pair_loss(logits, batch.same).backward()
        optimizer.step()
        scheduler.step()
    scales.requires_grad_(False)
