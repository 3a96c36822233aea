"""Heads, the shipped face model, and the methods of the shipped configs."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import torch
import yaml
from torch import nn

import grabtorch as g
from cases.base import Case, Cases, render_faces
from grabtorch.cli import main

_CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


def build_operator_cases(device: torch.device | str) -> Cases:
    faces = render_faces()
    features = faces.histograms.flatten(1)
    pairs, length = (features, features.flip(1)), features.shape[1]
    metric, bayes = (head(length).to(device) for head in (g.MetricHead, g.BayesHead))
    for head in (metric, bayes):
        head.projection.normal_()
    classifier = g.ClassHead(length, 40).to(device)
    classifier.metric.projection.normal_()
    classifier.means.normal_(0, 0.04)
    coefficients, intercept, gamma = torch.randn(500), torch.zeros(()), torch.tensor(0.01)
    support = torch.rand(500, length) / 30
    svm = g.PairSVM(support, coefficients.double(), intercept.double(), gamma.double())
    model = g.load_model("faces").to(device)
    return {
        "MetricHead": Case(metric, pairs, has_backward=True),
        "BayesHead": Case(bayes, pairs, has_backward=True),
        "ClassHead": Case(classifier, (features,), has_backward=True),
        "PairSVM": Case(svm.to(device), pairs),
        "load_model, an embedding": Case(
            lambda x, p: model.head.embed(model(x, p)), (faces.images, faces.landmarks)
        ),
    }


def _train_descriptor(method: dict[str, object]) -> nn.Module:
    """Returns the model of `method` without its head, from a few rendered faces."""
    data = {"rendered": {"people": 16, "photos_each": 3}, "folds": 2}
    with tempfile.TemporaryDirectory() as directory:
        config, path = Path(directory, "config.yaml"), Path(directory, "model.safetensors")
        config.write_text(json.dumps({"data": data, "methods": [method]}))
        with contextlib.redirect_stdout(io.StringIO()):
            main(["train", str(config), "--no-head", "--out", str(path)])
        return g.load_model(path)


def build_method_cases(device: torch.device | str) -> Cases:
    """From an image and its landmarks to features, for each step of `ablation` and for `best`."""
    ablation, best = (
        yaml.safe_load((_CONFIG_DIRECTORY / f"{name}.yaml").read_text("utf-8"))["methods"]
        for name in ("ablation", "best")
    )
    methods = {method["name"]: method for method in ablation} | {"`best`": best[0]}
    faces = render_faces()
    return {
        name: Case(
            _train_descriptor(method).to(device),
            (faces.images, faces.landmarks),
            batch_sizes=(64,),
            tolerance=0.01,
        )
        for name, method in methods.items()
    }
