import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

import grabtorch as g

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_colour_descriptor_learns_which_channel_has_stripes(tmp_path):
    labels, images = torch.arange(24) % 3, torch.rand(24, 3, 16, 16) / 4
    images[torch.arange(24), labels, ::2] += 0.5
    descriptor = g.Descriptor(g.GRAB([3], grid=(1, 1), blur=1), g.ScaleWeights(3, 1), colour=True)
    learner = g.ScaleLearner(descriptor, g.ClassHead(descriptor.length, 3))
    loader = DataLoader(TensorDataset(images[:18], labels[:18]), 6)
    pl.Trainer(max_epochs=1, accelerator="cpu", barebones=True).fit(learner, loader)
    assert torch.equal(learner(images[18:]).argmax(1), labels[18:])
    with pytest.raises(ValueError, match=r"must be \(B, 3, H, W\), got \(24, 16, 16\)"):
        learner(images[:, 0])
    with pytest.raises(ValueError, match="cannot hold a colour descriptor"):
        g.save_model(learner, tmp_path / "model.safetensors")
