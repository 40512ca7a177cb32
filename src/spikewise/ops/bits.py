"""Spikes as bits: uint8 [..., groups], with channel c in bit c % 8 of byte c // 8."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikewise.ops.channels import with_channels
from spikewise.ops.jit.buffers import ceil_div, empty, split
from spikewise.ops.jit.launch import items_of, kernel
from spikewise.ops.jit.pointers import Bytes, Floats
from spikewise.ops.jit.vectors import LANES, differs, load, store, where


class Job(NamedTuple):
    values: Floats
    bits: Bytes
    size: int
    each: int
    graded: Bytes = None


@kernel(Job)
def _pack(task: int, jobs: Any, scratch: Floats) -> None:
    job, graded = jobs[0], 0
    for byte in items_of(task, job.each, job.size):
        values = load(job.values, byte * LANES)
        job.bits[byte] = nonzero = differs(values, 0.0)
        graded |= nonzero & differs(values, 1.0)
    if graded:
        job.graded[0] = 1


@kernel(Job)
def _unpack(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    for byte in items_of(task, job.each, job.size):
        store(job.values, byte * LANES, where(job.bits[byte], 1.0, 0.0))


def pack(values: Tensor) -> tuple[Tensor, bool]:
    """A bit for each value that is not 0, and whether all of those were 1."""
    bits = empty((*values.shape[:-1], ceil_div(values.shape[-1], LANES)), torch.uint8)
    padded, graded = with_channels(values.detach().float(), bits.shape[-1] * LANES), np.zeros(1, np.uint8)
    tasks, each = split(bits.numel(), 1)
    _pack(tasks, Job(padded, bits, bits.numel(), each, torch.from_numpy(graded)))
    return bits, not graded[0]


def unpack(bits: Tensor, channels: int) -> Tensor:
    bits = with_channels(bits, ceil_div(channels, LANES))
    values = empty((*bits.shape[:-1], bits.shape[-1] * LANES))
    tasks, each = split(bits.numel(), 1)
    _unpack(tasks, Job(values, bits, bits.numel(), each))
    return with_channels(values, channels)
