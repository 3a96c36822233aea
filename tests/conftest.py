import os
import shutil
from pathlib import Path

import miniature_lfw
import pytest
import threadpoolctl
import torch

# With no GPU, Triton's interpreter runs the CUDA kernels. It must be chosen before they load.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)

from hypothesis import settings

from grabtorch import kernels
from grabtorch._core.validation import can_check_values

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def skip_repatching(monkeypatch):
    """Stops the interpreter from patching `triton.language` again at each nested grabtorch call.

    The launch has already done so, and the repeats take most of a test's time.
    """
    from triton.runtime.interpreter import InterpretedFunction

    def call(function, *args, original=InterpretedFunction.__call__, **keywords):
        if function.fn.__module__.startswith("grabtorch"):
            return function.rewrite()(*args, **keywords)
        return original(function, *args, **keywords)

    monkeypatch.setattr(InterpretedFunction, "__call__", call)


def select_backend(name, monkeypatch):
    """Routes the public functions to the back end `name`, and returns the device to use."""
    if name == "definition":
        monkeypatch.setattr(kernels, "load_backend", lambda _: None)
        monkeypatch.setattr(kernels, "has_kernels", lambda _: False)
    if name == "triton":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            return "cuda"
        skip_repatching(monkeypatch)
        interpreted = kernels.load_backend("cuda")
        monkeypatch.setattr(kernels, "load_backend", lambda _: interpreted)
    return "cpu"


@pytest.fixture(params=["numba", "definition", "triton"])
def device(request, monkeypatch):
    """Runs the test on each back end, and returns the device to use."""
    return select_backend(request.param, monkeypatch)


@pytest.fixture(params=["triton", "definition"])
def unchecked_device(request, monkeypatch):
    """A back end for devices on which values are not checked, and the device to test it on."""
    # Replacing the code also affects the modules that import the function by name.
    monkeypatch.setattr(can_check_values, "__code__", (lambda _: False).__code__)
    device = select_backend(request.param, monkeypatch)
    return "cuda" if torch.cuda.is_available() else device


@pytest.fixture
def threads():
    """Returns `torch.set_num_threads`, and restores the count after the test."""
    original_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("GRABTORCH_DATA")
    if not directory:
        pytest.skip("GRABTORCH_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def _original_lfw(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    miniature_lfw.write_miniature_lfw(directory)
    return directory


@pytest.fixture
def lfw(_original_lfw, tmp_path):
    """A miniature LFW that the test may change."""
    return shutil.copytree(_original_lfw, tmp_path / "lfw_home")


@pytest.fixture
def fake_detector(monkeypatch):
    """Replaces YuNet: returns the face position of rendered images, or none for a blank image."""
    from grabtorch.detection import yunet as detection

    def detect(image):
        count, side = int(image.float().std() > 0), image.shape[0] / 176
        points = side * torch.tensor([[68, 76], [108, 76], [88, 96], [71, 119], [105, 119.0]])
        return detection.Detections(torch.ones(count, 4), points[None][:count], torch.ones(count))

    monkeypatch.setattr(detection, "FaceDetector", lambda _: detect)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, and returns its exit status and its output."""
    from grabtorch.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        return status, "".join(capsys.readouterr())

    return run_command
