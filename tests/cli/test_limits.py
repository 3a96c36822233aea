"""Each limit is refused before any image is read, rendered or searched for faces."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image

from grabtorch import FaceFinder, RenderedFaces
from grabtorch.experiments import identification
from grabtorch.pipeline import limits

SUBSPACE = {"methods": [{"name": "a"}, {"name": "b", "subspace": {}}]}


@pytest.fixture(autouse=True)
def _write_images(cli, monkeypatch):
    """Writes 44 images of 11 people, and makes any later work on faces an error."""
    Image.new("L", (16, 16)).save("original.png")
    for index in range(44):
        Path(f"people/{index // 4}").mkdir(parents=True, exist_ok=True)
        os.link("original.png", f"people/{index // 4}/{index}.png")
    monkeypatch.delattr(FaceFinder, "find_all")
    monkeypatch.delattr(RenderedFaces, "render")


def run_config(cli, config, *arguments):
    Path("c.yaml").write_text(json.dumps(config))
    status, output = cli(arguments[0], "c.yaml", "--detect", "none", *arguments[1:])
    assert status == 1
    return output


@pytest.mark.parametrize("command", ["compare", "train"])
def test_too_many_files_for_the_subspace_head(cli, monkeypatch, command):
    monkeypatch.setattr(limits, "MAX_IMAGE_COUNT", 40)
    monkeypatch.delattr(Image, "open")
    output = run_config(cli, SUBSPACE, command, "--data", "people")
    assert "method 'b': subspace takes at most 40 images, got 44" in output


@pytest.mark.parametrize("command", ["compare", "train"])
def test_too_many_rendered_faces_for_the_subspace_head(cli, command):
    output = run_config(cli, SUBSPACE | {"data": {"rendered": {"people": 10_001}}}, command)
    assert "at most 40,000 images, got 40,004" in output


def test_downsampled_copies_count_for_the_subspace_head(cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_COUNT", 44)
    output = run_config(cli, SUBSPACE | {"shrink": [2]}, "compare", "--data", "people")
    assert "with the downsampled copies" in output


@pytest.mark.parametrize(
    ("enrolled", "message"), [(2, "at most 20 gallery images, got 22"), (4, "over 4 images")]
)
def test_an_impossible_gallery(cli, monkeypatch, enrolled, message):
    monkeypatch.setattr(identification, "MAX_SVM_GALLERY_SIZE", 20)
    config = {"methods": [{"name": "a", "match": "svm"}], "identification": {"enrolled": enrolled}}
    assert message in run_config(cli, config, "compare", "--data", "people")
