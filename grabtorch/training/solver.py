"""The state that solves a head from the batches of one `Trainer.fit`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.features.scale_weights import ScaleWeights
from grabtorch.models.class_head import ClassHead
from grabtorch.models.cosine import MetricHead
from grabtorch.training.batches import Batch
from grabtorch.training.head_fit import FoldHeads, solve_head
from grabtorch.training.lightning import pl
from grabtorch.training.sample import StreamSample

_IMAGE_COUNT_RANGE, _MAX_IMAGE_BYTES, _MAX_FEATURE_BYTES = (256, 4096), 2**28, 2**29
_MIN_IMAGES_PER_CLASS = 4
_PRIOR_STRENGTH, _MIN_PRIOR_ROW_COUNT = 5.0, 32


class HeadSolver:
    """Samples the stream, and holds the fold heads that score its batches.

    Args:
        descriptor: Its mean is set with the head.
        head: The head to solve.
        sample_size: The most images to keep, or None to choose by their size.
    """

    def __init__(
        self, descriptor: BaseDescriptor, head: MetricHead | ClassHead, sample_size: int | None
    ) -> None:
        self.descriptor, self.head, self.sample_size = descriptor, head, sample_size
        self.sample: StreamSample | None = None
        self.fold_heads: FoldHeads | None = None
        self.is_supervised = False
        self._is_stale, self._is_paired = False, False
        self._batch_count = self._row_count = 0
        self._solved_row_count = 0
        """The size of the sample that the head was last solved on."""

    @property
    def is_empty(self) -> bool:
        """Whether no batch has been seen, in this run or in one that it resumes."""
        return self._row_count == self._solved_row_count == 0

    def _choose_sample_size(self, batch: Batch) -> int:
        count = self.sample_size or min(
            _MAX_IMAGE_BYTES // (batch.data[0, 0].numel() * batch.data.element_size()),
            _MAX_FEATURE_BYTES // self.descriptor.mean.nbytes,
        )
        if self.sample_size is None:
            count = min(max(count, _IMAGE_COUNT_RANGE[0]), _IMAGE_COUNT_RANGE[1])
        if isinstance(self.head, ClassHead):
            count = max(count, _MIN_IMAGES_PER_CLASS * len(self.head.labels))
        return count

    def embed_batch(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        """Adds `batch` to the sample, and embeds its `(B, 1 or 2, D)` features out of sample.

        Returns the embeddings, and each row's fold. Only those of one fold are comparable.
        """
        assert batch.targets is not None
        if self.sample is None:
            self._is_paired = batch.is_paired
            self.sample = StreamSample(self._choose_sample_size(batch) // batch.data.shape[1])
        if batch.is_paired != self._is_paired:
            raise ValueError("one run's training batches must all have pairs, or all have labels")
        hashes, self._is_stale = self.sample.add_batch(batch), True
        self._batch_count, self._row_count = self._batch_count + 1, self._row_count + len(hashes)
        if self.fold_heads is None:  # the plain cosine needs no fit
            return F.normalize(features, dim=2), hashes.new_zeros(len(hashes))
        folds = self.fold_heads.find_folds(hashes, batch.targets)
        first, second = ((features @ x).to(features.dtype) for x in self.fold_heads.projections)
        return F.normalize(first.where(folds[:, None, None] == 0, second), dim=2), folds

    def compute_penalty(self) -> Tensor | float:
        """Returns a Gaussian prior on the scale weights' logits, which few images overfit."""
        if self.sample is None or self._solved_row_count >= self.sample.capacity:
            return 0.0  # the data set may be of any size
        layers = (x for x in self.descriptor.modules() if isinstance(x, ScaleWeights))
        total = sum(x.square().sum() for layer in layers for x in layer.parameters(recurse=False))
        return total * (_PRIOR_STRENGTH / max(self._solved_row_count, _MIN_PRIOR_ROW_COUNT))

    def update_head(self, trainer: pl.Trainer) -> None:
        """Solves the head if a batch was added since. Each process must call it."""
        if not self._is_stale or self.sample is None:
            return
        self._is_stale, process_count = False, trainer.world_size
        # A checkpoint has no images, so a resumed run keeps its head until the sample is refilled.
        row_count = trainer.strategy.broadcast(self._row_count) * process_count
        if row_count < self._solved_row_count and self._batch_count < trainer.num_training_batches:
            return
        rows = self.sample.gather_rows(trainer.strategy.broadcast, process_count)
        self._solved_row_count = sum(len(x["targets"]) for x in rows)
        modes = {module: module.training for module in self.descriptor.modules()}
        self.fold_heads, self.is_supervised = solve_head(
            self.descriptor, self.head, rows, trainer.global_step
        )
        for module, mode in modes.items():
            module.training = mode
        if process_count > 1:  # devices may round differently
            for tensor in (self.descriptor.mean, *self.head.state_dict().values()):
                torch.distributed.broadcast(tensor, 0)

    def state_dict(self) -> dict[str, Any]:
        heads = self.fold_heads
        return {
            "fold_heads": heads and tuple(heads._replace(projections=heads.projections.bfloat16())),
            "row_count": self._solved_row_count,
            "is_supervised": self.is_supervised,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._solved_row_count, self.is_supervised = state["row_count"], state["is_supervised"]
        self.fold_heads = state["fold_heads"] and FoldHeads(*state["fold_heads"])
        self._move_fold_heads(self.descriptor.mean.device)

    def release_memory(self) -> None:
        """Frees the sample and the device, but keeps what a later checkpoint needs."""
        self.sample = None
        self._move_fold_heads(torch.device("cpu"))

    def _move_fold_heads(self, device: torch.device) -> None:
        if self.fold_heads is not None:
            projections, means, keys, folds, has_label_keys = self.fold_heads
            projections, means = (
                x.to(device, self.descriptor.mean.dtype) for x in (projections, means)
            )
            self.fold_heads = FoldHeads(
                projections, means, keys.to(device), folds.to(device), has_label_keys
            )
