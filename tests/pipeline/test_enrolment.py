import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from grabtorch import FaceFinder, Gallery, PoorImageError, Recognizer, RenderedFaces
from grabtorch.pipeline.config.schema import Method, Metric
from grabtorch.pipeline.model import Model

NAMES = [f"person{index}" for index in range(6)]


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer(finder=FaceFinder(detect="none"))


@pytest.fixture(scope="module")
def images():
    """(6, 2, H, W): an image to enrol and a probe for each person."""
    faces = RenderedFaces(6, 2, yaw=4, pitch=3, light=5, blur=0.3, noise=0.005, expression=0.2)
    return torch.stack([image for image, _, _ in faces]).unflatten(0, (6, 2))


@pytest.fixture(scope="module")
def probes(recognizer, images):
    return list(recognizer.embed_all(list(images[:, 1])))


@pytest.fixture
def directory(images, tmp_path):
    for name, image in zip(NAMES, images[:, 0], strict=True):
        Image.fromarray(image.numpy()).save(tmp_path / f"{name}.png")
    return tmp_path


def assert_equal_rankings(actual, expected):
    assert actual.person == expected.person
    assert dict(actual.candidates) == pytest.approx(dict(expected.candidates), abs=1e-3)


def test_arrays_and_additions_give_the_gallery_of_the_directory(
    recognizer, images, probes, directory
):
    expected = recognizer.enrol(directory)
    assert [expected.rank(probe).person for probe in probes] == NAMES
    gallery = Gallery(recognizer, {"person0": images[0, 0].numpy(), "other": images[1]})
    for name, image in zip(NAMES[1:], images[1:, 0], strict=True):
        gallery.add(name, [image])
    gallery.remove("other")
    assert (gallery.people, gallery.threshold) == (
        NAMES,
        pytest.approx(expected.threshold, abs=1e-3),
    )
    assert_equal_rankings(gallery.identify(images[2, 1]), expected.rank(probes[2]))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_small_gallery_gives_no_name_to_other_people(recognizer, images, probes, count):
    gallery = Gallery(recognizer, dict(zip(NAMES[:count], images[:, 0], strict=False)))
    assert [gallery.rank(x).person for x in probes] == NAMES[:count] + [None] * (6 - count)


def test_a_duplicate_is_named_and_leaves_other_results_unchanged(recognizer, probes, directory):
    clean = recognizer.enrol(directory)
    shutil.copy(directory / "person0.png", directory / "copy.png")
    gallery = recognizer.enrol(directory)
    assert ["copy.png" in x and "person0.png" in x for x in gallery.failures] == [True]
    assert gallery.threshold == pytest.approx(clean.threshold, abs=1e-3)
    assert [gallery.rank(probe).person for probe in probes] == [None, *NAMES[1:]]
    gallery.remove("copy")
    assert (gallery.failures, gallery.rank(probes[0]).person) == ([], "person0")


def test_a_failed_change_leaves_the_gallery_unchanged(recognizer, images):
    gallery = Gallery(recognizer, {"first": images[0, 0]})
    with pytest.raises(PoorImageError, match="'second'"):
        gallery.add("second", [images[1, 0], np.zeros((90, 90), np.uint8)])
    with pytest.raises(ValueError, match="three images or one in colour"):
        gallery.add("second", images[:3, 0])
    with pytest.raises(KeyError, match="'second' is not enrolled"):
        gallery.remove("second")
    assert gallery.people == ["first"]


def test_a_saved_gallery_keeps_its_results_and_needs_its_model(recognizer, probes, directory, cli):
    gallery = recognizer.enrol(directory, false_accept_rate=0.1)
    gallery.save("gallery.safetensors")
    loaded = Gallery.load("gallery.safetensors", recognizer)
    assert (loaded.threshold, loaded.rank(probes[1])) == (
        gallery.threshold,
        gallery.rank(probes[1]),
    )
    command = ("identify", "gallery.safetensors", "person4.png", "--detect", "none")
    assert cli(*command)[1].startswith("person4.png: person4\n")
    assert "nobody here" in cli(*command, "--false-accept-rate", 1e-30)[1]

    other = Model(Method("other", metric=Metric()))
    other.head = recognizer.model.head
    with pytest.raises(ValueError, match="built with another model"):
        Gallery.load("gallery.safetensors", Recognizer(other, recognizer.finder))
