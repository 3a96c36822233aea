"""Weight files: tensors and JSON, so loading one runs no code."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from grabtorch.io.atomic import write_atomically
from grabtorch.io.resources import find_file
from grabtorch.io.versions import FormatVersionError, check_format_version

Loaded = TypeVar("Loaded")

FORMAT_VERSION = 2
_SCALE_SUFFIX = ".steps"
_MIN_QUANTIZED_SIZE = 100_000


def save_weights(
    path: str | Path, state: dict[str, Tensor], metadata: dict[str, Any], *, compact: bool = False
) -> None:
    """With `compact`, large floating-point matrices are quantized to int8, with a scale per row."""
    stored = {}
    for name, tensor in state.items():
        stored[name] = tensor = tensor.cpu().contiguous()
        is_matrix = tensor.is_floating_point() and tensor.ndim == 2
        if compact and is_matrix and tensor.numel() > _MIN_QUANTIZED_SIZE:
            stored[name + _SCALE_SUFFIX] = scale = tensor.abs().amax(1, True).clamp_min(1e-30) / 127
            stored[name] = (tensor / scale).round().to(torch.int8)
    header = {"grabtorch": json.dumps({"format_version": FORMAT_VERSION, **metadata})}
    with write_atomically(Path(path)) as temporary:
        temporary.write_bytes(safetensors.torch.save(stored, header))


def load_weights(
    name: str | Path, kind: str, build: Callable[[dict[str, Any], dict[str, Tensor]], Loaded]
) -> Loaded:
    """Returns `build(metadata, state)` for the file `name`, or the shipped file of that name."""
    path = find_file(name, "checkpoints", ".safetensors")
    try:
        with safetensors.safe_open(path, "pt") as stored:
            metadata = json.loads((stored.metadata() or {})["grabtorch"])
        check_format_version(path, metadata["format_version"], FORMAT_VERSION)
        state = safetensors.torch.load_file(path)
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise ValueError("it has NaN or infinite values")
        for scale_key in [key for key in state if key.endswith(_SCALE_SUFFIX)]:
            key = scale_key.removesuffix(_SCALE_SUFFIX)
            state[key] = state[key].float().mul_(state.pop(scale_key))
        return build(metadata, state)
    except FormatVersionError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid grabtorch {kind}: {cause}") from error
