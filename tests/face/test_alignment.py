import numpy as np
import pytest
import torch
from skimage.transform import SimilarityTransform, warp

from grabtorch import (
    RenderedFaces,
    align_faces,
    align_landmarks,
    eye_centres,
    mean_shape,
    normalize_pose,
    similarity_from_eyes,
    transform_points,
)

EYES = torch.tensor([[[20.0, 30], [41, 22]], [[50, 10], [30, 44]]], dtype=torch.float64)
TARGET = [[8.0, 12], [24, 11]]


def test_crops_and_points_match_scikit_image():
    images, points = torch.rand(2, 50, 60, dtype=torch.float64), 50 * torch.rand(2, 7, 2).double()
    crops, matrices = align_faces(images, EYES, size=(36, 32), target=TARGET)
    for i in (0, 1):
        reference = SimilarityTransform.from_estimate(EYES[i].numpy(), np.array(TARGET))
        crop = warp(
            images[i].numpy(), reference.inverse, output_shape=(36, 32), mode="edge", order=1
        )
        np.testing.assert_allclose(crops[i], crop, atol=1e-9)
        np.testing.assert_allclose(
            transform_points(matrices, points)[i], reference(points[i].numpy())
        )


def test_mean_eyes_give_the_central_crop():
    image = torch.randint(0, 256, (1, 3, 250, 250), dtype=torch.uint8)
    crop, _ = align_faces(image, torch.tensor([[[102.8, 113.3], [144.3, 112.5]]]))
    assert torch.equal(crop, image[..., 50:200, 60:190])


def test_gradcheck_with_respect_to_the_eyes():
    images = torch.rand(2, 50, 60, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda eyes: align_faces(images, eyes, size=(4, 4), target=TARGET)[0],
        (EYES + 0.123).requires_grad_(),
    )


@pytest.mark.parametrize(
    ("eyes", "message"),
    [([[1.0, 2], [1, 2]], r"eyes coincide, at index \[1\]"), ([[1, torch.nan], [3, 4]], "NaN")],
)
def test_invalid_eyes_raise(eyes, message):
    with pytest.raises(ValueError, match=message):
        similarity_from_eyes(torch.tensor([TARGET, eyes]), torch.tensor(TARGET))


def test_coincident_target_eyes_raise():
    with pytest.raises(ValueError, match="target eyes coincide"):
        align_faces(torch.rand(2, 4, 4), EYES, target=[(1, 1), (1, 1)])


def test_normalize_pose_maps_the_landmarks_to_the_mean_shape():
    faces = RenderedFaces(people=2, photos_each=2, yaw=20, pitch=10)
    shapes = torch.stack([faces.render(i // 2, faces.view(i), i, dense=True)[1] for i in range(4)])
    coordinates = torch.stack(torch.meshgrid(*[torch.arange(176.0)] * 2, indexing="xy"))
    warped, mean = normalize_pose(coordinates.expand(4, -1, -1, -1), shapes)
    x, y = mean[:10].round().long().T
    assert (warped[:, :, y, x].mT - shapes[:, :10]).abs().max() < 1.5
    assert (warped.sum(1) > 0).all()  # the mesh covers the whole crop
    assert eye_centres(mean)[0].tolist() == pytest.approx([42.8, 63.3])


def test_align_landmarks_inverts_the_least_squares_similarity():
    landmarks = 20 * mean_shape().double() + 25 + torch.randn(68, 2)
    _, actual = align_landmarks(torch.rand(1, 50, 60), landmarks[None], target=[(8, 12), (24, 12)])
    template = 16 * mean_shape().double() + torch.tensor([16, 12])
    expected = SimilarityTransform.from_estimate(template.numpy(), landmarks.numpy()).inverse
    np.testing.assert_allclose(actual[0], expected.params[:2], atol=1e-5)
