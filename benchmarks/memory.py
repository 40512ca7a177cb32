"""The memory that a training step takes, each side in a process of its own. Linux only."""

import re
from pathlib import Path

import numpy as np
import torch

import spikewise as sw
from benchmarks.inputs import repeated
from benchmarks.peers.sides import OURS, peer_side, training_step
from benchmarks.peers.spikformer import DESIGNS
from benchmarks.timing import in_fresh_process

_PROCESS = Path("/proc/self")
_STEPS = 3  # Later steps peak higher than the first, because allocators hold on to memory.


def training_bytes(side: str, scans: torch.Tensor, batch: int) -> int:
    """How far a few `vt-snn` steps raise the peak of resident memory, over a process that is warmed up."""
    return in_fresh_process(_rise, side, scans.numpy(), batch)


def _rise(side: str, scans: np.ndarray, batch: int) -> int:
    images, model = repeated(torch.from_numpy(scans), batch), sw.create_model("vt-snn")

    def step(images: torch.Tensor) -> None:
        work = (
            training_step(model, images)
            if side == OURS
            else peer_side(side, DESIGNS["vt-snn"], model, images, True)
        )
        for _ in range(_STEPS):
            work()

    step(images[:2, :, ::4, ::4, ::4].contiguous())  # loads libraries and kernels
    (_PROCESS / "clear_refs").write_text("5")  # resets the peak to the present
    before = _peak()
    step(images)
    return _peak() - before


def _peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", (_PROCESS / "status").read_text())[0])
