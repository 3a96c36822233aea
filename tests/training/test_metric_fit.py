import pytorch_lightning as pl
import torch
from pair_tasks import build_pairs

from grabtorch import (
    GRAB,
    Descriptor,
    MetricHead,
    PairDataModule,
    ScaleLearner,
    ScaleWeights,
    fit_metric,
)


def test_training_finds_the_informative_scale_of_each_region():
    informative = torch.eye(2)[..., None]  # scale 0 in region 0, and scale 1 in region 1
    identities = torch.randn(900, 1, 2, 2, 59) * informative / 2
    histograms = (identities + torch.randn(900, 2, 2, 2, 59)).flatten(0, 1)

    descriptor = Descriptor(GRAB([3, 5], grid=(1, 2), patterns="uniform"), ScaleWeights(2, 2))
    head, inputs = MetricHead(descriptor.length), {"histograms": histograms}

    def train_weights(training, validation):
        trainer = pl.Trainer(max_epochs=4, accelerator="cpu", barebones=True)
        trainer.fit(
            ScaleLearner(descriptor, head, 0.1).train(),
            PairDataModule(inputs, training, validation),
        )

    fit_metric(descriptor, head, inputs, build_pairs(900), train_weights)
    assert descriptor.weights.weights.diagonal().min() > 0.65
