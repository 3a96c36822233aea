import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import grabtorch
from grabtorch import FaceFinder, RenderedFaces, View
from grabtorch.detection.base import Detections
from grabtorch.face.points import (
    FIVE_POINTS,
    compute_point_errors,
    get_landmark_indices,
    scatter_to_landmarks,
)
from grabtorch.landmarks.training.splits import split_lfw


def test_given_points_are_kept_and_crops_need_no_detector():
    image, expected = RenderedFaces().render(1, View(yaw=-15), dense=True)
    indices, finder = get_landmark_indices(FIVE_POINTS), FaceFinder(detector="absent.onnx")
    face = finder(image, scatter_to_landmarks(expected[indices], FIVE_POINTS))
    torch.testing.assert_close(face.landmarks[indices], expected[indices])
    for border in (0, 35):
        crop = image[border + 10 : 176 - border + 10, border : 176 - border]
        actual = FaceFinder("none")(crop).landmarks + torch.tensor([border, border + 10])
        assert compute_point_errors(actual, expected[:10]) < 0.09


def test_inputs_in_other_units_raise():
    (image, expected), finder = RenderedFaces().render(1, View(), dense=True), FaceFinder("none")
    for points in (expected / 176, expected * 10):
        with pytest.raises(ValueError, match="must be in pixels"):
            finder(image, points)
    with pytest.raises(ValueError, match="NaN or infinite pixel"):
        finder(image / 0)


def test_error_on_lfw_meets_the_targets(real_data):
    training_split, test_split = split_lfw(real_data / "lfw_home")
    assert (len(training_split.files), len(test_split.files)) == (1548, 7701)
    faces = FaceFinder().find_all(test_split.files[::40])
    errors = compute_point_errors(
        torch.stack([face.landmarks for face in faces]), test_split.shapes[::40, :10]
    )
    assert errors.mean() < 0.07
    assert (errors < 0.12).float().mean() >= 0.97


@pytest.mark.parametrize(("zoom", "canvas_size"), [(10, (2500, 2500)), (1, (3000, 2000))])
def test_real_faces_are_detected_at_any_size(real_data, zoom, canvas_size):
    file = real_data / "lfw_home/lfw/Aaron_Peirsol/Aaron_Peirsol_0001.jpg"
    large_image, finder = Image.new("L", canvas_size), FaceFinder()
    large_image.paste(Image.open(file).resize((250 * zoom, 250 * zoom)))
    actual = finder(torch.tensor(np.array(large_image))).landmarks
    assert compute_point_errors((actual + 0.5) / zoom - 0.5, finder(file).landmarks) < 0.04
    with pytest.raises(grabtorch.NoFaceError):
        finder(torch.full((500, 400), 0.5))


def test_custom_detector_is_used_with_the_selection_rule():
    faces = [RenderedFaces().render(person, View(), dense=True) for person in (0, 1)]
    image = torch.cat([face[0] for face in faces], 1)
    shapes = torch.stack([faces[0][1], faces[1][1] + torch.tensor([176, 0])])

    def detect_faces(_):
        boxes = torch.tensor([[30.0, 30, 120, 120], [216, 40, 100, 100]])
        points = shapes[:, get_landmark_indices(FIVE_POINTS)] + 3
        return Detections(boxes, points, torch.tensor([0.8, 0.9]))

    for rule, expected in zip(("largest", "surest"), shapes, strict=True):
        actual = FaceFinder(rule, detect_faces)(image).landmarks
        assert compute_point_errors(actual, expected[:10]) < 0.08


@pytest.mark.parametrize(("gain", "offset"), [(4, 0), (16, 0), (16, 60000)])
def test_low_contrast_gives_the_landmarks_of_the_full_range_image(real_data, gain, offset):
    image = grabtorch.read_image(real_data / "lfw_home/lfw/Aaron_Peirsol/Aaron_Peirsol_0001.jpg")
    narrow = (gain * image.int() + offset).masked_fill(torch.rand(250, 250) < 0.002, 65535)
    actual, expected = FaceFinder().find_all([narrow.to(torch.uint16), image])
    assert compute_point_errors(actual.landmarks, expected.landmarks[:10]) < 0.02


@pytest.mark.parametrize("zoom", [1, 3])
def test_eye_distance_is_in_pixels_of_the_original_image(zoom):
    points = 30 * zoom * grabtorch.mean_shape() + 100
    assert FaceFinder()(torch.rand(300, 300), points).eye_distance == pytest.approx(30 * zoom, 0.01)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_finder_can_be_copied(fake_detector, duplicate):
    finder, image = grabtorch.FaceFinder(), grabtorch.RenderedFaces(1)[0][0]
    expected = finder(image).landmarks
    assert torch.equal(duplicate(finder)(image.float().numpy()).landmarks, expected)
