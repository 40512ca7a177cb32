"""Batch norm's own passes over a current [..., C], where C is a multiple of 8.

These and the neuron's kernels see the current as lines of whole positions, with each channel's
numbers repeated to a line's length, so that one flat loop serves 8 channels as well as 1,536.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikewise.ops.jit.buffers import largest_divisor, split
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Floats, at, inline
from spikewise.ops.jit.vectors import LANES, add_to, clear, fma, load, store

LINE_FLOATS = 1024


class Lines(NamedTuple):
    total: int
    size: int
    """In floats."""
    tasks: int
    each: int

    @staticmethod
    def of(positions: int, channels: int, width: int | None = None) -> "Lines":
        width = width or largest_divisor(positions, LINE_FLOATS // channels)
        count, size = positions // width, width * channels
        return Lines(count, size, *split(count, size // LANES))

    def repeat(self, *per_channel: Tensor) -> Tensor:
        return torch.stack(per_channel).repeat(1, self.size // len(per_channel[0]))

    def new_sums(self) -> Tensor:
        return torch.empty(self.tasks, 2, self.size, dtype=torch.float32)


def per_channel(sums: Tensor, channels: int) -> Tensor:
    """Add up the tasks' partial sums, in a fixed order: float64 [2, C]."""
    return torch.from_numpy(sums.numpy().reshape(len(sums), 2, -1, channels).sum((0, 2), "float64"))


@inline
def lines_of(task: int, lines: Lines) -> range:
    return range(task * lines.each, min((task + 1) * lines.each, lines.total))


@inline
def cleared_sums(task: int, lines: Lines, sums: Floats) -> Floats:
    own = at(sums, 2 * task * lines.size)
    clear(own, 2 * lines.size)
    return own


class Job(NamedTuple):
    lines: Lines
    current: Floats
    numbers: Floats
    output: Floats


@kernel(Job)
def _sum_powers(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    size, sums = job.lines.size, cleared_sums(task, job.lines, job.output)
    for line in lines_of(task, job.lines):
        for offset in range(0, size, LANES):
            centred = load(job.current, line * size + offset) - load(job.numbers, offset)
            add_to(sums, offset, centred)
            add_to(sums, size + offset, centred * centred)


def moments(current: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    rows = current.flatten(0, -2)
    lines = Lines.of(*rows.shape)
    # Summing around a value near the mean keeps the variance from cancelling away.
    pivot, sums = rows[:: max(1, len(rows) // 61)].mean(0), lines.new_sums()
    _sum_powers(lines.tasks, Job(lines, rows, lines.repeat(pivot), sums))
    first, second = per_channel(sums, rows.shape[1]) / len(rows)
    return (pivot + first).float(), (second - first * first).clamp_(min=0).float()


@kernel(Job)
def _blend(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    size = job.lines.size
    for line in lines_of(task, job.lines):
        for offset in range(0, size, LANES):
            here = line * size + offset
            rest = fma(
                load(job.current, here),
                load(job.numbers, size + offset),
                load(job.numbers, 2 * size + offset),
            )
            store(job.output, here, fma(load(job.output, here), load(job.numbers, offset), rest))


def blend_(grad: Tensor, scale: Tensor, current: Tensor, slope: Tensor, offset: Tensor) -> None:
    """grad = grad·scale + current·slope + offset: the form of the gradient through batch statistics."""
    lines = Lines.of(*current.flatten(0, -2).shape)
    _blend(lines.tasks, Job(lines, current, lines.repeat(scale, slope, offset), grad))
