"""The metrics of an epoch. `update` only stores its arguments, so it reads nothing on the host."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import Metric
from torchmetrics.functional import classification
from torchmetrics.utilities import dim_zero_cat

from grabtorch._core.losses import compute_pair_loss
from grabtorch.data.pair_sampling import sample_pairs
from grabtorch.training.losses import compute_balanced_loss

_MAX_PAIR_COUNT, _PAIRS_PER_BATCH = 200_000, 4096
_MAX_TRAINING_BATCH_COUNT, _MAX_TRAINING_VALUE_COUNT = 1024, 2**20


def _compute_pair_metrics(log_odds: Tensor, same: Tensor, is_balanced: bool) -> dict[str, Tensor]:
    has_both_kinds = bool(same.any() and not same.all())
    average: Any = "macro" if is_balanced and has_both_kinds else "micro"
    loss = (
        compute_balanced_loss(log_odds, same, ~same)
        if is_balanced
        else compute_pair_loss(log_odds, same)
    )
    accuracy = classification.multiclass_accuracy((log_odds > 0).long(), same.long(), 2, average)
    if not has_both_kinds:
        return {"loss": loss, "accuracy": accuracy}
    # Unlike a sigmoid, softsign does not round large log odds into ties.
    auc = classification.binary_auroc((F.softsign(log_odds) + 1) / 2, same.long())
    return {"loss": loss, "accuracy": accuracy, "auc": auc}


class EpochMetrics(Metric):
    """Collects the outputs and the targets of all batches and processes."""

    full_state_update = False
    outputs: list[Tensor]
    targets: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        for name in ("outputs", "targets"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        self.outputs.append(outputs.detach().float())
        self.targets.append(targets.long())

    def compute(self) -> dict[str, Tensor]:
        return self.compute_values(dim_zero_cat(self.outputs), dim_zero_cat(self.targets))

    def compute_values(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError


class PairMetrics(EpochMetrics):
    """From log odds, and targets of 1 for matched, 0 for mismatched and -1 for ignored pairs."""

    def __init__(self, is_balanced: bool = False) -> None:
        super().__init__()
        self.is_balanced = is_balanced

    def compute_values(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        if not (is_used := targets >= 0).any():
            return {}
        return _compute_pair_metrics(outputs[is_used], targets[is_used] > 0, self.is_balanced)


class EmbeddingMetrics(EpochMetrics):
    """From embeddings and labels. Pairs span the epoch, so no value depends on the batches."""

    def __init__(self, score_pairs: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.score_pairs = score_pairs

    def compute_values(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        count = len(targets)
        if count * (count - 1) // 2 > _MAX_PAIR_COUNT and 1 < len(targets.unique()) < count:
            generator = torch.Generator().manual_seed(0)
            indices = sample_pairs(targets, _MAX_PAIR_COUNT, generator).photos
        else:
            count = min(count, _PAIRS_PER_BATCH)  # bounds the pairs if all are of one kind
            indices = torch.triu_indices(count, count, 1).T
        batches = (indices := indices.to(outputs.device)).split(_PAIRS_PER_BATCH)
        log_odds = torch.cat([self.score_pairs(*outputs[batch.T]) for batch in batches])
        same = torch.eq(*targets[indices.T])
        return _compute_pair_metrics(log_odds, same, is_balanced=True) if len(same) else {}


class ClassMetrics(EpochMetrics):
    """From each image's loss and predicted column, `(B, 2)`, and its label."""

    def __init__(self, find_columns: Callable[[Tensor], Tensor], class_count: int) -> None:
        super().__init__()
        self.find_columns, self.class_count = find_columns, class_count

    def compute_values(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        (losses, predicted), expected = outputs.T, self.find_columns(targets)
        accuracy = classification.multiclass_accuracy(
            predicted.long(), expected, self.class_count, "micro"
        )
        return {"loss": losses.mean(), "accuracy": accuracy}


class MetricLog(nn.ModuleDict):
    """The metrics of the epochs in progress, by `"STAGE/LOADER_INDEX"`."""

    def record(
        self,
        key: str,
        outputs: Tensor,
        targets: Tensor,
        metrics_type: type[EpochMetrics],
        *args: Any,
    ) -> None:
        """Updates the metrics of `key`, which the first call creates as `metrics_type(*args)`."""
        if key not in self:
            self[key] = metrics_type(*args).to(outputs.device)
        metrics: Any = self[key]
        count = len(metrics.targets)
        is_full = (
            count >= _MAX_TRAINING_BATCH_COUNT or count * len(targets) >= _MAX_TRAINING_VALUE_COUNT
        )
        if not (is_full and key.startswith("train")):  # a training epoch may be endless
            metrics.update(outputs, targets)

    def pop_values(self, stage: str) -> dict[str, Tensor]:
        """Returns the values of a finished epoch by their logged names, as Lightning forms them."""
        keys, values = [key for key in self if key.startswith(stage)], dict[str, Tensor]()
        for key in keys:
            suffix = f"/dataloader_idx_{key.partition('/')[2]}" if len(keys) > 1 else ""
            metrics: Any = self.pop(key)
            values |= {f"{stage}_{name}{suffix}": x for name, x in metrics.compute().items()}
        return values
