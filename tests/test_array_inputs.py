"""Every public callable gives the result of tensors for the other forms of the same values."""

import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

import grabtorch as g

_generator = torch.Generator().manual_seed(0)
IMAGES = torch.randint(0, 256, (2, 40, 36), dtype=torch.uint8, generator=_generator)
# Integer coordinates, so that every dtype holds them.
LANDMARKS = (g.mean_shape() * torch.tensor([12.0, 14]).view(2, 1, 1) + 16).round()
EYES = LANDMARKS[:, [0, 3]]
VERTICES = torch.tensor([[[0.0, 0, 0], [9, 0, -1], [0, 9, -2], [9, 9, 0]]])
TRIANGLES = torch.tensor([[0, 1, 2], [1, 2, 3]])
MATRICES = torch.tensor([[2.0, 1, 0], [0, 2, 1]]).repeat(2, 1, 1)
BOXES, WEIGHTS = torch.tensor([[2, 3, 20, 30]]), torch.tensor([1.0, 2, 3, 4])
HISTOGRAMS, CUES = IMAGES[:, :4, :6].float()[:, None], IMAGES[:, 4:8, :6].float()


def create_descriptor():
    piecewise = g.PiecewiseScales((40, 36)).fit(LANDMARKS)
    weights = g.ScaleWeights(1, 4, num_cues=6)
    grab = g.GRAB([7], grid=(2, 2))
    return g.Descriptor(grab, weights, mirror=True, density="boost", piecewise=piecewise)


def create_head(head_type):
    head = head_type(24, 3)
    head.projection.normal_()
    return head


# Each case has a function that builds the callable, and the callable's tensor arguments.
MODULES = {
    "GRAB": (lambda: g.GRAB([3], threshold=0.01, mask=np.ones((40, 36))), IMAGES),
    "Descriptor": (create_descriptor, IMAGES, CUES, LANDMARKS),
    "ScaleWeights": (lambda: g.ScaleWeights(1, 4, 6), HISTOGRAMS, CUES),
    "LandmarkRegions": (lambda: g.LandmarkRegions(["pupil"]), LANDMARKS),
    "PiecewiseScales": (lambda: g.PiecewiseScales((40, 36)).fit(LANDMARKS.numpy()), LANDMARKS),
    "MeshCues": (lambda: g.MeshCues((40, 36), (2, 2)), LANDMARKS),
    "Landmarker": (g.load_landmarker, IMAGES, LANDMARKS),
    "MetricHead": (lambda: create_head(g.MetricHead), HISTOGRAMS, CUES),
    "BayesHead": (lambda: create_head(g.BayesHead), HISTOGRAMS, CUES),
}
FUNCTIONS = {
    "grab_codes": (lambda x, y: g.grab_codes(x, scale_map=y), IMAGES, IMAGES[0] % 4 * 2 + 3),
    "grab_histograms": (
        lambda x, y, z: g.grab_histograms(x, [3], temperature=0.1, mask=y, regions=z),
        *(IMAGES, IMAGES[0], BOXES),
    ),
    "pool_codes": (lambda x, y: g.pool_codes(x, mask=y), IMAGES, IMAGES),
    "self_quotient": (g.self_quotient, IMAGES),
    "second_derivative": (g.second_derivative, IMAGES),
    "soft_histogram": (lambda x, y: g.soft_histogram(x, 2, (0, 4), weights=y), WEIGHTS, WEIGHTS),
    "apply_density": (lambda x, y: g.apply_density(x, y, "append"), HISTOGRAMS, WEIGHTS),
    "align_faces": (g.align_faces, IMAGES, EYES),
    "align_landmarks": (g.align_landmarks, IMAGES, LANDMARKS),
    "normalize_pose": (g.normalize_pose, IMAGES, LANDMARKS),
    "similarity_from_eyes": (g.similarity_from_eyes, EYES[0], EYES[1]),
    "eye_centres": (g.eye_centres, LANDMARKS),
    "nose_centre": (g.nose_centre, LANDMARKS),
    "estimate_roll": (g.estimate_roll, EYES),
    "estimate_yaw": (g.estimate_yaw, EYES, LANDMARKS[:, 4]),
    "fit_to_eyes": (g.fit_to_eyes, LANDMARKS[0], EYES[0], EYES[1]),
    "boxes_around": (lambda x: g.boxes_around(x, 2, 4), EYES),
    "mesh_density": (lambda x, y: g.mesh_density(x, (10, 10), weights=y), VERTICES, WEIGHTS),
    "visible_points": (lambda *x: g.visible_points(*x, (9, 9)), VERTICES, VERTICES, TRIANGLES),
    "fit_pose": (g.fit_pose, LANDMARKS[0, 2:6], VERTICES[0], WEIGHTS),
    "rasterize": (lambda *x: g.rasterize(*x, (9, 9)), VERTICES, TRIANGLES),
    "interpolate": (
        lambda *x: g.interpolate(*x, g.rasterize(VERTICES, TRIANGLES, (9, 9))),
        *(VERTICES, TRIANGLES),
    ),
    "shoot_grid": (g.shoot_grid, VERTICES[0], TRIANGLES),
    "euler_matrix": (g.euler_matrix, WEIGHTS[:3]),
    "project_points": (g.project_points, VERTICES, WEIGHTS[:3], WEIGHTS[1], WEIGHTS[:2]),
    "fit_similarity": (g.fit_similarity, LANDMARKS[0], LANDMARKS[1]),
    "transform_points": (g.transform_points, MATRICES, EYES),
    "warp_affine": (lambda *x: g.warp_affine(*x, (9, 9)), IMAGES, MATRICES),
    "warp_piecewise": (g.warp_piecewise, IMAGES, LANDMARKS[0, 2:6], VERTICES[..., :2], TRIANGLES),
}


def to_reversed_view(tensor):
    array = np.flip(np.flip(tensor.numpy()).copy()) if tensor.ndim else tensor.numpy().copy()
    array.flags.writeable = False
    return array


def to_pil_or_list(tensor):
    return [Image.fromarray(x.numpy()) for x in tensor] if tensor is IMAGES else tensor.tolist()


@pytest.mark.parametrize("convert", [to_reversed_view, to_pil_or_list, torch.Tensor.short])
@pytest.mark.parametrize("name", [*FUNCTIONS, *MODULES])
def test_other_forms_give_the_result_of_tensors(name, convert):
    function, *tensors = (FUNCTIONS | MODULES)[name]
    function = function() if name in MODULES else function
    actual, expected = function(*map(convert, tensors)), function(*tensors)
    torch.testing.assert_close(tree_leaves(actual), tree_leaves(expected), check_dtype=False)


@pytest.mark.parametrize("name", [*FUNCTIONS, *MODULES])
def test_one_float64_array_mixes_with_float32_tensors(name):
    function, *tensors = (FUNCTIONS | MODULES)[name]
    function = function() if name in MODULES else function
    expected = tree_leaves(function(*tensors))
    for index, tensor in enumerate(tensors):
        if tensor.is_floating_point():
            actual = function(*tensors[:index], tensor.double().numpy(), *tensors[index + 1 :])
            for result, reference in zip(tree_leaves(actual), expected, strict=True):
                tolerance = 1e-3 if result.is_floating_point() else 1  # a pixel's rounding
                torch.testing.assert_close(
                    result.float(), reference.float(), rtol=0, atol=tolerance
                )


@pytest.mark.parametrize("name", MODULES)
def test_modules_can_be_copied_and_cast_to_bfloat16(name):
    create_module, *tensors = MODULES[name]
    module = create_module()
    expected = tree_leaves(module(*tensors))
    duplicate = pickle.loads(pickle.dumps(copy.deepcopy(module)))
    torch.testing.assert_close(tree_leaves(duplicate(*tensors)), expected, rtol=0, atol=0)
    actual = tree_leaves(duplicate.bfloat16()(*tensors))
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.01, check_dtype=False)


@pytest.mark.parametrize("name", [k for k, case in FUNCTIONS.items() if case[1] is IMAGES])
def test_channels_last_images_raise(name):
    function, _, *tensors = FUNCTIONS[name]
    with pytest.raises(ValueError, match="channels-last"):
        function(np.zeros((2, 40, 36, 3), np.uint8), *tensors)


def test_a_warp_keeps_signed_values_and_their_dtype():
    images = torch.tensor([[[-1000, 3001]]], dtype=torch.int16)
    actual = g.warp_affine(images, [[[4, 0, 0], [0, 1, 0]]], (1, 5))
    assert (actual.dtype, actual[0, 0, [0, 1, 3, 4]].tolist()) == (
        torch.int16,
        [-1000, 0, 2001, 3001],
    )
