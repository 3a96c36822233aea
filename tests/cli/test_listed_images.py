"""`compare` and `train` on the user's own lists: of pairs, or of a gallery and probes."""

import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_curve

import grabtorch
from grabtorch.pipeline.estimators import svm

FEATURES = {"scales": [3], "grid": [2, 2], "patterns": "uniform"}
VIEW = {"alignment": {"by": "none"}, "features": FEATURES}
NAMES = [f"{label:02}/{index}.png" for label, index in np.ndindex(15, 4)]
ALL_PAIRS = [(a, b, str(int(a[:2] == b[:2]))) for a, b in itertools.combinations(NAMES, 2)]


@pytest.fixture(autouse=True)
def _write_textures(cli):
    generator = np.random.default_rng(0)
    textures = generator.integers(60, 196, (15, 24, 24))
    for name in NAMES:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        pixels = textures[int(name[:2])] + generator.normal(0, 6 + 12 * int(name[3]), (24, 24))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"data/{name}")


def write_pairs(rows):
    Path("data/list.csv").write_text("".join(f"{','.join(row)}\n" for row in rows))
    return "data/list.csv"


def run_compare(cli, data, methods, **config):
    Path("c.yaml").write_text(json.dumps({"methods": methods, **config}))
    return cli("compare", "c.yaml", "--data", data, "--out", ".")


def read_outputs():
    rows = list(csv.reader(Path("scores.csv").read_text().splitlines()))[1:]
    return json.loads(Path("results.json").read_text()), rows


def test_every_head_scores_each_pair_of_a_dense_list_once(cli, monkeypatch):
    monkeypatch.setattr(svm, "MAX_PAIRS_PER_KIND", 200)
    methods = [
        {"name": "svm", **VIEW, "svm": {"C": [1, 8], "gamma": [1, 8]}},
        {"name": "metric", **VIEW, "metric": {"dimensions": 20}},
        {"name": "people", **VIEW, "subspace": {"dimensions": 20, "labels": "people"}},
    ]
    status, output = run_compare(cli, write_pairs(ALL_PAIRS), methods)
    assert (status, "TAR % at 0.1% FAR" in output) == (0, True), output
    summary, rows = read_outputs()
    for result in summary["results"]:
        scored = [row[2:] for row in rows if row[0] == result["name"]]
        assert sorted(tuple(row[:3]) for row in scored) == ALL_PAIRS
        same, scores = np.array([row[2:] for row in scored], float).T
        false_rates, true_rates, _ = roc_curve(same, scores)
        expected = {str(x): true_rates[false_rates <= x].max() for x in (0.01, 0.001)}
        assert result["true_accept_rates"] == pytest.approx(expected)
        assert (scores[same == 1] > 0).mean() > 0.3  # although 95% of the pairs are mismatched
    assert len(summary["results"][0]["chosen_by_fold"]) == 10


def test_a_list_that_leaves_no_training_pairs_serves_only_a_saved_model(cli):
    method = {"name": "a", **VIEW, "svm": {"C": [1], "gamma": [1]}}
    status, output = run_compare(cli, write_pairs(ALL_PAIRS[:59]), [method])  # of one image
    assert status == 1
    assert "method 'a' has too few training pairs in Pairs in list.csv" in output

    training_pairs = write_pairs([row for row in ALL_PAIRS if row[0] >= "08"])
    assert cli("train", "c.yaml", "--data", training_pairs, "--out", "m.safetensors")[0] == 0
    test_pairs = write_pairs([("a", "b", "same", "fold"), *((*x, "1") for x in ALL_PAIRS[:20])])
    assert run_compare(cli, test_pairs, [{"name": "a", "model": "m.safetensors"}])[0] == 0
    summary, rows = read_outputs()
    (result,), accuracy = (
        summary["results"],
        np.mean([(float(x[5]) > 0) == int(x[4]) for x in rows]),
    )
    expected = (20, accuracy, (accuracy * (1 - accuracy) / 20) ** 0.5)
    assert (len(rows), result["mean"], result["sem"]) == pytest.approx(expected)
    assert result["true_accept_rates"] == {}


def test_each_probe_set_of_a_fixed_gallery_has_its_own_row(cli):
    Path("data/00/unlisted.png").write_text("not an image")
    lines = ["Image;Person", "", *(f"{x.upper()};{x[:2]}".replace("/", "\\") for x in NAMES[3::4])]
    Path("noisy.csv").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    settings = {"gallery": "*/0.png", "probes": {"clean": ["1.p*", "2.p*"], "noisy": "noisy.csv"}}
    methods = [{"name": "a", **VIEW}, {"name": "b", **VIEW, "match": "svm"}]
    config = {"identification": settings, "differences": [["b", "a"]]}
    status, output = run_compare(cli, "data", methods, **config)
    assert status == 0, output
    summary, _ = read_outputs()
    images = torch.stack([grabtorch.read_image(f"data/{name}") for name in NAMES])
    features = grabtorch.grab_histograms(images, **FEATURES).flatten(1)
    is_correct = torch.cdist(features, features[::4]).argmin(1) == torch.arange(60) // 4
    for result, columns in zip(summary["results"][:2], ([1, 2], [3]), strict=True):
        accuracy, count = (
            float(is_correct.view(15, 4)[:, columns].float().mean()),
            15 * len(columns),
        )
        expected = (count, accuracy, (accuracy * (1 - accuracy) / count) ** 0.5)
        assert (result["probe_count"], result["mean"], result["sem"]) == pytest.approx(expected)
    assert 0 < accuracy < 1
    assert [entry["first"] for entry in summary["differences"]] == ["b, clean", "b, noisy"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gallery": "*/0.png", "probes": "03/*"}, "probe 03/0.png is also in the gallery"),
        ({"gallery": "0?/0.png", "probes": "*/1.png"}, "probe 10/1.png has no image of its label"),
        ({"gallery": "*/0.png", "probes": {"x": "*.jpg"}}, r"probes.x: no image matches \*.jpg"),
        ({"gallery": "list.txt"}, "list.txt, line 2: no image matches 01/9.png"),
        ({"gallery": "00/*"}, "at least 2 labels, got 1"),
        ({"gallery": "*"}, "leaves no probes"),
        ({"probes": "*"}, "identification.gallery must list images"),
    ],
)
def test_an_invalid_fixed_split_is_rejected(cli, settings, message):
    Path("list.txt").write_text("00/0.png\n01/9.png\n")
    status, output = run_compare(cli, "data", [{"name": "a", **VIEW}], identification=settings)
    assert (status, bool(re.search(message, output))) == (1, True), output
