import numpy as np
import pytest
import torch
from PIL import Image

import grabtorch
from grabtorch.detection import yunet


def test_error_names_a_missing_or_invalid_model_file(tmp_path, monkeypatch):
    (tmp_path / "wrong.onnx").write_text("text")
    with pytest.raises(ValueError, match=r"wrong\.onnx is not YuNet"):
        grabtorch.FaceDetector(tmp_path / "wrong.onnx")
    monkeypatch.delenv("GRABTORCH_DATA", raising=False)
    monkeypatch.setattr(yunet, "download_file", lambda remote, root: root / remote.sha256)
    with pytest.raises(FileNotFoundError, match=yunet.YUNET.sha256):
        grabtorch.FaceDetector()


def build_scene(size, central_side, central_gain=1.0):
    """Returns an image of `(W, H)` `size` with a face in its centre and one in a corner."""
    face, scene = (
        Image.fromarray(grabtorch.RenderedFaces(2)[0][0].numpy()),
        Image.new("L", size, 128),
    )
    scene.paste(face.resize((min(size) // 3,) * 2))
    central_face = face.resize((central_side,) * 2).point(lambda x: round(central_gain * x))
    scene.paste(central_face, tuple((side - central_side) // 2 for side in size))
    return torch.from_numpy(np.array(scene))


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize(
    ("size", "side", "gain"),
    [((4000, 3000), 150, 1), ((1500, 4000), 80, 1), ((8000, 900), 100, 1), ((900, 900), 200, 0.05)],
)
def test_small_or_dim_central_face_is_detected_beside_a_large_one(size, side, gain):
    scene = build_scene(size, side, gain)
    detections = grabtorch.FaceDetector()(scene)
    central, largest = (
        detections.points[detections.select_face(rule, scene.shape), 2]
        for rule in ("central", "largest")
    )
    assert (central - torch.tensor(size) / 2).norm() < side / 4
    assert largest.max() < min(size) // 3


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize("shape", [(1, 1), (2, 5000), (400, 500)])
def test_constant_and_noise_images_have_no_face(shape):
    for image in (torch.zeros(shape), 0.01 * torch.rand(shape)):
        assert not len(grabtorch.FaceDetector()(image).scores)
