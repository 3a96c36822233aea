"""Which checkpoints `train` resumes from."""

import copy

import pytest
import torch
from pair_tasks import build_pairs

from grabtorch import (
    GRAB,
    Descriptor,
    MetricHead,
    PairDataModule,
    ScaleLearner,
    ScaleWeights,
    fit_metric,
)
from grabtorch.training.runner import CheckpointFile

PAIRS = build_pairs(18)  # the head is first solved on rows 0 to 19, and 35


def build_run(
    path,
    settings="epochs=4",
    *,
    changed_row=None,
    cue_offset=0.0,
    has_gate=True,
    learning_rate=0.03,
):
    """Returns a run's checkpoint file, and its learner just before the gradient steps."""
    torch.manual_seed(0)
    inputs = {"histograms": torch.rand(36, 2, 2, 59), "cues": torch.rand(36, 2, 3) + cue_offset}
    if changed_row is not None:
        inputs["histograms"][changed_row] = torch.rand(2, 2, 59)
    weights = ScaleWeights(2, 2, 3 * has_gate)
    descriptor = Descriptor(GRAB([3, 5], grid=(1, 2), patterns="uniform"), weights)
    head, runs = MetricHead(descriptor.length, 4), []

    def record_run(training, validation):
        file = CheckpointFile(path, settings, PairDataModule(inputs, training, validation))
        runs.append((file, copy.deepcopy(ScaleLearner(descriptor, head, learning_rate))))

    fit_metric(descriptor, head, inputs, PAIRS, record_run)
    return runs[0]


def write_checkpoint(path, format_version, **options):
    file, learner = build_run(path, **options)
    checkpoint = {"state_dict": learner.state_dict(), "hyper_parameters": dict(learner.hparams)}
    checkpoint["lr_schedulers"] = [{"total_iters": 4}]  # an epoch has one step
    file.save_checkpoint(checkpoint)
    checkpoint["grabtorch"]["format_version"] = format_version
    torch.save(checkpoint, path)


def can_resume(path, epoch_count=4, **options):
    file, learner = build_run(path, **options)
    return file.can_resume(learner, epoch_count)


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_run_resumes_from_its_own_checkpoint(tmp_path, format_version):
    assert not can_resume(tmp_path / "m.ckpt")
    write_checkpoint(tmp_path / "m.ckpt", format_version)
    assert can_resume(tmp_path / "m.ckpt")


def test_a_gated_run_of_version_1_resumes_although_its_cues_differ_by_rounding(tmp_path):
    write_checkpoint(tmp_path / "m.ckpt", 1)
    assert can_resume(tmp_path / "m.ckpt", cue_offset=1e-6)


@pytest.mark.parametrize(
    ("format_version", "stored", "change"),
    [
        (2, {}, {"settings": "epochs=9"}),
        (2, {}, {"changed_row": 25}),
        (2, {}, {"cue_offset": 1e-6}),
        (1, {"has_gate": False}, {"settings": "epochs=9"}),
        (1, {"has_gate": False}, {"changed_row": 25}),
        (1, {"has_gate": False}, {"settings": "gate=True", "has_gate": True}),
        (1, {}, {"changed_row": 3}),
        (1, {}, {"settings": "learning_rate=0.1", "learning_rate": 0.1}),
        (1, {}, {"settings": "epochs=9", "epoch_count": 9}),
    ],
    ids=str,
)
def test_a_checkpoint_of_another_run_is_rejected(tmp_path, format_version, stored, change):
    write_checkpoint(tmp_path / "m.ckpt", format_version, **stored)
    with pytest.raises(ValueError, match=r"m\.ckpt is not a checkpoint of this method and data"):
        can_resume(tmp_path / "m.ckpt", **stored | change)


def test_a_checkpoint_of_a_later_format_version_is_rejected(tmp_path):
    write_checkpoint(tmp_path / "m.ckpt", 99)
    with pytest.raises(ValueError, match=r"m\.ckpt"):
        can_resume(tmp_path / "m.ckpt")


@pytest.mark.parametrize("byte_count", [0, 100])
def test_a_truncated_checkpoint_is_rejected(tmp_path, byte_count):
    path = tmp_path / "m.ckpt"
    write_checkpoint(path, 2)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(ValueError, match="not a checkpoint"):
        can_resume(path)
