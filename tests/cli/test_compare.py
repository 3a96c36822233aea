import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from pair_tasks import write_config
from scipy import stats
from sklearn.metrics import roc_auc_score

from grabtorch.pipeline import model
from grabtorch.pipeline.config.loading import load_experiment

UNESCAPED_NAME = "=1+1 <script>$\\bad$ [/b]"
CONFIG = {
    "methods": [
        {"name": "GRAB-3", "features": {"scales": [3]}, "published": {"mean": 0.735, "sem": 0.006}},
        {
            "name": UNESCAPED_NAME,
            "features": {"scales": [[7, 9]]},
            "svm": {"C": [2], "gamma": [0.125]},
        },
    ],
    "differences": [[UNESCAPED_NAME, "GRAB-3"]],
}


def test_the_three_output_files_agree_and_escape_names(cli, lfw):
    Path("two.yaml").write_text(json.dumps(CONFIG))
    input_files = sorted(lfw.rglob("*"))
    status, output = cli("compare", "two.yaml", "--data", lfw)
    assert status == 0
    assert sorted(lfw.rglob("*")) == input_files
    assert UNESCAPED_NAME in output

    output_directory = Path("runs/two")
    summary = json.loads((output_directory / "results.json").read_text())
    assert (summary["format_version"], summary["photos_without_annotation"]) == (1, 1)
    rows = list(csv.DictReader((output_directory / "scores.csv").read_text().splitlines()))
    for result, name in zip(summary["results"], ["GRAB-3", f"'{UNESCAPED_NAME}"], strict=True):
        same, scores = np.array(
            [[r["same"], r["score"]] for r in rows if r["method"] == name], float
        ).T
        folds = ((scores > 0) == same).reshape(3, 24).mean(1)
        assert result["folds"] == pytest.approx(folds)
        assert (result["mean"], result["sem"]) == pytest.approx((folds.mean(), stats.sem(folds)))
        assert result["auc"] == pytest.approx(roc_auc_score(same, scores))
    assert summary["results"][1]["mean"] > 0.8

    report = (output_directory / "report.html").read_text()
    assert "<script>" not in report
    assert all(
        text in report for text in ("&lt;script&gt;", "73.50 ± 0.60", "1 of 90", "bit_order: grab")
    )
    assert ", image-restricted, label-free outside data," in report
    assert "selected on LFW&#39;s View 1" in report
    assert set(re.findall(r'(?:src|href)="(\w+)', report)) == {"data"}

    Path("stored.yaml").write_text(json.dumps(summary["config"]))
    assert load_experiment("stored.yaml").methods == load_experiment("two.yaml").methods


def test_an_unsupervised_method_has_auc_alone_and_equal_methods_tie(cli, lfw):
    shared = {"features": {"grid": [2, 2]}, "subspace": {"dimensions": 8, "score": "cosine"}}
    methods = [{"name": name, **shared} for name in "abc"]
    methods[0]["subspace"] = shared["subspace"] | {"labels": "none"}
    config = {"methods": methods, "differences": [["b", "a"], ["b", "c"]]}
    Path("c.yaml").write_text(json.dumps(config))
    status, output = cli("compare", "c.yaml", "--data", lfw, "--out", ".")
    summary = json.loads(Path("results.json").read_text())
    unsupervised, supervised, _ = summary["results"]
    assert (status, unsupervised.keys()) == (0, supervised.keys())
    assert [unsupervised[key] for key in ("mean", "sem", "eer", "folds")] == [None, None, None, []]
    assert unsupervised["auc"] > 0.5
    assert [entry["measure"] for entry in summary["differences"]] == ["auc", "accuracy"]
    assert '"b" and "c" tie' in output
    assert "&#34;b&#34; and &#34;c&#34; tie" in Path("report.html").read_text()


def test_a_failed_run_preserves_earlier_results(cli, lfw):
    Path("two.yaml").write_text(json.dumps(CONFIG))
    Path("out").mkdir()
    earlier = (Path(__file__).parents[1] / "released/results.json").read_text()
    Path("out/results.json").write_text(earlier)
    (lfw / "lfw/Person_21/Person_21_0002.jpg").write_bytes(b"not an image")
    status, output = cli("compare", "two.yaml", "--data", lfw, "--out", "out")
    assert status == 1
    assert re.search(r"cannot read image .*Person_21_0002.jpg", output)
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [
        ("results.json", earlier)
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("methods: [{name: a, featurs: {}}]", r"methods\[0\].featurs: unknown key"),
        ("methods: [{name: a, svm: {c: [1]}}]", r"methods\[0\].svm.c: unknown key"),
        ("{methods: [{name: a}], titel: x}", "titel"),
        ("methods: [{name: a, features: {scales: [0.5]}}]", "'a': .*scale.* must be .* got 0.5"),
        ("methods: [{name: a, features: {grid: [200, 8]}}]", r"grid .*\(200, 8\)"),
        ("methods: [{name: a, svm: {gamma: [0]}}]", r"svm.gamma\[0\]: .*greater than 0"),
        ("methods: [{name: a, alignment: {size: [9999, 9]}}]", "alignment.size.*1024"),
        ("methods: [{name: a}, {name: a}]", "two methods are named 'a'"),
        ("{methods: [{name: a}], differences: [[a, b]]}", "'b', which is not a method"),
        ("methods: [{name: a}\n", "line 2"),
        ("methods: [{name: a, patches: {parts: [ear]}}]", "'a': .*'ear'"),
        ("methods: [{name: a, subspace: {labels: none}}]", "must be cosine"),
        ("methods: [{name: a, piecewise: {}, features: {scales: [3, 5]}}]", "one scale"),
        ("methods: [{name: a, alignment: {by: nose}}]", "alignment.by: .*'eyes'.*got 'nose'"),
        ("methods: [{name: a, match: svm}]", "match is for identification"),
        ('{methods: [{name: a}], data: {path: "C:\\Users"}}', "Windows path in single quotes"),
        ("methods: []", "methods: .*at least 1 item"),
        ("", "config: must have keys"),
    ],
)
def test_an_invalid_config_gives_a_one_line_error(cli, tmp_path, config, message):
    Path("bad.yaml").write_text(config)
    status, output = cli("compare", "bad.yaml", "--data", tmp_path)
    assert status == 1
    assert re.fullmatch(f"grabtorch: error: bad.yaml: .*{message}.*\n", output), output


def test_compare_reports_the_learned_values(cli, lfw):
    assert cli("compare", write_config(lfw), "--out", ".")[0] == 0
    results = json.loads(Path("results.json").read_text())["results"]
    assert [len(result["learned"]) for result in results] == [0, 0, 3, 3]
    fixed, trained = (result["learned"][0] for result in results[2:])
    assert fixed["scales"] == [[3, 3], [9, 9]] != trained["scales"]
    assert trained["temperature"] != pytest.approx([0.02, 0.02])
    assert len(fixed["history"]) == 3
    assert Path("report.html").read_text().count("<img") == 6


def test_compare_reports_learned_filters_and_their_hard_accuracy(cli):
    learn = {"labels": "people", "epochs": 1, "steps": 2, "batch_size": 8, "operator": ["filters"]}
    features = {"grid": [2, 2], "patterns": "uniform", "temperature": 0.02}
    method = {"name": "a", "alignment": {"size": [40, 56]}, "features": features, "metric": {}}
    data = {"rendered": {"people": 20}, "folds": 2}
    Path("c.yaml").write_text(json.dumps({"data": data, "methods": [method | {"learn": learn}]}))
    assert cli("compare", "c.yaml", "--out", ".")[0] == 0
    (result,) = json.loads(Path("results.json").read_text())["results"]
    assert "unrestricted" in result["protocol"]
    assert all(0 < abs(x["filters"][0][0][0]) < 0.1 for x in result["learned"])
    html, mean = (
        Path("report.html").read_text(),
        sum(x["hard_accuracy"] for x in result["learned"]) / 2,
    )
    assert "a: filters and scales" in html
    assert f"solved for them: {100 * mean:.2f} ± " in html


def test_compare_runs_each_method_at_each_downsampling_factor(cli):
    svm = {"svm": {"C": [2], "gamma": [0.1]}, "features": {"grid": [2, 2]}}
    config = {
        "data": {"rendered": {"people": 12}, "folds": 2},
        "shrink": [1, 4],
        "methods": [{"name": "a", **svm}, {"name": "b", "piecewise": {}, **svm}],
        "differences": [["b", "a"]],
    }
    Path("c.yaml").write_text(json.dumps(config))
    assert cli("compare", "c.yaml", "--out", ".")[0] == 0
    summary = json.loads(Path("results.json").read_text())
    assert [entry["first"] for entry in summary["differences"]] == ["b, 1/1 size", "b, 1/4 size"]
    assert len({result["auc"] for result in summary["results"]}) == 4


def test_the_shipped_model_is_rejected_on_lfw(cli, lfw):
    Path("c.yaml").write_text("methods: [{name: a, model: faces}]")
    status, output = cli("compare", "c.yaml", "--data", lfw)
    assert status == 1
    assert "method 'a': its model was trained on LFW" in output


def test_compare_loads_a_saved_model_once(cli, monkeypatch):
    names, load_weights = [], model.load_weights
    monkeypatch.setattr(model, "load_weights", lambda *x: names.append(x[0]) or load_weights(*x))
    path = str(Path(__file__).parents[1] / "released/models/trained-on-lfw.safetensors")
    data = {"rendered": {"people": 8, "photos_each": 2}, "folds": 2}
    config = {"data": data, "shrink": [1, 2], "methods": [{"name": "a", "model": path}]}
    Path("c.yaml").write_text(json.dumps(config))
    assert cli("compare", "c.yaml", "--out", ".")[0] == 0
    assert names == [path]


def test_a_saved_model_without_a_head_is_rejected_with_the_name_of_its_method(cli, tmp_path):
    Path("c.yaml").write_text("methods: [{name: a}, {name: b, model: learned-scales}]")
    assert re.search("method 'b': .*no head", cli("compare", "c.yaml", "--data", tmp_path)[1])


def test_grab_9_on_real_lfw_is_near_the_thesis(real_data, cli, tmp_path):
    config = "methods: [{name: GRAB-9, svm: {C: [2], gamma: [0.125]}}]"
    (tmp_path / "one.yaml").write_text(config)
    assert cli("compare", "one.yaml", "--data", real_data / "lfw_home", "--out", ".")[0] == 0
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert result["mean"] == pytest.approx(0.755, abs=0.012)
