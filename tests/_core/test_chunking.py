import torch

import grabtorch


def test_chunked_batches_give_identical_results(monkeypatch):
    images = torch.rand(7, 20, 20)
    shapes = 5 * grabtorch.mean_shape() + 8 + torch.rand(7, 68, 2) / 4
    scales = grabtorch.PiecewiseScales((20, 20), overlap=True).fit(shapes)

    def compute_results():
        return (
            grabtorch.self_quotient(images),
            grabtorch.soft_histogram(images, 4, weights=images[0]),
            grabtorch.normalize_pose(images, shapes, size=(20, 20), target=[(6, 8), (13, 8)]),
            grabtorch.warp_piecewise(images, shapes, shapes.flip(0), torch.tensor([[0, 3, 9]])),
            scales(shapes),
        )

    expected = compute_results()
    monkeypatch.setattr("grabtorch._core.batching._CHUNK_PIXEL_COUNT", 800)
    torch.testing.assert_close(compute_results(), expected, rtol=0, atol=0)
