import numpy as np
import pytest
import torch
from PIL import Image
from scipy import linalg, ndimage

from grabtorch.descriptors import texture_statistics
from grabtorch.descriptors.texture import TextureDescriptor


def draw_streaks(angle, elongation=4):
    """Returns filtered noise, turned by `angle` degrees."""
    noise = np.random.default_rng(0).normal(size=(140, 140))
    field = ndimage.rotate(
        ndimage.gaussian_filter(noise, (1.2, 1.2 * elongation)), angle, reshape=False
    )
    return torch.from_numpy(0.5 + 0.1 * field[22:-22, 22:-22] / field[22:-22, 22:-22].std()).float()


def split_groups(descriptor, images):
    groups = descriptor.groups
    return dict(zip(groups, descriptor(images).split([*groups.values()], -1), strict=True))


def test_only_oriented_groups_depend_on_the_angle():
    images = torch.stack([draw_streaks(0), draw_streaks(33), draw_streaks(0, elongation=1)])
    groups = split_groups(TextureDescriptor(oriented=True, levels=3), images)
    for kind in ("GRAB", "joint codes", "moments", "oriented GRAB"):
        original, rotated, other = groups[f"{kind}, around level 1"]
        ratio = torch.dist(original, rotated) / torch.dist(original, other)
        assert ratio > 0.8 if "oriented" in kind else ratio < 0.5, kind


def test_gain_and_offset_change_only_the_exposure():
    image = draw_streaks(0)
    groups = split_groups(TextureDescriptor(levels=2), torch.stack([2 * image - 0.5, image + 0.2]))
    changed = {name for name, (first, second) in groups.items() if torch.dist(first, second) > 0.1}
    assert changed == {"brightness", "brightness histogram", "contrast"}


def test_colour_separates_images_of_equal_intensity():
    image = draw_streaks(0)[:32, :32]
    flat = torch.full_like(image, 0.5)
    images = torch.stack([torch.stack([image, flat, flat]), torch.stack([flat, image, flat])])
    groups = split_groups(TextureDescriptor(colour=True, levels=1), images)
    changed = {name.split(",")[0] for name, x in groups.items() if torch.dist(*x) > 0.05}
    assert changed == {"colour codes", "colour moments", "colour histogram"}


def test_a_list_may_mix_sizes_and_types():
    descriptor = TextureDescriptor(colour=True, levels=2)
    images = [torch.randint(256, (3, side, 20), dtype=torch.uint8) for side in (16, 1, 16)]
    expected = torch.stack([descriptor(image) for image in images])
    actual = descriptor(
        [images[0], images[1] / 255, Image.fromarray(images[2].permute(1, 2, 0).numpy())]
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert descriptor(torch.zeros(3, 9, 9)).isfinite().all()
    assert descriptor(torch.zeros(0, 3, 9, 9)).shape == (0, descriptor.length)
    with pytest.raises(ValueError, match=r"image 1: with colour=True, images must have shape"):
        descriptor([images[0], images[0][0]])


def test_moments_hold_the_matrix_root_of_the_covariance():
    maps = torch.randn(1, 4, 12, 12).cumsum(1)
    values = (maps.sign() * maps.abs().sqrt()).flatten(2)[0].numpy()
    expected = linalg.sqrtm(np.cov(values, bias=True))[np.triu_indices(4)]
    np.testing.assert_allclose(
        texture_statistics._compute_moments(maps)[0, 4:], expected, atol=1e-4
    )
