"""The tables of descriptors and heads that a config can name. A new one is a row here."""

import inspect
import pkgutil
from dataclasses import asdict
from typing import Any

import torch

from grabtorch._core.validation import check_choice
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.descriptors.grab import Descriptor
from grabtorch.face.head import Head, load_head
from grabtorch.face.mesh_cues import CUE_COUNT, MeshCues
from grabtorch.face.piecewise import PiecewiseScales
from grabtorch.face.regions import LandmarkRegions
from grabtorch.features.adaptive import ADAPTIVE_PARTS, AdaptiveGRAB
from grabtorch.features.module import GRAB
from grabtorch.features.scale_weights import ScaleWeights
from grabtorch.features.scales import to_scale_pairs
from grabtorch.models.base import PairHead
from grabtorch.pipeline.alignment import resolve_crop
from grabtorch.pipeline.config.parsing import parse_options
from grabtorch.pipeline.config.schema import Method, ViewConfig
from grabtorch.pipeline.estimators.base import Estimator, HeadEstimator

# Rows are imported on first use, so that a method does not pay for the libraries of the others.
DESCRIPTORS = {
    "grab": "grabtorch.descriptors.grab:Descriptor",
    "eigenfaces": "grabtorch.descriptors.eigenfaces:Eigenfaces",
    "texture": "grabtorch.descriptors.texture:TextureDescriptor",
}
"""Each is a `BaseDescriptor`. Except for GRAB, its keywords are the config's options, and `size`
and `colour` from the alignment if it has those parameters."""

HEADS = {
    "euclidean": "grabtorch.models.euclidean:EuclideanHead",
    "svm": "grabtorch.pipeline.estimators.svm:SVMEstimator",
    "metric": "grabtorch.pipeline.estimators.metric:MetricEstimator",
    "subspace": "grabtorch.pipeline.estimators.subspace:SubspaceEstimator",
    "model": "grabtorch.pipeline.estimators.saved:SavedEstimator",
}
"""Each is a `PairHead`, or an `Estimator` if the fit needs more than `PairHead.fit`."""


def build_estimator(method: Method) -> Estimator:
    check_choice("head.name", name := method.get_head_name(), HEADS)
    row = pkgutil.resolve_name(HEADS[name])
    return HeadEstimator(row, method) if issubclass(row, PairHead) else row(method)


def build_descriptor(method: Method, view: ViewConfig) -> BaseDescriptor:
    options = dict({"name": "grab"} if view.descriptor is None else view.descriptor)
    check_choice("descriptor.name", name := options.pop("name", None), DESCRIPTORS)
    row, size = pkgutil.resolve_name(DESCRIPTORS[str(name)]), resolve_crop(view.alignment).size
    if row is not Descriptor:
        parameters = inspect.signature(row).parameters
        if size is None and "size" in parameters:
            raise ValueError(f"descriptor {name} needs alignment.size")
        if view.alignment.colour and "colour" not in parameters:
            raise ValueError(f"descriptor {name} takes greyscale images: remove alignment.colour")
        crop = {"size": size, "colour": view.alignment.colour}
        for key in crop.keys() & options.keys():
            raise ValueError(f"descriptor.{key}: write alignment.{key} instead")
        values = {key: value for key, value in crop.items() if key in parameters} | options
        return row(**parse_options(row, values, "descriptor"))
    if options:
        raise ValueError(f"GRAB's options belong under features, got descriptor: {options}")
    return _build_grab_descriptor(method, view)


def _build_grab_descriptor(method: Method, view: ViewConfig) -> Descriptor:
    settings, options = asdict(view.features), dict[str, Any](mirror=method.mirror)
    options["colour"] = view.alignment.colour
    if view.patches:
        options["regions"] = LandmarkRegions(**asdict(view.patches))
        settings["grid"] = options["regions"].grid
    learn = method.learn.operator if method.learn else ()
    grab = (GRAB if ADAPTIVE_PARTS.isdisjoint(learn) else AdaptiveGRAB)(**settings, learn=learn)
    if method.learn:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(method.learn.seed)
            cue_count = CUE_COUNT * method.learn.gate
            scale_count = grab.num_scales * (3 if view.alignment.colour else 1)
            options["weights"] = ScaleWeights(scale_count, grab.num_regions, cue_count)
    if method.density:
        options |= {"density": method.density.use, "c": method.density.c}
    if (rule := method.piecewise) and (size := resolve_crop(view.alignment).size):
        base = to_scale_pairs(view.features.scales)[0]
        scales = PiecewiseScales(size, base, rule.rule, overlap=rule.overlap, smooth=rule.smooth)
        options |= {"piecewise": scales.requires_grad_(False), "piecewise_steps": rule.steps}
    return Descriptor(grab, **options)


def build_cues(method: Method, head: Head | None = None) -> MeshCues | None:
    size, grid = resolve_crop(method.alignment).size, method.features.grid
    if (mesh := method.mesh) is None or size is None:
        return None
    if head is None and mesh.file is not None:
        head = load_head(mesh.file, mesh.points)
    return MeshCues(size, grid, head, pose=mesh.pose, remove_hidden=mesh.remove_hidden)
