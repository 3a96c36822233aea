"""Reads a config file."""

import os
from pathlib import Path
from typing import Any

from grabtorch.data.synthetic.dataset import RenderedFaces
from grabtorch.data.synthetic.textures import generate_textures
from grabtorch.io.delimited import name_file_in_errors
from grabtorch.io.resources import find_file
from grabtorch.pipeline.alignment import resolve_crop
from grabtorch.pipeline.config.parsing import find_section_keys, parse_options, parse_settings
from grabtorch.pipeline.config.schema import HEAD_KEYS, LIST_SUFFIXES, SVM, Experiment, Mesh
from grabtorch.pipeline.config.validation import check_experiment
from grabtorch.pipeline.config.yaml_reader import read_yaml


def load_experiment(name: str | Path) -> Experiment:
    """Reads a YAML file, or the shipped config of that name."""
    path = find_file(name, "configs", ".yaml")
    with name_file_in_errors(path):
        with path.open("rb") as stream:
            values = read_yaml(stream, set(find_section_keys(Experiment)))
        experiment = parse_settings(Experiment, values)
        _resolve_defaults(experiment, path.parent)
        check_experiment(experiment)
    return experiment


def _resolve_defaults(experiment: Experiment, directory: Path) -> None:
    """Sets the defaults that depend on other settings, and resolves paths against `directory`."""

    def resolve_path(path: str | None) -> str | None:
        return path and os.path.abspath(directory / os.path.expanduser(path.replace("\\", "/")))

    def resolve_lists(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: resolve_lists(entries) for name, entries in value.items()}
        if isinstance(value, list):
            return [resolve_lists(entry) for entry in value]
        return resolve_path(value) if value and value.lower().endswith(LIST_SUFFIXES) else value

    if settings := experiment.identification:
        settings.gallery, settings.probes = resolve_lists([settings.gallery, settings.probes])
    data = experiment.data
    for name in ("path", "annotations", "landmarks", "detector", "landmarker"):
        if isinstance(value := getattr(data, name), str):
            setattr(data, name, resolve_path(value))
    if data.rendered is not None:
        if data.path or data.landmarks or isinstance(data.annotations, str):
            raise ValueError("data has both rendered faces and files: choose one")
        options = parse_options(RenderedFaces, data.rendered, "data.rendered")
        data.rendered = vars(RenderedFaces(**options))
    if data.textures is not None:
        if data.path or data.rendered is not None:
            raise ValueError("data has both generated textures and other images: choose one")
        data.textures = parse_options(generate_textures, data.textures, "data.textures")
    for method in experiment.methods:
        for alignment in (method.alignment, *(view.alignment for view in method.views)):
            if alignment.by != "none":
                alignment.size, alignment.eyes, *_ = resolve_crop(alignment)
        if method.model and method.model.endswith(".safetensors"):
            method.model = resolve_path(method.model)
        has_head = method.head is not None or method.get_head_name() in HEAD_KEYS
        if not (has_head or experiment.identification):
            method.svm = SVM()
        if method.density or (method.learn and method.learn.gate):
            method.mesh = method.mesh or Mesh()
            method.mesh.file = resolve_path(method.mesh.file)
        elif method.mesh:
            raise ValueError(f"method {method.name!r}: mesh needs density or learn.gate")
