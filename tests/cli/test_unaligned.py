"""Images that are not faces: `alignment: {by: none}`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import grabtorch
from grabtorch.pipeline import face_preprocessing

FEATURES = {"scales": [3], "grid": [1, 1], "blur": 1, "norm": "sqrt"}
METHOD = {"name": "whole", "alignment": {"by": "none"}, "features": FEATURES}


@pytest.fixture(autouse=True)
def _write_gratings(cli):
    """Writes eight classes of noisy gratings, which differ in orientation."""
    generator, (y, x) = np.random.default_rng(0), np.mgrid[:32, :40]
    for label, index in np.ndindex(8, 4):
        phase = (
            x * np.cos(label * np.pi / 8) + y * np.sin(label * np.pi / 8) + 6 * generator.random()
        )
        pixels = 128 + 100 * np.sin(phase) + generator.normal(0, 2, x.shape)
        Path(f"gratings/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(f"gratings/{label}/{index}.png")


def run_compare(cli, methods, **config):
    Path("c.yaml").write_text(json.dumps({"methods": methods, "data": {"folds": 2}, **config}))
    return cli("compare", "c.yaml", "--data", "gratings", "--out", ".")


def test_identification_needs_no_face_stage(cli, monkeypatch):
    monkeypatch.delattr(face_preprocessing, "FaceFinder")
    assert run_compare(cli, [METHOD], identification={"enrolled": 2})[0] == 0
    (result,) = json.loads(Path("results.json").read_text())["results"]
    assert (result["mean"], result["outside_data"]) == (1, "none")
    assert "8 classes" in result["protocol"]


def test_only_a_fit_to_pixels_needs_one_size(cli):
    path = Path("gratings/3/1.png")
    Image.open(path).resize((80, 64), Image.Resampling.BICUBIC).save(path)
    assert run_compare(cli, [METHOD], identification={"enrolled": 2})[0] == 0
    assert json.loads(Path("results.json").read_text())["results"][0]["mean"] > 0.9
    lbph = {"name": "LBPH", "alignment": {"by": "none"}, "match": "opencv_lbph"}
    status, output = run_compare(cli, [lbph], identification={"enrolled": 2})
    assert (status, "3/1.png differ in size: set alignment.size" in output) == (1, True)
    resized = METHOD | {"alignment": {"by": "none", "size": [32, 40]}}
    assert run_compare(cli, [resized], identification={"enrolled": 2})[0] == 0
    assert json.loads(Path("results.json").read_text())["results"][0]["mean"] == 1


@pytest.mark.usefixtures("fake_detector")
def test_face_method_does_not_change_images_of_unaligned_one(cli):
    whole = METHOD | {"head": {"name": "euclidean"}}
    scores = []
    for methods in ([whole], [{"name": "faces", "head": {"name": "euclidean"}}, whole]):
        assert run_compare(cli, methods)[0] == 0
        scores.append([x for x in Path("scores.csv").read_text().splitlines() if "whole" in x])
    assert scores[0] == scores[1] != []


def test_trained_model_embeds_whole_images(cli):
    for path in Path("gratings").glob("*/3.png"):
        Image.open(path).crop((0, 0, 36, 30)).save(path)
    Path("c.yaml").write_text(json.dumps({"methods": [METHOD | {"head": {"name": "euclidean"}}]}))
    assert cli("train", "c.yaml", "--data", "gratings", "--out", "m.safetensors")[0] == 0
    image = grabtorch.read_image("gratings/0/0.png")
    expected = grabtorch.grab_histograms(image, **FEATURES).flatten()
    torch.testing.assert_close(
        grabtorch.Recognizer("m.safetensors").embed(image).cpu()[: len(expected)], expected
    )
    for other, decision in (("0/1.png", "same person"), ("4/1.png", "different people")):
        arguments = ("gratings/0/0.png", f"gratings/{other}", "--model", "m.safetensors")
        assert cli("verify", *arguments)[1].startswith(decision)
