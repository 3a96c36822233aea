"""Rejects invalid combinations of settings before any work starts."""

import math
from collections import Counter

import torch

from grabtorch.face.eyes import check_eyes
from grabtorch.features.arguments import check_grid
from grabtorch.pipeline.alignment import resolve_crop
from grabtorch.pipeline.builders import build_estimator
from grabtorch.pipeline.config.schema import (
    HEAD_KEYS,
    KERNEL_SOLVERS,
    Alignment,
    Experiment,
    Features,
    Identification,
    Method,
)
from grabtorch.pipeline.model import Model

_EXCLUSIVE_KEYS = (
    (*HEAD_KEYS, "head"),
    ("views", "patches", "piecewise", "descriptor"),
    ("views", "metric"),
    ("views", "mesh"),
    ("patches", "mesh"),
)
_GRAB_KEYS = ("mirror", "density", "learn")
_MAX_BASIS_SIZE = 2**28  # 1 GiB of float32


def check_experiment(experiment: Experiment) -> None:
    names = Counter(method.name for method in experiment.methods)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"two methods are named {repeated[0]!r}")
    for name in (name for pair in experiment.differences for name in pair if name not in names):
        raise ValueError(f"differences names {name!r}, which is not a method")
    if len(set(experiment.shrink)) < len(experiment.shrink):
        raise ValueError(f"shrink must have distinct factors, got {experiment.shrink}")
    if experiment.identification and experiment.shrink:
        raise ValueError("shrink applies to pairs, and not to identification")
    if settings := experiment.identification:
        if settings.gallery == "" or (settings.probes is not None and settings.gallery is None):
            raise ValueError("identification.gallery must list images for a fixed split")
        if settings.gallery and settings.enrolled != Identification().enrolled:
            raise ValueError("identification has both enrolled and gallery: choose one")
    for method in experiment.methods:
        try:
            _check_method(method)
            _check_task(method, is_identification=experiment.identification is not None)
        except (ValueError, OSError) as error:  # the latter from opening mesh.file
            raise ValueError(f"method {method.name!r}: {error}") from error


def _check_task(method: Method, *, is_identification: bool) -> None:
    if not is_identification and method.match != "nearest":
        raise ValueError("match is for identification: add 'identification: {}' to the config")
    if build_estimator(method).needs_pairs and is_identification:
        raise ValueError(f"{method.get_head_name()} is fitted on pairs, which identification lacks")
    if method.piecewise and method.piecewise.steps and is_identification:
        raise ValueError("piecewise.steps needs pairs, which identification lacks")


def _check_classifier(method: Method) -> None:
    if method.learn_weights and method.match not in KERNEL_SOLVERS:
        raise ValueError(f"learn_weights needs match: {' or '.join(KERNEL_SOLVERS)}")
    if method.learn_weights and (head := method.get_head_name()) != "euclidean":
        raise ValueError(f"learn_weights needs each scale's features, which {head} mixes")


def _check_colour(method: Method) -> None:
    if method.views and method.alignment.colour:
        raise ValueError("set alignment.colour in each of the views")
    if len({view.alignment.colour for view in method.get_views()}) > 1:
        raise ValueError("alignment.colour must be equal in all views")
    has_steps = method.piecewise and method.piecewise.steps
    if method.is_colour() and (method.model or method.match == "opencv_lbph" or has_steps):
        raise ValueError("alignment.colour excludes model, opencv_lbph and piecewise.steps")


def _check_basis_size(component_count: object, pixel_count: int) -> None:
    """Rejects a descriptor whose constructor would allocate gigabytes."""
    if isinstance(component_count, int | float) and component_count > _MAX_BASIS_SIZE / pixel_count:
        raise ValueError(
            f"descriptor.components must be at most {_MAX_BASIS_SIZE // pixel_count:,} for crops "
            f"of {pixel_count:,} pixels, got {component_count}"
        )


def _check_method(method: Method) -> None:
    for keys in _EXCLUSIVE_KEYS:
        if len(given := [key for key in keys if getattr(method, key)]) > 1:
            raise ValueError(f"it has both {given[0]} and {given[1]}: choose one")
    _check_classifier(method)
    _check_colour(method)
    has_default_crop = resolve_crop(method.alignment) == resolve_crop(Alignment())
    if (method.views or method.model) and not (has_default_crop and method.features == Features()):
        raise ValueError("views and model replace alignment and features: remove those")
    if method.model:
        allowed = ("name", "alignment", "features", "model", "match", "published")
        for key in (key for key, value in vars(method).items() if value and key not in allowed):
            raise ValueError(f"a saved model is used unchanged: remove {key}")
    has_grab_keys = any(getattr(method, key) for key in _GRAB_KEYS)
    for view in method.get_views():
        crop = resolve_crop(view.alignment)
        check_eyes("alignment.eyes", torch.tensor(crop.eyes))
        if crop.by == "none" and (method.get_point_count() or method.mesh or view.alignment.eyes):
            raise ValueError(
                "alignment.by: none excludes eyes, patches, piecewise, mesh and face views"
            )
        if view.descriptor is None:
            check_grid(view.features.grid, crop.size)
        elif view.features != Features() or view.patches or has_grab_keys:
            raise ValueError(f"features, patches and {', '.join(_GRAB_KEYS)} apply only to GRAB")
        elif crop.size is not None:
            _check_basis_size(view.descriptor.get("components", 0), math.prod(crop.size))
    if method.head is not None and (name := method.head.get("name")) in HEAD_KEYS:
        raise ValueError(f"write '{name}: ...' instead of 'head: {{name: {name}}}'")
    if method.learn and not method.metric:
        raise ValueError("learn needs a metric to train under: add 'metric: {}'")
    if method.learn and method.patches and "displacements" in method.learn.operator:
        raise ValueError("displacements would move the image away from its patches: choose one")
    if method.piecewise:
        if len(method.features.scales) != 1 or isinstance(method.features.blur, str):
            raise ValueError("piecewise needs one scale as its base, and a fixed blur")
        if method.alignment.by == "pose":
            raise ValueError(
                "piecewise has no effect with alignment.by: pose, which fixes the shape"
            )
        if method.learn and method.learn.operator:
            raise ValueError("piecewise learns its scales by piecewise.steps, not learn.operator")
        if method.piecewise.steps and method.piecewise.rule != "continuous":
            raise ValueError("piecewise.steps needs the continuous rule")
    Model(method)  # the constructors check their own arguments
