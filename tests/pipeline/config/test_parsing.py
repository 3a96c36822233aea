import json
import sys

import pytest
import safetensors.torch

from grabtorch import load_model
from grabtorch.pipeline.config.loading import load_experiment
from grabtorch.pipeline.config.parsing import parse_settings
from grabtorch.pipeline.config.schema import Features, Method


def test_values_are_converted_to_their_types():
    values = {"name": "a", "features": {"scales": [3, [7, 9]], "threshold": "1e-3", "grid": [2, 3]}}
    expected = Method("a", features=Features([3.0, (7.0, 9.0)], (2, 3), threshold=0.001))
    assert repr(parse_settings(Method, values)) == repr(expected)


@pytest.mark.parametrize("key", ["alignment", "svm", "descriptor"])
def test_class_path_in_model_or_config_is_not_imported(key, tmp_path, monkeypatch):
    (tmp_path / "marker_module.py").write_text("class Marker: ...")
    monkeypatch.syspath_prepend(tmp_path)
    method = {"name": "a", key: {"class_path": "marker_module.Marker"}}
    metadata = json.dumps({"format_version": 1, "method": method, "trained_on": ""})
    safetensors.torch.save_file({}, tmp_path / "m.safetensors", {"grabtorch": metadata})
    (tmp_path / "c.yaml").write_text(json.dumps({"methods": [method]}))
    for load, name in ((load_model, "m.safetensors"), (load_experiment, "c.yaml")):
        with pytest.raises(ValueError, match=key):
            load(tmp_path / name)
    assert "marker_module" not in sys.modules
