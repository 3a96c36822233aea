"""`compare` on a GPU. Without one, each test checks what is observable on the CPU."""

import json

import pytest
import pytorch_lightning as pl
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from grabtorch._core import batching
from grabtorch.experiments.comparison import compare
from grabtorch.pipeline.config.loading import load_experiment
from grabtorch.pipeline.estimators.svm import SVMEstimator
from grabtorch.pipeline.progress import Progress

CPU = torch.device("cpu")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
requires_gpu = pytest.mark.skipif(DEVICE == CPU, reason="needs a GPU")

FEATURES = {"scales": [3, 5], "grid": [3, 4], "patterns": "uniform", "norm": "sqrt"}
VIEW = {"alignment": {"size": [48, 42], "eyes": [[10, 14], [30, 14]]}, "features": FEATURES}
FEATURE_COUNT = 2 * 12 * 59
METHODS = [
    {"name": "svm", **VIEW, "svm": {"C": [2], "gamma": [0.02]}},
    {"name": "learned", **VIEW, "metric": {"dimensions": 8}, "learn": {"epochs": 1}},
    {"name": "subspace", **VIEW, "subspace": {"dimensions": 8, "labels": "people"}},
    {"name": "euclidean", **VIEW, "head": {"name": "euclidean"}},
]


@pytest.fixture
def experiment(tmp_path):
    config = {"data": {"rendered": {"people": 12}, "folds": 2}, "methods": METHODS}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    return load_experiment(tmp_path / "config.yaml")


def compute_scores(experiment, device):
    rows = compare(experiment, Progress(quiet=True), device).rows
    return {row.name: torch.tensor([line[-1] for line in row.score_rows]) for row in rows}


class TransferRecorder(TorchFunctionMode):
    """Records the shapes copied to and from the host. Without a GPU, `.cpu()` is a download."""

    def __init__(self):
        super().__init__()
        self.downloads, self.uploads = [], []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        output = function(*args, **kwargs or {})
        is_write = function in (torch.Tensor.copy_, torch.Tensor.__setitem__)
        source, target = (args[-1], args[0]) if is_write else (next(iter(args), None), output)
        if isinstance(source, torch.Tensor) and function is not torch.Tensor.new_empty:
            for tensor in (x for x in tree_leaves(target) if isinstance(x, torch.Tensor)):
                is_marked = function is torch.Tensor.cpu and DEVICE == CPU
                if is_marked or (tensor.is_cpu and not source.is_cpu):
                    self.downloads.append(source.shape)
                if source.is_cpu and not tensor.is_cpu:
                    self.uploads.append(source.shape)
        return output


def test_compare_keeps_images_and_features_on_the_device(experiment, monkeypatch):
    # Lightning moves the module to the CPU after a fit; its parameters are not features.
    monkeypatch.setattr(pl.strategies.Strategy, "teardown", lambda self: None)
    monkeypatch.setattr(SVMEstimator, "max_threads", 1)  # the recorder is thread-local
    with TransferRecorder() as recorder:
        comparison = compare(experiment, Progress(quiet=True), DEVICE)
    pair_count = len(comparison.rows[0].score_rows)
    assert (pair_count, pair_count) in recorder.downloads  # libsvm's kernel matrix
    feature_sizes = {59, FEATURE_COUNT, 42}  # the last axis of histograms, features and faces
    assert [s for s in recorder.downloads if s[1:] and s[-1] in feature_sizes] == [(48, 42)]
    uploaded_image_count = sum(s[0] for s in recorder.uploads if s[1:] == (176, 176))
    assert uploaded_image_count == (0 if DEVICE == CPU else comparison.image_count)


@requires_gpu
def test_scores_depend_on_neither_the_device_nor_its_free_memory(experiment, monkeypatch):
    expected = compute_scores(experiment, DEVICE)
    torch.testing.assert_close(compute_scores(experiment, CPU), expected, atol=0.05, rtol=0)
    for free_bytes in (0, 400_000):  # no array fits; only the small ones fit
        monkeypatch.setattr(batching, "_get_free_memory", lambda _, size=free_bytes: size)
        torch.testing.assert_close(compute_scores(experiment, DEVICE), expected, atol=2e-3, rtol=0)
