"""Two processes with unequal shares take the step that one process takes on the joined batch."""

import copy
from contextlib import nullcontext
from datetime import timedelta

import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from spikewise.models.registry import create_model
from spikewise.nn import reference_path, share_statistics

SHARES = (slice(0, 1), slice(1, 5))
SMALL = {"spatial_dims": 2, "in_channels": 1, "input_shape": (12, 12), "width": 16}
CASES = (
    ("vt-snn-xnor", SMALL | {"depth": 1, "heads": 2}, True),
    ("vt-snn-xnor", SMALL | {"depth": 1, "heads": 2}, False),
    ("spike-driven-transformer", SMALL | {"depth": 1, "heads": 2}, True),
    ("resnet", SMALL | {"width": 2, "depth": 10, "input_shape": (40, 40)}, True),
)


def step(model, images, fused):
    with nullcontext() if fused else reference_path(model):
        loss = (model(images) - 1).square().sum()
    loss.backward()


def compare(rank, store):
    distributed.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=rank)
    for name, settings, fused in CASES:
        torch.manual_seed(0)
        alone, images = create_model(name, **settings), torch.randn(5, 1, *settings["input_shape"])
        shared = copy.deepcopy(alone)
        share_statistics(shared, distributed.group.WORLD)
        shared = copy.deepcopy(shared)
        step(alone, images, fused)
        step(DistributedDataParallel(shared), images[SHARES[rank]], fused)
        torch.testing.assert_close(shared.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-5)
        ours, theirs = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (shared, alone))
        assert (2 * ours - theirs).norm() < 1e-3 * theirs.norm(), name
        if rank == 0:  # This would wait for the other process if eval mode communicated.
            torch.testing.assert_close(shared.eval()(images), alone.eval()(images), rtol=1e-3, atol=1e-4)
    distributed.destroy_process_group()


@pytest.mark.slow
def test_a_shared_step_equals_a_step_on_the_joined_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.spawn(compare, (tmp_path / "store",), nprocs=2)
