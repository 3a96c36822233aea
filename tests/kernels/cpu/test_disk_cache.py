"""Numba's disk cache after the package is upgraded in place."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from grabtorch import kernels

# The fixture's package is importable on its own, so the subprocess does not load torch.
KERNEL_SOURCE = """
from intrinsics import kernel
from {module} import Pair, compute_value

@kernel
def get_value(pair):
    return compute_value(pair)

print(get_value(Pair(7, 2)), sum(get_value.stats.cache_hits.values()))
"""
CALLEE_SOURCE = """
from collections import namedtuple
from intrinsics import subroutine

Pair = namedtuple("Pair", "first second")

@subroutine
def compute_value(pair):
    return pair.first {operator} pair.second
"""


@pytest.fixture
def install_and_run(tmp_path):
    """Returns a function that replaces a kernel's callee, and returns (result, cache hits)."""
    directory = tmp_path / "cpu"
    directory.mkdir()
    shutil.copy(Path(kernels.__file__).parent / "cpu" / "intrinsics.py", directory)
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        **dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home")),
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def run_version(module, operator):
        for path in directory.glob("callee_*.py"):
            path.unlink()
        (directory / f"{module}.py").write_text(CALLEE_SOURCE.format(operator=operator))
        (directory / "main.py").write_text(KERNEL_SOURCE.format(module=module))
        command = [sys.executable, "-c", "import main"]
        output = subprocess.check_output(command, cwd=directory, env=environment)
        return tuple(map(int, output.split()))

    return run_version


@pytest.mark.slow
def test_cache_is_reused_until_any_kernel_source_changes(install_and_run):
    assert install_and_run("callee_old", "+") == (9, 0)
    assert install_and_run("callee_old", "+") == (9, 1)
    assert install_and_run("callee_old", "-") == (5, 0)  # the kernel's own file is unchanged
    assert install_and_run("callee_new", "*") == (14, 0)  # the old index names a missing module


def test_kernels_run_with_no_writable_cache_directory(install_and_run, tmp_path):
    # A file in the path stops root too, which permissions would not.
    for path in ("cache", "home", "cpu/__pycache__"):
        (tmp_path / path).touch()
    assert install_and_run("callee_old", "+") == (9, 0)


@pytest.mark.slow
def test_a_truncated_cache_file_is_ignored(install_and_run, tmp_path):
    install_and_run("callee_old", "+")
    (index,) = (tmp_path / "cache").rglob("*.nbi")
    index.write_bytes(b"")
    assert install_and_run("callee_old", "+") == (9, 0)
