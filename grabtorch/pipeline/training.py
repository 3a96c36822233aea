"""`grabtorch train`: fits one method of a config, and saves it."""

import contextlib
import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from grabtorch.data.dataset import Dataset, TrainingSet
from grabtorch.data.pairs import Pairs
from grabtorch.io.atomic import remove_temporary_files
from grabtorch.io.outputs import archive_files, check_replaceable, claim_weights
from grabtorch.pipeline.conditions import ConditionSimulator
from grabtorch.pipeline.config.schema import Data, Devices, Experiment, Method
from grabtorch.pipeline.datasets import open_dataset
from grabtorch.pipeline.devices import get_process_device, get_rank, is_first_process
from grabtorch.pipeline.estimators.base import RunOptions
from grabtorch.pipeline.face_preprocessing import add_face_points, build_finder
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.fitting import Pipeline
from grabtorch.pipeline.limits import check_image_count, check_rendered_count
from grabtorch.pipeline.progress import Progress

_MIN_CALIBRATION_LABEL_COUNT, _MAX_CALIBRATION_LABEL_COUNT = 2, 180  # that have matched pairs


def select_method(experiment: Experiment, name: str | None) -> Method:
    """Returns the method of that name, or the config's last."""
    methods = {method.name: method for method in experiment.methods}
    if name is not None and name not in methods:
        raise ValueError(f"no method is named {name!r}. There are: {'; '.join(methods)}")
    return experiment.methods[-1] if name is None else methods[name]


def _select_training_set(dataset: Dataset, test_folds: range) -> TrainingSet:
    """Without `test_folds`, includes the development pairs too, if their labels are in no fold."""
    training = dataset.get_training_set(test_folds)
    if test_folds or not dataset.development:
        return training
    development = Pairs.join(dataset.development)
    if (dataset.splits.fold_indices[development.photos] >= 0).any():
        return training
    return training._replace(pairs=Pairs.join([development, *dataset.folds]), labels=dataset.labels)


def _hold_out_labels(dataset: Dataset, training: TrainingSet) -> tuple[TrainingSet, Tensor]:
    """Returns the head's training set, and the indices of other labels' images for calibration."""
    assert training.pairs is not None
    training.pairs.check_trainable()
    labels, is_allowed = dataset.labels, training.labels >= 0
    # The last folds are taken whole, so that the mismatched pairs within the others are kept.
    order = dataset.splits.fold_indices.argsort(descending=True, stable=True)
    candidates = torch.tensor([*dict.fromkeys(labels[order][is_allowed[order]].tolist())]).long()
    is_paired = labels[is_allowed].bincount()[candidates] > 1
    if (paired_count := int(is_paired.sum())) < 2 * _MIN_CALIBRATION_LABEL_COUNT:
        raise ValueError(
            f"cannot train: the head and its calibration need {2 * _MIN_CALIBRATION_LABEL_COUNT} "
            f"people with two training images each, got {paired_count}"
        )
    count = min(max(paired_count // 4, _MIN_CALIBRATION_LABEL_COUNT), _MAX_CALIBRATION_LABEL_COUNT)
    is_held_out = torch.isin(labels, candidates[: int(is_paired.nonzero()[count - 1]) + 1])
    pairs = training.pairs[~is_held_out[training.pairs.photos].any(1)]
    remaining = training._replace(pairs=pairs, labels=training.labels.masked_fill(is_held_out, -1))
    return remaining, (is_held_out & is_allowed).nonzero()[:, 0]


def _resumes_version_1(checkpoint: Path | None) -> bool:
    """Returns whether `checkpoint` is of a run that held out no labels for calibration."""
    with contextlib.suppress(OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError):
        stored = checkpoint and torch.load(checkpoint, "cpu", weights_only=True)
        return bool(stored and stored["grabtorch"]["format_version"] == 1)
    return False


def _list_fitted_images(dataset: Dataset, training: TrainingSet, pipeline: Pipeline) -> list[int]:
    """Returns the indices of the images that the fit or the hyperparameter search reads."""
    indices = [training.reindex()[0]]
    if pipeline.estimator.labels == "people":
        indices.append((training.labels >= 0).nonzero()[:, 0])
    if pipeline.method.svm:
        indices += [pairs.photos.flatten() for pairs in dataset.development]
    return torch.cat(indices).unique().tolist()


def _is_own_checkpoint(path: Path) -> bool:
    return "grabtorch" in torch.load(path, "cpu", weights_only=True, mmap=True)


@contextlib.contextmanager
def claim_model_files(path: Path, method: Method, device_config: Devices) -> Iterator[None]:
    """Locks `path` and its checkpoint within the block, in the one process that writes them."""
    if path.suffix != ".safetensors":
        raise ValueError(f"the output must be a .safetensors file, got {path}")
    with contextlib.ExitStack() as stack:
        if get_rank(device_config) == 0:
            stack.enter_context(claim_weights(path, "train"))
            remove_temporary_files(checkpoint := path.with_suffix(".ckpt"))
            if method.learn:
                check_replaceable(checkpoint, "train", _is_own_checkpoint)
        yield


def train_and_save(
    data: Data,
    method: Method,
    path: Path,
    progress: Progress,
    device_config: Devices,
    saves_head: bool,
    is_compact: bool,
    held_out_count: int,
    keeps_previous: bool = False,
) -> tuple[Tensor, Tensor] | None:
    """Returns the saved file's scores and the labels of the last `held_out_count` folds' pairs.

    Until `path` is written, a checkpoint beside it lets the same call resume. With
    `keeps_previous`, an existing file is archived instead of replaced.
    """
    if method.head is None and method.get_head_name() in ("model", "euclidean"):
        raise ValueError(f"method {method.name!r} has no head to train")
    if method.is_colour():
        raise ValueError(f"method {method.name!r}: a saved model cannot have alignment.colour")
    if device_config != Devices() and not method.learn:
        raise ValueError(f"method {method.name!r} takes no gradient steps, so it needs one device")
    check_rendered_count([method], data)
    pipeline = Pipeline(method)
    dataset = open_dataset(data, [pipeline], progress)
    check_image_count([method], len(dataset))
    if not 0 <= held_out_count < len(dataset.folds) or (held_out_count and not saves_head):
        raise ValueError(
            f"--hold-out needs a head, and must be under the {len(dataset.folds)} folds, "
            f"got {held_out_count}"
        )
    originals = dataset.images  # the face stage replaces them by framed faces
    dataset = add_face_points(dataset, data, method.get_point_count(), progress)
    test_folds = range(len(dataset.folds) - held_out_count, len(dataset.folds))
    training = _select_training_set(dataset, test_folds)
    run = RunOptions(progress, path.with_suffix(".ckpt") if method.learn else None, device_config)
    cache = FeatureCache(dataset, progress, get_process_device(device_config))
    landmarker = build_finder(data).landmarker if method.get_point_count() else None
    simulator = ConditionSimulator(dataset, landmarker, progress)
    calibration_indices, find_nuisance = torch.empty(0, dtype=torch.long), None
    if saves_head and not _resumes_version_1(run.checkpoint):
        training, calibration_indices = _hold_out_labels(dataset, training)
        if pipeline.estimator.labels == "people" and not method.piecewise:
            training = training._replace(pairs=None)  # so that the head holds out no more
        find_nuisance = partial(simulator.find_nuisance, training.reindex()[0])
    pipeline.tune(cache)
    model = pipeline.fit(cache, training, run, find_nuisance).export_model()
    if not is_first_process():
        return None
    folds = f"all but the last {held_out_count}" if test_folds else "all of them"
    protocol = dataset.protocol(pipeline.estimator.labels)
    model.trained_on = f"{protocol}, {folds}. Outside data: {dataset.faces.outside_data}"
    if len(calibration_indices):
        simulator.calibrate_model(model, training.reindex()[0], calibration_indices)
        label_count = len(dataset.labels[calibration_indices].unique())
        model.trained_on += f". {label_count:,} of its identities were held out for calibration"
    model.dataset_identifier = dataset.identifier
    fitted_indices = _list_fitted_images(dataset, training, pipeline) + calibration_indices.tolist()
    model.add_fingerprints([originals[index] for index in fitted_indices])
    if keeps_previous:
        archive_files([path], progress.log_message)
    model.save(path, head=saves_head, compact=is_compact)
    if run.checkpoint:
        run.checkpoint.unlink(missing_ok=True)
    if not test_folds:
        return None
    saved = Pipeline(Method(method.name, model=str(path))).fit(cache, training, run)
    pairs = Pairs.join(dataset.folds[-held_out_count:])
    return saved.score_pairs(pairs), pairs.same
