"""Padding and cutting the last axis, so that kernels see whole vectors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spikewise.ops.jit.buffers import empty, split
from spikewise.ops.jit.launch import items_of, kernel
from spikewise.ops.jit.pointers import Floats, at
from spikewise.ops.jit.vectors import LANES, WIDE, load_first, store_first, zeros


class Job(NamedTuple):
    source: Floats
    source_channels: int
    target: Floats
    target_channels: int
    rows: int
    each: int


@kernel(Job)
def _copy(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    for row in items_of(task, job.each, job.rows):
        source, target = at(job.source, row * job.source_channels), at(job.target, row * job.target_channels)
        for lane in range(0, job.target_channels, WIDE):
            values = load_first(at(source, lane), job.source_channels - lane, zeros(WIDE))
            store_first(at(target, lane), job.target_channels - lane, values)


def with_channels(tensor: Tensor, channels: int) -> Tensor:
    """Contiguous, with the last axis padded by zeros or cut to `channels`. Autograd may not see it."""
    *rest, present = tensor.shape
    if present == channels:
        return tensor.contiguous()
    if tensor.dtype != torch.float32:
        return functional.pad(tensor, (0, channels - present)).contiguous()
    target, rows = empty((*rest, channels)), tensor.numel() // present
    tasks, each = split(rows, channels // LANES + 1)
    _copy(tasks, Job(tensor.contiguous(), present, target, channels, rows, each))
    return target


def whole_groups(channels: int) -> int:
    """Rounded up to a multiple of 8, whose spikes make whole bytes."""
    return channels + LANES - 1 & -LANES
