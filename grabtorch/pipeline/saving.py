"""Writes the result of a user's own training as a model file."""

import copy
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from grabtorch.data.dataset import Dataset
from grabtorch.descriptors.grab import Descriptor
from grabtorch.face.alignment import THESIS_SIZE
from grabtorch.models.cosine import MetricHead
from grabtorch.pipeline.conditions import ConditionSimulator
from grabtorch.pipeline.config.parsing import parse_settings
from grabtorch.pipeline.config.schema import Experiment, Faces, Features, Method
from grabtorch.pipeline.config.validation import check_experiment
from grabtorch.pipeline.face_preprocessing import add_face_points, build_finder
from grabtorch.pipeline.model import Model
from grabtorch.pipeline.progress import Progress
from grabtorch.training.description import get_arguments, is_describable

if TYPE_CHECKING:
    from grabtorch.training.module import ScaleLearner

_MIN_CALIBRATION_LABEL_COUNT = 4
_CHECKPOINT_ADVICE = "keep it in a checkpoint, with trainer.save_checkpoint"


def _choose_alignment(
    sizes: list[tuple[int, int]], given: Mapping[str, Any] | None
) -> dict[str, Any]:
    size = sizes[0] if len(sizes) == 1 else None
    if given is None:  # other images seldom have the size of `align_faces`'s default crop
        given = {"by": "eyes" if size == THESIS_SIZE else "none"}
    return {"size": size, **given}


def _describe_method(descriptor: Descriptor, head: MetricHead) -> dict[str, Any]:
    """Returns the config keys of a method that is as close to `descriptor` as a config can be."""
    arguments = get_arguments(descriptor.grab)
    features = {x.name: arguments[x.name] for x in fields(Features) if x.name in arguments}
    features["temperature"] = features["temperature"] and features["temperature"][0]
    settings: dict[str, Any] = {"name": "ScaleLearner", "features": features}
    settings["mirror"] = descriptor.mirror
    settings["metric"] = {"dimensions": head.projection.shape[1], "ridge": head.ridge}
    if descriptor.weights is not None or arguments["learn"]:
        has_gate = getattr(descriptor.weights, "gate", None) is not None
        settings["learn"] = {"operator": arguments["learn"], "gate": has_gate}
    if descriptor.density is not None:
        settings["density"] = {"use": descriptor.density, "c": descriptor.c}
    if descriptor.regions is not None:
        settings["patches"] = get_arguments(descriptor.regions)
    if descriptor.piecewise is not None:
        arguments = get_arguments(descriptor.piecewise)
        settings["piecewise"] = {key: arguments[key] for key in ("rule", "overlap", "smooth")}
        features["scales"] = [arguments["base"]]
    return settings


def _check_layer(original: Descriptor, rebuilt: Any) -> None:
    """Raises `ValueError` if `rebuilt` lacks a setting that no stored tensor would supply."""
    expected, actual = get_arguments(original.grab), get_arguments(rebuilt.grab)
    for name in expected.keys() - {*expected["learn"], *["scales"] * bool(original.piecewise)}:
        if name not in actual or expected[name] != actual[name]:
            raise ValueError(f"a model file cannot hold this GRAB's {name}: {_CHECKPOINT_ADVICE}")


def _convert_learner(
    learner: "ScaleLearner", alignment: Mapping[str, Any] | None, mesh: Mapping[str, Any] | None
) -> Model:
    descriptor: Any = learner.descriptor
    head = learner.metric
    layers = [descriptor, *descriptor.children()]
    for layer in (x for x in layers if not is_describable(x)):
        raise ValueError(f"a model file cannot hold a {type(layer).__name__}: {_CHECKPOINT_ADVICE}")
    if type(head) is not MetricHead or descriptor.grab.mask is not None:
        name = "mask" if type(head) is MetricHead else type(head).__name__
        raise ValueError(f"a model file cannot hold a {name}: {_CHECKPOINT_ADVICE}")
    if descriptor.colour:
        raise ValueError(f"a model file cannot hold a colour descriptor: {_CHECKPOINT_ADVICE}")
    if not head.projection.any():
        raise ValueError("the head is not solved: train the model before saving it")
    settings = _describe_method(descriptor, head)
    settings["mesh"] = mesh
    if mesh is None and (descriptor.density or settings.get("learn", {}).get("gate")):
        raise ValueError("a descriptor that uses cues needs mesh, such as {} for default MeshCues")
    settings["alignment"] = _choose_alignment(learner.image_sizes, alignment)
    method = parse_settings(Method, settings)
    check_experiment(Experiment([method]))
    model = Model(method)
    _check_layer(descriptor, model.descriptor)
    # A method with a learned operator always has weights, which start as the identity.
    model.descriptor.load_state_dict(model.descriptor.state_dict() | descriptor.state_dict())
    model.head = copy.deepcopy(head).to("cpu", torch.float32)
    model.trained_on = "The batches of a ScaleLearner"
    return model.eval().requires_grad_(False)


def _calibrate_model(model: Model, dataset: Dataset) -> None:
    labels, counts = dataset.labels.unique(return_counts=True)
    if len(labels := labels[counts > 1]) < _MIN_CALIBRATION_LABEL_COUNT:
        raise ValueError(
            f"calibration must have {_MIN_CALIBRATION_LABEL_COUNT} labels with two images each, "
            f"got {len(labels)}"
        )
    progress, point_count = Progress(quiet=True), model.method.get_point_count()
    landmarker = build_finder(Faces()).landmarker if point_count else None
    dataset = add_face_points(dataset, Faces(), point_count, progress)
    is_held_out = torch.isin(dataset.labels, labels[::2])
    model.calibration = None
    model.to(next(landmarker.buffers()).device if landmarker else "cpu")
    ConditionSimulator(dataset, landmarker, progress).calibrate_model(
        model, (~is_held_out).nonzero()[:, 0], is_held_out.nonzero()[:, 0]
    )


def save_model(
    model: "ScaleLearner | Model",
    path: str | Path,
    *,
    alignment: Mapping[str, Any] | None = None,
    mesh: Mapping[str, Any] | None = None,
    calibration: Dataset | None = None,
) -> None:
    """Writes a safetensors file for `load_model`, `Recognizer` and the commands.

    Without `calibration`, the file has the learner's scores of pairs: 0 means even odds, for
    images like those of its training. Of a `ClassHead`, it holds `metric`.

    Args:
        model: A trained `ScaleLearner`, or a result of `load_model`.
        path: The file, which is replaced atomically.
        alignment: How the training images were cropped, as in a config: for example
            `{"by": "eyes", "eyes": [[22, 42], [64, 42]]}`. `size` defaults to theirs. None means
            whole images, `{"by": "none"}`; but for 150×130 images, the crop of `align_faces`.
        mesh: As in a config, for a descriptor that was trained on `MeshCues`.
        calibration: Labelled images that training did not use, as from `load_people`. The scores
            are then corrected as by `grabtorch train`: 0 means 1% false accepts under simulated
            poor conditions, and `Recognizer` accepts `false_accept_rate`.

    Raises:
        TypeError: If `model` has another type.
        ValueError: If the head is not solved, a setting is invalid, or no config can describe the
            descriptor, as with a mask or a class of your own.
    """
    if isinstance(model, Model):
        if alignment is not None or mesh is not None:
            raise ValueError(
                "alignment and mesh apply to a ScaleLearner: a loaded model has its own"
            )
        model = model if calibration is None else copy.deepcopy(model)
    else:
        from grabtorch.training.module import ScaleLearner  # Lightning takes seconds to import

        if not isinstance(model, ScaleLearner):
            raise TypeError(
                f"model must be a ScaleLearner or a loaded model, got {type(model).__name__}: "
                "for a descriptor and a head, pass ScaleLearner(descriptor, head)"
            )
        model = _convert_learner(model, alignment, mesh)
    if calibration is not None:
        _calibrate_model(model, calibration)
    model.save(path)
