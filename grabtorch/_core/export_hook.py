"""Loads what `torch.export.load` and the ONNX exporter need, without importing torch earlier."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

# torch imports this package only when it saves or loads an exported program.
_ARCHIVE_PACKAGE = "torch.export.pt2_archive"
_OP_MODULES = (
    *(f"features.{name}" for name in ("bits", "functional", "local_binary_pattern")),
    *(f"geometry.ops.{name}" for name in ("pose", "raster", "transforms", "warp")),
)


def find_onnx_definition(op_name: str) -> Callable[..., Any]:
    """Returns the tensor-op function that replaces an op in an ONNX graph."""
    definitions = importlib.import_module("grabtorch.features.ops.onnx").DEFINITIONS
    if op_name not in definitions:
        raise NotImplementedError(
            f"grabtorch's {op_name} has no ONNX form: export the model from aligned images on"
        )
    return definitions[op_name]


def _register_ops() -> None:
    for name in _OP_MODULES:
        importlib.import_module(f"grabtorch.{name}")


class _ImportObserver:
    """An entry of `sys.meta_path` that finds no module, so imports proceed as usual."""

    def find_spec(self, name: str, *_args: object, **_options: object) -> None:
        if name == _ARCHIVE_PACKAGE:
            _register_ops()


def install_export_hook() -> None:
    if _ARCHIVE_PACKAGE in sys.modules:
        _register_ops()
    else:
        sys.meta_path.insert(0, _ImportObserver())
