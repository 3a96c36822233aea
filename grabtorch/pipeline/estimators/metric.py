"""The metric head, and the gradient steps that a descriptor takes under it."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from grabtorch.data.dataset import TrainingSet
from grabtorch.data.pair_sampling import sample_pairs
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.feature_set import FeatureSet, extract_histograms
from grabtorch.descriptors.inputs import Inputs
from grabtorch.features.adaptive import AdaptiveGRAB
from grabtorch.models.cosine import MetricHead
from grabtorch.pipeline.config.schema import Method
from grabtorch.pipeline.devices import build_cluster_environment, get_launch_settings
from grabtorch.pipeline.estimators.base import Estimator, HardFit, RunOptions, hold_out_pairs
from grabtorch.training.metric_fit import compute_pair_features, fit_metric

_SAMPLE_SIZE = 2048  # the images that the head is solved on between epochs


def _sample_labelled_pairs(labels: Tensor, matched_count: int, seed: int) -> Pairs:
    """Returns `matched_count` pairs of each kind, of the images whose label is not -1."""
    indices, generator = (labels >= 0).nonzero()[:, 0], torch.Generator().manual_seed(seed)
    pairs = sample_pairs(labels[indices], 2 * matched_count, generator)
    return Pairs(indices[pairs.photos], pairs.same)


class MetricEstimator(Estimator):
    head: MetricHead

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        self.labels = method.learn.labels if method.learn else "pairs"

    def build_head(self, state: dict[str, Tensor]) -> MetricHead:
        assert self.method.metric is not None
        length, dimensions = state["projection"].shape
        return MetricHead(length, dimensions, self.method.metric.ridge)

    def fit(self, features: FeatureSet, training: TrainingSet, run: RunOptions) -> None:
        learning = self.method.learn
        (descriptor,), (inputs,) = features.descriptors, features.inputs
        if not (learning and learning.operator):  # gradient steps leave the histograms unchanged
            extract = partial(extract_histograms, descriptor, inputs, features.all_indices)
            histograms = features.cache.get_value("histograms", extract)
            inputs = Inputs(histograms=histograms, cues=inputs.cues)
        self._fit_head(descriptor, inputs, training, run if learning else None)

    def fit_hard(self, features: FeatureSet, training: TrainingSet) -> HardFit | None:
        descriptor: Any = features.descriptors[0]
        if not isinstance(getattr(descriptor, "grab", None), AdaptiveGRAB):
            return None
        estimator, descriptor = copy.copy(self), copy.deepcopy(descriptor)
        descriptor.grab = descriptor.grab.to_hard()
        estimator._fit_head(descriptor, features.inputs[0], training, None)
        return estimator, features._replace(descriptors=[descriptor])

    def _fit_head(
        self, descriptor: Any, inputs: Inputs, training: TrainingSet, run: RunOptions | None
    ) -> None:
        """With `run`, the descriptor takes gradient steps too."""
        settings, learning = self.method.metric, self.method.learn
        assert settings is not None
        head = MetricHead(descriptor.length, settings.dimensions, settings.ridge)
        self.head = head.to(descriptor.mean.device)
        if learning is None or learning.labels == "pairs":
            assert training.pairs is not None
            train = run and partial(self._train, descriptor, inputs, run, None)
            return fit_metric(descriptor, head, inputs, training.pairs, train)

        describe_pairs = partial(compute_pair_features, descriptor, inputs)
        (_, labels, _), held_out = hold_out_pairs(training, "people")
        count = learning.epochs * learning.steps * learning.batch_size
        pairs = _sample_labelled_pairs(labels, count, learning.seed)
        if run is not None:
            self._train(descriptor, inputs, run, labels, pairs, held_out or pairs[:0])
        pairs = _sample_labelled_pairs(labels, int((labels >= 0).sum()), learning.seed)
        head.solve(*describe_pairs(pairs, centre=True))
        if held_out is not None:
            head.calibrate(*describe_pairs(held_out))

    def _train(
        self,
        descriptor: Any,
        inputs: Inputs,
        run: RunOptions,
        labels: Tensor | None,
        training: Pairs,
        validation: Pairs,
    ) -> None:
        # Lightning takes seconds to import.
        from grabtorch.training.datamodule import PairDataModule
        from grabtorch.training.label_batches import LabelDataModule
        from grabtorch.training.lightning import environments
        from grabtorch.training.module import ScaleLearner
        from grabtorch.training.runner import CheckpointFile, run_trainer

        settings, tensors = self.method.learn, inputs.to_dict()
        assert settings is not None
        options = get_launch_settings(run.device_config, descriptor.mean.device)
        options["cluster_environment"] = build_cluster_environment(run.device_config, environments)
        data_type, sample_size = PairDataModule, None
        if labels is not None:
            data_type, sample_size = LabelDataModule, _SAMPLE_SIZE
            tensors["labels"], options["limit_train_batches"] = labels, settings.steps
            options["limit_val_batches"] = float(len(validation) > 0)
        learner = ScaleLearner(descriptor, self.head, settings.learning_rate, sample_size)
        data = data_type(tensors, training, validation, settings.batch_size, settings.seed)
        file = CheckpointFile(run.checkpoint, repr(self.method), data) if run.checkpoint else None
        if file and file.can_resume(learner, settings.epochs):
            run.progress.log_message(f"Resuming from {file.path}")
        # Lightning's own bar would be a second live display beside the bars of methods and folds.
        with run.progress.open_task("Training") as update_task:
            run_trainer(learner, data, file, update_task, max_epochs=settings.epochs, **options)
        self.history = learner.history
