"""An export takes seconds for each scale, so each model here combines several options."""

import io

import pytest
import torch
from backends import use_definitions
from oracles import create_tied_images
from torch import nn

import grabtorch as g
from grabtorch._core.export_hook import find_onnx_definition

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def assert_export_matches(model, images):
    """Exports with a batch of 2, and runs batches of other sizes."""
    dynamic_shapes = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(
        model.eval(), (images[:2],), dynamic_shapes=dynamic_shapes, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for batch in (images, images[:1]):
        (actual,) = session.run(None, {session.get_inputs()[0].name: batch.numpy()})
        with torch.no_grad(), use_definitions():  # other tests compare those with the kernels
            torch.testing.assert_close(torch.from_numpy(actual), model(batch), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_hard_descriptor_keeps_exact_ties():
    grab = g.GRAB([4.5], grid=(2, 3), patterns="uniform", norm="sqrt", lighting="dxx")
    descriptor = g.Descriptor(grab, g.ScaleWeights(1, 6), mirror=True)
    assert_export_matches(descriptor, create_tied_images(3, 11, 10))


def test_learned_soft_layer_in_a_network():
    grab = g.GRAB(
        [4.5],
        grid=(5, 5),
        blur=1,
        neighbourhood="circle",
        temperature=0.01,
        patterns="rotation-invariant",
        norm="sqrt",
        learn=["scales", "threshold", "temperature"],
    )
    grab.learned["scales"].data += 0.7
    assert_export_matches(nn.Sequential(nn.Conv2d(1, 2, 3), grab), torch.rand(3, 1, 12, 12))


def test_bits_and_boxes():
    def compute_features(images):
        bits = g.grab_bits(images, [3], blur=1)
        counts = g.pool_codes(images, regions=[[0, 0, 3, 4], [2, 1, 9, 9]], norm="counts")
        return torch.cat([bits.flatten(1), counts.flatten(1)], 1)

    assert_export_matches(Function(compute_features), create_tied_images(3, 6, 7))


def test_unsupported_exports_name_their_cause():
    images, model = torch.rand(2, 9, 9), nn.Sequential(g.GRAB([3]))
    with use_definitions(), pytest.raises(NotImplementedError, match="dynamo=True"):
        torch.onnx.export(model, (images,), io.BytesIO(), dynamo=False)
    with pytest.raises(NotImplementedError, match="rasterize_mesh has no ONNX form"):
        find_onnx_definition("rasterize_mesh")
