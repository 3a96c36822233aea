import pytest
import torch

from grabtorch import RenderedFaces
from grabtorch.data.synthetic.dataset import render_dataset
from grabtorch.experiments.resolution import downsample_probes


def test_only_the_second_image_of_a_pair_is_downsampled():
    dataset = render_dataset(RenderedFaces(people=8, photos_each=3, yaw=15), 2, range(24))
    datasets = dataset, downsample_probes(dataset, 8)
    original, actual = (x.read(x.folds[0].photos[0].tolist()).float() for x in datasets)
    assert torch.equal(actual[0], original[0])
    assert actual[1].diff().abs().mean() < original[1].diff().abs().mean() / 2
    assert actual[1].mean() == pytest.approx(original[1].mean(), abs=1)
    assert torch.equal(*(x.points[x.folds[0].photos] for x in datasets))
    assert torch.equal(*(x.labels[x.folds[0].photos] for x in datasets))
