import torch
from torch import nn

from grabtorch import FaceFinder, load_landmarker, mean_shape
from grabtorch.face.points import compute_point_errors
from grabtorch.landmarks.landmarker import Landmarker
from grabtorch.landmarks.shape_model import ShapeModel


class TranslationFitter(nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.shape, self.offset = ShapeModel(mean_shape(), 0), torch.tensor(offset)

    def forward(self, images, shapes):
        return shapes + self.offset


def test_shipped_model_fits_rendered_faces_and_has_low_confidence_on_rotated_images(rendered):
    images, expected = rendered.images[:16], rendered.shapes[:16]
    landmarker = load_landmarker()
    fit, rotated_fit = landmarker(images, expected + 4), landmarker(images.mT.flip(1), expected)
    assert compute_point_errors(fit.landmarks, expected[:, :10]).mean() < 0.08
    assert rotated_fit.confidence.median() < 0.5 < fit.confidence.median()


def test_custom_fitters_give_the_landmarks_and_the_confidence():
    # The verifier moves 12 pixels, 0.24 of the eye distance: confidence = 1 / (1 + 2 ** 2).
    landmarker = Landmarker(TranslationFitter([3.0, -2]), TranslationFitter([0.0, 12]))
    initial = 50 * mean_shape()[None] + 100
    actual = landmarker(torch.zeros(1, 250, 250), initial)
    torch.testing.assert_close(actual.landmarks, initial + torch.tensor([3, -2]))
    torch.testing.assert_close(actual.confidence, torch.tensor([0.2]))


def test_face_finder_accepts_a_landmarker():
    image, identity = torch.zeros(100, 100), TranslationFitter([0.0, 0])
    initial, moved = (
        FaceFinder("none", landmarker=Landmarker(fitter, identity))(image).landmarks
        for fitter in (identity, TranslationFitter([3.0, -2]))
    )
    # Without a detector the landmarker runs twice.
    torch.testing.assert_close(moved, initial + torch.tensor([6, -4]))
