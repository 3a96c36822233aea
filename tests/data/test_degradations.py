import pytest
import torch

from grabtorch.data.degradations import DEGRADATIONS, degrade_image, sample_kinds


@pytest.mark.parametrize("kind", DEGRADATIONS)
@pytest.mark.parametrize("shape", [(60, 50), (3, 2)])
def test_a_degradation_depends_only_on_the_seed_and_keeps_the_layout(kind, shape):
    image = torch.randint(256, shape, dtype=torch.uint8)
    results = torch.stack([degrade_image(image, [kind], seed) for seed in (0, *range(8))])
    assert (results.dtype, results.shape[1:]) == (torch.uint8, shape)
    assert torch.equal(results[0], results[1])
    assert min(shape) < 8 or len(results.unique(dim=0)) > 3


def test_images_share_an_occlusion_but_not_their_noise():
    images = torch.zeros(60, 50, dtype=torch.uint8), torch.full((60, 50), 255, dtype=torch.uint8)
    dark, light = (degrade_image(x, ["occlusion"], 1) for x in images)
    assert 0 < (dark == light).sum() == ((dark != 0) | (light != 255)).sum()
    noises = [degrade_image(images[0] + x, ["noise"], 1).flatten().float() for x in (100, 120)]
    assert torch.stack(noises).corrcoef()[0, 1].abs() < 0.1


def test_consecutive_seeds_cover_every_kind():
    assert {sample_kinds(seed)[0] for seed in range(7, 17)} == set(DEGRADATIONS)
