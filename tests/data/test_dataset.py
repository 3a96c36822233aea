from dataclasses import replace

import pytest
import torch
from PIL import Image

from grabtorch import Pairs
from grabtorch.data.dataset import Dataset, FaceAnnotations
from grabtorch.data.folds import build_regular_splits

IMAGES = torch.arange(20 * 6, dtype=torch.uint8).view(20, 2, 3)


@pytest.fixture
def dataset():
    """Ten labels with two images each. Fold `i` has the images from `8 + 4 i` to `11 + 4 i`."""
    names, labels = [f"{index}.png" for index in range(20)], torch.arange(20) // 2
    return Dataset("ramps", "Ramps", names, list(IMAGES), labels, build_regular_splits(10, 2, 3))


def test_items_are_images_and_labels_from_files_or_tensors(dataset, tmp_path):
    Image.fromarray(IMAGES[5].numpy()).save(tmp_path / "5.png")
    dataset.images[5] = tmp_path / "5.png"
    ((images, labels),) = torch.utils.data.DataLoader(dataset, batch_size=20)
    assert torch.equal(images, IMAGES)
    assert labels.tolist() == [label for _, label in dataset] == sorted([*range(10)] * 2)
    assert torch.equal(dataset.read([5, 0, -1]), IMAGES[[5, 0, 19]])


def test_an_image_of_the_wrong_size_is_rejected_by_name(dataset):
    assert torch.equal(replace(dataset, image_size=(2, 3))[4][0], IMAGES[4])
    with pytest.raises(ValueError, match=r"\(3, 2\), got \(2, 3\) for 4.png"):
        replace(dataset, image_size=(3, 2))[4]


def test_an_image_with_a_nan_point_is_not_annotated(dataset):
    points = torch.zeros(20, 10, 2)
    points[7, 3, 1] = torch.nan
    assert not dataset.annotated.any()
    assert (~replace(dataset, faces=FaceAnnotations(points)).annotated).nonzero().tolist() == [[7]]


def test_a_training_set_excludes_the_test_fold_and_the_development_labels(dataset):
    training = dataset.get_training_set([1])
    assert training.labels.tolist() == [-1] * 8 + [4, 4, 5, 5] + [-1] * 4 + [8, 8, 9, 9]
    assert (len(training.pairs), training.last_fold_size) == (8, 4)
    indices, pairs = training.reindex()
    assert indices.tolist() == [8, 9, 10, 11, 16, 17, 18, 19]
    assert torch.equal(indices[pairs.photos], Pairs.join(dataset.folds[::2]).photos)
    assert torch.equal(training._replace(pairs=None).reindex()[0], indices)


def test_a_label_that_is_also_in_the_test_fold_is_excluded(dataset):
    dataset.folds[1].photos[0, 0] = 8
    assert dataset.get_training_set([1]).labels[8:12].tolist() == [-1, -1, 5, 5]
