import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import grabtorch


def run_in_two_processes(*arguments):
    command = [sys.executable, "-m", "grabtorch", *map(str, arguments), "--devices", "2"]
    variables = {"CUDA_VISIBLE_DEVICES": "", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=200
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
def test_extraction_in_two_processes_equals_that_in_one(cli):
    Path("in").mkdir()
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (70, 32, 32), np.uint8)
    ):
        Image.fromarray(pixels).save(f"in/{index}.png")
    options = ["--grid", "[32, 32]"]  # a megabyte an image, so three shards
    assert run_in_two_processes("extract", "in", "--out", "two", *options).count("70 of 70") == 1
    assert cli("extract", "in", "--out", "one.npz", *options)[0] == 0
    two, one = grabtorch.FeatureFile("two"), np.load("one.npz")
    assert len(two.files) == 3
    assert two.paths == one["paths"].tolist() == sorted(f"{index}.png" for index in range(70))
    assert np.array_equal(torch.stack(list(two)), one["features"])


@pytest.mark.slow
def test_training_in_two_processes_equals_that_in_one(cli):
    method = {
        "name": "a",
        "alignment": {"size": [40, 32], "eyes": [[8, 14], [23, 14]]},
        "features": {"scales": [3, 5], "grid": [2, 2], "patterns": "uniform", "temperature": 0.02},
        "metric": {"dimensions": 8},
        "learn": {"epochs": 2, "batch_size": 24, "operator": ["threshold"]},
    }
    config = {"data": {"rendered": {"people": 12}, "folds": 2}, "methods": [method]}
    Path("c.yaml").write_text(json.dumps(config))
    run_in_two_processes("train", "c.yaml", "--out", "two.safetensors")
    assert cli("train", "c.yaml", "--out", "one.safetensors")[0] == 0
    one, two = (grabtorch.load_model(f"{name}.safetensors").descriptor for name in ("one", "two"))
    assert one.weights.local_logits.abs().max() > 0.02
    torch.testing.assert_close(two.state_dict(), one.state_dict(), atol=1e-3, rtol=0)
    assert sorted(path.name for path in Path().iterdir()) == [
        "c.yaml",
        "one.safetensors",
        "two.safetensors",
    ]
