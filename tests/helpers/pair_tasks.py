"""Small verification tasks, and methods that are quick to fit."""

import json

import torch
from sklearn.svm import SVC

from grabtorch import GRAB, Descriptor, MetricHead, Pairs, ScaleWeights

_FEATURES = {"scales": [3, 9], "grid": [3, 3], "patterns": "uniform", "norm": "sqrt"}
_VIEW = {"alignment": {"size": [48, 42]}, "features": _FEATURES}
_METRIC = {**_VIEW, "mirror": True, "metric": {"dimensions": 20}}
_LEARNING = {"epochs": 3, "batch_size": 8}
METHODS = [
    {"name": "svm", **_VIEW, "svm": {"C": [2], "gamma": [0.1]}},
    {"name": "uniform", **_METRIC},
    {"name": "learned", **_METRIC, "learn": _LEARNING},
    {
        "name": "end to end",
        **_METRIC,
        "density": {"use": "append"},
        "features": _FEATURES | {"temperature": 0.02},
        "learn": _LEARNING | {"gate": True, "operator": ["scales", "threshold", "temperature"]},
    },
]


def write_config(lfw):
    """Writes a config of `METHODS` beside the directory `lfw`, and returns its path."""
    path = lfw.with_name("config.yaml")
    path.write_text(json.dumps({"methods": METHODS, "data": {"path": lfw.name}}))
    return path


def build_metric_task(device):
    """Returns a descriptor and a head on `device`, and CPU inputs with 40 pairs."""
    torch.manual_seed(0)
    layer = GRAB([3, 5], grid=(1, 2), patterns="uniform")
    descriptor = Descriptor(layer, ScaleWeights(2, 2)).to(device)
    pairs = Pairs(torch.arange(80).view(40, 2), torch.arange(40) % 2 == 0)
    head = MetricHead(descriptor.length, 6).to(device)
    return descriptor, head, {"histograms": torch.rand(80, 2, 2, 59)}, pairs


def build_pairs(label_count):
    """Returns a matched and a mismatched pair for each label, if label `i` has rows 2i, 2i + 1."""
    first = torch.arange(0, 2 * label_count, 2)
    indices = [torch.stack([first, second + 1], 1) for second in (first, first.roll(1))]
    return Pairs(torch.cat(indices), torch.arange(2 * label_count) < label_count)


def compute_reference_margins(features, train, test, C, gamma):
    """Returns the margins of `test` from scikit-learn's own RBF kernel."""
    train_rows, test_rows = (features[x.photos].diff(dim=1).abs()[:, 0] for x in (train, test))
    return SVC(C=C, gamma=gamma).fit(train_rows, train.same).decision_function(test_rows)
