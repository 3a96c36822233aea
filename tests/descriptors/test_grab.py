import pytest
import torch

from grabtorch import GRAB, Descriptor, LandmarkRegions, RenderedFaces
from grabtorch.face.points import FLIP_INDICES


@pytest.mark.parametrize("options", [{}, {"patterns": "uniform"}, {"bit_order": "lbp"}])
@pytest.mark.parametrize("columns", [3, 4])
def test_mirror_averages_the_histograms_of_the_image_and_its_reflection(options, columns):
    grab, images = GRAB([3, (5, 7)], grid=(2, columns), **options), torch.rand(2, 10, 12)
    expected = ((grab(images) + grab(images.flip(-1))) / 2).unflatten(2, (2, columns))
    descriptor = Descriptor(grab, mirror=True)
    torch.testing.assert_close(descriptor(images), expected[:, :, :, :2].flatten(2, 3))
    assert descriptor.length == descriptor(images)[0].numel()


def test_mirrored_landmark_regions_are_invariant_to_reflection():
    regions = LandmarkRegions(["pupil", "nose_tip", "mouth"], cells=2, side=5)
    descriptor = Descriptor(GRAB([3], grid=regions.grid), mirror=True, regions=regions)
    faces = RenderedFaces(yaw=15)
    rendered = [faces.render(0, faces.view(index), index, dense=True) for index in range(2)]
    images, points = map(torch.stack, zip(*rendered, strict=True))
    flipped = points[:, FLIP_INDICES] * torch.tensor([-1, 1]) + torch.tensor([175, 0])
    torch.testing.assert_close(
        descriptor(images, None, points), descriptor(images.flip(2), None, flipped)
    )
