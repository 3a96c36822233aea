"""Selects the back end that a test runs on, and runs code in a new interpreter."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

from grabtorch import kernels

with_kernels = pytest.mark.parametrize("device", ["numba", "triton"], indirect=True)
with_triton = pytest.mark.parametrize("device", ["triton"], indirect=True)


def use_definitions():
    """Returns a context manager in which every operator runs its tensor-op definition."""
    return mock.patch.multiple(kernels, load_backend=lambda _: None, has_kernels=lambda _: False)


def skip_if_interpreted(condition):
    """Skips a slow variant in Triton's interpreter. Numba and a real GPU still run it."""
    backend = kernels.load_backend("cpu")
    is_triton = backend is not None and backend.__name__.endswith("cuda")
    if condition and is_triton and not torch.cuda.is_available():
        pytest.skip("too slow in Triton's interpreter")


def run_python(code):
    """Returns the output of `code` in a new process, in which Triton compiles its kernels."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
