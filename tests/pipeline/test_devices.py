import os

import pytest
import torch
from lightning_fabric.plugins import environments

from grabtorch.pipeline.config.schema import Devices
from grabtorch.pipeline.devices import build_cluster_environment, get_rank

BATCH_JOB = {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "3"}
SRUN_TASK = BATCH_JOB | {"SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    ("variables", "device_config", "expected_plugin", "expected_rank"),
    [
        (SRUN_TASK, Devices(), "LightningEnvironment", 0),
        (BATCH_JOB, Devices(4), "LightningEnvironment", 0),  # no other task runs the command
        (SRUN_TASK, Devices(2, 2), "SLURMEnvironment", 3),
        ({"NODE_RANK": "1", "LOCAL_RANK": "1"}, Devices(2, 2), "LightningEnvironment", 3),
        ({"TORCHELASTIC_RUN_ID": "a", "RANK": "1"}, Devices(2), "TorchElasticEnvironment", 1),
    ],
)
def test_a_launcher_is_used_only_if_it_started_the_processes(
    monkeypatch, variables, device_config, expected_plugin, expected_rank
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(os, "environ", dict(variables))
    assert type(build_cluster_environment(device_config, environments)).__name__ == expected_plugin
    assert get_rank(device_config) == expected_rank
