"""Forming a team through Lightning Fabric: on this machine, under torchrun, or under SLURM's srun."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from torch import distributed

from spikewise.errors import SpikewiseError
from spikewise.parallel.processes import end_with_parent
from spikewise.progress import note
from spikewise.training.devices import resolve_device, resolve_devices
from spikewise.training.team import Team

# Followers wait while the leader prepares the scans. If it ends, their connection closes at once.
_PATIENCE = timedelta(days=20)


@contextmanager
def lead_team(device: str = "auto", devices: int | None = None) -> Iterator[Team]:
    """Train with `devices` processes on each machine. Only the leader enters the block; the others exit.

    Without `devices`, only torchrun makes a team: SLURM's variables are inherited by all that a job starts.
    """
    if distributed.is_torchelastic_launched():
        devices = devices or int(os.environ["LOCAL_WORLD_SIZE"])
    if devices is None:
        yield Team(resolve_device(device))
        return
    team = _join(device, devices)
    try:
        if team.rank:
            team.follow()
            raise SystemExit
        with team.active():
            yield team
    except KeyboardInterrupt:
        if team.rank:
            raise SystemExit from None
        raise
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        if team.rank:  # The leader, or the process that ended, says why and fails.
            raise SystemExit from None
        raise SpikewiseError(
            f"One of the {team.size} training processes has ended or cannot be reached. "
            "Run the same command again; it continues from its last checkpoint."
        ) from None
    finally:
        if team.size > 1 and team.device.type == "cpu":  # Fabric closes a GPU's, after any message is out
            distributed.destroy_process_group()


def _join(device: str, devices: int) -> Team:
    first = resolve_devices(device, devices)[0]

    from lightning.fabric import Fabric
    from lightning.fabric.utilities.warnings import PossibleUserWarning

    for name in ("lightning.fabric", "lightning.pytorch"):  # Fabric prints its banner through the second
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    environment, nodes = _environment(devices)
    if devices * nodes == 1:
        return Team(first)
    fabric = Fabric(
        accelerator=first.type, strategy="ddp", devices=devices, num_nodes=nodes, plugins=environment
    )
    fabric.launch()
    if fabric.is_global_zero:
        note(f"Sharing each batch among {fabric.world_size} processes.")
    messages = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    return Team(fabric.device, fabric.global_rank, fabric.world_size, messages)


def _environment(devices: int) -> tuple[Any, int]:
    """Who starts the processes, and on how many machines."""
    from lightning.fabric.plugins import environments

    variables = os.environ
    if distributed.is_torchelastic_launched():
        _require_count(devices, variables["LOCAL_WORLD_SIZE"], "torchrun's --nproc-per-node")
        return environments.TorchElasticEnvironment(), int(variables["WORLD_SIZE"]) // devices
    # Fabric alone would also take a batch script for srun, and wait for tasks that nothing starts.
    if int(variables.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and environments.SLURMEnvironment.detect():
        _require_count(devices, variables.get("SLURM_NTASKS_PER_NODE"), "SLURM's --ntasks-per-node")
        return environments.SLURMEnvironment(), int(variables["SLURM_NTASKS"]) // devices
    environment = environments.LightningEnvironment()
    if environment.local_rank():
        end_with_parent(os.getppid())
    return environment, 1


def _require_count(devices: int, started: str | None, option: str) -> None:
    if started != str(devices):
        raise SpikewiseError(
            f"--devices is {devices}, but {option} is {started or 'not set'}. Make them equal."
        )
