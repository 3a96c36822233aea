import pytest
import torch

from grabtorch import grab_histograms, warp_affine


def test_a_large_output_is_reused_only_after_its_last_view_is_freed():
    first, second = torch.randint(0, 256, (2, 40, 16, 16), dtype=torch.uint8)
    views = [grab_histograms(first, [3])[5], grab_histograms(first, [3]).numpy()[5]]
    addresses = {grab_histograms(second, [3]).data_ptr() for _ in range(9)}
    assert len(addresses) <= 4
    for view in views:
        assert torch.equal(torch.as_tensor(view), grab_histograms(first[5], [3]))


@pytest.mark.parametrize("batch_size", [1, 40])
def test_inputs_and_results_can_be_resized(batch_size):
    images = torch.randint(0, 256, (batch_size, 16, 16), dtype=torch.uint8)
    grab_histograms(images, [3]).numpy()  # its storage is no longer resizable
    matrices = torch.eye(2, 3).repeat(batch_size, 1, 1)
    results = [grab_histograms(images, [3]), warp_affine(images, matrices, (256, 256))]
    for tensor in (*results, images, matrices):
        expected = tensor.clone()
        assert torch.equal(tensor.resize_(2, *tensor.shape)[0], expected)


def test_a_storage_without_a_tensor_is_not_reused():
    images = torch.randint(0, 256, (41, 16, 16), dtype=torch.uint8)
    storage = grab_histograms(images, [3]).untyped_storage()
    assert grab_histograms(images, [3]).data_ptr() != storage.data_ptr()
