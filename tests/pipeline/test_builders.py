"""A new head or descriptor needs one class and one table row."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import grabtorch
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.models.base import PairHead
from grabtorch.pipeline import builders
from grabtorch.pipeline.config.loading import load_experiment

SIZE = [24, 20]


class RowMeans(BaseDescriptor):
    def __init__(self, size: tuple[int, int], gain: float = 1.0):
        super().__init__([size[0]])
        self.gain = gain

    def extract(self, faces, landmarks=None):
        return self.gain * faces.float().mean(-1)


class ManhattanHead(PairHead):
    def __init__(self, radius):
        super().__init__()
        self.radius = nn.Buffer(radius)

    @classmethod
    def fit(cls, features, pairs, quantile: float = 0.5):
        first, second = features[pairs.photos.T]
        return cls((first - second).abs().sum(1).quantile(quantile))

    def score_embeddings(self, first, second):
        return self.radius - (first - second).abs().sum(-1)


@pytest.fixture(autouse=True)
def _add_rows(monkeypatch):
    module = SimpleNamespace(RowMeans=RowMeans, ManhattanHead=ManhattanHead)
    monkeypatch.setitem(sys.modules, "new_rows", module)
    monkeypatch.setitem(builders.DESCRIPTORS, "row_means", "new_rows:RowMeans")
    monkeypatch.setitem(builders.HEADS, "manhattan", "new_rows:ManhattanHead")


def test_new_rows_serve_compare_train_and_load_model(cli):
    method = {
        "name": "new",
        "alignment": {"by": "none", "size": SIZE},
        "descriptor": {"name": "row_means", "gain": 2},
        "head": {"name": "manhattan", "quantile": 1},
    }
    config = {
        "data": {"rendered": {"people": 8, "photos_each": 2}, "folds": 2},
        "methods": [method],
    }
    Path("c.yaml").write_text(json.dumps(config))
    assert cli("compare", "c.yaml", "--out", ".")[0] == 0
    assert json.loads(Path("results.json").read_text())["results"][0]["feature_length"] == SIZE[0]
    assert cli("train", "c.yaml", "--out", "m.safetensors")[0] == 0

    model, images = grabtorch.load_model("m.safetensors"), torch.rand(2, *SIZE)
    features = model(images, None)
    torch.testing.assert_close(features, 2 * images.mean(-1))
    expected = model.head.radius - features.diff(dim=0).abs().sum(1)
    torch.testing.assert_close(model.head(features[:1], features[1:]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("descriptor: {name: gabor}", "descriptor.name must be one of .*'eigenfaces'.*'gabor'"),
        ("descriptor: {name: eigenfaces, count: 3}", "descriptor.count: unknown key"),
        ("descriptor: {name: eigenfaces, components: 1.5}", "descriptor.components: .*integer"),
        ("descriptor: {name: eigenfaces, components: 0}", "components must be positive"),
        ("descriptor: {name: eigenfaces}, mirror: true", "apply only to GRAB"),
        ("descriptor: {name: eigenfaces}, alignment: {by: none}", "needs alignment.size"),
        ("descriptor: {name: grab, blur: 1}", "belong under features"),
        ("head: {}", "head.name must be one of"),
        ("head: {name: svm}", "write 'svm: ...'"),
        ("head: {name: manhattan, power: 2}", "head.power: unknown key"),
        ("head: {name: manhattan}, metric: {}", "both metric and head"),
        ("alignment: {by: none}, piecewise: {}", "none excludes"),
    ],
)
def test_invalid_row_or_option_is_named(options, message, tmp_path):
    (tmp_path / "c.yaml").write_text(f"methods: [{{name: a, {options}}}]")
    with pytest.raises(ValueError, match=f"method 'a': .*{message}"):
        load_experiment(tmp_path / "c.yaml")


def test_head_that_needs_pairs_is_rejected_for_identification(tmp_path):
    config = "{identification: {}, methods: [{name: a, head: {name: manhattan}}]}"
    (tmp_path / "c.yaml").write_text(config)
    with pytest.raises(ValueError, match="manhattan is fitted on pairs"):
        load_experiment(tmp_path / "c.yaml")
