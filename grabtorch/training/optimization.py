"""The optimizer of `ScaleLearner`, its schedule, and its guard against NaN and infinity."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LinearLR

from grabtorch.training.lightning import pl

# Multiples of the learning rate, by a part of a parameter's name, since their units differ widely.
_RATES = {
    "head": 0.3,
    "gate": 0.3,
    "filters": 0.13,
    "scales": 3.0,
    "threshold": 0.03,
    **dict.fromkeys(("temperature", "mask", "scale_logits", "local_logits", "region_logits"), 1.0),
}
_DEFAULT_RATE = 1 / 30  # Adam's own default, at the default learning rate


def _count_steps(trainer: pl.Trainer) -> int:
    """Returns the length of the run, or 0 if it is unlimited or unknown."""
    step_count = trainer.estimated_stepping_batches  # -1 for an iterable data set
    return int(step_count) if 0 < step_count < math.inf else 0


def build_optimizer(module: pl.LightningModule, learning_rate: float) -> Any:
    """Returns the result of `configure_optimizers`: Adam, with a group for each parameter."""
    groups, trainer = [], module.trainer
    for name, parameter in module.named_parameters():
        rate = next((_RATES[x] for x in name.split(".") if x in _RATES), _DEFAULT_RATE)
        if parameter.requires_grad:
            groups.append({"params": [parameter], "lr": learning_rate * rate})
    # Under a gradient scaler, only a fused optimizer avoids reading the overflow flag on the host.
    # But Lightning cannot clip its gradients in mixed precision.
    is_clipped = trainer.gradient_clip_val and "mixed" in trainer.precision
    optimizer = torch.optim.Adam(
        groups, fused=(module.device.type == "cuda" and not is_clipped) or None
    )
    step_count = _count_steps(trainer)
    decay = LinearLR(optimizer, 1, 0 if step_count else 1, step_count or 1)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}


def extend_schedule(decay: LinearLR, trainer: pl.Trainer) -> None:
    """Fits a restored `decay` to this run's length, which may exceed that of the run it resumes."""
    step_count, step = _count_steps(trainer), trainer.global_step
    settings = (0 if step_count else 1, step_count or 1, step)
    if (decay.end_factor, decay.total_iters, decay.last_epoch) != settings:
        decay.end_factor, decay.total_iters, decay.last_epoch = settings
        for group, rate in zip(decay.optimizer.param_groups, decay.base_lrs, strict=True):
            group["lr"] = rate * (max(1 - step / step_count, 0) if step_count else 1)


class LossGuard:
    """Undoes every update from the first loss that is not finite, with no read on the host."""

    def __init__(self) -> None:
        self.loss: Tensor | None = None
        """The first loss since the last check that is not finite, or else the latest."""
        self._snapshot: list[tuple[Tensor, Tensor]] = []

    def record_loss(self, loss: Tensor) -> None:
        loss, previous = loss.detach().float(), self.loss
        self.loss = loss if previous is None else loss.where(previous * 0 == 0, previous)

    def save_parameters(self, parameters: Iterable[nn.Parameter]) -> None:
        self._snapshot = [(x.detach(), x.detach().clone()) for x in parameters if x.requires_grad]

    def restore_if_invalid(self) -> None:
        snapshot, self._snapshot = self._snapshot, []
        if snapshot and self.loss is not None:
            is_finite = self.loss * 0 == 0
            for parameter, previous in snapshot:
                torch.where(is_finite, parameter, previous, out=parameter)

    def check_loss(self, epoch: int) -> None:
        self.restore_if_invalid()  # a checkpoint may precede the end of its step
        loss, self.loss = self.loss, None
        if loss is not None and not loss.isfinite():
            raise FloatingPointError(f"the loss became {loss} in epoch {epoch + 1}")
