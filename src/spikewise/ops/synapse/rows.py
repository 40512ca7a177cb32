"""Between PyTorch's weights [out, in, *kernel] and rows [panel, tap, in, output channel of the panel].

A strided copy does the same, but several times slower: its strides all fall into the same cache sets.
"""

import math
from typing import Any, NamedTuple

from torch import Tensor

from spikewise.ops.jit.buffers import ceil_div, empty
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Floats, at
from spikewise.ops.jit.vectors import LANES, clear, load, store

BLOCK = 64


class Job(NamedTuple):
    weight: Floats
    rows: Floats
    out_channels: int
    in_channels: int
    taps: int
    padded_in: int
    panel: int
    to_rows: int


@kernel(Job)
def _transpose(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    panel, fan_in = job.panel, job.in_channels * job.taps
    outputs = min(panel, job.out_channels - task * panel)
    weight, rows = (
        at(job.weight, task * panel * fan_in),
        at(job.rows, task * job.taps * job.padded_in * panel),
    )
    clear(scratch, BLOCK * panel)
    for first in range(0, fan_in, BLOCK):
        size = min(BLOCK, fan_in - first)
        if job.to_rows:
            for output in range(outputs):
                for entry in range(size):
                    scratch[entry * panel + output] = weight[output * fan_in + first + entry]
        for entry in range(size):
            channel, tap = divmod(first + entry, job.taps)
            row, held = at(rows, (tap * job.padded_in + channel) * panel), at(scratch, entry * panel)
            source, target = (held, row) if job.to_rows else (row, held)
            for lane in range(0, panel, LANES):
                store(target, lane, load(source, lane))
        if not job.to_rows:
            for output in range(outputs):
                for entry in range(size):
                    weight[output * fan_in + first + entry] = scratch[entry * panel + output]


def _run(weight: Tensor, rows: Tensor, to_rows: bool) -> None:
    panels, taps, padded_in, panel = rows.shape
    job = Job(weight, rows, weight.shape[0], weight.shape[1], taps, padded_in, panel, to_rows)
    _transpose(panels, job, BLOCK * panel)


def weight_to_rows(weight: Tensor, padded_in: int, panel: int) -> Tensor:
    rows = empty((ceil_div(weight.shape[0], panel), math.prod(weight.shape[2:]), padded_in, panel))
    if padded_in > weight.shape[1]:
        rows[:, :, weight.shape[1] :] = 0
    _run(weight.float().contiguous(), rows, to_rows=True)
    return rows


def rows_to_weight(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    weight = empty(shape)
    _run(weight, rows.contiguous(), to_rows=False)
    return weight
