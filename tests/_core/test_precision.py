import torch
from pair_tasks import build_metric_task

import grabtorch
from grabtorch._core.precision import use_full_precision
from grabtorch.models.svm import compute_squared_distances

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def test_fits_ignore_autocast_and_reduced_matmul_precision():
    def fit_heads():
        descriptor, head, inputs, pairs = build_metric_task(DEVICE)
        grabtorch.fit_metric(descriptor, head, inputs, pairs)
        return head.state_dict(), compute_squared_distances(inputs["histograms"].to(DEVICE), pairs)

    expected = fit_heads()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(DEVICE.type):
            actual = fit_heads()
        with use_full_precision():
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
