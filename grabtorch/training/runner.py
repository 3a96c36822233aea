"""Runs Lightning's trainer without its console output, and with a resumable checkpoint."""

import contextlib
import hashlib
import logging
import math
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from grabtorch.io.atomic import write_atomically
from grabtorch.training.datamodule import PairDataModule
from grabtorch.training.lightning import pl
from grabtorch.training.module import ScaleLearner

FORMAT_VERSION = 2
_ROWS_PER_HASH_UPDATE = 1024
_LOGGER_NAMES = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")


class CheckpointFile(pl.plugins.TorchCheckpointIO):
    """One checkpoint, written atomically and marked with a hash of `settings` and the data."""

    def __init__(self, path: Path, settings: str, data: PairDataModule) -> None:
        digest = hashlib.sha256(settings.encode())
        for tensor in (data.train.photos, data.train.same, *data.inputs.values()):
            for rows in tensor.split(_ROWS_PER_HASH_UPDATE):
                digest.update(rows.cpu().contiguous().numpy().data)
        self.path, self.fingerprint = path, digest.hexdigest()
        self.steps_per_epoch = math.ceil(len(data.train) / data.batch_size)

    def save_checkpoint(self, checkpoint: dict[str, Any], *_: Any, **__: Any) -> None:
        checkpoint["grabtorch"] = {"format_version": FORMAT_VERSION, "run": self.fingerprint}
        with write_atomically(self.path) as temporary_path:
            torch.save(checkpoint, temporary_path)

    def remove_checkpoint(self, path: object) -> None:
        """Keeps `path`, a name that Lightning chose and that was never written."""

    def can_resume(self, learner: ScaleLearner, epoch_count: int) -> bool:
        """Returns whether the file exists. Raises `ValueError` if it belongs to another run."""
        if not self.path.exists():
            return False
        with contextlib.suppress(RuntimeError, EOFError, KeyError, pickle.UnpicklingError):
            checkpoint = torch.load(self.path, "cpu", weights_only=True)
            marker = checkpoint["grabtorch"]
            if marker["format_version"] <= FORMAT_VERSION and marker["run"] == self.fingerprint:
                return True
            if _matches_version_1(checkpoint, learner, epoch_count * self.steps_per_epoch):
                return True
        raise ValueError(
            f"{self.path} is not a checkpoint of this method and data: "
            "delete it, or choose another output"
        )


def _matches_version_1(checkpoint: dict[str, Any], learner: ScaleLearner, step_count: int) -> bool:
    """Returns whether a file of version 1 is this run's, although its hash differs by rounding.

    The hash covers mesh cues, whose last bits differed in that version. The head's projection is
    solved before training, so it identifies the features and the pairs instead.
    """
    descriptor, state = learner.descriptor, checkpoint["state_dict"]
    has_cues = descriptor.density or getattr(descriptor.weights, "gate", None)
    if checkpoint["grabtorch"]["format_version"] != 1 or not has_cues:
        return False
    stored, solved = state["head.projection"], learner.metric.projection.cpu()
    return (
        state.keys() == learner.state_dict().keys()
        and checkpoint["lr_schedulers"][0]["total_iters"] == step_count
        and checkpoint["hyper_parameters"] == learner.hparams
        and bool((stored.abs() - solved.abs()).norm() <= 1e-3 * solved.norm())  # up to signs
    )


@contextlib.contextmanager
def _silence_lightning() -> Iterator[None]:
    """Lightning's advice concerns a trainer that the user did not write."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        # If both packages are imported, either may log through a logger of the other.
        for logger in map(logging.getLogger, _LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        warnings.simplefilter("ignore", pl.utilities.warnings.PossibleUserWarning)
        warnings.filterwarnings("ignore", module=f"{pl.__name__}|torchmetrics")
        yield


def run_trainer(
    learner: ScaleLearner,
    data: PairDataModule,
    file: CheckpointFile | None,
    update_progress: Callable[..., None],
    cluster_environment: Any,
    **trainer_options: Any,
) -> None:
    """Trains `learner` in place. Resumes from `file` if that exists, and saves each epoch to it."""

    def report_step(trainer: pl.Trainer, *_: object) -> None:
        update_progress(completed=trainer.global_step, total=trainer.estimated_stepping_batches)

    callbacks: list[pl.Callback] = [pl.callbacks.LambdaCallback(on_train_batch_end=report_step)]
    if file is not None:
        callbacks.append(
            pl.callbacks.ModelCheckpoint(file.path.parent, save_on_train_epoch_end=True)
        )
    device = learner.metric.projection.device
    resume_path = file.path if file and file.path.exists() else None
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        # Under SLURM, Lightning would resume from any hpc_ckpt file in its root directory.
        with _silence_lightning(), tempfile.TemporaryDirectory() as empty_directory:
            pl.Trainer(
                **trainer_options,
                callbacks=callbacks,
                plugins=[cluster_environment, file] if file else [cluster_environment],
                default_root_dir=empty_directory,
                enable_checkpointing=file is not None,
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
            ).fit(learner.train(), datamodule=data, ckpt_path=resume_path, weights_only=True)
    except FloatingPointError as error:
        note = f" The last valid epoch is in {file.path}." if file and file.path.exists() else ""
        raise FloatingPointError(f"{error}: try a lower learn.learning_rate.{note}") from error
    except pl.utilities.exceptions.SIGTERMException:
        sys.exit(143)  # Lightning's own status would be 0
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, interrupt_handler)  # Lightning ignores it, and exits with 1
        raise KeyboardInterrupt from None
    learner.to(device)  # the trainer leaves it on the CPU
