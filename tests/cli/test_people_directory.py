"""The commands on a directory with a subdirectory for each person."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from rendered_people import PEOPLE, write_people

import grabtorch
from grabtorch import Pairs
from grabtorch.io.resources import find_file

pytestmark = pytest.mark.usefixtures("fake_detector")


@pytest.fixture
def people(tmp_path):
    return write_people(tmp_path / "people")


def test_compare_reports_an_image_without_a_face_scores_its_pairs_and_escapes_names(cli, people):
    Image.new("L", (80, 80)).save(people / PEOPLE[1] / "blank.png")
    methods = [
        {"name": "shipped", "model": "faces"},
        {"name": "posed", "alignment": {"by": "pose"}},
    ]
    Path("c.yaml").write_text(json.dumps({"methods": methods, "data": {"seed": 3}}))
    status, output = cli("compare", "c.yaml", "--data", people, "--out", ".")
    assert (status, "blank.png" in output) == (0, True)
    summary = json.loads(Path("results.json").read_text())
    assert summary["photos_without_face"] == ["<img src=x>/blank.png"]
    assert summary["results"][0]["auc"] > 0.8
    rows = list(csv.reader(Path("scores.csv").read_text("utf-8").splitlines()))
    assert len(rows) - 1 == 2 * len(Pairs.join(grabtorch.load_people(people, seed=3).folds))
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert "&lt;img src=x&gt;" in Path("report.html").read_text("utf-8")


def test_identification_with_every_classifier(cli, people):
    config = find_file("identification", "configs", ".yaml").read_text()
    extra = "  - {name: fitted, subspace: {dimensions: 20}}\ndata: {folds: 2}\n"
    Path("c.yaml").write_text(config.replace("enrolled: 5", "enrolled: 2") + extra)
    assert cli("compare", "c.yaml", "--data", people, "--out", ".")[0] == 0
    for result in json.loads(Path("results.json").read_text())["results"]:
        assert result["cmc"][0] == pytest.approx(result["mean"])
        assert result["mean"] > (0.25 if result["name"].startswith("LBP") else 0.6)
        assert (result["cmc"][-1], len(result["cmc"])) == (1, len(PEOPLE))


@pytest.mark.slow
def test_train_then_verify_and_identify(cli, people):
    Path("c.yaml").write_text("methods: [{name: a, subspace: {labels: people, dimensions: 12}}]")
    assert cli("train", "c.yaml", "--data", people, "--out", "m.safetensors")[0] == 0
    command = ("verify", "--model", "m.safetensors", people / "p0/0.PNG")
    for other, decision in (("p0/1.PNG", "same person"), ("p1/1.PNG", "different people")):
        status, output = cli(*command, people / other)
        assert (status, output.split("\t")[0]) == (0, decision)
    _, output = cli(*command, people / "p0/1.PNG", "--threshold", 999)
    assert output.strip().split("\t")[::2] == ["different people", "threshold 999"]
    Path("saved.yaml").write_text("methods: [{name: a, model: m.safetensors}]")
    assert "test images of Directory people" in cli("compare", "saved.yaml", "--data", people)[1]

    shutil.move(people / "p4/2.PNG", "known.png")
    shutil.move(people / "p3", "unenrolled")
    Image.new("L", (80, 80)).save("blank.png")
    status, output = cli("identify", people, "known.png", "blank.png", "unenrolled/0.PNG")
    assert status == 1
    expected = (
        "known.png: p4\n  1. p4",
        "unenrolled/0.PNG: nobody here",
        "no face found in blank.png",
    )
    assert all(text in output for text in expected), output
    assert cli("verify", "known.png", "blank.png") == (
        1,
        "grabtorch: error: no face found in blank.png\n",
    )


def test_too_few_people_and_unlabelled_images_are_rejected(cli, people):
    for person in PEOPLE[5:]:
        shutil.rmtree(people / person)
    assert "need 8 people" in cli("compare", "--data", people)[1]
    shutil.copy(people / "p0/0.PNG", people / "unlabelled.png")
    assert "without a label): unlabelled.png" in cli("compare", "--data", people)[1]
    assert "must be in a subdirectory" in cli("compare", "--data", people / "p0")[1]
