"""Training batches with identity labels, in which every image has a match."""

from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from grabtorch.training.datamodule import PairDataModule


class LabelDataModule(PairDataModule):
    """Trains on the images of the matched pairs of `train`. `inputs` also has their `"labels"`.

    `ScaleLearner` then mines the mismatched pairs within each batch.
    """

    def train_dataloader(self) -> DataLoader[Any]:
        loader = self._build_loader(self.train[self.train.same], shuffle=True)
        gather_pairs = loader.collate_fn

        def gather_images(indices: list[int]) -> dict[str, Tensor]:
            rows = gather_pairs(indices)
            return {key: rows[key].flatten(0, 1) for key in self.inputs}

        loader.collate_fn = gather_images
        return loader
