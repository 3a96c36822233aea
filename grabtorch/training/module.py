"""The Lightning module that trains a descriptor and its head, on pairs or on class labels."""

import re
import warnings
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import torch
from torch import Tensor

from grabtorch.data.pairs import TooFewPairsError
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.grab import Descriptor
from grabtorch.models.class_head import ClassHead
from grabtorch.models.cosine import MetricHead
from grabtorch.training import objectives
from grabtorch.training.batches import Batch, BatchLike, parse_batch, parse_labelled_batch
from grabtorch.training.checkpoints import FORMAT_VERSION, STATE_KEY, build_stored_modules
from grabtorch.training.description import describe_module
from grabtorch.training.head_fit import reset_calibration
from grabtorch.training.lightning import LightningModule
from grabtorch.training.metrics import EmbeddingMetrics, MetricLog
from grabtorch.training.objectives import Recorder
from grabtorch.training.optimization import LossGuard, build_optimizer, extend_schedule
from grabtorch.training.solver import HeadSolver

_MIN_SAMPLE_SIZE = 16


class ScaleLearner(LightningModule):
    """Trains a descriptor and its head, with any `Trainer` of either of Lightning's packages.

    A batch is `(first, second, same)` or `(images, labels)`. Images are `(B, H, W)`,
    `(B, 1, H, W)` or RGB. A dictionary has `same` and `faces` `(B, 2, H, W)` or cached `histograms`
    `(B, 2, S, R, bins)`, and optionally `landmarks` and `cues`; with `labels`, it omits the 2.

    The descriptor takes gradient steps. The head is solved and calibrated in closed form, on a
    sample of the batches, before each validation, checkpoint and end of an epoch. Each stage logs
    `loss` and `accuracy`, and `auc` for a `MetricHead`, prefixed by `train_`, `val_` or `test_`.
    Under a half-precision trainer the parameters stay in float32.

    Args:
        descriptor: Its parameters are trained, and its mean is set.
        head: A `ClassHead` needs labels, and a `MetricHead` takes either kind of batch. One that
            `solve` or `fit_metric` has solved keeps its projection.
        learning_rate: Adam's initial rate for the scale weights. It decays linearly to 0,
            or is constant if the length of the run is unlimited or unknown.
        sample_size: The most distinct images that the head is solved on. None is 4,096, or fewer
            if they exceed 256 MiB or their features 512 MiB. A `ClassHead` gets 4 for each class.

    Raises:
        TypeError: If `descriptor` or `head` has another type.
        ValueError: If their lengths differ, or `sample_size` is under 16. In training, if a batch
            is malformed, or the data has no matched or no mismatched pair.
        FloatingPointError: If a loss is not finite. Updates stop at once on the device, and the
            error is raised before the next validation, checkpoint or epoch.
    """

    def __init__(
        self,
        descriptor: Descriptor | BaseDescriptor,
        head: MetricHead | ClassHead,
        learning_rate: float = 0.03,
        sample_size: int | None = None,
    ) -> None:
        super().__init__()
        is_known_head = isinstance(head, MetricHead | ClassHead)
        if not (isinstance(descriptor, BaseDescriptor) and is_known_head):
            raise TypeError(
                "descriptor must be a Descriptor, and head a MetricHead or a ClassHead, "
                f"got {type(descriptor).__name__} and {type(head).__name__}"
            )
        if sample_size is not None and sample_size < _MIN_SAMPLE_SIZE:
            raise ValueError(f"sample_size must be at least {_MIN_SAMPLE_SIZE}, got {sample_size}")
        self.descriptor, self.head = descriptor, head
        if (length := len(self.metric.projection)) != descriptor.length:
            raise ValueError(f"head must have descriptor.length, {descriptor.length}, got {length}")
        # Plain numbers, since `weights_only=True` rejects NumPy's.
        self.learning_rate = float(learning_rate)
        self.sample_size = None if sample_size is None else int(sample_size)
        settings = {"learning_rate": self.learning_rate, "sample_size": self.sample_size}
        self.save_hyperparameters(
            {k: x for k, x in settings.items() if x is not None}, logger=False
        )
        self.history: list[dict[str, float]] = []
        """The `train_*` and `validation_*` metrics of each finished epoch."""
        self.image_sizes: list[tuple[int, int]] = []
        """Up to two of the `(H, W)` of the training images."""
        self.metric_log = MetricLog()
        self._guard = LossGuard()
        self._solver: HeadSolver | None = None
        self._solver_state: dict[str, Any] | None = None
        self._decay: Any = None
        self._next_solve_step = 1

    @property
    def metric(self) -> MetricHead:
        """The head, or the metric head within a `ClassHead`."""
        return self.head.metric if isinstance(self.head, ClassHead) else self.head

    @property
    def _has_colour(self) -> bool:
        return getattr(self.descriptor, "colour", False)

    @property
    def _solves_head(self) -> bool:
        is_own = self.metric.is_solved_by_learner or isinstance(self.head, ClassHead)
        return is_own or not self.metric.projection.any()

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """DDP would broadcast the projection before every step. The solver does when it changes."""
        return [name for name, _ in self.head.named_buffers("head") if self._solves_head]

    def to(self, *args: Any, **kwargs: Any) -> Self:
        # A "16-true" trainer converts only the batches: Adam's moments would underflow.
        if self._trainer is not None and kwargs.get("dtype") in (torch.float16, torch.bfloat16):
            del kwargs["dtype"]
        return super().to(*args, **kwargs)

    # Scores

    def _average_processes(self, mean: Tensor) -> Tensor:
        if self._trainer is None or self.trainer.world_size == 1:
            return mean
        return torch.as_tensor(self.all_gather(mean, sync_grads=True)).mean(0)

    def _compute_features(self, batch: Batch, *, centre: bool = False) -> Tensor:
        """Returns `(B, 1 or 2, D)` features. With `centre`, the batch first sets their mean."""
        images, histograms, landmarks, cues = batch.inputs_by_image
        if histograms is None:
            assert images is not None
            histograms = self.descriptor.extract(images, landmarks)
        dtype = self.metric.projection.dtype
        histograms, cues = histograms.to(dtype), None if cues is None else cues.to(dtype)
        if centre:
            self.descriptor.mean.copy_(self._average_processes(histograms.detach().mean(0)))
        features = self.descriptor.weigh(histograms, cues, self._average_processes)
        return features.to(dtype).reshape(*batch.data.shape[:2], -1)

    def forward(self, batch: BatchLike) -> Tensor:
        """Scores a batch. This is also the result of `Trainer.predict`.

        Args:
            batch: As for training, with or without `same` or `labels`; or a tensor of images.

        Returns:
            For pairs, `(B,)` log odds. For single images, the `(B, classes)` logits of a
            `ClassHead`, or the `(B, K)` embeddings of a `MetricHead`.
        """
        parsed = parse_batch(batch, self.descriptor.mean.device, self._has_colour)
        features = self._compute_features(parsed).flatten(0, 1)
        if isinstance(self.head, ClassHead) and not parsed.is_paired:
            return self.head(features)
        embeddings = self.metric.embed(features).to(features.dtype)
        if parsed.is_paired:
            return self.metric.log_odds(embeddings[0::2], embeddings[1::2])
        return embeddings

    # Steps

    def _compute_direct_loss(self, batch: Batch, targets: Tensor, record: Recorder) -> Tensor:
        """Returns the loss of given pairs, or of classes, under the head itself."""
        if batch.is_paired:
            return objectives.compute_verification_loss(
                self(batch.inputs.to_dict()), targets, record
            )
        assert isinstance(self.head, ClassHead)
        return objectives.compute_class_loss(self.head, self(batch), targets, record)

    def training_step(self, batch: BatchLike, batch_idx: int = 0) -> Tensor:
        parsed, targets = parse_labelled_batch(batch, self.device, self._has_colour)
        if parsed.is_paired and isinstance(self.head, ClassHead):
            raise ValueError("a ClassHead trains on (images, labels), got pairs: use a MetricHead")
        if (images := parsed.inputs.images) is not None:
            size = (images.shape[-2], images.shape[-1])
            self.image_sizes = [*dict.fromkeys([*self.image_sizes, size])][:2]
        record = partial(self.metric_log.record, "train/0")
        if self._solver is not None:
            features = self._compute_features(parsed, centre=self._solver.is_empty)
            loss = objectives.compute_cross_fitted_loss(self._solver, parsed, features, record)
        elif parsed.is_paired or isinstance(self.head, ClassHead):
            loss = self._compute_direct_loss(parsed, targets, record)
        else:
            folds = torch.zeros_like(targets)
            loss = objectives.compute_mined_loss(self.head, self(parsed), targets, folds, record)
        self._guard.record_loss(loss)
        count = len(targets)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=count, sync_dist=True)
        if self._solver is None or self.current_epoch == 0:  # no image has repeated yet
            return loss
        return loss + self._solver.compute_penalty()

    def _evaluate_batch(self, batch: BatchLike, key: str) -> None:
        parsed, targets = parse_labelled_batch(batch, self.device, self._has_colour)
        record = partial(self.metric_log.record, key)
        if parsed.is_paired or isinstance(self.head, ClassHead):
            self._compute_direct_loss(parsed, targets, record)
        else:
            record(self(parsed), targets, EmbeddingMetrics, self.head.log_odds)

    def validation_step(
        self, batch: BatchLike, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> None:
        self._evaluate_batch(batch, f"val/{dataloader_idx}")

    def test_step(self, batch: BatchLike, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate_batch(batch, f"test/{dataloader_idx}")

    def predict_step(self, batch: BatchLike, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(batch)

    def _log_metrics(self, stage: str) -> None:
        for name, value in self.metric_log.pop_values(stage).items():
            if name.startswith("val_loss") and self.trainer.state.fn == "fit":
                self._guard.record_loss(value)
            if name != "train_loss":  # the steps log that of the whole epoch
                self.log(name, value, "accuracy" in name, sync_dist=True, add_dataloader_idx=False)

    # The loop

    def configure_optimizers(self) -> Any:
        result = build_optimizer(self, self.learning_rate)
        self._decay = result["lr_scheduler"]["scheduler"]
        return result

    def setup(self, stage: str) -> None:
        self.metric_log.clear()  # of a run that was interrupted

    def on_fit_start(self) -> None:
        state, self._solver_state, self._solver = self._solver_state, None, None
        self._guard, self._next_solve_step = LossGuard(), 1
        if not (self.training and self.descriptor.training):
            self.train()
        if not self._solves_head:
            return
        if not objectives.scores_by_cosine(self.metric):
            name = type(self.metric).__name__
            raise ValueError(f"this {name} is not solved: use fit_metric, or a MetricHead")
        self._solver = HeadSolver(self.descriptor, self.head, self.sample_size)
        if state is not None:
            self._solver.load_state_dict(state)
        elif not self.metric.projection.any():
            reset_calibration(self.metric)
        self.metric.is_solved_by_learner = True

    def on_train_start(self) -> None:
        decay, self._decay = self._decay, None  # a subclass may have another schedule
        if any(x.scheduler is decay for x in self.trainer.lr_scheduler_configs):
            extend_schedule(decay, self.trainer)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._guard.loss is not None:  # all processes share the gradient, so they share this
            self._guard.loss = self.trainer.strategy.reduce(self._guard.loss)
        self._guard.save_parameters(self.parameters())

    def _update_head(self) -> None:
        self._guard.check_loss(self.current_epoch)
        if self._solver is not None:
            self._solver.update_head(self.trainer)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._guard.restore_if_invalid()
        # The first epoch may be the only one, and its steps need fold heads too.
        if self._solver and self.current_epoch == 0 and self.global_step >= self._next_solve_step:
            self._next_solve_step = 4 * self.global_step
            self._update_head()

    def on_validation_start(self) -> None:
        self._update_head()

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")
        self._guard.check_loss(self.current_epoch)

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def on_train_epoch_end(self) -> None:
        self._update_head()
        limit, problem = self.trainer.limit_train_batches, self._find_problem()
        if problem and self.trainer.is_last_batch and isinstance(limit, float) and limit == 1:
            raise TooFewPairsError(f"cannot train: {problem}")
        self._log_metrics("train")
        values = self.trainer.callback_metrics.items()
        self.history.append(
            {re.sub("^val_", "validation_", k): float(x) for k, x in values if x.numel() == 1}
        )

    def _find_problem(self) -> str | None:
        if self._solver is None or self._solver.is_supervised:
            return None
        if isinstance(self.head, ClassHead):
            return "the training batches have no two distinct images with different labels"
        return "the training batches lack matched pairs of distinct images, or mismatched pairs"

    def on_train_end(self) -> None:
        self._update_head()
        if problem := self._find_problem():
            warnings.warn(f"the head is not fitted to labels, since {problem}", stacklevel=1)

    def on_fit_end(self) -> None:
        if self._solver is not None:
            self._solver.release_memory()
        self.eval()  # in training mode, a descriptor may centre each batch on its own mean

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._update_head()
        checkpoint["state_dict"].update(self.state_dict())
        is_resumable = self._solver is not None and "optimizer_states" in checkpoint
        checkpoint["history"] = self.history
        checkpoint[STATE_KEY] = {
            "format_version": FORMAT_VERSION,
            "descriptor": describe_module(self.descriptor),
            "head": describe_module(self.head),
            "image_sizes": self.image_sizes,
            "solves_head": self.metric.is_solved_by_learner,
            "solver": self._solver.state_dict() if self._solver and is_resumable else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, state = checkpoint["history"], checkpoint.get(STATE_KEY, {})
        self.image_sizes = state.get("image_sizes", [])
        self.metric.is_solved_by_learner = state.get("solves_head", False)
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self._solver_state = state.get("solver")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path | IO[bytes],
        map_location: Any = None,
        hparams_file: str | Path | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Rebuilds the learner, in eval mode. No code from the file is run.

        Args:
            checkpoint_path: Any checkpoint of a `ScaleLearner`.
            map_location: As for `torch.load`.
            hparams_file: As in Lightning.
            strict: As for `load_state_dict`.
            weights_only: As for `torch.load`. None is true.
            **kwargs: Arguments of the constructor, instead of the stored ones.

        Returns:
            The learner, with the checkpoint's scores.

        Raises:
            ValueError: If the file does not describe `descriptor` or `head`, which must then be
                passed: it has a class that is not grabtorch's, or is from release 0.2.0.
        """
        weights_only = weights_only is not False
        names = [name for name in ("descriptor", "head") if name not in kwargs]
        kwargs |= build_stored_modules(checkpoint_path, names, weights_only)
        kwargs["_instantiator"] = None  # or Lightning would import the classes that a file names
        options = (map_location, hparams_file, strict, weights_only)
        return super().load_from_checkpoint(checkpoint_path, *options, **kwargs).eval()
