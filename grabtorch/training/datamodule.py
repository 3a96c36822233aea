"""Batches of image pairs for Lightning."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from grabtorch._core.arrays import ImageLike, to_tensor
from grabtorch._core.batching import select_rows
from grabtorch.data.pairs import Pairs
from grabtorch.training.lightning import LightningDataModule


class PairDataModule(LightningDataModule):
    """Batches of pairs for `ScaleLearner`, gathered on the device that holds `inputs`.

    Args:
        inputs: `"faces"` `(N, H, W)` or `"histograms"` `(N, S, R, bins)`, and optionally
            `"landmarks"` `(N, 68, 2)` and `"cues"` `(N, R, K)`.
        train: Training pairs of those N images.
        validation: Validation pairs.
        batch_size: Pairs per step, shared among all processes.
        seed: With the epoch, determines the order, so a resumed run equals an uninterrupted one.

    Raises:
        ValueError: If `train` lacks matched or mismatched pairs.
    """

    def __init__(
        self,
        inputs: Mapping[str, ImageLike],
        train: Pairs,
        validation: Pairs,
        batch_size: int = 128,
        seed: int = 0,
    ) -> None:
        super().__init__()
        train.check_trainable()
        self.inputs = {key: to_tensor(value, key) for key, value in inputs.items()}
        self.train, self.validation = train, validation
        self.batch_size, self.seed = batch_size, seed

    def _build_loader(self, pairs: Pairs, *, shuffle: bool) -> DataLoader[Any]:
        def gather_batch(indices: list[int]) -> dict[str, Tensor]:
            batch = pairs[torch.tensor(indices)]
            rows = {key: select_rows(x, batch.photos, x.device) for key, x in self.inputs.items()}
            return rows | {"same": batch.same}

        indices: Any = range(len(pairs))
        trainer = self.trainer
        count, rank = (trainer.world_size, trainer.global_rank) if trainer else (1, 0)
        sampler: Any = DistributedSampler(indices, count, rank, shuffle=shuffle, seed=self.seed)
        batch_size = math.ceil(self.batch_size / count)
        return DataLoader(indices, batch_size, sampler=sampler, collate_fn=gather_batch)

    def train_dataloader(self) -> DataLoader[Any]:
        return self._build_loader(self.train, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._build_loader(self.validation, shuffle=False)
