"""What `compare` and `train` do to earlier results when they fail, are stopped or run again."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from jobs import list_hidden_paths, read_files, suspend_job
from PIL import Image

from grabtorch import load_model
from grabtorch.experiments import comparison
from grabtorch.experiments.report import files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

HAS_GPU = torch.cuda.is_available()
FILE_NAMES = ["report.html", "results.json", "scores.csv"]


def write_config(names="abc", scale=3, **keys):
    features = {"scales": [scale], "grid": [1, 1], "patterns": "uniform"}
    shared = {"alignment": {"by": "none"}, "features": features, "metric": {"dimensions": 4}}
    methods = [{"name": name, **shared, **keys} for name in names]
    config = {"data": {"path": "in", "folds": 2}, "methods": methods}
    Path("c.yaml").write_text(json.dumps(config | {"differences": [[names[0], names[-1]]]}))


@pytest.fixture(autouse=True)
def _write_inputs(cli, monkeypatch):
    monkeypatch.setattr(files, "_iterate_figures", lambda _: [])  # they take most of the time
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (32, 12, 12), np.uint8)
    ):
        Path(f"in/{index // 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"in/{index // 4}/{index}.png")
    write_config()


def read_method_names(directory):
    summary = json.loads(Path(directory, "results.json").read_text())
    names = [result["name"] for result in summary["results"]]
    _, *rows = Path(directory, "scores.csv").read_text().splitlines()
    assert sorted({row.split(",")[0] for row in rows}) == names
    return "".join(names)


def inject_failure(monkeypatch, name, error):
    evaluate = comparison.evaluate_verification

    def evaluate_or_raise(pipeline, cache):
        if pipeline.method.name == name:
            raise error
        return evaluate(pipeline, cache)

    monkeypatch.setattr(comparison, "evaluate_verification", evaluate_or_raise)


@pytest.mark.parametrize(
    ("name", "error", "expected"), [("c", ValueError("no"), "ab"), ("a", MemoryError(), "bc")]
)
def test_the_other_methods_are_reported_if_one_fails(cli, monkeypatch, name, error, expected):
    inject_failure(monkeypatch, name, error)
    status, output = cli("compare", "c.yaml", "--out", "out")
    assert (status, f"error: method '{name}': " in output) == (1, True)
    assert read_method_names("out") == expected
    assert f"&#34;{name}&#34; failed" in Path("out/report.html").read_text()


@pytest.mark.parametrize(("options", "directory"), [([], "runs/c"), (["--out", "out"], "out")])
def test_partial_results_do_not_replace_complete_ones(cli, monkeypatch, options, directory):
    assert cli("compare", "c.yaml", *options)[0] == 0
    expected = read_files(directory)
    inject_failure(monkeypatch, "c", ValueError("no"))
    status, output = cli("compare", "c.yaml", *options)
    assert (status, f"Report: {directory}/partial/report.html" in output) == (1, True)
    assert read_files(directory).items() > expected.items()
    assert read_method_names(f"{directory}/partial") == "ab"


def test_the_default_output_keeps_each_different_report(cli):
    cli("compare", "c.yaml")
    cli("compare", "c.yaml")
    expected = list(read_files("runs").values())
    assert len(expected) == 3
    write_config("de", scale=5)
    assert "runs/c/previous-1" in cli("compare", "c.yaml")[1]
    assert sorted(read_files("runs/c/previous-1").values()) == sorted(expected)
    assert read_method_names("runs/c") == "de"


def test_the_default_output_keeps_each_different_model(cli):
    cli("train", "c.yaml", "--no-head", "--method", "a")
    assert "runs/c/previous-1" in cli("train", "c.yaml", "--no-head", "--method", "b")[1]
    models = [load_model(f"runs/c/{x}/model.safetensors") for x in ("previous-1", ".")]
    assert [model.method.name for model in models] == ["a", "b"]


@pytest.mark.parametrize(
    ("command", "path"),
    [
        *(("compare c.yaml --out .", name) for name in FILE_NAMES),
        ("train c.yaml --out m.safetensors", "m.safetensors"),
        ("train c.yaml --out m.safetensors", "m.ckpt"),
        ("train-landmarks --muct in --out m.safetensors", "m.safetensors"),
    ],
)
def test_a_file_of_the_user_is_refused_before_any_image_is_read(cli, monkeypatch, command, path):
    write_config(learn={})
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    expected = read_files()
    monkeypatch.delattr(Image, "open")
    status, output = cli(*command.split())
    assert (status, f"refusing to replace {path}" in output) == (1, True), output
    assert read_files() == expected


def test_train_landmarks_does_not_replace_a_recognition_model(cli):
    cli("train", "c.yaml", "--no-head", "--out", "m.safetensors")
    assert "refusing" in cli("train-landmarks", "--muct", "in", "--out", "m.safetensors")[1]


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_a_stopped_comparison_leaves_its_finished_methods(cli, signal_number, expected_status):
    command = ["compare", "c.yaml"]
    with suspend_job(command, "grabtorch.experiments.report.files.write_table", 1) as stop_job:
        assert "locked by another" in cli(*command)[1]
        assert stop_job(signal_number) == expected_status
    assert read_method_names("runs/c") == "a"
    assert bool(list_hidden_paths()) == (signal_number == signal.SIGKILL)
    assert cli(*command)[0] == 0
    assert sorted(path.name for path in Path("runs/c").iterdir()) == FILE_NAMES


@pytest.mark.skipif(HAS_GPU, reason="autograd's GPU threads do not survive a fork")
@pytest.mark.parametrize(
    ("signal_number", "expected_status"),
    [(signal.SIGINT, 130), (signal.SIGKILL, -9)],
)
@pytest.mark.slow
def test_stopped_training_resumes_to_the_same_model(cli, signal_number, expected_status):
    write_config(learn={"epochs": 3})
    assert cli("train", "c.yaml", "--no-head", "--out", "expected.safetensors")[0] == 0
    command = ["train", "c.yaml", "--no-head", "--out", "m.safetensors"]
    # A forked process cannot always run a backward pass after its parent has.
    with suspend_job(command, "torch.save", 1, "spawn") as stop_job:
        assert "locked by another" in cli(*command)[1]
        assert stop_job(signal_number) == expected_status
    assert "Resuming" in cli(*command)[1]
    models = (safetensors.torch.load_file(f"{x}.safetensors") for x in ("m", "expected"))
    torch.testing.assert_close(*models)
    assert list_hidden_paths() == []


def test_a_killed_train_landmarks_releases_its_output(cli):
    command = ["train-landmarks", "--muct", "in", "--out", "m.safetensors"]
    with suspend_job(command, "grabtorch.io.outputs.check_replaceable") as stop_job:
        assert "locked by another" in cli(*command)[1]
        stop_job(signal.SIGKILL)
    assert "no MUCT in" in cli(*command)[1]
    assert list_hidden_paths() == []


@pytest.mark.parametrize("command", ["compare", "train"])
def test_control_characters_in_names_are_printed_as_text(cli, command):
    write_config(["\x1b[2J:smile:\nname"])
    suffix = ".safetensors" * (command == "train")
    status, output = cli(command, "c.yaml", "--out", f"out\x1b{suffix}")
    assert (status, "\x1b" in output) == (0, False)
    assert all(text in output for text in (r"\x1b[2J:smile:\nname", r"out\x1b"))
