import pytest
import torch
from PIL import Image

from grabtorch import RenderedFaces
from grabtorch.data.fingerprints import compute_fingerprints, find_copies
from grabtorch.io.images import find_images


def test_converted_copies_match_and_other_images_of_the_same_people_do_not(tmp_path):
    images = [image for image, _, _ in RenderedFaces(4, 4, yaw=3, pitch=3, roll=3, light=10)]
    references = compute_fingerprints(images[::2])
    assert find_copies(compute_fingerprints(images), references).tolist() == [True, False] * 8
    Image.fromarray(images[0].numpy()).convert("RGB").save(tmp_path / "a.jpg", quality=90)
    Image.fromarray(images[2].numpy()).resize((120, 130)).save(tmp_path / "b.png")
    copies = [*tmp_path.iterdir(), images[4] / 255, (images[6].int() * 16).to(torch.uint16)]
    assert find_copies(compute_fingerprints(copies), references).all()


def test_blank_images_and_ramps_match_nothing():
    images = [torch.zeros(30, 40), torch.full((30, 40), 0.7), torch.arange(40.0).expand(30, 40)]
    fingerprints = compute_fingerprints(images)
    assert not find_copies(fingerprints, fingerprints).any()


@pytest.mark.parametrize("name", ["orl", "yale-b"])
def test_distinct_studio_images_do_not_match(real_data, name):
    directory, names = find_images(real_data / name)
    rows = compute_fingerprints([directory / x for x in names])
    assert not any(find_copies(rows[i, None], rows[:i]) for i in range(len(rows)))
