"""The entry that makes a Lightning checkpoint of a `ScaleLearner` a complete model."""

from collections.abc import Collection
from pathlib import Path
from typing import IO

import fsspec
import torch
from torch import nn

from grabtorch.io.versions import check_format_version
from grabtorch.training.description import build_module

STATE_KEY, FORMAT_VERSION = "scale_learner", 1


def build_stored_modules(
    source: str | Path | IO[bytes], names: Collection[str], weights_only: bool
) -> dict[str, nn.Module]:
    """Returns the modules `names` that a checkpoint describes, without their state."""
    if isinstance(source, str | Path):
        with fsspec.open(str(source)) as file:  # as in Lightning, it may be a URL
            checkpoint = torch.load(file, "cpu", weights_only=weights_only)
    else:
        position, checkpoint = source.tell(), torch.load(source, "cpu", weights_only=weights_only)
        source.seek(position)
    state = checkpoint.get(STATE_KEY, {})
    check_format_version(Path(str(source)), state.get("format_version", 1), FORMAT_VERSION)
    if missing := [f"{name}=" for name in names if name not in state]:
        raise ValueError(
            f"{source} is from release 0.2.0, or not from a ScaleLearner, and does not describe "
            f"its modules: pass {' and '.join(missing)}"
        )
    dtype = checkpoint["state_dict"]["descriptor.mean"].dtype
    return {name: build_module(state[name], name).to(dtype) for name in names}
