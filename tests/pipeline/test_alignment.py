import pytest
import torch

from grabtorch.pipeline.alignment import Crop, align_images, check_alignable


def test_points_that_cannot_be_aligned_raise_before_they_reach_a_gpu():
    points, crop = torch.rand(3, 68, 2), Crop((8, 8), ((2, 2), (5, 2)), "pose")
    check_alignable(points, crop)
    points[1, 40] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        check_alignable(points, crop)
    with pytest.raises(ValueError, match="coincide"):
        check_alignable(torch.ones(3, 2, 2), crop._replace(by="eyes"))


def test_a_standardized_crop_has_a_fixed_mean_and_deviation_in_its_centre():
    images, crop = torch.rand(2, 40, 32), Crop(None, ((0, 0), (1, 0)), "none", standardize=True)
    centres = images[:, 10:30, 8:24].numpy()
    scores = (images.numpy() - centres.mean((1, 2), keepdims=True)) / centres.std(
        (1, 2), keepdims=True
    )
    for variant in (images, 0.02 * images + 0.7, (4095 * images).round().to(torch.uint16)):
        actual = align_images(variant, None, crop)[0]
        assert abs(actual.numpy() - (128 + 32 * scores)).max() < 0.55
    assert align_images(torch.ones(1, 8, 8), None, crop)[0].unique().tolist() == [128]
