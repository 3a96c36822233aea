import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from labelled_tasks import (
    KINDS,
    build_learner,
    build_loader,
    build_trainer,
    compute_outputs,
    fit_learner,
)
from lightning.pytorch.cli import LightningCLI

import grabtorch as g
from grabtorch import ScaleLearner
from grabtorch.training.description import build_module, describe_module

pytestmark = pytest.mark.filterwarnings("ignore")
OPERATOR = {"temperature": 0.02, "learn": ("scales", "temperature")}


def assert_equal_outputs(actual, expected):
    torch.testing.assert_close(compute_outputs(actual), compute_outputs(expected), rtol=0, atol=0)


def build_saving_options(directory, **options):
    callback = pl.callbacks.ModelCheckpoint(directory, **options)
    return {"callbacks": callback, "enable_checkpointing": True}


@pytest.mark.parametrize(
    ("kind", "options", "precision"),
    [
        ("pairs", {"every_n_train_steps": 3}, "32-true"),
        ("labels", {"save_weights_only": True}, "64-true"),
        ("classes", {}, "16-true"),
    ],
)
def test_the_last_checkpoint_is_the_final_model(tmp_path, kind, options, precision):
    options = build_saving_options(tmp_path, save_last=True, **options)
    learner = build_learner(kind, **OPERATOR)
    fit_learner(kind, learner, max_steps=3, precision=precision, **options)
    assert_equal_outputs(ScaleLearner.load_from_checkpoint(tmp_path / "last.ckpt"), learner)


def test_the_best_checkpoint_has_its_validation_score(tmp_path):
    options = build_saving_options(tmp_path, monitor="val_loss")
    stopping = pl.callbacks.EarlyStopping("val_auc", min_delta=1, patience=3, mode="max")
    callbacks = [options["callbacks"], stopping]
    trainer = build_trainer(
        max_epochs=-1, val_check_interval=1, **options | {"callbacks": callbacks}
    )
    trainer.fit(build_learner(), build_loader(), validation := build_loader(seed=1))
    file = io.BytesIO(Path(callbacks[0].best_model_path).read_bytes())
    (actual,) = build_trainer().validate(ScaleLearner.load_from_checkpoint(file), validation)
    assert actual["val_loss"] == pytest.approx(float(callbacks[0].best_model_score))


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, kind):
    options = build_saving_options(tmp_path, filename="{epoch}", save_top_k=-1)
    expected = fit_learner(kind, max_epochs=3, **options)[0]
    actual = fit_learner(kind, checkpoint=tmp_path / "epoch=0.ckpt", max_epochs=3)[0]
    assert_equal_outputs(actual, expected)
    assert actual.history == expected.history


@pytest.mark.parametrize(("max_steps", "decay"), [(3, 1 / 3), (-1, 1)])
def test_a_finished_run_resumes_with_a_longer_schedule(tmp_path, max_steps, decay):
    finished, trainer = fit_learner(max_epochs=1)
    trainer.save_checkpoint(path := tmp_path / "m.ckpt")
    rates = []

    def record_rate(trainer, *_):
        rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        trainer.should_stop = True

    options = {"callbacks": pl.callbacks.LambdaCallback(on_before_optimizer_step=record_rate)}
    resumed = fit_learner(checkpoint=path, max_epochs=-1, max_steps=max_steps, **options)[0]
    assert rates == [pytest.approx(0.03 * decay)]
    assert torch.equal(resumed.head.projection, finished.head.projection)  # not from one batch


class StemDescriptor(g.Descriptor):
    def __init__(self):
        super().__init__(g.GRAB([3], grid=(2, 2), patterns="uniform", temperature=0.05))
        self.stem = torch.nn.Conv2d(1, 1, 3)

    def extract(self, faces, landmarks=None):
        return super().extract(self.stem(faces[:, None] / 255)[:, 0])


def test_a_descriptor_of_another_class_trains_and_must_be_passed(tmp_path):
    learner = ScaleLearner(descriptor := StemDescriptor(), g.MetricHead(descriptor.length))
    initial = descriptor.stem.weight.detach().clone()
    fit_learner(learner=learner, max_epochs=1)[1].save_checkpoint(path := tmp_path / "m.ckpt")
    assert not torch.equal(descriptor.stem.weight, initial)
    with pytest.raises(ValueError, match=r"StemDescriptor.*pass it as descriptor="):
        ScaleLearner.load_from_checkpoint(path)
    actual = ScaleLearner.load_from_checkpoint(path, descriptor=StemDescriptor())
    assert_equal_outputs(actual, learner)


def test_a_checkpoint_cannot_name_code_or_have_a_later_version(tmp_path):
    fit_learner(max_steps=1)[1].save_checkpoint(path := tmp_path / "m.ckpt")
    for change, message in (
        ({"head": {"class": "torch.nn:Identity", "arguments": {}}}, "not a class of grabtorch"),
        ({"format_version": 99}, "upgrade grabtorch"),
    ):
        checkpoint = torch.load(path, weights_only=True)
        checkpoint["scale_learner"] |= change
        torch.save(checkpoint, changed_path := tmp_path / "changed.ckpt")
        with pytest.raises(ValueError, match=message):
            ScaleLearner.load_from_checkpoint(changed_path)
    with pytest.raises(ValueError, match="pass descriptor= and head="):
        ScaleLearner.load_from_checkpoint(Path(__file__).parents[1] / "released/scale-learner.ckpt")


def test_descriptions_rebuild_every_option():
    landmarks = g.mean_shape() * torch.tensor([7.0, 8, 9])[:, None, None] + 12
    images, cues = torch.rand(3, 24, 24), torch.rand(3, 4, 2)
    options = {"patterns": torch.arange(256) % 7, "neighbourhood": "circle", "lighting": "dxx"}
    masked = g.GRAB([3, (5, 7)], grid=(2, 2), threshold=[0, 0.1], mask=images[0], **options)
    learned = g.GRAB([4], grid=(2, 2), temperature=0.1, mask=images[0], learn=["mask", "scales"])
    regions = g.LandmarkRegions(["mouth", "nose_tip", "eye_outer"], cells=2, side=3)
    piecewise = g.PiecewiseScales((24, 24), (5, 7), "continuous", overlap=True).fit(landmarks)
    for descriptor in (
        g.Descriptor(masked, g.ScaleWeights(2, 4, 2), density="append", c=2.0),
        g.Descriptor(learned, mirror=True),
        g.Descriptor(adaptive := g.AdaptiveGRAB([3, 5], grid=(2, 2), temperature=0.1)),
        g.Descriptor(adaptive.to_hard()),
        g.Descriptor(g.GRAB.mb_lbp([2], grid=regions.grid), regions=regions),
        g.Descriptor(g.GRAB([5], grid=(2, 2)), piecewise=piecewise.requires_grad_(False)),
    ):
        for parameter in descriptor.parameters():
            parameter.data += torch.rand_like(parameter)
        torch.save(describe_module(descriptor), file := io.BytesIO())
        rebuilt = build_module(torch.load(io.BytesIO(file.getvalue()), weights_only=True), "x")
        rebuilt.load_state_dict(descriptor.state_dict())
        actual, expected = (
            (x.eval()(images, cues, landmarks), [p.requires_grad for p in x.parameters()])
            for x in (rebuilt, descriptor)
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class LoaderModule(g.PairDataModule.__base__):
    def train_dataloader(self):
        return build_loader()

    test_dataloader = train_dataloader


def test_lightning_cli_fits_and_tests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    grab = {"scales": [3, [5, 7]], "grid": [2, 2], "patterns": "uniform", **OPERATOR}
    layers = {
        "grab": {"class_path": "grabtorch.GRAB", "init_args": grab},
        "weights": {
            "class_path": "grabtorch.ScaleWeights",
            "init_args": {"num_scales": 2, "num_regions": 4},
        },
    }
    model = {
        "descriptor": {"class_path": "grabtorch.Descriptor", "init_args": layers},
        "head": {"class_path": "grabtorch.ClassHead", "init_args": {"length": 472, "classes": 12}},
    }
    trainer = {"max_epochs": 1, "accelerator": "cpu", "enable_progress_bar": False}
    Path("c.yaml").write_text(json.dumps({"model": model, "trainer": trainer}))
    fitted = LightningCLI(ScaleLearner, LoaderModule, args=["fit", "--config", "c.yaml"])
    (path,) = tmp_path.rglob("*.ckpt")
    assert_equal_outputs(ScaleLearner.load_from_checkpoint(path), fitted.model)
    arguments = ["test", "--config", str(path.parents[1] / "config.yaml"), "--ckpt_path", str(path)]
    tested = LightningCLI(ScaleLearner, LoaderModule, args=arguments)
    assert tested.trainer.callback_metrics["test_accuracy"] > 0.9


DISTRIBUTED_SCRIPT = """
from labelled_tasks import *

class Recorder(pl.Callback):
    def on_train_end(self, trainer, learner):
        torch.save(learner.state_dict(), f"{kind}-{trainer.global_rank}.pt")

torch.set_num_threads(1)
for kind in ("pairs", "classes"):
    callbacks = [Recorder(), pl.callbacks.ModelCheckpoint(".", kind)]
    options = {"devices": 2, "strategy": "ddp_fork", "enable_checkpointing": True}
    trainer = build_trainer(max_epochs=2, callbacks=callbacks, **options)
    trainer.fit(build_learner(kind), build_loader(kind, 12), build_loader(kind, 12))
"""


@pytest.mark.slow
def test_two_processes_end_with_one_model_of_all_images(tmp_path):
    variables = {"CUDA_VISIBLE_DEVICES": "", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    process = subprocess.run(
        [sys.executable, "-c", DISTRIBUTED_SCRIPT],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        timeout=200,
    )
    assert process.returncode == 0, process.stderr.decode()
    for kind in ("pairs", "classes"):
        learner = ScaleLearner.load_from_checkpoint(tmp_path / f"{kind}.ckpt")
        for rank in (0, 1):
            actual = torch.load(tmp_path / f"{kind}-{rank}.pt")
            torch.testing.assert_close(actual, learner.state_dict(), rtol=0, atol=0)
    expected = learner.descriptor.extract(build_loader().dataset.tensors[0]).mean(0)
    torch.testing.assert_close(learner.descriptor.mean, expected)
