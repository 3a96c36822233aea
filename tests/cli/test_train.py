import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from pair_tasks import METHODS, write_config

from grabtorch import ScaleLearner, load_lfw, load_model
from grabtorch.pipeline.fitting import FittedPipeline


@pytest.fixture(autouse=True)
def _disable_gpu(monkeypatch):
    """These tests compare runs exactly, and a GPU adds gradients in any order."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def config(lfw):
    return write_config(lfw)


@pytest.mark.parametrize("name", ["svm", "end to end"])
def test_a_saved_model_scores_images_as_the_fitted_one(cli, config, lfw, name, monkeypatch):
    fitted, export_model = [], FittedPipeline.export_model
    monkeypatch.setattr(
        FittedPipeline, "export_model", lambda self: fitted.append(export_model(self)) or fitted[0]
    )
    assert cli("train", config, "--method", name, "--out", "m.safetensors")[0] == 0
    assert not list(Path().glob("*.ckpt"))
    dataset, loaded = load_lfw(lfw), load_model("m.safetensors")
    images, fold = dataset.read(range(90)), dataset.folds[0]
    actual, expected = (  # image 0 has no points
        model.score(*model(images[1:], dataset.points[1:])[fold.photos.T - 1])
        for model in (loaded, fitted[0].eval())
    )
    torch.testing.assert_close(actual, expected)
    assert ((actual > 0) == fold.same).float().mean() > 0.8
    assert loaded.dataset_identifier == "lfw"


@pytest.mark.slow
def test_a_non_finite_loss_keeps_the_last_valid_epoch_and_the_run_resumes(cli, config, monkeypatch):
    assert cli("train", config, "--out", "uninterrupted.safetensors")[0] == 0
    forward = ScaleLearner.forward
    with monkeypatch.context() as patch:
        patch.setattr(
            ScaleLearner,
            "forward",
            lambda self, b: forward(self, b) * [1, 1, torch.nan][self.current_epoch],
        )
        status, output = cli("train", config, "--out", "m.safetensors")
    assert status == 1
    assert "loss became nan in epoch 3" in output
    assert not Path("m.safetensors").exists()
    checkpoint = torch.load("m.ckpt", weights_only=True)
    assert len(checkpoint["history"]) == 2
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())

    shutil.copy("m.ckpt", "other.ckpt")
    status, output = cli("train", config, "--method", "learned", "--out", "other.safetensors")
    assert status == 1
    assert "not a checkpoint of this method" in output

    assert "Resuming" in cli("train", config, "--out", "m.safetensors")[1]
    torch.testing.assert_close(
        *(safetensors.torch.load_file(f"{n}.safetensors") for n in ("m", "uninterrupted")),
        atol=1e-3,  # the calibration's principal components amplify rounding errors
        rtol=1e-3,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": {"temperature": 0}}, "method 'end to end': temperature must be positive"),
        ({"features": {}}, "method 'end to end': .*needs? a temperature"),
        ({"metric": None}, "method 'end to end': learn needs a metric"),
        ({"svm": {}}, "method 'end to end': .*both svm and metric"),
        ({"learn": {"epochs": 0}}, r"methods\[0\].learn.epochs: .*greater than 0, got 0"),
        (
            {"learn": {"operator": ["mask"]}},
            r"methods\[0\].learn.operator\[0\]: .*'scales'.*'mask'",
        ),
    ],
)
def test_an_untrainable_method_is_rejected_with_its_location(cli, lfw, change, message):
    Path("bad.yaml").write_text(json.dumps({"methods": [METHODS[-1] | change]}))
    status, output = cli("train", "bad.yaml", "--data", lfw)
    assert status == 1
    assert re.search(message, output), output


def test_training_without_matched_pairs_is_rejected(cli, config, lfw):
    (lfw / "pairs.txt").write_text("2 1\n" + "Person_20 1 Person_21 1\n" * 4)
    status, output = cli("train", config, "--hold-out", 1)
    assert status == 1
    assert "no matched pairs" in output


@pytest.mark.slow
def test_one_device_ignores_the_tasks_and_checkpoints_of_a_slurm_job(cli, config, monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "2", "LOCALID": "2", "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    Path("hpc_ckpt_1.ckpt").write_text("of another program")
    assert cli("train", config, "--method", "learned", "--out", "m.safetensors")[0] == 0
    assert load_model("m.safetensors").descriptor.weights.local_logits.abs().max() > 0
