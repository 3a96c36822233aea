"""Describes descriptors and heads as plain data, from which a checkpoint rebuilds them.

A description names a row of `CLASSES`, so a file cannot make the loader import or run other code.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from grabtorch.face.points import LANDMARKS

CLASSES = {
    "GRAB": "grabtorch.features.module:GRAB",
    "AdaptiveGRAB": "grabtorch.features.adaptive:AdaptiveGRAB",
    "ScaleWeights": "grabtorch.features.scale_weights:ScaleWeights",
    "LandmarkRegions": "grabtorch.face.regions:LandmarkRegions",
    "PiecewiseScales": "grabtorch.face.piecewise:PiecewiseScales",
    "Descriptor": "grabtorch.descriptors.grab:Descriptor",
    "MetricHead": "grabtorch.models.cosine:MetricHead",
    "BayesHead": "grabtorch.models.bayes:BayesHead",
    "ClassHead": "grabtorch.models.class_head:ClassHead",
}
"""The argument `x` of a constructor is read by `_GETTERS`, or from `_x`, `options["x"]` or `x`."""

Description = dict[str, Any]


def _list_parts(regions: Any) -> list[str]:
    names = (LANDMARKS[index] for index in regions.landmark_indices[::2].tolist())
    return [name.removeprefix("left_").removesuffix("_left") for name in names]


def _get_metric(head: Any) -> Any:
    return getattr(head, "metric", head)


_GETTERS: dict[str, Callable[[Any], Any]] = {
    "learn": lambda grab: list(grab.learned),
    "mask": lambda grab: getattr(grab.learned, "initial_mask", grab.fixed_mask),
    "num_scales": lambda weights: weights.local_logits.shape[0],
    "num_regions": lambda weights: weights.local_logits.shape[1],
    "num_cues": lambda weights: weights.gate[0].in_features if weights.gate else 0,
    "parts": _list_parts,
    "overlap": lambda piecewise: len(piecewise.families) > 2,
    "length": lambda head: _get_metric(head).projection.shape[0],
    "dimensions": lambda head: _get_metric(head).projection.shape[1],
    "ridge": lambda head: _get_metric(head).ridge,
    "classes": lambda head: head.labels.tolist(),
}


def _list_parameters(module_type: type) -> Iterator[str]:
    """Yields the constructor's keywords, and those of the bases that `**keywords` reaches."""
    for constructor in (vars(x)["__init__"] for x in module_type.__mro__ if "__init__" in vars(x)):
        _, *parameters = inspect.signature(constructor).parameters.values()
        yield from (x.name for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL))
        if not any(x.kind == x.VAR_KEYWORD for x in parameters):
            return


def get_arguments(module: nn.Module) -> dict[str, Any]:
    """Returns constructor arguments for a module that `module.state_dict()` can be loaded into."""
    arguments, options = {}, getattr(module, "options", {})
    for name in _list_parameters(type(module)):
        if name in _GETTERS:
            arguments[name] = _GETTERS[name](module)
        elif hasattr(module, f"_{name}"):
            arguments[name] = getattr(module, f"_{name}")
        else:
            arguments[name] = options[name] if name in options else getattr(module, name)
    return arguments


def _describe_value(value: Any) -> Any:
    if isinstance(value, nn.Module):
        return describe_module(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_describe_value, value))
    if isinstance(value, np.generic):  # `weights_only=True` rejects NumPy's scalars
        return value.item()
    return value.detach().cpu() if isinstance(value, Tensor) else value


def is_describable(module: nn.Module) -> bool:
    name = type(module).__name__
    return CLASSES.get(name) == f"{type(module).__module__}:{name}"


def describe_module(module: nn.Module) -> Description:
    """Returns the class and the arguments of `module`, or only the name of an unknown class."""
    if not is_describable(module):
        return {"class": f"{type(module).__module__}.{type(module).__qualname__}"}
    arguments = {name: _describe_value(x) for name, x in get_arguments(module).items()}
    frozen = [name for name, x in module.named_parameters() if not x.requires_grad]
    return {"class": type(module).__name__, "arguments": arguments, "frozen": frozen}


def build_module(description: Description, name: str) -> nn.Module:
    """Returns a new module. `name` is the keyword that could supply it instead."""
    if description["class"] not in CLASSES:
        raise ValueError(
            f"the checkpoint's {name} has a {description['class']!r}, which is not a class of "
            f"grabtorch: build the {name} as for training, and pass it as {name}="
        )
    arguments = {
        key: build_module(value, name) if isinstance(value, dict) else value
        for key, value in description["arguments"].items()
    }
    module = pkgutil.resolve_name(CLASSES[description["class"]])(**arguments)
    for key, parameter in module.named_parameters():
        parameter.requires_grad_(key not in description["frozen"])
    return module
