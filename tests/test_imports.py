import pytest
from backends import run_python


@pytest.mark.slow
def test_the_layer_imports_no_large_dependency_and_runs_without_triton():
    loaded = run_python(
        "import sys; sys.modules['triton'] = None\n"
        "import torch, grabtorch\n"
        "layer = grabtorch.GRAB([3])\n"
        "assert 'numba' not in sys.modules\n"
        "layer(torch.zeros(9, 9, dtype=torch.uint8)); print(*sys.modules)"
    ).split()
    assert "numba" in loaded
    assert not {"sklearn", "matplotlib", "pytorch_lightning", "PIL", "torch._dynamo"} & set(loaded)
