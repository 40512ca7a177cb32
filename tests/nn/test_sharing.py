"""Two processes with unequal shares take the step that one process takes on the joined batch."""

import copy
from contextlib import nullcontext
from datetime import timedelta

import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from benchmarks.gpu_parity import kernels_on
from spikewise.models.registry import create_model
from spikewise.nn import reference_path, share_statistics

SHARES = (slice(0, 1), slice(1, 5))
SMALL = {"spatial_dims": 2, "in_channels": 1, "input_shape": (12, 12), "width": 16}
TRANSFORMER = SMALL | {"width": 8, "depth": 1, "heads": 1, "steps": 2, "mlp_ratio": 1}
CASES = (
    ("vt-snn-xnor", TRANSFORMER, ("cpu", "cpu")),
    ("vt-snn-xnor", TRANSFORMER, ("reference", "reference")),
    ("vt-snn-xnor", TRANSFORMER, ("cpu", "reference")),
    ("vt-snn-xnor", TRANSFORMER, ("triton", "triton")),
    ("vt-snn-xnor", TRANSFORMER, ("reference", "triton")),  # One GPU has failed its check.
    ("spike-driven-transformer", TRANSFORMER, ("cpu", "reference")),
    ("resnet", SMALL | {"width": 2, "depth": 10, "input_shape": (40, 40)}, ("cpu", "cpu")),
)


def step(model, images, path):
    with {"reference": reference_path(model), "triton": kernels_on("cpu"), "cpu": nullcontext()}[path]:
        loss = (model(images) - 1).square().sum()
    loss.backward()


def compare(rank, store):
    distributed.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=rank)
    for name, settings, paths in CASES:
        torch.manual_seed(0)
        alone, images = create_model(name, **settings), torch.randn(5, 1, *settings["input_shape"])
        shared = copy.deepcopy(alone)
        share_statistics(shared, distributed.group.WORLD)
        shared = copy.deepcopy(shared)
        step(alone, images, "reference")
        step(DistributedDataParallel(shared), images[SHARES[rank]], paths[rank])
        torch.testing.assert_close(shared.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-5)
        ours, theirs = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (shared, alone))
        assert (2 * ours - theirs).norm() < 1e-3 * theirs.norm(), (name, paths)
        if rank == 0:  # This would wait for the other process if eval mode communicated.
            torch.testing.assert_close(shared.eval()(images), alone.eval()(images), rtol=1e-3, atol=1e-4)
    distributed.destroy_process_group()


@pytest.mark.slow
def test_a_shared_step_equals_a_step_on_the_joined_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    multiprocessing.spawn(compare, (tmp_path / "store",), nprocs=2)
