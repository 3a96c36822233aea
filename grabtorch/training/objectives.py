"""The loss for each kind of batch and head. Each also records its outputs for the metrics."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from grabtorch._core.losses import compute_pair_loss
from grabtorch.models.class_head import ClassHead, find_columns, score_classes
from grabtorch.models.cosine import MetricHead
from grabtorch.training.batches import Batch
from grabtorch.training.losses import compute_balanced_loss, compute_contrastive_loss
from grabtorch.training.metrics import ClassMetrics, PairMetrics
from grabtorch.training.solver import HeadSolver

Recorder = Callable[..., None]
"""`MetricLog.record`, with its key."""


def scores_by_cosine(head: MetricHead) -> bool:
    return type(head).score_embeddings is MetricHead.score_embeddings


def compute_verification_loss(log_odds: Tensor, same: Tensor, record: Recorder) -> Tensor:
    record(log_odds, same, PairMetrics)
    return compute_pair_loss(log_odds, same)


def compute_class_loss(head: ClassHead, logits: Tensor, labels: Tensor, record: Recorder) -> Tensor:
    columns = find_columns(head, labels, allows_unknown=True)  # the solver and metrics reject those
    losses = F.cross_entropy(logits, columns, ignore_index=-1, reduction="none")
    outputs = torch.stack([losses, logits.argmax(1).to(losses)], 1)
    record(outputs, labels, ClassMetrics, partial(find_columns, head), len(head.labels))
    return losses.mean()


def compute_mined_loss(
    head: MetricHead | ClassHead,
    embeddings: Tensor,
    labels: Tensor,
    folds: Tensor,
    record: Recorder,
) -> Tensor:
    """Returns the loss over all pairs of a batch whose two embeddings are from one fold's head."""
    is_usable = (folds[:, None] == folds).fill_diagonal_(False)
    is_equal = labels[:, None] == labels
    masks = is_usable & is_equal, is_usable & ~is_equal
    if isinstance(head, MetricHead) and not scores_by_cosine(head):
        scores = head.score_embeddings(embeddings[:, None], embeddings)
    else:
        scores = (embeddings @ embeddings.T).to(embeddings.dtype)
    if isinstance(head, ClassHead):  # which has no class means until it is first solved
        return compute_contrastive_loss(scores * head.log_sharpness.exp(), *masks)
    log_odds, targets = head.to_log_odds(scores), is_equal.long().masked_fill(~is_usable, -1)
    record(log_odds.flatten(), targets.flatten(), PairMetrics, True)
    return compute_contrastive_loss(log_odds, *masks) + compute_balanced_loss(log_odds, *masks)


def compute_cross_fitted_loss(
    solver: HeadSolver, batch: Batch, features: Tensor, record: Recorder
) -> Tensor:
    """Returns the loss of `(B, 1 or 2, D)` features, under heads that have not fitted them."""
    (embeddings, folds), head, targets = (
        solver.embed_batch(batch, features),
        solver.head,
        batch.targets,
    )
    assert targets is not None
    if isinstance(head, MetricHead) and batch.is_paired:
        return compute_verification_loss(head.log_odds(*embeddings.unbind(1)), targets, record)
    if isinstance(head, ClassHead) and solver.fold_heads is not None:
        first, second = score_classes(embeddings[:, 0], solver.fold_heads.means)
        logits = first.where(folds[:, None] == 0, second) * head.log_sharpness.exp()
        return compute_class_loss(head, logits, targets, record)
    return compute_mined_loss(head, embeddings[:, 0], targets, folds, record)
