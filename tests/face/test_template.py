from unittest import mock

import pytest
import torch

import grabtorch

# Triton's interpreter also computes the lanes that a mask discards.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

SIZE = (7, 18)
TARGET_EYES = [(6, 3), (12, 3)]
CROP = {"size": SIZE, "target": TARGET_EYES}


def test_cached_template_works_in_inference_mode_autograd_and_compiled_code():
    images, landmarks = torch.rand(2, 12, 12), 4 * grabtorch.mean_shape() + 5 + torch.rand(2, 1, 2)

    def normalize_pose(landmarks):
        return grabtorch.normalize_pose(images, landmarks, size=(8, 13), target=TARGET_EYES)

    with torch.inference_mode():
        expected, mean = normalize_pose(landmarks)
        expected_mean = mean.clone()
        mean.zero_()
    with mock.patch("scipy.spatial.Delaunay", side_effect=AssertionError):
        actual = normalize_pose(landmarks.requires_grad_())
    torch.testing.assert_close(actual, (expected, expected_mean))
    assert torch.autograd.grad(actual[0].sum(), landmarks)[0].any()
    compiled = torch.compile(normalize_pose, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(landmarks.detach()), (expected, expected_mean))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["align_landmarks", "normalize_pose"])
def test_forward_and_backward_replay_in_a_cuda_graph(name):
    images = torch.rand(2, 12, 12, device="cuda", requires_grad=True)
    landmarks = (4 * grabtorch.mean_shape() + 5).repeat(2, 1, 1).cuda().requires_grad_()

    def run_step():
        crops, _ = getattr(grabtorch, name)(images, landmarks, **CROP)
        return crops.detach(), *torch.autograd.grad(crops.square().sum(), [images, landmarks])

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run_step()
    with torch.cuda.graph(graph, stream=stream):
        actual = run_step()
    landmarks.detach().add_(torch.rand_like(landmarks))
    graph.replay()
    torch.testing.assert_close(actual, run_step(), rtol=1e-4, atol=1e-4)
