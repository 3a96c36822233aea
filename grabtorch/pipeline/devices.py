"""Choosing a device, and starting several processes."""

import os
from types import ModuleType
from typing import Any

import torch

from grabtorch._core.validation import check_positive
from grabtorch.pipeline.config.schema import Devices


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def get_process_device(device_config: Devices) -> torch.device:
    """Returns the device that Lightning will assign to this process, before it starts."""
    device = get_default_device()
    if device.type != "cuda" or device_config.devices == 1:
        return device
    local_rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0
    return torch.device("cuda", int(local_rank) % torch.cuda.device_count())


def get_launch_settings(device_config: Devices, device: torch.device) -> dict[str, Any]:
    """Returns the arguments that Lightning's `Trainer` and `Fabric` share."""
    devices, nodes = device_config.devices, device_config.nodes
    check_positive("devices and nodes", devices, nodes)
    if device.type == "cuda" and devices > torch.cuda.device_count():
        raise ValueError(f"devices is {devices}, but there are {torch.cuda.device_count()} GPUs")
    settings = {"accelerator": device.type, "devices": devices, "num_nodes": nodes}
    return settings | {"strategy": "ddp" if devices * nodes > 1 else "auto"}


def build_cluster_environment(device_config: Devices, environments: ModuleType) -> Any:
    """Returns the plugin, from Lightning's module `environments`, for what started this process.

    Lightning's own detection assumes that every task of a SLURM allocation runs the command.
    """
    process_count = device_config.devices * device_config.nodes
    if process_count == 1:
        return environments.LightningEnvironment()
    if environments.TorchElasticEnvironment.detect():
        return environments.TorchElasticEnvironment()
    is_srun_task = os.environ.get("SLURM_STEP_NUM_TASKS") == str(process_count)
    if is_srun_task and environments.SLURMEnvironment.detect():
        # Lightning requires this variable, which `srun --ntasks` does not set.
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(device_config.devices))
        return environments.SLURMEnvironment(auto_requeue=False)
    candidates = (environments.LSFEnvironment, environments.MPIEnvironment)
    return next((x for x in candidates if x.detect()), environments.LightningEnvironment)()


def get_rank(device_config: Devices) -> int:
    """Validates `device_config`, and returns this process's global rank before any other starts."""
    get_launch_settings(device_config, get_default_device())
    if device_config == Devices():
        return 0
    from lightning_fabric.plugins import environments  # takes seconds to import

    environment = build_cluster_environment(device_config, environments)
    if isinstance(environment, environments.LightningEnvironment):
        return environment.node_rank() * device_config.devices + environment.local_rank()
    return environment.global_rank()


def launch_processes(device_config: Devices) -> Any:
    """Starts or joins the job's processes. Returns their `Fabric`, or None for one process."""
    if device_config == Devices():
        return None
    from lightning_fabric import Fabric
    from lightning_fabric.plugins import environments

    settings = get_launch_settings(device_config, get_default_device())
    fabric = Fabric(**settings, plugins=build_cluster_environment(device_config, environments))
    fabric.launch()
    return fabric


def is_first_process() -> bool:
    return not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
