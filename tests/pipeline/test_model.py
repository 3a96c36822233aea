import json
from dataclasses import asdict
from pathlib import Path

import pytest
import safetensors.torch
import torch

from grabtorch import MetricHead, align_faces, grab_histograms, load_model
from grabtorch.io.weights import save_weights
from grabtorch.pipeline.config.schema import Features, Method, Metric
from grabtorch.pipeline.model import Model

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
METHOD = Method("small", features=Features(grid=(1, 1)), metric=Metric(2, ridge=0.05))


def test_files_that_are_not_models_are_rejected(tmp_path):
    path = tmp_path / "m.safetensors"
    torch.save({"pickled": 1}, path)
    with pytest.raises(ValueError, match=r"not a \w+ grabtorch model"):
        load_model(path)
    safetensors.torch.save_file({}, path, {"grabtorch": json.dumps({"format_version": 99})})
    with pytest.raises(ValueError, match="format version 99"):
        load_model(path)


def test_the_shipped_scale_weights_load_by_name_and_weight_the_histograms():
    model = load_model("learned-scales")
    method, weights = model.method, model.descriptor.weights
    assert weights.importance.std() > 0.1
    images, eyes = torch.rand(2, 250, 250), torch.tensor([[100.0, 110], [145, 112]]).expand(2, 2, 2)
    crops, _ = align_faces(images, eyes, size=method.alignment.size, target=method.alignment.eyes)
    grid, learned = method.features.grid, ("scales", "threshold", "temperature")
    options = asdict(method.features) | {x: getattr(model.descriptor.grab, x) for x in learned}
    # The difference of two images' features does not depend on the stored mean.
    original, reflected = (
        grab_histograms(x, **options).diff(dim=0)[0].unflatten(1, grid)
        for x in (crops, crops.flip(-1))
    )
    factors = (len(original) * weights.weights * weights.importance).sqrt().view(-1, *grid, 1)
    expected = ((factors * original + factors.flip(2) * reflected) / 2)[:, :, : grid[1] // 2]
    features = model(images, eyes)
    torch.testing.assert_close(features[1] - features[0], expected.flatten(1, 2))
    assert features[0].numel() == model.descriptor.length
    with pytest.raises(ValueError, match="no head"):
        model.score(features, features)


def test_the_shipped_weights_are_under_the_size_limit():
    assert 20e6 < sum(file.stat().st_size for file in CHECKPOINTS.glob("*.safetensors")) < 30e6


def test_the_stored_identifier_takes_precedence_over_the_description(tmp_path):
    model = Model(METHOD)
    model.trained_on, model.dataset_identifier = "LFW View 2, unrestricted, 10 folds", "pairs/a.csv"
    model.save(tmp_path / "m.safetensors")
    assert load_model(tmp_path / "m.safetensors").dataset_identifier == "pairs/a.csv"


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("LFW View 2, unrestricted", "lfw"),
        ("Rendered faces, not photos of people, image-restricted", "rendered"),
        ("Folder people, unsupervised", "directory/people"),
        ("Folder staff, 2024, image-restricted", "directory/staff, 2024"),
        ("Folder LFW View 2, image-restricted", "directory/LFW View 2"),
        ("Pairs in a, b.csv, unrestricted", "pairs/a, b.csv"),
        ("Another source, unrestricted", ""),
    ],
)
def test_the_identifier_of_a_released_file_is_recovered_from_its_description(
    tmp_path, prefix, expected
):
    trained_on = f"{prefix}, 4 folds that share no person, all of them. Outside data: none"
    metadata = {"method": asdict(METHOD), "trained_on": trained_on}
    save_weights(tmp_path / "m.safetensors", Model(METHOD).state_dict(), metadata)
    assert load_model(tmp_path / "m.safetensors").dataset_identifier == expected


def test_a_loaded_head_keeps_the_ridge_of_its_method(tmp_path):
    model = Model(METHOD)
    model.head = MetricHead(model.length, 2, ridge=0.05)
    model.save(tmp_path / "m.safetensors")
    assert load_model(tmp_path / "m.safetensors").head.ridge == 0.05
