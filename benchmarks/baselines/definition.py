"""grabtorch's own tensor-op definitions, with the kernels disabled."""

from unittest import mock

from cases.base import Case
from harness import Call
from torch import Tensor

from grabtorch import kernels


def _assert_close(actual: list[Tensor], expected: list[Tensor], tolerance: float) -> None:
    for index, (tensor, reference) in enumerate(zip(actual, expected, strict=True)):
        error = (tensor.double() - reference.double()).abs().mean()
        limit = tolerance * reference.double().abs().mean() + 1e-6
        assert error <= limit, (
            f"mean error of result {index} must be <= {limit:.2g}, got {error:.2g}"
        )


def check_case(case: Case) -> None:
    """Compares the last image's output and gradient with the definition's, for that image alone."""
    if case.tolerance is None:
        return
    case = case._replace(parameters=())  # their gradients are sums over the batch
    actual = [x[-1:] for x in case.run()]
    with mock.patch.multiple(kernels, load_backend=lambda _: None, has_kernels=lambda _: False):
        expected = case._replace(inputs=tuple(x[-1:] for x in case.inputs)).run()
    _assert_close(actual, expected, case.tolerance)


def build_tensor_ops(case: Case) -> Call:
    """Runs a geometry case in tensor ops, except for the rasterizer's depth test."""

    def run_tensor_ops() -> list[Tensor]:
        with mock.patch.multiple(kernels, has_kernels=lambda _: False):
            return case.run()

    _assert_close(case.run(), run_tensor_ops(), 1e-3)
    return run_tensor_ops
