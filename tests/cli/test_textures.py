"""`compare textures`, and colour in `compare` and `extract`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import grabtorch
from grabtorch.data.synthetic.textures import generate_textures
from grabtorch.experiments.comparison import compare
from grabtorch.io.resources import find_file
from grabtorch.pipeline.config.loading import load_experiment
from grabtorch.pipeline.progress import Progress

FEATURES = {"scales": [3, 5], "grid": [1, 1], "blur": 1, "patterns": "uniform", "norm": "sqrt"}


def write_config(methods, **config):
    Path("c.yaml").write_text(json.dumps({"methods": methods, **config}))
    return "c.yaml"


def read_results():
    return json.loads(Path("results.json").read_text())["results"]


def write_channel_stripes(class_count=2):
    """Writes images of mixed sizes whose classes differ in their channels, and not in luma."""
    generator = np.random.default_rng(0)
    for label, index in np.ndindex(class_count, 5):
        y, x = np.mgrid[: 20 + index, :24]
        angle = np.pi * label / class_count
        wave = np.sin(x * np.cos(angle) + y * np.sin(angle) + generator.uniform(0, 6))
        chroma = wave[..., None] * [40, 0, -40 * 0.299 / 0.114]
        pixels = 128 + chroma + generator.normal(0, 5, (*x.shape, 1))
        Path(f"data/<{label}>").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)).save(
            f"data/<{label}>/{index}.png"
        )


def test_shipped_config_runs_on_generated_textures(cli):
    config = yaml.safe_load(find_file("textures", "configs", ".yaml").read_text())
    config["data"] = {"folds": 2, "textures": {"classes": 3, "images_each": 7}}
    for method in config["methods"]:
        method.get("descriptor", {})["levels"] = 2
    status, output = cli("compare", write_config(**config), "--out", ".")
    assert (status, "These textures are generated" in output) == (0, True)
    results = read_results()
    for result in results:
        matrix = np.array(result["confusion_matrix"])
        assert matrix.sum(1).tolist() == [2 * 4] * 3  # 3 of 7 images train
        assert matrix.trace() / matrix.sum() == pytest.approx(result["mean"])
    assert results[0]["classes"] == ["waves-0", "ridges-1", "patches-2"]
    assert [len(x["weights"]) for x in results] == [0, 0, 2, 2, 2]
    assert results[3]["mean"] == 1
    assert Path("report.html").read_text().count("confusion matrix</h2>") == 5


def test_generated_textures_are_seeded_and_have_mixed_sizes():
    first, second, other = (generate_textures(2, 4, seed).images for seed in (0, 0, 1))
    assert all(map(torch.equal, first, second))
    assert not any(map(torch.equal, first, other))
    assert len({image.shape for image in first}) > 1


def test_colour_separates_classes_of_equal_luma(cli):
    write_channel_stripes()
    methods = [
        {"name": str(x), "alignment": {"by": "none", "colour": x}, "features": FEATURES}
        | {"match": "rbf_svm", "learn_weights": True}
        for x in (False, True)
    ]
    config = write_config(
        methods, identification={"enrolled": 0.5}, data={"textures": {}, "folds": 3}
    )
    assert cli("compare", config, "--data", "data", "--out", ".")[0] == 0
    grey, colour = read_results()
    assert (grey["mean"] < 0.8, colour["mean"]) == (True, 1)
    assert (colour["feature_length"], len(colour["weights"][0])) == (3 * 2 * 59, 6)
    assert colour["classes"] == ["<0>", "<1>"]


def test_scale_weights_are_learned_for_each_channel_in_verification(cli):
    write_channel_stripes(8)
    method = {"name": "a", "alignment": {"by": "none", "colour": True}, "features": FEATURES}
    config = write_config([method | {"metric": {"dimensions": 2}, "learn": {"epochs": 1}}])
    assert cli("compare", config, "--data", "data", "--out", ".")[0] == 0
    assert np.shape(read_results()[0]["learned"][0]["weights"]) == (6, 1)
    assert "cannot have alignment.colour" in cli("train", config, "--data", "data")[1]


@pytest.mark.usefixtures("fake_detector")
def test_colour_copies_of_grey_faces_rank_as_those_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, (image, _, label) in enumerate(grabtorch.RenderedFaces(4, 3, yaw=5, roll=0)):
        Path(f"faces/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.numpy()).save(f"faces/{label}/{index}.png")
    methods = [{"name": str(x), "alignment": {"colour": x}} for x in (False, True)]
    config = write_config(
        methods, identification={"enrolled": 1}, data={"path": "faces", "folds": 2}
    )
    grey, colour = compare(load_experiment(config), Progress(quiet=True)).rows
    assert colour.pipeline.model.length == 3 * grey.pipeline.model.length
    assert np.mean(np.equal(grey.is_correct, colour.is_correct)) >= 0.85


def test_a_split_s_fit_is_independent_of_its_test_images(cli):
    write_channel_stripes()
    method = {
        "name": "a",
        "alignment": {"by": "none"},
        "features": FEATURES,
        "match": "kernel_ridge",
    }
    config = write_config(
        [method | {"learn_weights": True}], identification={"gallery": "*[012].png"}
    )
    fits = []
    for changed in ("", "4", "0"):
        if changed:
            Image.new("L", (20, 20)).save(f"data/<0>/{changed}.png")
        (row,) = compare(load_with_data(config), Progress(quiet=True)).rows
        fits.append((row.details["chosen"], row.details["weights"]))
    assert fits[0] == fits[1] != fits[2]


def load_with_data(config):
    experiment = load_experiment(config)
    experiment.data.path = "data"
    return experiment


def test_extract_describes_each_channel(cli):
    write_channel_stripes(1)
    Image.open("data/<0>/1.png").convert("L").save("data/<0>/1.png")
    options = ["--colour", "--neighbourhood", "circle", "--patterns", "rotation-invariant"]
    assert cli("extract", "data", "--out", "f.npz", *options)[0] == 0
    for path, actual in zip(
        sorted(Path("data/<0>").iterdir()), np.load("f.npz")["features"], strict=True
    ):
        channels = list(Image.open(path).convert("RGB").split())
        expected = grabtorch.grab_histograms(
            channels, [9], neighbourhood="circle", patterns="rotation-invariant"
        )
        np.testing.assert_array_equal(actual, expected)
    assert cli("extract", "data", "--out", "f.npz", "--patterns", [0, 1] * 128)[0] == 0
    assert np.load("f.npz")["features"].shape == (5, 1, 64, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learn_weights": True}, "learn_weights needs match: rbf_svm or kernel_ridge"),
        ({"alignment": {"colour": True}, "descriptor": {"name": "eigenfaces"}}, "takes greyscale"),
        ({"descriptor": {"name": "texture", "colour": True}}, "write alignment.colour"),
        ({"alignment": {"colour": True}, "match": "opencv_lbph"}, "alignment.colour excludes"),
        ({"views": [{"alignment": {"colour": True}}, {}]}, "equal in all views"),
    ],
)
def test_invalid_combinations_are_rejected(cli, settings, message):
    with pytest.raises(ValueError, match=message):
        load_experiment(write_config([{"name": "a", **settings}], identification={}))
