"""Batch norm's own passes over a current [..., C], where C is a multiple of 8.

These and the neuron's kernels see the current as lines of whole positions, with each channel's
numbers repeated to a line's length, so that one flat loop serves 8 channels as well as 1,536.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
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
    @functools.lru_cache(maxsize=1024)
    def of(floats: int, channels: int, width: int | None = None) -> "Lines":
        size = (width or largest_divisor(floats // channels, LINE_FLOATS // channels)) * channels
        return Lines(floats // size, size, *split(floats // size, size // LANES))

    def repeat(self, per_channel: np.ndarray) -> Tensor:
        """[rows, C] -> [rows, a line's length]."""
        return torch.from_numpy(per_channel[:, None].repeat(self.size // per_channel.shape[1], 1))

    def new_sums(self) -> Tensor:
        return torch.from_numpy(np.empty((self.tasks, 2, self.size), np.float32))


def per_channel(sums: Tensor, channels: int) -> np.ndarray:
    """Add up the tasks' partial sums, in a fixed order: float64 [2, C]."""
    return sums.numpy().sum(0, np.float64).reshape(2, -1, channels).sum(1)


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


def moments(current: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and biased variance."""
    rows = current.detach().numpy().reshape(-1, current.shape[-1])
    lines = Lines.of(rows.size, rows.shape[1])
    # Summing around a value near the mean keeps the variance from cancelling away.
    sample, sums = rows[:: len(rows) // 13 + 1], lines.new_sums()
    pivot = sample.sum(0) / len(sample)
    _sum_powers(lines.tasks, Job(lines, current, lines.repeat(pivot[None]), sums))
    first, second = per_channel(sums, rows.shape[1]) / len(rows)
    return pivot + first, np.maximum(second - first * first, 0)


@kernel(Job)
def _blend(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    size = job.lines.size
    scales, slopes, offsets = job.numbers, at(job.numbers, size), at(job.numbers, 2 * size)
    for line in lines_of(task, job.lines):
        current, grad = at(job.current, line * size), at(job.output, line * size)
        for here in range(0, size, LANES):
            rest = fma(load(current, here), load(slopes, here), load(offsets, here))
            store(grad, here, fma(load(grad, here), load(scales, here), rest))


def blend_(grad: Tensor, current: Tensor, numbers: np.ndarray) -> None:
    """grad = grad·numbers[0] + current·numbers[1] + numbers[2]: a gradient through batch statistics."""
    lines = Lines.of(current.numel(), current.shape[-1])
    _blend(lines.tasks, Job(lines, current, lines.repeat(numbers), grad))
