import json
from pathlib import Path


def test_compare_labels_rendered_data_and_reports_accuracy_by_yaw(cli):
    config = {
        "data": {"rendered": {"people": 32}, "folds": 2},
        "methods": [{"name": "a", "svm": {"C": [2], "gamma": [0.1]}, "density": {"use": "boost"}}],
    }
    Path("small.yaml").write_text(json.dumps(config))
    status, output = cli("compare", "small.yaml", "--out", ".")
    assert status == 0
    assert "grabtorch compare learned-scales" in output
    (result,) = json.loads(Path("results.json").read_text())["results"]
    assert result["protocol"].startswith("Rendered faces")
    assert [band["from"] for band in result["by_yaw_difference"][:2]] == [0, 15]
    report = Path("report.html").read_text()
    assert "against yaw difference" in report
    assert "View 1" not in report
    assert "selected on development pairs" in report
    assert ", image-restricted, no outside data," in result["protocol"]


def test_compare_with_no_arguments_runs_the_quick_start(cli, monkeypatch):
    def raise_person_count(experiment, *_, **__):
        raise ValueError(f"{experiment.data.rendered['people']} people")

    monkeypatch.setattr("grabtorch.experiments.report.files.compare", raise_person_count)
    assert "490 people" in cli("compare")[1]
