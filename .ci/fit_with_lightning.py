"""Trains `ScaleLearner` with the `Trainer` of `lightning`, instead of `pytorch_lightning`."""

import lightning
import torch

import grabtorch

torch.manual_seed(0)
descriptor = grabtorch.Descriptor(grabtorch.GRAB([3, 5], grid=(1, 2)), grabtorch.ScaleWeights(2, 2))
head, inputs = grabtorch.MetricHead(descriptor.length, 6), {"histograms": torch.rand(80, 2, 2, 256)}
pairs = grabtorch.Pairs(torch.arange(80).view(40, 2), torch.arange(40) % 2)


def train_weights(training: grabtorch.Pairs, validation: grabtorch.Pairs) -> None:
    data = grabtorch.PairDataModule(inputs, training, validation)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, barebones=True)
    trainer.fit(grabtorch.ScaleLearner(descriptor, head).train(), data)


grabtorch.fit_metric(descriptor, head, inputs, pairs, train_weights)
assert descriptor.weights.local_logits.abs().max() > 0.01
