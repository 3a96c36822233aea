import torch

from grabtorch import FACE_POINTS
from grabtorch.face.points import scatter_to_landmarks
from grabtorch.landmarks.training.augmentation import Examples
from grabtorch.landmarks.training.pseudo_labels import generate_pseudo_labels


def test_pseudo_labels_follow_the_convention_of_the_sparse_set(rendered, monkeypatch):
    monkeypatch.setattr("grabtorch.landmarks.regression._CELL_FEATURE_COUNT", 2)
    lip, expected = FACE_POINTS.index("lower_lip"), rendered.shapes[56:].clone()
    expected[:, lip, 1] += 4  # the sparse set annotates the lower lip 4 pixels lower
    dense = Examples(rendered.images[:56], rendered.shapes[:56])
    sparse = Examples(rendered.images[56:], scatter_to_landmarks(expected[:, :10], FACE_POINTS))
    generator = torch.Generator().manual_seed(0)
    shifted, completed = generate_pseudo_labels(dense, sparse, generator, print)
    assert torch.equal(completed.shapes[:, :10], expected[:, :10])
    assert (completed.shapes - expected)[:, 10:].norm(dim=-1).mean() < 2.5
    offsets = (shifted.shapes - dense.shapes).mean(0)
    torch.testing.assert_close(offsets[lip], torch.tensor([0.0, 4]), atol=1, rtol=0)
    assert offsets[10:].abs().max() < 1e-3
