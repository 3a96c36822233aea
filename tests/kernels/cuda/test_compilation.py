from pathlib import Path

import pytest
from backends import run_python

import grabtorch


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "gfx942"])
def test_every_triton_kernel_compiles(architecture):
    pytest.importorskip("triton")
    script = Path(__file__).parents[2] / "helpers" / "compile_for_gpu.py"
    actual = run_python(
        f"import runpy, sys; sys.argv[1:] = [{architecture!r}]\n"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    ).split()
    paths = Path(grabtorch.__file__).parent.glob("kernels/cuda/*.py")
    source = "".join(path.read_text() for path in paths).split()
    expected = {word.split("(")[0] for word in source if "_kernel(" in word}
    assert set(actual) == expected | {architecture}
